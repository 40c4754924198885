"""The processes that share a store: their leases, and which jobs each is able to run."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import and_, bindparam, delete, func, insert, or_, select, update

from ontick.store.database import Transaction
from ontick.store.sql import among, batch, insert_rows
from ontick.store.tables import abilities, jobs, processes

# A process that has not been in touch for this many microseconds was not watching for due ticks meanwhile.
SILENCE = 5_000_000

# Whether the process `me` has a job's code, runs its queue and can read its schedule. A subquery with a
# value is looked up row by row, where EXISTS could be turned into a join over every ability.
CAN_RUN = and_(
    select(abilities.c.since)
    .where(abilities.c.need == jobs.c.need, abilities.c.process == bindparam("me"))
    .correlate(jobs)
    .scalar_subquery()
    .is_not(None),
    or_(bindparam("all_queues", type_=jobs.c.paused.type), among(jobs.c.queue, "queues")),
    ~among(jobs.c.timing, "unreadable"),
)


class Witness(NamedTuple):
    """A live process that has an ability."""

    process: str
    queues: list[str] | None
    since: int
    seen_at: int

    def runs(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues


_ME = processes.c.id == bindparam("me")
_WITNESSES = (
    select(
        abilities.c.need,
        abilities.c.since,
        processes.c.id,
        processes.c.queues,
        processes.c.since,
        processes.c.seen_at,
    )
    .join(processes, processes.c.id == abilities.c.process)
    .where(among(abilities.c.need, "needs"), processes.c.expires_at >= bindparam("now"))
)
_RENEW = update(processes).where(_ME)
_EXPIRED = (
    select(processes.c.id, processes.c.host)
    .where(processes.c.expires_at < bindparam("now"))
    .with_for_update(skip_locked=True)  # one that is in a transaction has just renewed
)
_LEARN = insert_rows(abilities, "need", "process", "since")
_UNLEARN = delete(abilities).where(abilities.c.process == bindparam("me"), among(abilities.c.need, "needs"))
_COUNT = select(func.count()).where(processes.c.seen_at > bindparam("after"), processes.c.queues != "[]")


def witnesses(tx: Transaction, needs: Collection[str]) -> Mapping[str, list[Witness]]:
    found = defaultdict(list)
    for need, able_since, process, queues, since, seen_at in (
        tx.all(_WITNESSES, needs=batch(needs), now=tx.now) if needs else ()
    ):
        found[need].append(Witness(process, json.loads(queues), max(able_since, since), seen_at))
    return found


def is_served(witnesses: list[Witness], queue: str) -> bool:
    return any(witness.runs(queue) for witness in witnesses)


def renew(tx: Transaction, me: str, **values: object) -> bool:
    """Extend the lease, and hold the row to the end of the transaction. False if it has been taken away."""
    return bool(tx.run(_RENEW, me=me, **values))


def join(tx: Transaction, me: str, **values: object) -> None:
    tx.run(insert(processes), id=me, **values)


def set_abilities(tx: Transaction, me: str, changes: Mapping[str, int | None]) -> None:
    """Each need comes with the time from which the process has had it, or None if it no longer has."""
    if changes:
        tx.run(_UNLEARN, me=me, needs=batch(changes))
        tx.run(_LEARN, rows=batch((need, me, since) for need, since in changes.items() if since is not None))


def expired(tx: Transaction) -> dict[str, str]:
    """The host of each process whose lease has run out."""
    return {process: host for process, host in tx.all(_EXPIRED, now=tx.now)}  # noqa: C416


def remove(tx: Transaction, ids: Collection[str]) -> None:
    tx.run(delete(abilities).where(among(abilities.c.process, "ids")), ids=batch(ids))
    tx.run(delete(processes).where(among(processes.c.id, "ids")), ids=batch(ids))


def follow_correction(tx: Transaction) -> None:
    """After the clock was set far back, count the leases from now, so that a dead process's still ends."""
    length = processes.c.expires_at - processes.c.seen_at
    ahead = update(processes).where(processes.c.seen_at > tx.now + SILENCE)
    tx.run(ahead.values(since=tx.now, seen_at=tx.now, expires_at=tx.now + length))


def count_working(tx: Transaction) -> int:
    return int(tx.all(_COUNT, after=tx.now - SILENCE)[0][0])
