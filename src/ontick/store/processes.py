"""The processes that share a store: their leases, and what each is able to run."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from ontick.store import lanes
from ontick.store.db.sql import Transaction

# A process that has not been in touch for this many microseconds was not watching for due ticks meanwhile.
SILENCE = 5_000_000


class Profile(NamedTuple):
    queues: list[str] | None  # None for all; none while it shuts down
    needs: list[str]  # those that it meets, other than by declaring jobs
    workers: int | None
    keep_runs: int
    keep_for: int

    def runs(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues


class Process(NamedTuple):
    id: str
    host: str
    profile: Profile
    since: int
    seen_at: int
    expires_at: int
    running: int


def every(tx: Transaction) -> list[Process]:
    found = tx.all(
        "SELECT id, host, profile, since, seen_at, expires_at, running FROM {workers} ORDER BY since, id"
    )
    return [Process(id, host, _profile(profile), *times) for id, host, profile, *times in found]


def live(tx: Transaction) -> list[Process]:
    return [process for process in every(tx) if process.expires_at >= tx.now]


def unserved(lane: str, everyone: Iterable[Process], now: int) -> str | None:
    """In words, the process that a lane needs, if none such is alive."""
    _, queue, need, *_ = lanes.read_lane(lane)
    able = (each.profile for each in everyone if each.expires_at >= now and each.profile.runs(queue))
    if any(need in (lanes.DECLARED, *profile.needs) for profile in able):
        return None
    return lanes.explain(need, queue)


def renew(tx: Transaction, me: Process) -> bool:
    """Extend a lease, and hold its row until the commit. False if it had to be taken out anew."""
    values = me._asdict() | {"profile": json.dumps(me.profile._asdict())}
    statement = """
        UPDATE {workers}
        SET profile = :profile, seen_at = :seen_at, expires_at = :expires_at, running = :running
        WHERE id = :id RETURNING 1
    """
    if tx.value(statement, **values):
        return True
    tx.run(
        "INSERT INTO {workers} VALUES (:id, :host, :profile, :since, :seen_at, :expires_at, :running)",
        **values,
    )
    return False


def remove_expired(tx: Transaction) -> dict[str, tuple[str, int]]:
    """Remove the processes whose leases have run out, passing over a locked one, which is renewing.

    Returns the host of each, and when it was last seen.
    """
    statement = """
        DELETE FROM {workers} WHERE id {any} (
            SELECT id FROM {workers} WHERE expires_at < :now {skip_locked}
        ) {end}
        RETURNING id, host, seen_at
    """
    return {id: (host, seen_at) for id, host, seen_at in tx.all(statement, now=tx.now)}


def remove(tx: Transaction, id: str) -> None:
    tx.run("DELETE FROM {workers} WHERE id = :id", id=id)


def follow_correction(tx: Transaction) -> None:
    """After the clock was set far back, count the leases from now, so that a dead process's still ends."""
    statement = """
        UPDATE {workers} SET since = :now, seen_at = :now, expires_at = :now + expires_at - seen_at
        WHERE seen_at > :ahead
    """
    tx.run(statement, now=tx.now, ahead=tx.now + SILENCE)


def _profile(text: str) -> Profile:
    fields = json.loads(text)
    return Profile(*(fields.get(name) for name in Profile._fields))
