"""The poller's slower chores: taking over from dead processes, and pointing out orphans and disagreements."""

import logging

from ontick.store import declarations, endings, handover, job_rows, lanes, processes, queue
from ontick.store.db.sql import Transaction
from ontick.store.due import Local
from ontick.store.lease import Lease
from ontick.store.processes import SILENCE, Process
from ontick.store.search import MOST_WARNINGS

log = logging.getLogger("ontick")

_NOTICED_AFTER = 1_500_000


class Upkeep:
    def __init__(self, lease: Lease) -> None:
        self.working = 1  # how many processes are taking runs
        self.watched_since = 0  # when the oldest of them started
        self._lease = lease
        self._reported: set[object] = set()
        self._looked_at = 0

    def run(self, tx: Transaction, local: Local) -> None:
        died_at = None if self._lease.spares_others() else self._recover(tx, local)
        declarations.reinstate(tx, local, died_at)
        live = processes.live(tx)
        working = [each for each in live if each.seen_at > tx.now - SILENCE and each.profile.queues != []]
        self.working = max(len(working), 1)
        self.watched_since = min((each.since for each in working), default=tx.now)
        self._look_after_orphans(tx, live, local)
        self._point_out_conflicts(tx, live)

    def _recover(self, tx: Transaction, local: Local) -> int | None:
        """Returns when the last of the processes that it finds dead was seen."""
        dead = processes.remove_expired(tx)
        for process in dead:
            declarations.withdraw_all(tx, process)
        # Holders with no lease are looked for each time, as a locked row may have been passed over before.
        for process in set(endings.holders(tx)) - {each.id for each in processes.every(tx)}:
            if process == handover.OLD:
                handover.drain(tx)
            else:
                endings.recover(tx, process, dead[process][0] if process in dead else "", local.defaults)
        return max((seen_at for _, seen_at in dead.values()), default=None)

    def _look_after_orphans(self, tx: Transaction, live: list[Process], local: Local) -> None:
        """Warn of overdue work that no live process can run, and mend what can be.

        A process that had not yet seen a task's options may have put its work in the wrong queue.
        """
        until = tx.now - _NOTICED_AFTER
        overdue = job_rows.overdue(tx, self._looked_at, until, 1000, live)
        self._looked_at = until
        orphans = [
            (name, need, lanes.explain(need, queue_name), due)
            for name, need, queue_name, due, is_served in overdue
            if not is_served
        ]
        for lane, run_at, name in queue.lane_heads(tx):
            need = lanes.read_lane(lane).need
            if run_at < until and (needed := processes.unserved(lane, live, tx.now)):
                orphans.append((name, need, needed, run_at))
            elif run_at < until and need == lanes.DECLARED:
                declarations.adopt_stranded(tx, queue.declared_at_front(tx, lane, until), local)
        for need in {need for _, need, _, at in orphans if self._is_news((need, at))}:
            local.defaults.sort_anew(tx, need)
        for name, _, needed, _ in orphans[:MOST_WARNINGS]:
            if self._is_news((name, needed)):
                log.warning("Job %r does not run until %s", name, needed, extra={"job": name})

    def _point_out_conflicts(self, tx: Transaction, live: list[Process]) -> None:
        hosts = {each.id: each.host for each in live}
        for conflict in declarations.conflicts(tx, MOST_WARNINGS, involving=self._lease.id):
            if conflict.process in hosts and self._is_news(conflict):
                where = "here" if conflict.process == self._lease.id else f"on {hosts[conflict.process]}"
                message = (
                    "Job %r is declared %s as %s, but a newer process's %s is in force while that one lives"
                )
                log.warning(
                    message,
                    conflict.job,
                    where,
                    conflict.theirs,
                    conflict.in_force,
                    extra={"job": conflict.job},
                )

    def _is_news(self, topic: object) -> bool:
        if len(self._reported) > 10_000:
            self._reported.clear()
        is_news = topic not in self._reported
        self._reported.add(topic)
        return is_news
