"""The spells in which jobs and tasks are failing.

A change deletes a name's rows and adds one that sums them up. Rows that another transaction has locked are
passed over, so nothing waits here, and a name may have several for a moment. Readers join them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ontick.model import failing
from ontick.model.failing import Failing
from ontick.store.db.sql import Transaction, micros

_COLUMNS = "job, is_task, since, latest, error, given_up, rerun, host"
_TAKE = """
    DELETE FROM {failures} WHERE id {any} (
        SELECT id FROM {failures} WHERE job {in names:text} AND is_task = :is_task {skip_locked}
    ) {end}
"""
# The spell `f` is of no one host, or its host still has a live process that declares the job if it is code.
HAS_NOT_LEFT = """(f.host = '' OR (
    SELECT 1 FROM {workers} AS w
    WHERE expires_at >= {now} AND rtrim(rtrim(w.host, '0123456789'), ':') = f.host
    AND (
        (SELECT config FROM {jobs} WHERE name = f.job) IS NOT NULL
        OR (SELECT 1 FROM {declarations} WHERE job = f.job AND process = w.id) IS NOT NULL
    ) LIMIT 1
) IS NOT NULL)"""


def add(tx: Transaction, spells: Sequence[Failing]) -> None:
    """Note runs that were given up."""
    for is_task in {spell.is_task for spell in spells}:
        new = [spell for spell in spells if spell.is_task == is_task]
        earlier = _take(tx, {spell.name for spell in new}, is_task)
        _insert(tx, failing.join_all([*earlier, *new]))


def end(tx: Transaction, jobs: Collection[str]) -> None:
    """These jobs have succeeded, or are gone."""
    if jobs:
        tx.run(_TAKE, names=jobs, is_task=False)


def end_on(tx: Transaction, jobs: Collection[str], host: str) -> None:
    """These jobs with `every_host` have succeeded on one host. The spells of hosts that have left go too."""
    statement = f"""
        DELETE FROM {{failures}} WHERE id {{any}} (
            SELECT id FROM {{failures}} AS f WHERE job {{in names:text}} AND NOT is_task
            AND (f.host = '' OR f.host = :host OR NOT {HAS_NOT_LEFT}) {{skip_locked}}
        ) {{end}}
    """
    if jobs:
        tx.run(statement, names=jobs, host=host)


def note_reruns(tx: Transaction, given_up_at: Mapping[str, Sequence[float]]) -> None:
    """Note that runs of these tasks, which were given up at these times, have been rerun."""
    if given_up_at:
        spells = failing.join_all(_take(tx, given_up_at, is_task=True))
        _insert(tx, [failing.after_reruns(spell, given_up_at[spell.name]) for spell in spells])


def read(tx: Transaction, limit: int) -> list[Failing]:
    """A tick can fail after its job was removed, and then no success would ever follow. So it is left out."""
    statement = f"""
        SELECT {_COLUMNS} FROM {{failures}} AS f WHERE CASE
            WHEN is_task THEN latest > :lately ELSE (SELECT 1 FROM {{jobs}} WHERE name = f.job) IS NOT NULL
        END AND {HAS_NOT_LEFT}
        ORDER BY job LIMIT :limit
    """
    found = tx.all(statement, limit=limit, lately=tx.now - micros(failing.QUIET_FOR))
    return failing.join_all(map(_spell, found))


def _take(tx: Transaction, names: Collection[str], is_task: bool) -> list[Failing]:
    return list(map(_spell, tx.all(f"{_TAKE} RETURNING {_COLUMNS}", names=names, is_task=is_task)))


def _insert(tx: Transaction, spells: Iterable[Failing]) -> None:
    statement = f"""
        INSERT INTO {{failures}} ({_COLUMNS}) SELECT * FROM {{rows job:text is_task:boolean
            since:bigint latest:bigint error:text given_up:integer rerun:integer host:text}}
    """
    rows = [
        (
            each.name,
            each.is_task,
            micros(each.since),
            micros(each.latest),
            each.error,
            each.given_up,
            each.rerun,
            each.host,
        )
        for each in spells
    ]
    tx.run(statement, rows=rows)


def _spell(row: Sequence[Any]) -> Failing:
    name, is_task, since, latest, error, given_up, rerun, host = row
    return Failing(name, bool(is_task), since / 1e6, latest / 1e6, error, given_up, rerun, host)
