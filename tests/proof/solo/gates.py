"""What may keep a run waiting, what must, and who goes first. These are the manual's rules, as checks."""

from tests.proof.stage import show

# The words by which `Run.waits_for` names each reason.
WORDS = {
    "time": ("its time", "its retry", "its postponed time"),
    "pause": ("resumed",),
    "series": ("earlier run",),
    "lock": ("the lock",),
    "rate": ("rate",),
    "worker": ("a worker",),
}
CONCURRENCY = 20
_BEFORE_THE_LOCK = {"time", "pause", "series"}


def reasons_to_wait(books, run):
    """All that could excuse this run for not having begun. A waiting run with none is a fault."""
    reasons = _own_reasons(books, run)
    if any(_is_ahead_in_series(books, other, run) for other in books.open):
        reasons.add("series")
    if run.options.lock and any(_may_hold_lock(books, other, run) for other in books.open):
        reasons.add("lock")
    if not reasons and any(_is_ahead_with_a_narrower_limit(books, other, run) for other in books.waiting()):
        reasons.add("worker")
    return reasons


def _is_ahead_with_a_narrower_limit(books, other, run):
    """After an edit, a function's runs still start in order, although the later ones have more room."""
    is_narrower = other.function == run.function and _limit_of(books, other) < _limit_of(books, run)
    return is_narrower and other.number < run.number and _own_reasons(books, other) == {"worker"}


def is_sure_to_wait(books, run):
    """A lock that no running run holds may have gone to this one."""
    reasons = reasons_to_wait(books, run)
    if not any(other.options.lock == run.options.lock for other in books.running()):
        reasons.discard("lock")
    return bool(reasons)


def _own_reasons(books, run):
    reasons = set()
    if run.due > books.now:
        reasons.add("time")
    if is_held_by_pause(books, run):
        reasons.add("pause")
    if _rate_is_used_up(books, run):
        reasons.add("rate")
    running = _on_workers(books)
    alike = [other for other in running if other.function == run.function]
    if len(running) >= books.worker_count or len(alike) >= _limit_of(books, run):
        reasons.add("worker")
    return reasons


def _on_workers(books):
    return [run for run in books.running() if not run.is_by_hand]


