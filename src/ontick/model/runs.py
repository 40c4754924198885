"""A run's life: its states, what moves it from one to the next, and how an attempt is judged.

A run is made for a tick or by `enqueue`, and keeps its id through all its attempts. Before each attempt it
passes two gates, in order. First it must *lead* its series, which is the runs of one job or one key that go
one at a time. It leads from then until it is finished. Then it must have its lock, which it holds only while
it is ready, running or lingering.

These things move a run:

    routing              a process that has its task gives an unrouted run its queue and lock
    `place`              something that a waiting run needs has come or gone
    `after_claim`        a process takes it
    `after_giving_back`  that process does not begin it
    `after_attempt`      its attempt has a `Verdict`, from `judge`
    `after_death`        its process dies when it already has its final outcome
    a `Cancel`           someone cancels it or removes its job, which finishes it as soon as it is waiting

A gate that is free goes to the run that is first by `order_at_gate`.
"""

from typing import Literal, NamedTuple, TypeAlias

from ontick.model.policy import Policy
from ontick.run import Outcome, Reason

RunState: TypeAlias = Literal[
    "unrouted",  # It was enqueued before any process had its task, so its queue and lock are not yet known.
    "scheduled",  # It waits for its time, its jitter, its retry or the end of a postponement.
    "paused",  # It is a further attempt at a tick of a job that is paused.
    "blocked",  # Another run leads its series.
    "unserved",  # It needs a lock, and is kept from that while no live process would take it.
    "locked_out",  # Another run holds its lock.
    "ready",  # It waits for a worker, or for its task's rate to allow another start.
    "running",  # A process has claimed it.
    "lingering",  # Its final outcome is in history, but its function was asked to stop and has not.
    "notifying",  # It was given up after a crash, and waits for a process that can call its `error_handler`.
    "finished",  # It is only in history.
]

WAITING: frozenset[RunState] = frozenset(
    ["unrouted", "scheduled", "paused", "blocked", "unserved", "locked_out", "ready"]
)
HOLDS_LOCK: frozenset[RunState] = frozenset(["ready", "running", "lingering"])

# Each state, and those that may follow it. Any waiting run is finished by a cancel, and is scheduled again
# when `enqueue(replace=True)` gives it a new time.
CHANGES: dict[RunState, frozenset[RunState]] = {
    "unrouted": frozenset(["scheduled", "finished"]),
    "scheduled": frozenset(["paused", "blocked", "unserved", "locked_out", "ready", "finished"]),
    "paused": frozenset(["scheduled", "finished"]),
    "blocked": frozenset(["scheduled", "unserved", "locked_out", "ready", "finished"]),
    "unserved": frozenset(["scheduled", "paused", "locked_out", "finished"]),
    "locked_out": frozenset(["scheduled", "paused", "unserved", "ready", "finished"]),
    "ready": frozenset(["scheduled", "paused", "unserved", "running", "finished"]),
    "running": frozenset(["scheduled", "lingering", "notifying", "finished"]),
    "lingering": frozenset(["finished"]),
    "notifying": frozenset(["finished"]),
    "finished": frozenset(),
}

# "now" asks a running tick to end. "later" lets it end by itself. Neither lets another attempt follow.
Cancel: TypeAlias = Literal["now", "later"]

Cause: TypeAlias = Literal[
    "returned",
    "raised",
    "postponed",  # It raised `RetryLater`.
    "gave up",  # It raised `GiveUp`.
    "time limit",
    "cancel",
    "shutdown",
    "lease",  # Its process could not renew its lease, and asked it to end.
    "crash",  # Its process died, or was taken for dead.
    "lost",  # Another process has taken it over, and has recorded this attempt as a crash.
]

LONGEST_BACKOFF = 3600.0
RETRY_SPREAD = 0.25
MOST_CRASHES = 4
# A run that has been in this many crashes is a suspect. A process runs one suspect at a time, so a further
# crash is charged to no other.
SUSPECT_AFTER = 2


class Tally(NamedTuple):
    """What a run's earlier attempts have used up."""

    failures: int = 0
    crashes: int = 0
    postponements: int = 0  # Only those since its last failure count.


class Verdict(NamedTuple):
    """How an attempt ended, and what follows from that."""

    outcome: Outcome
    tally: Tally
    retry_in: float | None = None  # These seconds pass before the next attempt. None means there is none.
    is_given_up: bool = False  # Its work is left undone against its owner's will, who is to be told.


def check_change(old: RunState, new: RunState) -> RunState:
    """Return the new state. A change that `CHANGES` does not allow is a fault in ontick."""
    if new not in CHANGES[old] and new != old:
        raise AssertionError(f"a run cannot go from {old} to {new}")
    return new


# Waiting.


def is_in_series(policy: Policy, reason: str, *, is_owed: bool) -> bool:
    """Whether a job's run takes its turn. Otherwise it may go beside the job's others."""
    return policy.wait_for_completion or policy.skips_none or is_owed or reason == Reason.backfill


def series_of(name: str, policy: Policy, reason: str, *, is_owed: bool, host: str = "") -> str | None:
    """The name of the series of a job's run, if it is in one.

    With `every_host`, each host has a series of its own. No name holds a tab, so no two series are confused.
    """
    if not is_in_series(policy, reason, is_owed=is_owed):
        return None
    if host:
        return f"{name}\t\t{host}"
    return name


def series_of_key(task: str, key: str | None) -> str | None:
    """The series of an enqueued run, which has one only if it has a key."""
    if key is None:
        return None
    return f"{task}\t{key}"


