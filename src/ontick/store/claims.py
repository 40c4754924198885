"""Taking the ticks that are waiting, and what becomes of a claim when its run ends or its process dies."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, ScalarSelect, bindparam, delete, func, or_, select, update

from ontick.errors import CronError
from ontick.run import Outcome
from ontick.runtime.policy import Policy
from ontick.store import history, processes
from ontick.store.database import Transaction
from ontick.store.history import Record
from ontick.store.sql import among, batch, one_of
from ontick.store.tables import claims, jobs
from ontick.store.timing import read_timing

MOST_RERUNS = 3


class Waiting(NamedTuple):
    """A claim that nobody holds."""

    id: int
    job: str
    priority: int
    scheduled_at: int
    run_at: int
    late: bool
    attempt: int
    crashes: int


class Ending(NamedTuple):
    """What to write when a claim's run has an outcome, is over, or both."""

    id: int
    record: Record | None
    is_over: bool
    again_in: int | None  # microseconds until it may be claimed again; None if it is done with
    attempt: int  # the number of that attempt
    crashes: int


# The priorities that claims have, found by hopping along the index. Searching it once for each of them skips
# the claims whose time has not come, however many they are.
_other = claims.alias("other")
_lowest = select(func.min(_other.c.priority).label("priority"))
_hops = _lowest.cte("priorities", recursive=True)
_hops = _hops.union_all(
    select(_lowest.where(_other.c.priority > _hops.c.priority).correlate(_hops).scalar_subquery()).where(
        _hops.c.priority < bindparam("least_urgent")
    )
)
_has_room = _hops.c.priority <= bindparam("least_urgent")

_WAITING = (
    claims.c.process.is_(None),
    claims.c.run_at.between(bindparam("claims_floor"), bindparam("until")),
)
_its_job = select(jobs.c.priority).where(jobs.c.name == claims.c.job)
_IS_MINE = _its_job.where(processes.CAN_RUN).scalar_subquery().is_not(None)
_IS_STRAY = _its_job.scalar_subquery().is_(None)
_MINE = (*_WAITING, _IS_MINE)
_first_of_job = select(func.min(_other.c.id)).where(_other.c.job == claims.c.job).scalar_subquery()
_READY = (~among(claims.c.job, "crowded"), or_(~claims.c.in_turn, claims.c.id == _first_of_job), *_MINE)
LOCK_READY = (
    select(*(claims.c[name] for name in Waiting._fields))
    .where(one_of(claims.c.priority, select(_hops.c.priority).where(_has_room)), *_READY)
    .order_by(claims.c.priority, claims.c.run_at, claims.c.id)
    .limit(bindparam("limit"))
    .with_for_update(skip_locked=True, of=claims)
)


def _earliest(*conditions: ColumnElement[bool]) -> ScalarSelect[Any]:
    of_priority = select(claims.c.run_at).where(claims.c.priority == _hops.c.priority, *conditions)
    first = of_priority.order_by(claims.c.run_at).limit(1).correlate(_hops).scalar_subquery()
    return select(func.min(first)).select_from(_hops).where(_has_room).scalar_subquery()


EARLIEST_READY = _earliest(*_READY)
EARLIEST_WAITING = _earliest(*_WAITING, _IS_MINE | _IS_STRAY)  # a stray's job may be saved again

_BY_IDS = among(claims.c.id, "ids")
_TAKE = update(claims).where(_BY_IDS).values(process=bindparam("me"), claimed_at=bindparam("now"))
_ONE = update(claims).where(claims.c.id == bindparam("claim"))
_PUT_BACK = update(claims).where(_BY_IDS).values(process=None, run_at=bindparam("now"))
_DELETE = delete(claims).where(_BY_IDS)
_HELD_BY = (
    select(claims, select(jobs.c.timing).where(jobs.c.name == claims.c.job).scalar_subquery().label("timing"))
    .where(among(claims.c.process, "processes"))
    .with_for_update(of=claims)
)
_CANCEL_STRAYS = (
    delete(claims)
    .where(claims.c.process.is_(None), _IS_STRAY)
    .returning(claims.c.job, claims.c.scheduled_at, claims.c.attempt)
)


