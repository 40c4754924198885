"""Holding what a scheduler shows against the books. Each check returns what it saw, with no ids in it."""

import re
from math import inf

from tests.proof.solo import gates
from tests.proof.solo.books import STUCK_AFTER
from tests.proof.solo.records import Ending
from tests.proof.stage import HOUR, MINUTE, to_time

BACKLOG_AFTER = 10 * MINUTE
FAILING_LASTS = 15 * MINUTE
SKIPS_UNTIL_STUCK = 3


def ending_of(run):
    started, finished = to_time(run.started_at), to_time(run.finished_at)
    return Ending(run.attempt, str(run.outcome), run.is_final, started, finished)


def check_facts(account, run):
    """What a run was made with stays with it."""
    assert (run.job, run.reason) == (account.name, account.reason), f"{account} shows as {run!r}"
    assert to_time(run.scheduled_at) == account.scheduled, f"{account} shows as {run!r}"
    assert run.payload == account.payload, f"{account} has the payload {run.payload}"
    assert run.meta == account.meta, f"{account} has the meta {run.meta}"
    last = account.scheduled if account.last_scheduled is None else account.last_scheduled
    assert to_time(run.last_scheduled_at) == last, f"{account} lasts until {run.last_scheduled_at}"
    if account.timetable and account.timetable.every and run.outcome not in ("missed", "overlapped"):
        window = account.timetable.before(account.scheduled)
        assert to_time(run.previous_scheduled_at) == window, f"{account} has another window"


def check_history(books, runs):
    """`runs` are the rows that are new. They must be the books' news, no more and no less."""
    seen = []
    for run in runs:
        account = books.account_of(run)
        if not (account.was_replaced and run.attempt < account.attempt):
            check_facts(account, run)
        if run.outcome == "succeeded":
            assert run.result == account.number, f"{account} has the result {run.result!r}"
        if run.outcome in ("failed", "timed_out"):
            assert run.error is not None, f"{account} has no error"
        seen.append((account, ending_of(run)))
    news, books.news = books.news, []
    found, expected = _in_words(seen), _in_words(news)
    assert found == expected, f"history has gained {found}, and should have gained {expected}"
    return found


def _in_words(endings):
    return sorted(f"{account}: {ending}" for account, ending in endings)


def check_in_progress(books, runs):
    accounts = [books.account_of(run) for run in runs]
    found, expected = sorted(map(str, accounts)), sorted(map(str, books.open))
    assert found == expected, f"in progress are {found}, and should be {expected}"
    states = [str(run.state) for run in runs]
    assert states == sorted(states), f"the running runs do not come first: {states}"
    for account, run in zip(accounts, runs, strict=True):
        check_facts(account, run)
        state = "running" if account.is_running else "waiting"
        assert (run.state, run.attempt) == (state, account.attempt), f"{account} shows as {run!r}"
        if account.is_running:
            assert to_time(run.started_at) == account.started, f"{account} started at {run.started_at}"
        else:
            _check_waits_for(books, account, run)
    return [
        (account.number, run.waits_for, to_time(run.starts_at))
        for account, run in zip(accounts, runs, strict=True)
    ]


def _check_waits_for(books, account, run):
    reasons = gates.reasons_to_wait(books, account)
    named = {reason for reason in reasons if any(words in run.waits_for for words in gates.WORDS[reason])}
    assert named, f"{account} waits for {run.waits_for!r}, and the books say {sorted(reasons)}"
    if "time" in named:
        assert ("postponed" in run.waits_for) == bool(account.postponements), f"{account}: {run.waits_for}"
        assert to_time(run.starts_at) == account.due, f"{account} starts at {run.starts_at}"
    if gates.must_wait_for_series(books, account):
        assert not named & {"lock", "worker"}, f"{account} waits for {run.waits_for!r} before its series"


def check_jobs(books, jobs):
    assert sorted(job.name for job in jobs) == sorted(books.jobs), f"the jobs are {jobs}"
    seen = {}
    for job in jobs:
        mine = books.jobs[job.name]
        timetable = mine.definition.timetable
        is_manual = not timetable.every and timetable.once is None
        next_tick = mine.next_tick
        if mine.is_paused and timetable.once is None:
            catches_up = mine.definition.options.skips_none and mine.last_tick > -inf
            next_tick = timetable.after(mine.last_tick if catches_up else max(books.now, mine.last_tick))
        has_ticks = is_manual or next_tick is not None
        is_finished = not has_ticks and not books.runs_of(job.name)
        is_active = has_ticks and not (mine.is_paused and not mine.definition.options.start)
        state = "finished" if is_finished else "active"
        expected = "paused" if mine.is_paused else state, mine.is_paused, is_finished, is_active
        seen[job.name] = job.state, job.is_paused, job.is_finished, job.is_active
        assert seen[job.name] == expected, f"{job.name} shows as {seen[job.name]}, not {expected}"
    return seen