def takes_in_twins(state: RunState) -> bool:
    """Whether a new run with the same key is merged into this one. Only work that is still to be done is.

    A store also leaves out a ready run that only open transactions keep from starting. It calls that sealed.
    """
    return state in WAITING


def is_held_by_pause(reason: str, attempt: int) -> bool:
    """Whether a pause of its job holds a run back. One that has come due, or was triggered, gets one try."""
    return reason != Reason.enqueue and attempt > 1


def place(
    *, is_paused: bool, is_early: bool, is_behind: bool, has_lock: bool, is_served: bool, is_locked_out: bool
) -> RunState:
    """The state of a waiting run, which is named for the first thing that it lacks.

    Args:
        is_paused: Its job is paused, and that holds this run back.
        is_early: Its time has not come.
        is_behind: It is in a series, and does not lead it.
        has_lock: It names a lock.
        is_served: Some live process would take it.
        is_locked_out: That lock has not been given to it.
    """
    if is_paused:
        return "paused"
    if is_early:
        return "scheduled"
    if is_behind:
        return "blocked"
    if has_lock and not is_served:
        return "unserved"
    if has_lock and is_locked_out:
        return "locked_out"
    return "ready"


def order_at_gate(reason: str, run_at: float, id: int) -> tuple[bool, float, int]:
    """Runs pass a gate in the order in which they came due. A backfill goes last, and starves nothing."""
    return reason == Reason.backfill, run_at, id


def after_claim(state: RunState) -> RunState:
    """The state of a run that a process has taken."""
    if state == "ready":
        return "running"
    if state == "notifying":
        return "notifying"
    raise AssertionError(f"a run that is {state} cannot be claimed")


# Ending.


def judge(
    cause: Cause,
    policy: Policy,
    tally: Tally,
    *,
    may_retry: bool = True,
    is_durable: bool = True,
    postponed_by: float = 0.0,
    chance: float = 0.0,
) -> Verdict:
    """Decide an attempt's outcome, and whether another follows.

    Args:
        cause: What ended it.
        policy: The run's options.
        tally: What its earlier attempts have used up.
        may_retry: False if its job is gone, or if its function is still going or did its work after all.
        is_durable: It is in a store, so another process can take it up.
        postponed_by: The seconds that `RetryLater` asked for.
        chance: A random number from 0 to 1, which spreads the retries of runs that failed together.
    """
    if cause == "returned":
        return Verdict(Outcome.succeeded, tally)
    if cause == "cancel":
        return Verdict(Outcome.cancelled, tally)
    if cause == "lost":  # The process that took it over has counted the crash, and decided what follows.
        return Verdict(Outcome.abandoned, tally, retry_in=0.0)
    if cause == "postponed":
        tally = tally._replace(postponements=tally.postponements + 1)
        return Verdict(Outcome.postponed, tally, retry_in=postponed_by)
    if cause in ("shutdown", "lease", "crash"):
        return _judge_cut_short(cause, policy, tally, is_durable)

    outcome = Outcome.timed_out if cause == "time limit" else Outcome.failed
    tally = tally._replace(failures=tally.failures + 1, postponements=0)
    if cause == "gave up" or not may_retry or tally.failures > policy.retries:
        return Verdict(outcome, tally, is_given_up=True)
    return Verdict(outcome, tally, retry_in=_backoff(policy, tally.failures) * (1 + RETRY_SPREAD * chance))


def _judge_cut_short(cause: Cause, policy: Policy, tally: Tally, is_durable: bool) -> Verdict:
    """A tick that is cut short uses up no retry. A shutdown uses up nothing at all."""
    if not is_durable:
        return Verdict(Outcome.cancelled, tally, is_given_up=True)
    if cause != "shutdown":
        tally = tally._replace(crashes=tally.crashes + 1)
    if policy.on_crash == "skip" or tally.crashes >= MOST_CRASHES:
        return Verdict(Outcome.abandoned, tally, is_given_up=True)
    return Verdict(Outcome.abandoned, tally, retry_in=0.0)


def _backoff(policy: Policy, failures: int) -> float:
    doubled = policy.retry_delay * 2.0 ** min(failures - 1, 64)
    return min(doubled, max(LONGEST_BACKOFF, policy.retry_delay))


def has_retries_left(policy: Policy, tally: Tally) -> bool:
    """Whether the attempt that is under way would be retried if it failed."""
    return tally.failures < policy.retries


def after_attempt(verdict: Verdict | None, *, has_stopped: bool, is_told: bool = True) -> RunState:
    """The state of a run that was running.

    A run that goes back is `scheduled`, whatever it then waits for, so that it meets a pause and its lock
    afresh. If it is marked with a `Cancel`, it is finished from there.

    Args:
        verdict: None if it has not begun.
        has_stopped: Its function has returned or raised, or its process is gone.
        is_told: No other process need call its `error_handler`. This one does, or its job is gone.
    """
    if verdict is None or verdict.retry_in is not None:
        return "scheduled"
    if not has_stopped:
        return "lingering"
    if verdict.is_given_up and not is_told:
        return "notifying"
    return "finished"


def after_giving_back(state: RunState) -> RunState:
    """The state of a run whose process has not begun it, or after a restore, knows nothing of it."""
    if state == "notifying":
        return "notifying"
    if state == "lingering":
        return "finished"
    return "scheduled"


def after_death(state: RunState, tally: Tally) -> RunState:
    """The state of a run that already had its final outcome when its process died.

    A handler that is still owed its call gets a few more chances, as it may be what crashes.
    """
    if state == "notifying" and tally.crashes < 2 * MOST_CRASHES:
        return "notifying"
    return "finished"


def is_suspect(tally: Tally) -> bool:
    return tally.crashes >= SUSPECT_AFTER
