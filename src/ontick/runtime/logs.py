"""Log records about runs, with no flood from a job that fails each second or thousands that fail at once."""

import logging
import traceback
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from ontick.durations import to_text
from ontick.errors import summarise
from ontick.interpreter.lock import LOCK
from ontick.interpreter.threads import spawn
from ontick.masking import mask
from ontick.run import Outcome, Reason, Run, record_of
from ontick.runtime.timer import Alarm, Timer
from ontick.ticks.function import Call

log = logging.getLogger("ontick")
Item = TypeVar("Item")

QUIET_FOR = 50.0  # under a minute, so that a job that runs each minute is logged in full
MOST_JOBS = 100  # how many jobs get a record of their own for one kind of trouble in that time


class Trouble(NamedTuple):
    """Logged as "Job 'name' <what>", or for an enqueued run as "Task 'name' <what>"."""

    job: str
    what: str
    run: Run | None = None
    error: BaseException | None = None


class _Tally:
    """One kind of trouble, in one job or in all, and what has been left unlogged since its last record."""

    __slots__ = ("alarm", "count", "jobs", "latest", "quiet_until")

    def __init__(self, quiet_until: float) -> None:
        self.quiet_until = quiet_until
        self.count = self.jobs = 0
        self.latest: Call | None = None  # logs the count
        self.alarm: Alarm | None = None


class JobLog:
    """Logs the first of each kind of trouble that a job has, then now and again a count of its repeats."""

    def __init__(self, timer: Timer, in_background: Callable[[Call], None]) -> None:
        self._timer, self._in_background = timer, in_background
        self._tallies: dict[Hashable, _Tally] = {}
        self._clear_at = 0.0

    def about(
        self, topic: str, level: int, items: Sequence[Item], tell: Callable[[Item], Trouble]
    ) -> list[Call]:
        """The calls that log these, less those that only add to a count. The work is bounded."""
        now = self._timer.clock.monotonic()
        writes: list[Call] = []
        with LOCK:
            self._clear(now)
            crowd = self._tally((topic, level), now) or self._open((topic, level), now)
            for index, item in enumerate(items):
                trouble = tell(item)
                kind = (topic, level, trouble.job, type(trouble.error).__name__)
                own = self._tally(kind, now)
                if index >= MOST_JOBS or (not own and crowd.jobs >= MOST_JOBS):
                    self._count(crowd, len(items) - index, level, trouble, "in all jobs, ")
                    break
                if own:
                    self._count(own, 1, level, trouble, "")
                else:
                    self._open(kind, now)
                    crowd.jobs += 1
                    writes.append(partial(write, level, trouble))
        return writes

    def flush(self) -> None:
        with LOCK:
            for tally in self._tallies.values():
                self._summarise(tally)

    def _tally(self, kind: Hashable, now: float) -> _Tally | None:
        tally = self._tallies.get(kind)
        return tally if tally and (tally.count or now < tally.quiet_until) else None

    def _open(self, kind: Hashable, now: float) -> _Tally:
        tally = self._tallies[kind] = _Tally(now + QUIET_FOR)
        return tally

    def _clear(self, now: float) -> None:
        if now >= self._clear_at:
            self._clear_at = now + QUIET_FOR
            self._tallies = {kind: tally for kind in self._tallies if (tally := self._tally(kind, now))}

    def _count(self, tally: _Tally, count: int, level: int, trouble: Trouble, scope: str) -> None:
        tally.count += count
        tally.latest = partial(write, level, trouble._replace(error=None), tally.count, scope)
        if tally.alarm is None:
            wait = tally.quiet_until - self._timer.clock.monotonic()
            tally.alarm = self._timer.call_later(wait, partial(self._summarise, tally))

    def _summarise(self, tally: _Tally) -> None:
        if tally.alarm and tally.latest:
            tally.alarm.cancel()
            self._in_background(tally.latest)
            tally.quiet_until = self._timer.clock.monotonic() + QUIET_FOR
            tally.count, tally.jobs, tally.latest, tally.alarm = 0, 0, None, None


def on_new_thread(chore: Call) -> None:
    """For a `JobLog` that has no engine, whose timer must not call users' log handlers under the lock."""
    spawn("log", chore)


def write(level: int, trouble: Trouble, repeats: int = 0, scope: str = "") -> None:
    job, what, run, error = trouble
    extra: dict[str, object] = {"job": job, "repeats": repeats}
    if run:
        extra |= {
            "run_id": run.id,
            "outcome": run.outcome,
            "scheduled_at": run.scheduled_at,
            "attempt": run.attempt,
            "duration": None if run.duration is None else run.duration.total_seconds(),
        }
    secrets = record_of(run).secrets() if run else ()
    if error is not None:
        extra["error"] = summarise(error, secrets)
    if repeats > 1:
        what += f" ({scope}the latest of {repeats} like it since the last record)"
    try:
        if error is not None:
            text = "".join(traceback.format_exception(error))
            if (
                masked := mask(text, secrets)
            ) != text:  # a handler that is given the error would print the secret
                what, error = f"{what}\n{masked.rstrip()}", None
            elif error.__traceback__ is None and run and run.traceback:
                what, error = f"{what}\n{run.traceback.rstrip()}", None
        subject = "Task" if run and run.reason == Reason.enqueue else "Job"
        log.log(level, f"{subject} %r %s", job, what, exc_info=error, extra=extra)
    except (Exception, SystemExit):  # from the user's own filter or handler
        traceback.print_exc()


def level_of(run: Run) -> int:
    """A tick that is given up is an error. A skipped or cancelled one, or a retry, is a warning."""
    if run.outcome is Outcome.postponed:
        return logging.INFO
    return logging.ERROR if run.is_final and run.error is not None else logging.WARNING


def describe_lateness(run: Run, now: float) -> str:
    return f"runs its tick of {run.scheduled_at} late, by {_since(run.scheduled_at.timestamp(), now)}"


def describe(run: Run, *, why: str = "", retry_in: float | None = None, schedule: object = None) -> str:
    """How a run ended. `why` is its error's summary, and `schedule` the job's, for a tick that it missed."""
    tick = f"its tick of {run.scheduled_at}"
    if run.reason == Reason.enqueue:
        tick = f"its run {run.id}"
    if run.outcome is Outcome.missed:
        first, last = run.scheduled_at.timestamp(), run.last_scheduled_at.timestamp()
        late = _since(first, run.finished_at.timestamp() if run.finished_at else last)
        if last > first:
            tick, late = f"its ticks from {run.scheduled_at} through {run.last_scheduled_at}", f"up to {late}"
        return f"missed {tick}, by {late}" + (f" (its schedule is {str(schedule)!r})" if schedule else "")
    if run.outcome is Outcome.overlapped:
        return f"overlapped: it skips {tick}, as an earlier run is still in progress"
    if run.outcome is Outcome.postponed:
        return f"postponed {tick} by {to_text(retry_in or 0)}"
    if run.error is None:
        return f"had {tick} {run.outcome}" + ("" if run.is_final else "; it will be run again")
    why = (why or summarise(run.error, record_of(run).secrets())).partition("\n")[0]
    how = {Outcome.failed: "failed in", Outcome.timed_out: "timed out in"}.get(
        run.outcome or Outcome.abandoned
    )
    retry = "" if retry_in is None else f"; retrying in {to_text(retry_in)}"
    return f"{how or 'gave up'} {tick}, attempt {run.attempt} ({why:.300}){retry}"


def _since(then: float, now: float) -> str:
    lateness = max(now - then, 0)
    return to_text(round(lateness, 3 if lateness < 10 else 0))
