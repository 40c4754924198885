"""The poller's slower chores, which follow the comings and goings of processes."""

import logging
from collections.abc import Sequence

from ontick.model.problems import UNSERVED_FOR
from ontick.store import declarations, endings, enqueuing, gates, job_rows, lanes, processes, queue
from ontick.store.change import Change
from ontick.store.db.sql import Transaction, micros
from ontick.store.fleet import Fleet
from ontick.store.lanes import read_lane
from ontick.store.processes import Process
from ontick.store.queue import IS_READY, IS_UNSERVED, Head, Row
from ontick.store.timing import is_on_every_host
from ontick.store.worker.claiming import ANY_PRIORITY, Claimer
from ontick.store.worker.lease import Lease
from ontick.store.worker.search import MOST_WARNINGS, LaneWindow

log = logging.getLogger("ontick")

_NOTICED_AFTER = 1_500_000
_RUNS_AT_ONCE = 2500


def has_unrecovered_runs(tx: Transaction) -> bool:
    """Whether a process whose lease has run out still holds runs."""
    holders = queue.holders(tx)
    expired = {process.id for process in processes.every(tx) if not process.is_alive(tx.now)}
    return any(holder in expired for (holder,) in holders.rows)


class Upkeep:
    def __init__(self, lease: Lease, claimer: Claimer) -> None:
        self.has_more = False  # The last time, it did as much as it does at once.
        self._lease, self._claimer = lease, claimer
        self._ready, self._unserved = LaneWindow(IS_READY), LaneWindow(IS_UNSERVED)
        self._reported: set[object] = set()
        self._looked_at = 0

    def run(self, change: Change) -> list[Process]:
        """Returns the live processes."""
        tx = change.tx
        live = self._recover(change)
        declarations.reinstate(change)
        asked = self._ready.ask(tx), self._unserved.ask(tx)
        ready, unserved = (list(map(Head._make, query.rows)) for query in asked)
        self._ready.move_past(ready)
        self._unserved.move_past(unserved)
        heads = queue.read(tx, [head.id for head in (*ready, *unserved)])
        fleet = Fleet(tx, heads)
        moved = self._take_up(change, [row for row in heads if row.state in ("unrouted", "unserved")], fleet)
        moved += self._set_aside(change, [row for row in heads if not fleet.would_take(row)], fleet)
        self.has_more = moved >= _RUNS_AT_ONCE or bool(moved and self._unserved.is_mid_lap)
        if self._lease.queues != []:  # A process that is shutting down would find its own jobs unserved.
            self._point_out_orphans(tx, live, heads, fleet)
        self._point_out_conflicts(tx, live)
        return live

    def _recover(self, change: Change) -> list[Process]:
        tx = change.tx
        dead = [] if self._lease.sparing_ends_in() else processes.remove_expired(tx)
        for process in dead:
            declarations.withdraw_all(tx, process.id)
        holders = queue.holders(tx)
        everyone = processes.every(tx)
        hosts = {process.id: process.host for process in dead}
        # Holders with no lease are looked for each time, as a locked row may have been passed over before.
        for holder in {id for (id,) in holders.rows} - {process.id for process in everyone}:
            endings.recover(change, holder, hosts.get(holder, ""))
        return [process for process in everyone if process.is_alive(tx.now)]

    def _take_up(self, change: Change, heads: Sequence[Row], fleet: Fleet) -> int:
        """Bring back the runs that waited for a process such as this one. Returns how many there were."""
        own = [head for head in heads if self._lease.serves(read_lane(head.lane))]
        own = [head for head in own if head.state == "unrouted" or not fleet.is_task_paused(head)]
        limit = _RUNS_AT_ONCE // max(len(own), 1) + 1
        queries = []
        for head in own:
            taker = self._claimer.taker(head.lane)
            if head.state == "unrouted":  # Its priority is not known yet.
                taker = taker._replace(ceiling=ANY_PRIORITY)
            queries.append(queue.lock_unserved(change.tx, head.lane, limit, taker))
        found = [queue.rows(query.rows) for query in queries]
        rows = [row for lane in found for row in lane]
        routed = enqueuing.route_late(change, [row for row in rows if row.state == "unrouted"])
        placed = gates.place(change, [row for row in rows if row.state == "unserved"])
        moved = routed + sum(row.state != "unserved" for row in placed)
        if moved and any(len(lane) == limit for lane in found):
            return _RUNS_AT_ONCE  # A lane has used its whole share, so this counts as a full batch.
        return moved

    def _set_aside(self, change: Change, heads: Sequence[Row], fleet: Fleet) -> int:
        """Free the locks of ready runs that no process would take, and cancel those whose host has left."""
        tx, moved = change.tx, 0
        long_ago = tx.now - micros(UNSERVED_FOR)
        for head in heads:
            if moved >= _RUNS_AT_ONCE:
                break
            is_ready = head.state in ("ready", "notifying")
            if fleet.has_left(head) and head.since < long_ago:
                found = queue.lock_front(tx, IS_READY if is_ready else IS_UNSERVED, head.lane, _RUNS_AT_ONCE)
                rows = [row for row in queue.rows(found.rows) if row.job == head.job]
                queue.delete(change, [row for row in rows if row.state == "notifying"])
                moved += endings.cancel(change, rows, "now")
            elif is_ready and read_lane(head.lane).has_locks:
                rows = queue.rows(queue.lock_front(tx, IS_READY, head.lane, _RUNS_AT_ONCE).rows)
                placed = gates.place(change, [row for row in rows if row.state == "ready"])
                moved += sum(row.state != "ready" for row in placed)
        return moved

    def _point_out_orphans(
        self, tx: Transaction, live: list[Process], heads: Sequence[Row], fleet: Fleet
    ) -> None:
        """Warn of overdue work that no live process can run."""
        until = tx.now - _NOTICED_AFTER
        orphans = [
            (job.name, lanes.explain(job.need, job.queue))
            for job in job_rows.overdue(tx, self._looked_at, until, 1000, live)
            if not (job.is_served or is_on_every_host(job.timing))
        ]
        self._looked_at = until
        for head in heads:
            missing = fleet.missing_process(head)
            if missing is not None and head.run_at < until and not fleet.has_left(head):
                orphans.append((head.job, missing))
        for name, missing in orphans[:MOST_WARNINGS]:
            if self._is_news((name, missing)):
                log.warning("%r is not running, as it needs %s", name, missing, extra={"job": name})

    def _point_out_conflicts(self, tx: Transaction, live: list[Process]) -> None:
        hosts = {process.id: process.host for process in live}
        for conflict in declarations.conflicts(tx, MOST_WARNINGS, involving=self._lease.id):
            if conflict.process in hosts and self._is_news(conflict):
                where = "here" if conflict.process == self._lease.id else f"on {hosts[conflict.process]}"
                message = (
                    "Job %r is declared %s as %s, but a newer process's %s is in force while that one lives"
                )
                details = conflict.job, where, conflict.theirs, conflict.in_force
                log.warning(message, *details, extra={"job": conflict.job})

    def _is_news(self, topic: object) -> bool:
        if len(self._reported) > 10_000:
            self._reported.clear()
        is_news = topic not in self._reported
        self._reported.add(topic)
        return is_news
