"""When a job or a task is failing, from the runs that were given up."""

from collections.abc import Iterable
from typing import NamedTuple

QUIET_FOR = 15 * 60.0  # A task has stopped failing once none of its runs has been given up for this long.


class Failing(NamedTuple):
    """A spell in which runs of one job or task were given up. A job's ends with its next success.

    A job with `every_host` has a spell for each host, which ends when it succeeds there or the host leaves.
    """

    name: str
    is_task: bool
    since: float
    latest: float  # This is when the last of its runs was given up.
    error: str  # This is that run's.
    given_up: int = 1
    rerun: int = 0  # This many of those have been rerun.
    host: str = ""  # It is empty unless the job has `every_host`.


def is_over(spell: Failing, now: float) -> bool:
    """Another run's success mends nothing for a task, as each of its runs has its own work to do."""
    if not spell.is_task:
        return False
    return now >= spell.latest + QUIET_FOR or spell.rerun >= spell.given_up


def join(earlier: Failing | None, later: Failing) -> Failing:
    """The spell that is going on after both of these."""
    if earlier is None or is_over(earlier, later.since):
        return later
    newest = later if later.latest >= earlier.latest else earlier
    return newest._replace(
        since=min(earlier.since, later.since),
        given_up=earlier.given_up + later.given_up,
        rerun=earlier.rerun + later.rerun,
    )


def join_all(spells: Iterable[Failing]) -> list[Failing]:
    """The latest spell of each task, and of each job on each host."""
    joined: dict[tuple[str, bool, str], Failing] = {}
    for spell in sorted(spells, key=lambda spell: spell.since):
        key = spell.name, spell.is_task, spell.host
        joined[key] = join(joined.get(key), spell)
    return list(joined.values())


def after_reruns(spell: Failing, given_up_at: Iterable[float]) -> Failing:
    """The spell once the runs that were given up at these times have been rerun for the first time."""
    in_spell = sum(moment >= spell.since for moment in given_up_at)
    return spell._replace(rerun=spell.rerun + in_spell)
