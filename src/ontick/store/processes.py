"""The processes that share a store: their leases, the needs that they meet, and their deaths."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ontick.model.problems import DEATHS_WITHIN, Death
from ontick.store.db.sql import Query, Transaction, micros

# A process that has not been in touch for this many microseconds was not watching for due ticks meanwhile.
SILENCE = 5_000_000


class Profile(NamedTuple):
    queues: list[str] | None  # It is None for all, and empty while the process shuts down.
    workers: int | None
    ceiling: int | None  # No worker takes a higher priority number. It is None if some take any.
    keep_runs: int
    keep_for: int
    faults: Sequence[tuple[str, float, str]] | None  # Each is a `Fault`.

    def runs(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues

    def takes(self, priority: int) -> bool:
        return self.ceiling is None or priority <= self.ceiling


class Process(NamedTuple):
    id: str
    host: str  # This is its host's name and its process ID.
    profile: Profile
    since: int
    seen_at: int
    expires_at: int
    running: int

    def is_alive(self, now: int) -> bool:
        return self.expires_at >= now

    def is_on(self, host: str) -> bool:
        """Whether it may take the runs of a lane with this `host`."""
        return host in ("", self.id, machine_of(self.host))


def machine_of(host: str) -> str:
    """A host's name, without the process ID."""
    return host.rpartition(":")[0]


def ask_every(tx: Transaction) -> Query:
    return tx.ask(f"SELECT {', '.join(Process._fields)} FROM {{workers}} ORDER BY since, id")


def from_rows(rows: Iterable[Any]) -> list[Process]:
    stored = map(Process._make, rows)
    return [process._replace(profile=_read_profile(process.profile)) for process in stored]


def every(tx: Transaction) -> list[Process]:
    return from_rows(ask_every(tx).rows)


def live(tx: Transaction) -> list[Process]:
    return [process for process in every(tx) if process.is_alive(tx.now)]


def renew(tx: Transaction, me: Process, last_seen_at: int) -> Literal["kept", "gone back", "ended"]:
    """Extend a lease, and hold its row until the commit.

    It has "ended" if it is new, or if this process was taken for dead. The store has "gone back" if it has
    forgotten the last renewal, as after a restore or a failover.
    """
    values = me._asdict() | {"profile": json.dumps(me.profile._asdict())}
    statement = """
        UPDATE {workers}
        SET profile = :profile, seen_at = :seen_at, expires_at = :expires_at, running = :running
        WHERE id = :id AND seen_at >= :last_seen_at RETURNING 1
    """
    if tx.value(statement, last_seen_at=last_seen_at, **values):
        return "kept"
    if tx.value(statement, last_seen_at=0, **values):
        return "gone back"
    statement = "INSERT INTO {workers} VALUES (:id, :host, :profile, :since, :seen_at, :expires_at, :running)"
    tx.run(statement, **values)
    return "ended"


def remove_expired(tx: Transaction) -> list[Process]:
    """Remove the processes whose leases have run out, passing over a locked one, which is renewing."""
    statement = f"""
        DELETE FROM {{workers}} WHERE id {{any}} (
            SELECT id FROM {{workers}} WHERE expires_at < {{now}} {{skip_locked}}
        ) {{end}}
        RETURNING {", ".join(Process._fields)}
    """
    dead = from_rows(tx.all(statement))
    if dead:
        _record_deaths(tx, dead)
    return dead


def remove(tx: Transaction, id: str) -> None:
    tx.run("DELETE FROM {workers} WHERE id = :id", id=id)
    tx.run("DELETE FROM {offers} WHERE process = :id", id=id)


def follow_correction(tx: Transaction) -> None:
    """After the clock was set far back, count the leases from now, so that a dead process's still ends."""
    statement = """
        UPDATE {workers} SET since = {now}, seen_at = {now}, expires_at = {now} + expires_at - seen_at
        WHERE seen_at > :ahead
    """
    tx.run(statement, ahead=tx.now + SILENCE)
    tx.run("DELETE FROM {deaths} WHERE seen_at > {now}")


def offer(tx: Transaction, me: str, queues: Mapping[str, str]) -> None:
    """Say which needs a process meets. Each comes with the queue of the jobs that name none."""
    statement = """
        INSERT INTO {offers} (need, queue, process)
        SELECT r.*, :me FROM {rows need:text queue:text} WHERE true
        ON CONFLICT DO NOTHING
    """
    tx.run(statement, me=me, rows=list(queues.items()))


def offered_by(tx: Transaction, some: Collection[str]) -> list[tuple[str, str]]:
    """Each need that one of these processes meets, with that process."""
    return tx.all("SELECT need, process FROM {offers} WHERE process {in ids:text}", ids=some)


def deaths(tx: Transaction, everyone: Sequence[Process]) -> list[Death]:
    """The recent ones, with those that no process has lived long enough to record."""
    recorded = tx.all("SELECT host, since, seen_at FROM {deaths}")
    expired = [(each.host, each.since, each.seen_at) for each in everyone if not each.is_alive(tx.now)]
    return [Death(host, since / 1e6, seen_at / 1e6) for host, since, seen_at in (*recorded, *expired)]


def _record_deaths(tx: Transaction, dead: Sequence[Process]) -> None:
    statement = """
        INSERT INTO {deaths}
        SELECT * FROM {rows process:text host:text since:bigint seen_at:bigint} WHERE true
        ON CONFLICT DO NOTHING
    """
    tx.run(statement, rows=[(each.id, each.host, each.since, each.seen_at) for each in dead])
    forgotten = """
        DELETE FROM {deaths} WHERE process {any} (
            SELECT process FROM {deaths} WHERE seen_at < :long_ago {skip_locked}
        ) {end}
    """
    tx.run(forgotten, long_ago=tx.now - micros(DEATHS_WITHIN))
    tx.run("DELETE FROM {offers} WHERE process {in ids:text}", ids=[each.id for each in dead])


def _read_profile(text: Any) -> Profile:
    """A later version may add fields."""
    fields = json.loads(text)
    return Profile._make(fields.get(name) for name in Profile._fields)