def take(tx: Transaction, me: str, waiting: Sequence[Waiting]) -> None:
    if waiting:
        tx.run(_TAKE, ids=batch(claim.id for claim in waiting), me=me, now=tx.now)


def may_rerun(policy: Policy, crashes: int) -> bool:
    """Whether a run that was abandoned is tried again, after `crashes` earlier ones."""
    return policy.on_crash == "rerun" and crashes < MOST_RERUNS


def end(tx: Transaction, endings: Sequence[Ending]) -> list[Record]:
    """The caller must hold the claims: by the lease that it has just renewed, or by their locks."""
    done, noted, again = [], [], []
    for claim, _, is_over, again_in, attempt, crashes in endings:
        if not is_over:
            noted.append({"claim": claim, "again": again_in is not None})
        elif again_in is None:
            done.append(claim)
        else:
            values = {"process": None, "again": None, "attempt": attempt, "crashes": crashes}
            again.append({"claim": claim, "run_at": tx.now + again_in, **values})
    tx.run_each(_ONE, noted)
    tx.run_each(_ONE, again)
    if done:
        tx.run(_DELETE, ids=batch(done))
    records = [ending.record for ending in endings if ending.record]
    history.write(tx, records)
    return records


def abandon(tx: Transaction, hosts: Mapping[str, str]) -> None:
    """Remove processes, given with their hosts, and let others have what they were running."""
    if not hosts:
        return
    endings = []
    for claim in tx.all(_HELD_BY, processes=batch(hosts)):
        again, record = claim.again, None
        if again is None:
            at, host = claim.scheduled_at, hosts[claim.process]
            record = Record(
                claim.job, at, at, claim.attempt, Outcome.abandoned, claim.claimed_at, tx.now, host
            )
            with suppress(CronError):
                again = claim.timing and may_rerun(read_timing(claim.timing).policy, claim.crashes)
        endings.append(
            Ending(claim.id, record, True, 0 if again else None, claim.attempt + 1, claim.crashes + 1)
        )
    processes.remove(tx, hosts)
    tx.news.extend(end(tx, endings))


def reconcile(tx: Transaction, me: str, believed: Collection[tuple[int, int]]) -> dict[int, bool]:
    """After a commit that may or may not have happened, compare the (id, attempt) pairs that a process holds.

    Claims that it never heard of are put back. For the rest, returns whether the outcome is in history.
    """
    found = tx.all(_HELD_BY, processes=batch([me]))
    held = {claim.id: claim.again is not None for claim in found if (claim.id, claim.attempt) in believed}
    tx.run(_PUT_BACK, ids=batch(claim.id for claim in found if claim.id not in held), now=tx.now)
    return held


def follow_correction(tx: Transaction, ahead: int) -> None:
    """After the clock was set far back, free the claims that came due by the old time."""
    tx.run(update(claims).where(claims.c.scheduled_at > ahead).values(run_at=tx.now))


def offer_again(tx: Transaction, names: Collection[str]) -> None:
    """Date these jobs' waiting ticks from now, as processes that could not run them have searched past."""
    if names:
        waiting = (among(claims.c.job, "names"), claims.c.process.is_(None), claims.c.run_at < tx.now)
        tx.run(update(claims).where(*waiting).values(run_at=tx.now), names=batch(names))


def cancel_strays(tx: Transaction, host: str, name: str | None = None) -> None:
    """Cancel the waiting ticks of a job that has been removed, or of all such jobs."""
    found = tx.all(_CANCEL_STRAYS if name is None else _CANCEL_STRAYS.where(claims.c.job == name))
    records = [
        Record(job, at, at, attempt, Outcome.cancelled, None, tx.now, host) for job, at, attempt in found
    ]
    history.announce(tx, records)
