"""Adding runs of tasks: routing them by their task's options, and merging those that have the same key."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ontick.errors import CronError
from ontick.model import runs
from ontick.model.policy import Options
from ontick.model.runs import RunState
from ontick.run import Reason
from ontick.runtime.ledger import Enqueued
from ontick.store import lanes, queue
from ontick.store.change import Change
from ontick.store.db.sql import maybe_micros, micros
from ontick.store.queue import Enqueuing, Row
from ontick.store.timing import read_run, write_options


class Route(NamedTuple):
    """Where a run waits. It is decided once, from the options that its task has then."""

    state: RunState
    lane: str
    lock: str | None
    priority: int


class Added(NamedTuple):
    row: Row
    is_new: bool


def route(change: Change, task: str, options: Options, *, may_start_at_once: bool) -> Route:
    """A run that has to pass a gate is `scheduled`, even for now, so that adding it takes one statement."""
    defaults, need = change.local.defaults, lanes.need_of_task(task)
    if defaults.of(change.tx, task) is None:
        policy = defaults.policy(change.tx, None, options)
        return Route("unrouted", lanes.unrouted_lane(need, is_enqueued=True), policy.lock, policy.priority)
    policy = defaults.policy(change.tx, task, options)
    state: RunState = "ready" if may_start_at_once and policy.lock is None else "scheduled"
    return Route(state, lanes.lane_for(policy, need, task, is_enqueued=True), policy.lock, policy.priority)


def route_late(change: Change, unrouted: Sequence[Row]) -> int:
    """Route locked runs that were added before any process had their task. Returns how many it could read."""
    moves = []
    for row in unrouted:
        with suppress(CronError):
            lane = lanes.read_lane(row.lane)
            policy = change.local.defaults.policy(change.tx, lane.task, read_run(row.timing).options)
            text = lanes.lane_for(policy, lane.need, lane.task, is_enqueued=lane.is_enqueued, host=lane.host)
            routed = row._replace(lane=text, lock=policy.lock, priority=policy.priority)
            moves.append((row, routed.in_state("scheduled", change.tx.now)))
    queue.save(change, moves)
    return len(moves)


def enqueue_many(change: Change, wanted: Enqueued) -> list[int]:
    return [id for id, _, _ in queue.enqueue(change.tx, _shared(change, wanted), wanted.payloads)]


def enqueue(change: Change, wanted: Enqueued) -> Added:
    """Add one run, unless it merges with a waiting one that has its key."""
    shared = _shared(change, wanted)
    while True:
        if shared.series is not None:
            for twin in queue.lock_twins(change.tx, [shared.series], to_change=wanted.replace):
                return Added(_replace(change, twin, wanted) if wanted.replace else twin, is_new=False)
        # Nothing is added if another caller has just taken the key. The next look then finds that run.
        for id, run_at, now in queue.enqueue(change.tx, shared, wanted.payloads):
            return Added(_new_row(shared, id, run_at, now), is_new=True)


def _shared(change: Change, wanted: Enqueued) -> Enqueuing:
    may_start_at_once = wanted.at is None and not wanted.delay and wanted.key is None
    found = route(change, wanted.task, wanted.options, may_start_at_once=may_start_at_once)
    return Enqueuing(
        job=wanted.task,
        state=found.state,
        lane=found.lane,
        series=runs.series_of_key(wanted.task, wanted.key),
        lock=found.lock,
        priority=found.priority,
        at=maybe_micros(wanted.at),
        delay=micros(wanted.delay),
        timing=write_options(wanted.options),
        key=wanted.key,
        meta=wanted.meta,
    )


def _replace(change: Change, twin: Row, wanted: Enqueued) -> Row:
    """Give a waiting run a new time and payload, with all its retries."""
    now = change.tx.now
    at = now + micros(wanted.delay) if wanted.at is None else max(micros(wanted.at), now)
    row = twin._replace(scheduled_at=at, run_at=at, **runs.Tally()._asdict())
    if row.state != "unrouted":
        row = row.in_state("scheduled", now)
    queue.save(change, [(twin, row)])
    queue.replace_contents(change.tx, row.id, wanted.payloads[0], wanted.meta)
    change.tx.notify()
    return row


def _new_row(shared: Enqueuing, id: int, run_at: int, now: int) -> Row:
    return Row(
        id=id,
        state=shared.state,
        job=shared.job,
        reason=Reason.enqueue,
        lane=shared.lane,
        series=shared.series,
        lock=shared.lock,
        priority=shared.priority,
        scheduled_at=run_at,
        run_at=run_at,
        since=now,
        leads_since=None,
        claimed_at=None,
        attempt=1,
        failures=0,
        crashes=0,
        postponements=0,
        process=None,
        cancel=None,
        timing=shared.timing,
    )
