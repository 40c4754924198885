"""Tasks in the store: their pauses, and their options, for the processes that do not have them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ontick.clock import SYSTEM
from ontick.model.policy import Options, Policy, to_policy
from ontick.model.tasks import Task, Tasks
from ontick.store.db.sql import Query, Transaction
from ontick.store.timing import read_run, write_options

_BELIEVED_FOR = 1.0


class _Remembered(NamedTuple):
    options: Options
    read_at: float


class Defaults:
    """A task's options: this process's own if it has the task, or else those of the last to start with it."""

    def __init__(self, own: Tasks) -> None:
        self._own = own
        self._stored: dict[str, _Remembered] = {}

    def of(self, tx: Transaction, task: str) -> Options | None:
        """None means that no process has been started with the task."""
        if task in self._own:
            return self._own[task].options
        known = self._stored.get(task)
        if known is None or SYSTEM.monotonic() > known.read_at + _BELIEVED_FOR:
            text = tx.value("SELECT options FROM {tasks} WHERE name = :name", name=task)
            if text is None:
                return None
            known = self._stored[task] = _Remembered(read_run(text).options, SYSTEM.monotonic())
        return known.options

    def read_all(self, tx: Transaction) -> None:
        """Read every task's at once, before asking for many."""
        for name, text in tx.all("SELECT name, options FROM {tasks}"):
            self._stored[name] = _Remembered(read_run(text).options, SYSTEM.monotonic())

    def policy(self, tx: Transaction, task: str | None, options: Options) -> Policy:
        """The policy of a run that has these options of its own, and maybe a task."""
        defaults = None if task is None else self.of(tx, task)
        if not defaults:
            return to_policy(options)
        return to_policy({**defaults, **options})


def names(tx: Transaction) -> list[str]:
    return tx.column("SELECT name FROM {tasks}")


def ask_paused(tx: Transaction) -> Query:
    return tx.ask("SELECT name FROM {tasks} WHERE paused ORDER BY name")


def ask_resumed(tx: Transaction, names: Iterable[str]) -> Query:
    """The name of each of these tasks that has been resumed, and when it last was."""
    statement = "SELECT name, resumed_at FROM {tasks} WHERE name {in names:text} AND resumed_at IS NOT NULL"
    return tx.ask(statement, names=list(names))


def save(tx: Transaction, tasks: Sequence[Task]) -> None:
    """Store a process's tasks. Runs that already wait keep the queue and the lock that they were given."""
    statement = """
        INSERT INTO {tasks} AS t (name, options, queue) SELECT * FROM {rows name:text options:text queue:text}
        WHERE (SELECT options = r.options FROM {tasks} WHERE name = r.name) IS NOT TRUE
        ON CONFLICT (name) DO UPDATE SET options = excluded.options, queue = excluded.queue
    """
    rows = [(task.name, write_options(task.options), to_policy(task.options).queue) for task in tasks]
    tx.run(statement, rows=sorted(rows))


def set_paused(tx: Transaction, name: str, paused: bool, own: Task | None) -> bool:
    """Returns whether there is such a task. This process's own is stored first, if it is not yet."""
    statement = """
        UPDATE {tasks} SET paused = :paused, resumed_at = CASE WHEN paused THEN {now} ELSE resumed_at END
        WHERE name = :name RETURNING 1
    """
    if tx.value(statement, name=name, paused=paused):
        return True
    if own is None:
        return False
    save(tx, [own])
    tx.run(statement, name=name, paused=paused)
    return True
