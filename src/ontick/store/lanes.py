"""What a process must have to take a run, and the lanes into which that sorts the runs that wait.

A job's *need* is `job:NAME` for the code that declares it, `task:NAME` for a task, `commands` for the
permission to run stored commands, or `commands+task:NAME` for both.

Runs that any one process can take or leave alike share a *lane*. A process reads only the first row of each,
so a backlog that it cannot run, or has no room for, costs it nothing however long it is.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from ontick.config.job_config import JobConfig
from ontick.runtime.policy import Policy
from ontick.runtime.rules import CONCURRENCY

DECLARED = "job"  # stands in a lane for the need of any declared job
SUSPECTS = "suspects"  # the group of the runs that have been in crashes; see `rules.SUSPECT_AFTER`
_COMMANDS = "commands"


class Lane(NamedTuple):
    priority: int
    queue: str
    need: str
    group: str  # the runs of a group share a limit; empty if they have none
    limit: int

    @property
    def text(self) -> str:
        return "\t".join(map(str, self))


@lru_cache(maxsize=4096)
def lane_for(policy: Policy, need: str, group: object) -> str:
    """`group` is that of the run's `Work`, or whatever else tells which runs are limited together."""
    if group is None and not policy.concurrency:
        return Lane(policy.priority, policy.queue, need, "", 0).text
    return Lane(
        policy.priority,
        policy.queue,
        need,
        f"{crc32(str(group).encode()):x}",
        policy.concurrency or CONCURRENCY,
    ).text


@lru_cache(maxsize=16384)
def read_lane(text: str) -> Lane:
    priority, queue, need, group, limit = text.split("\t")
    return Lane(int(priority), queue, need, group, int(limit))


def for_suspect(lane: str) -> str:
    return read_lane(lane)._replace(group=SUSPECTS, limit=1).text


def need_of_code(name: str) -> str:
    return f"{DECLARED}:{name}"


def need_of_task(task: str, *, with_commands: bool = False) -> str:
    return f"{_COMMANDS}+task:{task}" if with_commands else f"task:{task}"


def need_of_config(config: JobConfig) -> str:
    return _COMMANDS if config.task is None else need_of_task(config.task, with_commands=config.needs_trust)


def needs_met_by(tasks: Collection[str], allows_commands: bool) -> list[str]:
    met = [need_of_task(task) for task in tasks]
    return (
        [*met, _COMMANDS, *(need_of_task(task, with_commands=True) for task in tasks)]
        if allows_commands
        else met
    )


def task_in(need: str) -> str:
    """The task that a need names; empty if there is none."""
    kind, _, name = need.partition(":")
    return name if kind.endswith("task") else ""


def explain(need: str, queue: str) -> str:
    """The process that it takes."""
    kind, _, name = need.partition(":")
    parts = {
        DECLARED: "declares it",
        "task": f"has the task {name!r}",
        _COMMANDS: "has allow_stored_commands=True",
    }
    needs = [f"runs queue {queue!r}", *(parts.get(part, part) for part in kind.split("+"))]
    return f"a process that {' and '.join(needs)}"
