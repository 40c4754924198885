"""Whether a tick becomes a run, or is overlapped by those of its job that are still in progress."""

from collections.abc import Iterable
from typing import NamedTuple

from ontick.model.due import MOST_OWED, Due
from ontick.model.policy import Policy

MOST_IN_PROGRESS = 100


class Load(NamedTuple):
    """A job's runs that are waiting, running or lingering. Those of a backfill are not counted."""

    runs: int = 0
    late: int = 0  # This many of those were late ticks.


class Admission(NamedTuple):
    """What becomes of one tick."""

    instant: float
    is_overlapped: bool
    is_late: bool
    is_owed: bool  # It is a late tick that `missed="run_all"` makes up.


def admit(policy: Policy, due: Due, load: Load, *, is_patient: bool) -> list[Admission]:
    """Decide on each tick that is due, in order.

    A patient run is never overlapped. One-off dates, backfills, reruns and triggers for a given time are
    patient.
    """
    makes_up = policy.missed == "run_all"
    runs = load.runs
    owed = load.late if makes_up else 0
    admissions = []
    for index, instant in enumerate(due.instants):
        is_late = index < due.late
        is_owed = is_late and makes_up
        is_overlapped = not is_patient and _overlaps(policy, runs, owed, is_owed, was_idle=load.runs == 0)
        admissions.append(Admission(instant, is_overlapped, is_late, is_owed))
        if not is_overlapped:
            runs += 1
            owed += is_owed
    return admissions


def _overlaps(policy: Policy, runs: int, owed: int, is_owed: bool, *, was_idle: bool) -> bool:
    if policy.skips_none:
        return False
    if is_owed:
        return owed >= 2 * MOST_OWED
    if runs - owed >= MOST_IN_PROGRESS:
        return True
    # Ticks that come due together while their job is idle go one after another, as do those behind owed ones.
    return policy.wait_for_completion and not was_idle and owed == 0


def count_skips(skips: int, load: Load, scheduled: Iterable[Admission]) -> int:
    """How many ticks in a row the job's runs in progress have made it skip, once these are decided.

    A trigger that is overlapped is no tick, so it is not among `scheduled`.
    """
    if load.runs == 0:
        skips = 0
    for admission in scheduled:
        if admission.is_overlapped:
            skips += 1
        else:
            skips = 0
    return skips
