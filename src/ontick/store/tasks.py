"""Tasks in the store: their pauses, and their options and parameters for processes that do not have them."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from inspect import Parameter, Signature
from typing import NamedTuple

from ontick.clock import SYSTEM
from ontick.errors import CronError
from ontick.model.policy import Options, Policy, to_policy
from ontick.model.tasks import Task, Tasks
from ontick.runtime.ledger import TaskInfo
from ontick.store.db.sql import Query, Transaction
from ontick.store.timing import read_run, write_options
from ontick.ticks.function import signature_of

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


def described(tx: Transaction, own: Tasks) -> list[TaskInfo]:
    """Every task. This process's own definition of one goes before the stored one."""
    found, paused = {}, set()
    for name, options, parameters, is_paused in tx.all(
        "SELECT name, options, parameters, paused FROM {tasks}"
    ):
        if is_paused:
            paused.add(name)
        known: Options = {}
        with suppress(CronError):  # A later version may have written them.
            known = read_run(options).options
        found[name] = TaskInfo.of(name, known, _read_parameters(parameters), name in paused)
    for name, task in own.items():
        found[name] = TaskInfo.of(name, task.options, signature_of(task.function), name in paused)
    return [found[name] for name in sorted(found)]


def ask_paused(tx: Transaction) -> Query:
    return tx.ask("SELECT name FROM {tasks} WHERE paused ORDER BY name")


def ask_resumed(tx: Transaction, names: Iterable[str]) -> Query:
    """The name of each of these tasks that has been resumed, and when it last was."""
    statement = "SELECT name, resumed_at FROM {tasks} WHERE name {in names:text} AND resumed_at IS NOT NULL"
    return tx.ask(statement, names=list(names))


def save(tx: Transaction, tasks: Sequence[Task]) -> None:
    """Store a process's tasks. Runs that already wait keep the queue and the lock that they were given."""
    statement = """
        INSERT INTO {tasks} AS t (name, options, queue, parameters)
        SELECT * FROM {rows name:text options:text queue:text parameters:text}
        WHERE (
            SELECT options = r.options AND parameters = r.parameters FROM {tasks} WHERE name = r.name
        ) IS NOT TRUE
        ON CONFLICT (name) DO UPDATE
        SET options = excluded.options, queue = excluded.queue, parameters = excluded.parameters
    """
    rows = [
        (task.name, write_options(task.options), to_policy(task.options).queue, _write_parameters(task))
        for task in tasks
    ]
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


def _write_parameters(task: Task) -> str:
    """As JSON. Default values are left out, since one may be a secret."""
    signature = signature_of(task.function)
    if signature is None:
        return "null"
    return json.dumps(
        [
            {"name": each.name, "kind": each.kind.name, "is_optional": each.default is not each.empty}
            for each in signature.parameters.values()
        ]
    )


def _read_parameters(text: str | None) -> Signature | None:
    written = json.loads(text or "null")
    if written is None:
        return None
    parameters = []
    for each in written:
        default = ... if each["is_optional"] else Parameter.empty
        parameters.append(Parameter(each["name"], getattr(Parameter, each["kind"]), default=default))
    return Signature(parameters)