def check_problems(books, problems):
    """Standing still is a problem, and nothing is one without a cause."""
    found = {(problem.kind, problem.job): problem for problem in problems}
    assert len(found) == len(problems), f"a problem is told twice: {problems}"
    failing = {name for kind, name in found if kind == "failing"}
    assert failing == _failing(books), f"failing are {failing}, and should be {_failing(books)}"
    for name, job in books.jobs.items():
        if job.failing_since is not None:
            since = to_time(found["failing", name].since)
            assert since == job.failing_since, f"{name} has been failing since {since}"
    standing = {name for kind, name in found if kind != "failing"}
    for names in _must_be_told(books):
        assert names & standing, f"{names} stands still, and the problems are {problems}"
    for name in standing:
        assert _may_be_told(books, name), f"nothing is wrong with {name}, and the problems are {problems}"
    return sorted(
        (each.kind, each.job, to_time(each.since), _without_host(each.message)) for each in problems
    )


def _without_host(message):
    """Only a store says on which hosts a job with `every_host` is failing."""
    return re.sub(r"is failing on \S+:", "is failing:", message)


def _failing(books):
    """A task is failing until none has been given up for a while, or all of those have been rerun."""
    names = {name for name, job in books.jobs.items() if job.failing_since is not None}
    for task in books.tasks:
        given_up = [run for run in books.accounts if run.name == task and run.is_given_up]
        given_up.sort(key=lambda run: run.endings[-1].finished, reverse=True)
        latest = books.now
        for run in given_up:
            if run.endings[-1].finished <= latest - FAILING_LASTS:
                break
            latest = run.endings[-1].finished
            if run.rerun is None:
                names.add(task)
    return names


def _must_be_told(books):
    """Sets of names, of each of which one must have a problem. One stands for all that wait at a lock."""
    for run in books.open:
        if _keeps_postponing(books, run) and not gates.is_paused(books, run.name):
            yield {run.name}
        if run.is_running:
            if run.timed_out_at and run.has_last_word and books.now > run.timed_out_at + STUCK_AFTER:
                yield {run.name}
        elif _has_long_lacked_a_worker(books, run):
            yield {run.name}
        elif _has_waited_behind_one_run(books, run):
            lock = run.options.lock
            yield {run.name} | {
                other.name for other in books.waiting() if lock and other.options.lock == lock
            }
    for name, job in books.jobs.items():
        if not job.is_paused and job.skips >= SKIPS_UNTIL_STUCK and _has_made_its_job_skip(books, job):
            yield {name}


def _has_long_lacked_a_worker(books, run):
    """A line with a rate is no problem while it moves."""
    if run.ready_since is None:
        return False
    starts = books.starts[run.function] if run.options.rate else []
    return books.now > max([run.ready_since, *starts]) + BACKLOG_AFTER


def _has_waited_behind_one_run(books, run):
    if gates.is_paused(books, run.name) or gates.is_held_by_pause(books, run):
        return False
    if run.reason == "backfill" and any(
        other.series == run.series and other.reason != "backfill" for other in books.waiting()
    ):
        return False  # That one is first in line, so its wait is the one that counts.
    for other in books.running():
        shares_lock = run.options.lock and run.options.lock == other.options.lock
        if shares_lock and run.in_line_since is not None:
            since = max(run.in_line_since, other.started)
        elif run.series and run.series == other.series:
            since = max(run.due, run.made, other.started)
        else:
            continue
        if books.now > since + HOUR:
            return True
    return False


def _keeps_postponing(books, run):
    return not run.is_enqueued and run.postponements >= SKIPS_UNTIL_STUCK and books.now > run.scheduled + HOUR


def _has_made_its_job_skip(books, job):
    skipped = [run for run in books.accounts if run.name == job.name and run.reason == "schedule"]
    first = skipped[-SKIPS_UNTIL_STUCK]
    return any(run.number < first.number and run.reason != "backfill" for run in books.runs_of(job.name))


def _is_held_up_by_pause(books, run):
    """A pause holds this run, or the retry that leads its series."""
    retries = [other for other in books.waiting() if other.attempt > 1 and other.series == run.series]
    return any(gates.is_held_by_pause(books, each) for each in [run, *(retries if run.series else ())])


def _may_be_told(books, name):
    job = books.jobs.get(name)
    if job and job.skips >= SKIPS_UNTIL_STUCK and books.runs_of(name):
        return True
    for run in books.runs_of(name):
        if run.is_running:
            if run.timed_out_at and books.now >= run.timed_out_at + STUCK_AFTER:
                return True
        elif not _is_held_up_by_pause(books, run):
            reasons = gates.reasons_to_wait(books, run)
            patience = BACKLOG_AFTER if "worker" in reasons else HOUR
            if books.now >= run.due + patience and reasons != {"rate"}:
                return True
        if _keeps_postponing(books, run):
            return True
    return False
