"""The queries that a script can make. Each is checked against the books, and returns what it was told."""

import asyncio

from tests.proof.script import pick
from tests.proof.solo.audit import ending_of
from tests.proof.stage import MINUTE, to_date, to_time

_ALL = 100_000


def history(scheduler, books, name=None, matching=None, outcome=None, minutes=None, page=_ALL, of=None):
    if of == "job" and books.confuses_namesakes():
        return None
    since = None if minutes is None else books.now - minutes * MINUTE
    filters = {"matching": matching, "outcome": outcome, "since": to_date(since), "of": of}
    runs = _read_pages(lambda last: scheduler.history(name, page, before=last, **filters), page)
    found = [(books.account_of(run).number, ending_of(run)) for run in runs]
    expected = [
        (run.number, ending)
        for run in books.accounts
        for ending in run.endings
        if name in (None, run.name) and run.matches(matching) and run.is_of(of)
        if of != "job" or (run.name in books.jobs and ending.finished >= books.jobs[run.name].made)
        if outcome in (None, ending.outcome) and (since is None or ending.finished >= since)
    ]
    if matching is None or not any(run.was_replaced for run in books.accounts):
        assert sorted(found) == sorted(expected), f"history gives {found}, not {expected}"
    times = [ending.finished for _, ending in found]
    assert times == sorted(times, reverse=True) or books.has_gone_back, f"history is out of order: {found}"
    return sorted(found)


def in_progress(scheduler, books, name=None, matching=None, page=_ALL, of=None, begun=False):
    filters = {"matching": matching, "of": of}
    runs = _read_pages(
        lambda last: scheduler.in_progress(name, page, after=last, begun=begun, **filters), page
    )
    found = [books.account_of(run).number for run in runs]
    chosen = [
        run for run in books.open if name in (None, run.name) and run.matches(matching) and run.is_of(of)
    ]
    expected = [run.number for run in chosen if run.is_running or not begun]
    assert sorted(found) == expected, f"in progress are {found}, not {expected}"
    running = sum(run.is_running for run in chosen)
    counts = scheduler.count_in_progress(name, up_to=page, **filters)
    assert counts == (running, min(len(chosen) - running, page)), f"the counts are {counts}"
    return sorted(found)


def given_up(scheduler, books, name=None, matching=None, minutes=None, page=_ALL):
    since = None if minutes is None else books.now - minutes * MINUTE
    filters = {"matching": matching, "since": to_date(since)}
    runs = _read_pages(lambda last: scheduler.given_up(name, page, before=last, **filters), page)
    found = sorted(books.account_of(run).number for run in runs)
    expected = [
        run.number
        for run in books.accounts
        if name in (None, run.name) and run.matches(matching) and run.is_given_up
        if not (run.rerun or run.is_open) and (since is None or run.endings[-1].finished >= since)
    ]
    assert found == expected, f"given up are {found}, not {expected}"
    assert scheduler.count_given_up(name, **filters) == len(found)
    return found


def tasks(scheduler, books):
    loads = {}
    for name in books.tasks:
        if runs := books.runs_of(name):
            waiting = books.waiting(name)
            loads[name] = len(runs) - len(waiting), len(waiting), waiting[0].id if waiting else None
    assert scheduler.task_loads() == loads, f"the loads are {scheduler.task_loads()}, not {loads}"
    assert set(scheduler.paused_tasks) == books.paused_tasks
    assert set(scheduler.task_names) == set(books.tasks)
    assert scheduler.status().healthy
    return [(each.name, each.options, each.is_paused) for each in scheduler.tasks()]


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
    expected = list(account.endings)
    if account.is_running and account.has_last_word:  # It shows as running for as long as its function is.
        expected[-1] = expected[-1]._replace(finished=None)
    assert ended == expected, f"{account} has the attempts {found}"
    assert [each.attempt for each in found] == list(range(1, account.attempt + 1)), f"{account} has {found}"
    assert scheduler.get_run(account.id) == found[-1]
    if not account.is_open:
        assert ending_of(scheduler.wait_for(account.id)) == account.endings[-1]
        assert asyncio.run(scheduler.await_for(account.id)) == found[-1]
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
    if books.confuses_namesakes():
        return None
    if _has_inherited_a_run(books, books.jobs[name]):
        return None
    # Of runs that go side by side, nothing says which is the last that ran.
    go_in_turn = all(run.series for run in books.accounts if run.name == name)
    return (
        last,
        go_in_turn and found.last_date(),
        found.next_dates(2),
        found.options,
        found.is_orphaned,
        found.run_once,
    )


def _has_inherited_a_run(books, job):
    """In memory, a job that takes over the runs of a removed namesake takes over its latest results too."""
    older = [run for run in books.accounts if run.name == job.name and run.made < job.made]
    return any(run.is_open or run.left >= job.made for run in older)


def jobs(scheduler, books, search=None, state=None, queue=None, order="name"):
    filters = {"search": search, "state": state, "queue": queue}
    found = [each.name for each in scheduler.find_jobs(order=order, **filters)]
    states = {each.name: each.state for each in scheduler.jobs}
    expected = [
        name
        for name, job in books.jobs.items()
        if (search or "").lower() in name and queue in (None, job.definition.options.queue)
        if state in (None, states[name]) or (state == "failing" and job.failing_since is not None)
    ]
    assert sorted(found) == sorted(expected), f"find_jobs gives {found}, not {expected}"
    assert scheduler.count_jobs(**filters) == len(found)
    assert [each.name for each in scheduler.find_jobs(order=order, offset=1, limit=1, **filters)] == found[
        1:2
    ]
    return found


def activity(scheduler, books, name="report"):
    return sorted((each.outcome, each.runs) for each in scheduler.activity([name], step="1d").get(name, []))