def _limit_of(books, run):
    """How many runs of its function may be under way. A job that overlaps itself gets half the workers."""
    if run.options.concurrency:
        return run.options.concurrency
    if run.options.wait_for_completion:
        return CONCURRENCY
    return min(CONCURRENCY, (books.worker_count + 1) // 2)


def _share_a_limit(books, run, other):
    return run.function == other.function and _limit_of(books, run) == _limit_of(books, other)


def is_paused(books, name):
    return name in books.paused_tasks or (name in books.jobs and books.jobs[name].is_paused)


def is_held_by_pause(books, run):
    """A task's pause holds all its enqueued runs, and a job's holds its retries."""
    return is_paused(books, run.name) and (run.is_enqueued or run.attempt > 1)


def _rate_is_used_up(books, run):
    if not run.options.rate:
        return False
    count, span = run.options.rate
    return sum(start > books.now - span for start in books.starts[run.function]) >= count


def _is_ahead_in_series(books, other, run):
    """It has begun, or is due and held up by something other than the series."""
    if other is run or not run.series or other.series != run.series:
        return False
    if other.is_running or other.attempt > 1:
        return run.attempt == 1
    if other.due > books.now or run.attempt > 1:
        return False
    if _own_reasons(books, other):
        return True
    return bool(other.options.lock) and any(_may_hold_lock(books, each, other) for each in books.open)


def _may_hold_lock(books, other, run):
    """A lock is held only by a run that is running, or is ready and can be taken."""
    if other is run or other.options.lock != run.options.lock:
        return False
    if other.is_running:
        return True
    reasons = _own_reasons(books, other)
    return bool(reasons) and not reasons & _BEFORE_THE_LOCK and not must_wait_for_series(books, other)


def must_wait_for_series(books, run):
    return run.series and any(
        other is not run
        and other.series == run.series
        and (other.is_running or other.attempt > run.attempt == 1)
        for other in books.open
    )


def review_the_waiting(books):
    """Call it whenever all that can happen at this moment has. No run may be waiting without a reason."""
    for run in books.waiting():
        reasons = reasons_to_wait(books, run)
        assert reasons, f"{run} has nothing to wait for at {show(books.now)}, and has not begun"
        run.in_line_since = _since(run.in_line_since, books.now, reasons <= {"lock", "worker"})
        run.ready_since = _since(run.ready_since, books.now, reasons == {"worker"})


def _since(since, now, is_so):
    if not is_so:
        return None
    return now if since is None else since


def check_beginning(books, run):
    """The run is about to begin."""
    story = f"{run} began at {show(books.now)}"
    assert run.is_open, f"{story}, after its end"
    assert not run.is_running, f"{story}, while it was running"
    assert run.due <= books.now, f"{story}, before {show(run.due)}"
    assert not is_held_by_pause(books, run), f"{story}, during a pause"
    assert not _rate_is_used_up(books, run), f"{story}, beyond its rate"
    assert not must_wait_for_series(books, run), f"{story}, in the middle of an earlier run of its series"
    running = books.running()
    if run.options.lock:
        assert run.options.lock not in [other.options.lock for other in running], f"{story}, without its lock"
    if not run.is_by_hand:
        assert len(_on_workers(books)) < books.worker_count, f"{story}, with no worker free"
        alike = [other for other in _on_workers(books) if _share_a_limit(books, run, other)]
        assert len(alike) < _limit_of(books, run), f"{story}, beyond its concurrency"
    for other in books.waiting():
        if other is not run:
            line = _line_jumped(books, run, other)
            assert not line, f"{story}, ahead of {other} in the line for {line}"
            books.has_had_a_tie |= _is_a_tie(books, run, other)


def _is_a_tie(books, run, other):
    """Whether two runs could begin at this moment, and no rule says which of them does."""
    if reasons_to_wait(books, other):
        return False
    if run.function != other.function:
        # They came due together, one was kept at a gate since, and there is a worker for only one.
        are_level = (run.options.priority, run.due) == (other.options.priority, other.due)
        was_kept = run.due < books.now and any(each.ready_since != each.due for each in (run, other))
        return are_level and was_kept and len(_on_workers(books)) + 1 == books.worker_count
    if not _share_a_limit(books, run, other):
        return True
    # A rate may let the other through before this run has ended, or the next of its series after that.
    has_follower = any(each is not run and each.series == run.series for each in books.waiting())
    return bool(run.options.rate and run.series and has_follower)


def _line_jumped(books, run, other):
    """The line in which `other` was plainly ahead of `run`, if there is one."""
    is_first_of_series = run.series and run.series == other.series and run.attempt == 1
    # While a tick waits out its jitter, another run may take the turn.
    is_first_of_series = is_first_of_series and not (other.options.jitter and other.reason == "schedule")
    # A run keeps its turn once that has come, so a tick goes ahead only of a backfill's later runs.
    if is_first_of_series and _place(other) < _place(run) and other.due < min(books.now, run.turn_came):
        return "its series"
    if other.in_line_since is None or other.reason == "backfill" or is_held_by_pause(books, other):
        return None
    came_first = (other.in_line_since, other.number) < (run.due, run.number)
    if run.options.lock and run.options.lock == other.options.lock and came_first:
        return "its lock"
    if other.ready_since is None or run.is_by_hand or reasons_to_wait(books, other):
        return None
    if not (_share_a_limit(books, run, other) or len(_on_workers(books)) + 1 == books.worker_count):
        return None
    if (other.options.priority, other.ready_since, other.number) < (
        run.options.priority,
        run.due,
        run.number,
    ):
        return "a worker"
    return None


def _place(run):
    return run.reason == "backfill", run.due, run.number
