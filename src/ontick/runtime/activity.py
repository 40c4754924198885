"""Finished runs in outline, for charts: when they ran and how they ended, without their texts."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ontick.run import Outcome
from ontick.timestamps import from_timestamp


class Activity(NamedTuple):
    """Runs of one job that had one outcome, and began within one step of time. See `Scheduler.activity()`.

    Attributes:
        outcome: How they ended.
        runs: How many they are. Each attempt counts, and a stretch of missed ticks is one.
        start: When the first began; for runs that never began, when it was due.
        end: When the last ended; for runs that never began, when it was due.
        run_id: The id of one of them.
    """

    outcome: Outcome
    runs: int
    start: datetime
    end: datetime
    run_id: str


class ActivityQuery(NamedTuple):
    names: Sequence[str]
    limit: int  # how many of each name's latest runs to read
    since: float
    step: float | None


def activity_of(outcome: str, runs: int, start: float, end: float, run_id: str) -> Activity:
    first, last = from_timestamp(start, UTC), from_timestamp(end, UTC)
    return Activity(Outcome(outcome), runs, first, last, run_id)
