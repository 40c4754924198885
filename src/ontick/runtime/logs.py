"""Log records for runs that did not succeed, without a flood from a job that fails every second."""

import logging
import traceback
from collections.abc import Callable
from datetime import datetime
from functools import partial

from ontick.durations import to_text
from ontick.errors import summarise
from ontick.run import Outcome, Run
from ontick.runtime.entry import Attempt, Entry
from ontick.runtime.lock import LOCK
from ontick.runtime.timer import Alarm, Timer
from ontick.ticks.function import Call

log = logging.getLogger("ontick")

QUIET_FOR = 50.0  # under a minute, so that a job that runs each minute is logged in full


class JobLog:
    """Logs the first of each kind of trouble that a job has, then now and again a count of its repeats."""

    def __init__(self, timer: Timer, aside: Callable[[Call], None]) -> None:
        self._timer, self._aside = timer, aside
        self._summaries: dict[tuple[Entry, object], tuple[Alarm, Call]] = {}

    def about_run(self, run: Attempt) -> Call | None:
        final = run.error is not None and run.retry_in is None
        level = logging.ERROR if final else logging.WARNING
        return self.about(run.entry, run.outcome, level, partial(_describe, run), run.error, run)

    def about(
        self,
        entry: Entry,
        topic: str | None,
        level: int,
        what: Callable[[], str],
        error: BaseException | None,
        run: Run | None,
    ) -> Call | None:
        """The call that logs it, or None if it only adds to a count."""
        kind = (topic, level, type(error))
        now = self._timer.clock.monotonic()
        with LOCK:
            repeats = entry.repeats = entry.repeats or {}
            quiet_until, count = repeats.get(kind, (now, 0))
            if now >= quiet_until and not count:
                repeats[kind] = (now + QUIET_FOR, 0)
                return partial(_write, entry, level, what, error, run, 0)
            repeats[kind] = (quiet_until, count + 1)
            if summary := self._summaries.get((entry, kind)):
                alarm = summary[0]
            else:
                alarm = self._timer.call_later(quiet_until - now, partial(self._summarise, entry, kind))
            self._summaries[entry, kind] = alarm, partial(_write, entry, level, what, None, run, count + 1)
            return None

    def flush(self) -> None:
        with LOCK:
            for entry, kind in list(self._summaries):
                self._summarise(entry, kind)

    def _summarise(self, entry: Entry, kind: object) -> None:
        alarm, write = self._summaries.pop((entry, kind))
        alarm.cancel()
        (entry.repeats or {})[kind] = (self._timer.clock.monotonic() + QUIET_FOR, 0)
        self._aside(write)


def _write(
    entry: Entry,
    level: int,
    what: Callable[[], str],
    error: BaseException | None,
    run: Run | None,
    repeats: int,
) -> None:
    extra: dict[str, object] = {"job": entry.name, "repeats": repeats}
    if run:
        duration = None if run.duration is None else run.duration.total_seconds()
        extra |= {
            "outcome": run.outcome,
            "scheduled_at": run.scheduled_at,
            "attempt": run.attempt,
            "duration": duration,
        }
    count = f" (the latest of {repeats} like it since the last record)" if repeats > 1 else ""
    try:
        log.log(level, "Job %r %s%s", entry.name, what(), count, exc_info=error, extra=extra)
    except (Exception, SystemExit):  # from the user's own filter or handler
        traceback.print_exc()


def describe_lateness(scheduled_at: datetime, now: float) -> str:
    lateness = now - scheduled_at.timestamp()
    return f"runs its tick of {scheduled_at} late, by {to_text(round(lateness, 3 if lateness < 10 else 0))}"


def _describe(run: Attempt) -> str:
    tick = f"its tick of {run.scheduled_at}"
    match run.outcome:
        case Outcome.missed if run.last_scheduled_at.timestamp() > run.scheduled_at.timestamp():
            return f"missed its ticks from {run.scheduled_at} through {run.last_scheduled_at}"
        case Outcome.missed:
            return f"missed {tick}"
        case Outcome.overlapped:
            return f"overlapped: it skips {tick}, as an earlier run is still in progress"
        case Outcome.failed | Outcome.timed_out:
            retry = "" if run.retry_in is None else f"; retrying in {to_text(run.retry_in)}"
            why = summarise(run.error).partition("\n")[0] if run.error is not None else ""
            return f"{run.outcome.replace('_', ' ')} in {tick}, attempt {run.attempt} ({why:.300}){retry}"
        case _:
            return f"had {tick} {run.outcome}"
