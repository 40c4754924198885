"""The queries that a script can make. Each is checked against the books, and returns what it was told."""

from tests.proof.script import pick
from tests.proof.solo.audit import ending_of
from tests.proof.stage import MINUTE, to_date, to_time

_ALL = 100_000


def history(scheduler, books, name=None, matching=None, outcome=None, minutes=None, page=_ALL):
    since = None if minutes is None else books.now - minutes * MINUTE
    filters = {"matching": matching, "outcome": outcome, "since": to_date(since)}
    runs = _read_pages(lambda last: scheduler.history(name, page, before=last, **filters), page)
    found = [(books.account_of(run).number, ending_of(run)) for run in runs]
    expected = [
        (run.number, ending)
        for run in books.accounts
        for ending in run.endings
        if name in (None, run.name) and run.matches(matching)
        if outcome in (None, ending.outcome) and (since is None or ending.finished >= since)
    ]
    if matching is None or not any(run.was_replaced for run in books.accounts):
        assert sorted(found) == sorted(expected), f"history gives {found}, not {expected}"
    times = [ending.finished for _, ending in found]
    assert times == sorted(times, reverse=True) or books.has_gone_back, f"history is out of order: {found}"
    return sorted(found)


def in_progress(scheduler, books, name=None, matching=None, page=_ALL):
    runs = _read_pages(lambda last: scheduler.in_progress(name, page, matching=matching, after=last), page)
    found = [books.account_of(run).number for run in runs]
    expected = [run.number for run in books.open if name in (None, run.name) and run.matches(matching)]
    assert sorted(found) == expected, f"in progress are {found}, not {expected}"
    counts = scheduler.count_in_progress()
    assert counts == (len(books.running()), len(books.waiting())), f"the counts are {counts}"
    return sorted(found)


def _read_pages(read_after, size):
    runs = page = read_after(None)
    while len(page) == size and len(runs) < 1000:
        page = read_after(page[-1])
        runs = runs + page
    return runs


def attempts(scheduler, books, run=0):
    account = pick([each for each in books.accounts[::-1] if each.id], run)
    if account is None:
        return None
    found = scheduler.attempts(account.id)
    ended = [ending_of(each) for each in found if each.outcome]
    assert ended == account.endings, f"{account} has the attempts {found}"
    assert [each.attempt for each in found] == list(range(1, account.attempt + 1)), f"{account} has {found}"
    assert scheduler.get_run(account.id) == found[-1]
    if not account.is_open:
        assert ending_of(scheduler.wait_for(account.id)) == account.endings[-1]
        assert found[-1].rerun_id == (account.rerun and account.rerun.id), f"{account} names another rerun"
    return [(each.state, each.outcome, each.waits_for, to_time(each.previous_scheduled_at)) for each in found]


def job(scheduler, books, name="report"):
    found = scheduler.get(name)
    assert (found is not None) == (name in books.jobs), f"{name} is {found}"
    if found is None:
        return None
    next_date = to_time(found.next_date())
    assert next_date == books.jobs[name].definition.timetable.after(books.now), (
        f"{name} is next due {next_date}"
    )
    is_running = any(run.is_running for run in books.runs_of(name))
    assert found.is_callback_running == is_running, f"is_callback_running is wrong for {name}"
    last = [run and ending_of(run).finished for run in (found.last_run, found.last_success)]
    return last, found.options, found.is_orphaned, found.run_once


def jobs(scheduler, books, state=None, order="name"):
    assert scheduler.count_jobs() == len(books.jobs)
    found = [each.name for each in scheduler.find_jobs(state=state, order=order)]
    expected = [each.name for each in scheduler.jobs if state in (None, each.state)]
    assert sorted(found) == sorted(expected), f"find_jobs gives {found}, not {expected}"
    return found


def activity(scheduler, books, name="report"):
    return sorted((each.outcome, each.runs) for each in scheduler.activity([name], step="1d").get(name, []))
