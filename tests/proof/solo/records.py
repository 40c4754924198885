"""What the test knows of a job and of a run. None of it comes from ontick's own code."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.proof.stage import MINUTE, SECOND, show

# Each job ticks at a second of its own, so that no two ticks tie.
TICK_SECOND = {"report": 10, "backup": 11, "digest": 12}
GIVEN_UP = ("failed", "timed_out")


@dataclass(frozen=True)
class Options:
    """ontick's options with their documented defaults. Lengths of time are milliseconds."""

    retries: int = 0
    retry_delay: int = SECOND
    time_limit: int | None = None
    jitter: int = 0
    threshold: int | None = None
    priority: int = 100
    queue: str = "default"
    concurrency: int | None = None
    lock: str | None = None
    rate: tuple[int, int] | None = None  # so many starts in such a span
    wait_for_completion: bool = True
    missed: str = "run_once"
    every_host: bool = False
    start: bool = True
    uses_window: bool = False  # Its tick names `previous_scheduled_at`.

    @property
    def skips_none(self):
        return self.uses_window and self.missed == "run_all"

    def but(self, **changes):
        return replace(self, **changes)


@dataclass(frozen=True)
class Timetable:
    """A job's ticks: one `every` so many minutes, or `once`, or none. All four fields count minutes."""

    second: int
    every: int | None = None
    once: int | None = None
    start_at: int | None = None
    end_at: int | None = None

    def time_of(self, minute):
        return None if minute is None else minute * MINUTE + self.second * SECOND

    def after(self, time):
        minute = (time - self.second * SECOND) // MINUTE + 1
        if self.start_at is not None:
            minute = max(minute, self.start_at)
        if self.every:
            minute += -minute % self.every
        elif self.once is not None and self.once >= minute:
            minute = self.once
        else:
            return None
        if self.end_at is not None and minute > self.end_at:
            return None
        return self.time_of(minute)

    def between(self, first, last):
        ticks = []
        tick = self.after(first - 1)
        while tick is not None and tick <= last:
            ticks.append(tick)
            tick = self.after(tick)
        return ticks

    def before(self, time):
        """The start of a tick's window, which takes no notice of the bounds."""
        minute = (time - 1 - self.second * SECOND) // MINUTE
        return self.time_of(minute - minute % self.every)


@dataclass(frozen=True)
class Definition:
    timetable: Timetable
    options: Options
    does: str  # how its attempts end, in turn; the last word holds for all that follow
    task: str | None = None  # None for a job that is declared in code
    payload: dict | None = None


@dataclass(eq=False)
class Job:
    name: str
    definition: Definition
    made: float  # It is -inf if its name has had no run.
    next_tick: int | None = None
    last_tick: float = float("-inf")
    is_paused: bool = False
    skips: int = 0  # scheduled ticks in a row that were overlapped
    failing_since: int | None = None


class Ending(NamedTuple):
    """A row of history."""

    attempt: int
    outcome: str
    is_final: bool
    started: int | None
    finished: int


@dataclass(eq=False)
class Account:
    """One run, through all its attempts."""

    number: int  # it stands for the id, which differs between backends
    name: str
    reason: str
    made: int
    scheduled: int
    due: int
    options: Options
    does: str
    function: str
    payload: dict | None = None
    meta: dict | None = None
    key: str | None = None
    timetable: Timetable | None = None
    last_scheduled: int | None = None
    is_late: bool = False
    is_patient: bool = True  # It could not have been overlapped.
    is_by_hand: bool = False  # `fire_on_tick` runs it in the caller's thread
    turn_came: float = float("inf")  # when it became the oldest of its series
    original: "Account | None" = None
    rerun: "Account | None" = None
    id: str | None = None
    attempt: int = 1
    failures: int = 0
    postponements: int = 0
    started: int | None = None  # of the attempt that is running
    deadline: int | None = None
    timed_out_at: int | None = None
    is_asked_to_end: bool = False
    may_retry: bool = True
    was_replaced: bool = False
    is_open: bool = True
    left: int | None = None  # when it ceased to be in progress
    in_line_since: int | None = None  # since when only a lock or a worker has been missing
    ready_since: int | None = None  # since when only a worker has been missing
    endings: list = field(default_factory=list)

    def __str__(self):
        return f"run {self.number} ({self.reason} of {self.name} for {show(self.scheduled)})"

    @property
    def is_enqueued(self):
        return self.reason == "enqueue"

    @property
    def is_running(self):
        return self.started is not None

    @property
    def has_last_word(self):
        return bool(self.endings) and self.endings[-1].is_final

    @property
    def is_given_up(self):
        return self.has_last_word and self.endings[-1].outcome in GIVEN_UP

    @property
    def series(self):
        """Runs of one series go one at a time."""
        if self.is_enqueued:
            return self.key and (self.name, self.key)
        options = self.options
        is_owed = self.is_late and options.missed == "run_all"
        if options.wait_for_completion or options.skips_none or is_owed or self.reason == "backfill":
            return self.name
        return None

    def is_of(self, kind):
        return kind is None or (kind == "task") == self.is_enqueued

    def matches(self, matching):
        if matching is None:
            return True
        if isinstance(matching, str):
            return any(matching in map(str, (data or {}).values()) for data in (self.payload, self.meta))
        return any(matching.items() <= (data or {}).items() for data in (self.payload, self.meta))
