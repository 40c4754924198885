"""What a process must have to take a run, and the lanes into which that sorts the runs that are ready.

A job's *need* is `job:NAME` for the code that declares it, `task:NAME` for a task, `commands` for the
permission to run stored commands, or `commands+task:NAME` for both.

Runs that any one process can take or leave alike share a *lane*. A process reads only the first row of each,
so a backlog that it cannot run, or has no room for, costs it nothing however long it is.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from ontick.config.job_config import JobConfig
from ontick.model.policy import Policy
from ontick.runtime.concurrency import DEFAULT_LIMIT

DECLARED = "job"  # In a lane, this stands for the need of any declared job.
SUSPECTS = "suspects"  # This is the group of the runs that have been in crashes.
COMMANDS = "commands"


class Lane(NamedTuple):
    queue: str  # It is empty for runs that are unrouted.
    need: str
    group: str  # The runs of a group share a limit. It is empty if they have none.
    limit: int  # It is 0 for a job that overlaps itself, whose limit each process sets by its workers.
    is_enqueued: bool  # A pause of their task holds these runs back.
    has_locks: bool
    host: str  # Only this host or process may take them. It is empty if any may.

    @property
    def text(self) -> str:
        kind = "task" if self.is_enqueued else "job"
        locks = "lock" if self.has_locks else ""
        return "\t".join([self.queue, self.need, self.group, str(self.limit), kind, locks, self.host])

    @property
    def task(self) -> str | None:
        return task_in(self.need)


@lru_cache(maxsize=32768)
def read_lane(text: str) -> Lane:
    queue, need, group, limit, kind, locks, host = text.split("\t")
    return Lane(queue, need, group, int(limit), kind == "task", bool(locks), host)


@lru_cache(maxsize=32768)
def kind_of(lane: str) -> str:
    """Lanes of one kind, such as a task's in many queues, share a limit and go at the same pace."""
    return read_lane(lane).group or lane


@lru_cache(maxsize=4096)
def lane_for(policy: Policy, need: str, group: object, *, is_enqueued: bool, host: str = "") -> str:
    """`group` is that of the run's `Work`, or whatever else tells which runs are limited together."""
    lane = Lane(policy.queue, need, "", 0, is_enqueued, policy.lock is not None, host)
    if group is not None or policy.concurrency:
        name = f"{crc32(str(group).encode()):x}"
        default_limit = DEFAULT_LIMIT if policy.wait_for_completion else 0
        lane = lane._replace(group=name, limit=policy.concurrency or default_limit)
    return lane.text


def unrouted_lane(need: str, *, is_enqueued: bool, host: str = "") -> str:
    return Lane("", need, "", 0, is_enqueued, False, host).text


def for_suspect(lane: str) -> str:
    return read_lane(lane)._replace(group=SUSPECTS, limit=1).text


def need_of_code(name: str) -> str:
    return f"{DECLARED}:{name}"


def need_of_task(task: str) -> str:
    return f"task:{task}"


def need_of_config(config: JobConfig) -> str:
    if config.task is None:
        return COMMANDS
    if config.needs_trust:
        return f"{COMMANDS}+{need_of_task(config.task)}"
    return need_of_task(config.task)


def needs_met_by(task: str, allows_commands: bool) -> Iterable[str]:
    yield need_of_task(task)
    if allows_commands:
        yield f"{COMMANDS}+{need_of_task(task)}"


def task_in(need: str) -> str | None:
    kind, _, name = need.partition(":")
    if kind.endswith("task"):
        return name
    return None


def explain(need: str, queue: str | None, priority: int | None = None) -> str:
    """In words, the process that a run needs. The priority is given if that is what no process takes."""
    kind, _, name = need.partition(":")
    words = {
        DECLARED: "declares it",
        "task": f"has the task {name!r}",
        COMMANDS: "has allow_stored_commands=True",
    }
    wanted = [words.get(part, part) for part in kind.split("+")]
    if queue:
        wanted.insert(0, f"runs queue {queue!r}")
    if priority is not None:
        wanted.append(f"has a worker for priority {priority}")
    return f"a process that {' and '.join(wanted)}"
