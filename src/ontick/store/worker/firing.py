"""`fire_on_tick` on a store: a run that its caller adds, claims and runs."""

from contextlib import ExitStack

from ontick.run import Reason
from ontick.runtime.member import Member
from ontick.store import due, gates, job_rows, jobs, queue
from ontick.store.change import Change
from ontick.store.db.sql import Query
from ontick.store.jobs import Definition
from ontick.store.processes import machine_of
from ontick.store.queue import Claim
from ontick.store.store import Store
from ontick.store.timing import write_spec
from ontick.store.worker.lease import Lease
from ontick.store.worker.poller import Poller
from ontick.ticks.function import Call, do_nothing


def claim_here(store: Store, poller: Poller, member: Member) -> Call:
    """Returns the call that runs the tick. One that must wait for a lock or a rate is left to workers.

    The poller is held still from the claim until it knows of that claim. On PostgreSQL all that may take long
    comes before, or a drained pool or a locked row would cost the lease. On SQLite the poller may itself be
    waiting for this transaction, so it is held still first.
    """
    with ExitStack() as stillness:
        if store.database.place.dialect == "sqlite":
            stillness.enter_context(poller.mutex)
        try:
            with store.changing() as change:
                ids = _add(change, poller.lease, member)
                stillness.enter_context(poller.mutex)
                if poller.state == "left":  # Its scheduler has shut down meanwhile, and has no lease.
                    return do_nothing
                claimed = _claim(change, poller.lease, member, ids)
        except BaseException:
            with poller.mutex:
                poller.is_in_doubt = True  # It may have been committed all the same.
            raise
        if claimed is None:
            return do_nothing
        [claim] = map(Claim._make, claimed.rows)
        return poller.claims.accept_here(claim, member.spec.work, member.state)


def _add(change: Change, lease: Lease, member: Member) -> list[int]:
    """Returns the id of the run, or none if it is overlapped."""
    tx = change.tx
    definition = Definition.of_code(member.name, write_spec(member.spec))
    job = jobs.new_row(definition, tx.now)
    # A job that was never started has no row to lock, so the mutex keeps two such runs apart.
    tx.take_mutex("declarations")
    for stored in job_rows.lock(tx, [member.name]):
        job = stored._replace(need=job.need, task=None, timing=job.timing, config=None)
    request = due.request_for(change, job, None, Reason.trigger)._replace(host=machine_of(lease.host))
    return [id for id, _ in due.add_by_hand(change, [request]).queued]


def _claim(change: Change, lease: Lease, member: Member, ids: list[int]) -> Query | None:
    tx = change.tx
    if change.opened_series or change.opened_locks:
        tx.take_mutex("gates")
        gates.advance(change)
    if member.spec.work.policy.rate or not any(row.state == "ready" for row in queue.read(tx, ids)):
        return None
    return queue.claim(change, lease.id, ids)
