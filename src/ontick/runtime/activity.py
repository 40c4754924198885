"""Finished runs in outline, for charts: when they ran and how they ended, without their texts."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple, TypeAlias

from ontick.run import Outcome
from ontick.timestamps import from_timestamp

RunsOf: TypeAlias = Literal["job", "task"]


class Period(NamedTuple):
    """The first and the last of some times."""

    first: datetime
    last: datetime

    @classmethod
    def between(cls, first: float, last: float) -> "Period":
        return cls(from_timestamp(first, UTC), from_timestamp(last, UTC))


class Activity(NamedTuple):
    """Runs of one job that had one outcome, and began within one step of time. See `Scheduler.activity()`.

    Attributes:
        outcome: How they ended.
        runs: How many they are. Each attempt counts, and a stretch of missed ticks is one.
        start: When the first began; for runs that never began, when it was due.
        end: When the last ended; for runs that never began, when it was due.
        run_id: The id of one of them.
        finished: The period of their `finished_at`, by which `history` finds them.
        made_up: For backfills and reruns, which are counted apart, the period of the ticks they were for.
    """

    outcome: Outcome
    runs: int
    start: datetime
    end: datetime
    run_id: str
    finished: Period
    made_up: Period | None


class ActivityQuery(NamedTuple):
    names: Sequence[str]
    limit: int  # how many of each name's latest runs to read
    since: float
    step: float | None
    of: RunsOf | None
