"""Tasks' default options in the store, for the processes that enqueue or register without having the task."""

import time
from collections.abc import Collection
from contextlib import suppress

from ontick.errors import CronError
from ontick.run import Reason
from ontick.runtime.policy import Options, Policy, to_policy
from ontick.runtime.tasks import Tasks
from ontick.store import lanes, turns
from ontick.store.db.sql import Transaction
from ontick.store.timing import read_run, write_options

_BELIEVED_FOR = 1.0


class Defaults:
    """A task's options: this process's own if it has the task, or else those of the last to start with it."""

    def __init__(self, own: Tasks) -> None:
        self._own = own
        self._stored: dict[str, str] = {}
        self._read_at = -_BELIEVED_FOR

    def policy(self, tx: Transaction, need: str, options: Options) -> Policy:
        """The policy of a run that has this need and these options of its own."""
        if not (task := lanes.task_in(need)):
            return to_policy(options)
        if (own := self._own.get(task)) is not None:
            return to_policy({**own.options, **options})
        if task not in self._stored or time.monotonic() > self._read_at + _BELIEVED_FOR:
            self._stored, self._read_at = dict(tx.all("SELECT name, options FROM {tasks}")), time.monotonic()
        return to_policy({**read_run(self._stored.setdefault(task, "{}"))[1], **options})

    def sort_anew(self, tx: Transaction, need: str) -> None:
        """If this process has the task that is needed, sort its jobs and waiting runs by its options."""
        if (own := self._own.get(lanes.task_in(need))) is not None:
            _sort_jobs(tx, own.name, own.options)
            _sort_runs(tx, own.name, own.options)

    def return_unlocked(self, tx: Transaction, need: str, ids: Collection[int]) -> set[int]:
        """Put back, to wait for their task's `lock`, the claimed runs whose adder did not know of it."""
        own = self._own.get(lanes.task_in(need))
        if own is None or (lock := to_policy(own.options).lock) is None:
            return set()
        statement = """
            UPDATE {queue} SET process = NULL, claimed_at = NULL, turn = :turn, stage = :stage
            WHERE id {in ids:bigint} AND coalesce(turn, '') < 'l' AND NOT recorded RETURNING id
        """
        return set(tx.column(statement, ids=ids, turn=turns.of_lock(lock), stage=turns.EARLY))


def names(tx: Transaction) -> list[str]:
    return tx.column("SELECT name FROM {tasks}")


def save(tx: Transaction, tasks: Tasks) -> None:
    """Store this process's tasks. What waits for a task whose options have changed is sorted anew."""
    statement = """
        INSERT INTO {tasks} AS t SELECT * FROM {rows name:text options:text} WHERE true
        ON CONFLICT (name) DO UPDATE SET options = excluded.options WHERE t.options <> excluded.options
    """
    stored = dict(tx.all("SELECT name, options FROM {tasks}")) if tasks else {}
    wanted = [(name, write_options(task.options)) for name, task in sorted(tasks.items())]
    changed = [(name, options) for name, options in wanted if stored.get(name) != options]
    tx.run(statement, rows=changed)
    for name, options in changed:
        if options != stored.get(name, "{}"):
            _sort_jobs(tx, name, tasks[name].options)
            _sort_runs(tx, name, tasks[name].options)


def _sort_jobs(tx: Transaction, task: str, defaults: Options) -> None:
    moved = []
    statement = "SELECT name, timing, queue, priority FROM {jobs} WHERE need {in needs:text}"
    for name, timing, *place in tx.all(statement, needs=_needs(task)):
        with suppress(CronError):
            policy = to_policy({**defaults, **read_run(timing)[1]})
            if [policy.queue, policy.priority] != place:
                moved.append((name, policy.queue, policy.priority))
    statement = """
        UPDATE {jobs} AS j SET queue = r.queue, priority = r.priority
        FROM {rows name:text queue:text priority:integer}
        WHERE j.name = r.name
    """
    tx.run(statement, rows=moved)


def _sort_runs(tx: Transaction, task: str, defaults: Options) -> None:
    kinds = """
        SELECT DISTINCT lane, timing, turn FROM {queue}
        WHERE process IS NULL AND job = :task AND reason = 'enqueue' AND NOT recorded
    """
    statement = """
        UPDATE {queue} SET lane = :new_lane, turn = :new_turn,
            stage = CASE WHEN coalesce(turn, '') = coalesce(:new_turn, '') THEN stage ELSE :stage END
        WHERE process IS NULL AND job = :task AND reason = 'enqueue' AND NOT recorded
            AND lane = :lane AND timing = :timing
    """
    for lane, timing, turn in tx.all(kinds, task=task):
        with suppress(CronError):
            policy, need = to_policy({**defaults, **read_run(timing)[1]}), lanes.need_of_task(task)
            new_lane = lanes.lane_for(policy, need, task)
            new_turn = turns.turn_of(task, policy, Reason.enqueue)
            if lanes.read_lane(lane).group == lanes.SUSPECTS:
                new_lane = lanes.for_suspect(new_lane)
            if (new_lane, new_turn) != (lane, turn):
                new = {
                    "new_lane": new_lane,
                    "new_turn": new_turn,
                    "stage": turns.EARLY if new_turn else turns.READY,
                }
                tx.run(statement, task=task, lane=lane, timing=timing, **new)


def _needs(task: str) -> list[str]:
    return [lanes.need_of_task(task), lanes.need_of_task(task, with_commands=True)]
