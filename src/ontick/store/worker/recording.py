"""Writing what has become of this process's claims, and finding out what was written when in doubt."""

from typing import NamedTuple

from ontick.interpreter.lock import LOCK
from ontick.model import runs
from ontick.run import Outcome
from ontick.store import endings, history, queue, starts, texts
from ontick.store.change import Change
from ontick.store.db.database import Database
from ontick.store.db.sql import Query, Transaction, micros
from ontick.store.endings import Ending
from ontick.store.history import Ended
from ontick.store.queue import Row
from ontick.store.worker.claims import ClaimedRun, Claims

_BARE_AFTER = 3  # After this many failures in a row, texts are left out, in case one is what is refused.
_SUCCEEDED = Outcome.succeeded  # An enum's member is slow to look up.


class Batch(NamedTuple):
    """The endings that one transaction is to write, and its locks on their rows."""

    succeeded: list[ClaimedRun]
    others: list[tuple[ClaimedRun, bool]]  # Each comes with whether its function has stopped.
    locked_successes: Query | None
    locked_others: Query | None


class Written(NamedTuple):
    recorded: list[ClaimedRun]  # These have a new row in history.
    gone: list[ClaimedRun]  # These are no longer this process's.
    lingering: list[ClaimedRun]
    bookings: int  # This many of the bookings were settled.
    is_complete: bool  # It is False if some row was locked, or no longer this process's.


class Comparison(NamedTuple):
    """How the store differs from what this process believed."""

    recorded: list[ClaimedRun]
    gone: list[ClaimedRun]
    lost: list[ClaimedRun]
    is_complete: bool


class Recorder:
    """Only the poller calls it."""

    def __init__(self, claims: Claims, me: str, database: Database) -> None:
        self._claims, self._me, self._database = claims, me, database
        self._unwritten: dict[ClaimedRun, None] = {}
        self._failures = 0

    def has_work(self) -> bool:
        return bool(self._claims.ended or self._unwritten or self._claims.bookings)

    def lock(self, tx: Transaction, *, is_leaving: bool = False) -> Batch:
        """With `is_leaving`, the ticks that are still going are written as they stand."""
        claims = self._claims
        while claims.ended:
            self._unwritten[claims.ended.popleft()] = None
        if is_leaving:
            self._unwritten |= dict.fromkeys(claims.held.values())
        self._unwritten = {run: None for run in self._unwritten if claims.held.get(run.id) is run}
        succeeded, others = [], []
        with LOCK:  # Each is seen before or after a change, and not during it.
            for run in self._unwritten:
                has_stopped = run.phase == "over" or is_leaving
                if run.outcome is _SUCCEEDED:
                    succeeded.append(run)
                elif has_stopped or (run.is_final and not run.is_recorded):
                    others.append((run, has_stopped))
        # The rest can go no further until their function stops, which puts them in the inbox again.
        self._unwritten = dict.fromkeys([*succeeded, *(run for run, _ in others)])
        columns = ", ".join(Row._fields)
        return Batch(
            succeeded,
            others,
            queue.lock_mine(tx, self._me, [run.id for run in succeeded]) if succeeded else None,
            queue.lock_mine(tx, self._me, [run.id for run, _ in others], columns) if others else None,
        )

    def write(self, change: Change, batch: Batch, began: float) -> Written:
        """`began` is a time on the monotonic clock just before the transaction began."""
        locked = {id for (id,) in batch.locked_successes.rows} if batch.locked_successes else set()
        rows = {row.id: row for row in queue.rows(batch.locked_others.rows)} if batch.locked_others else {}
        if locked or rows:
            self._failures += 1  # It counts as one until `committed` says otherwise.
        succeeded = [run for run in batch.succeeded if run.id in locked]
        others = [
            (run, self._ending(run, rows[run.id], stopped)) for run, stopped in batch.others if run.id in rows
        ]
        successes = [(run.claim, self._record(run)) for run in succeeded]
        endings.write(change, successes, [ending for _, ending in others], self._claims.host)
        recorded = succeeded + [run for run, ending in others if ending.record]
        if others:
            recorded.sort(key=lambda run: run.finished or 0)
        gone = succeeded + [run for run, ending in others if ending.state != "lingering"]
        self._claims.note_pace(gone)
        return Written(
            recorded=recorded,
            gone=gone,
            lingering=[run for run, ending in others if ending.state == "lingering"],
            bookings=self._settle_bookings(change.tx, began),
            is_complete=len(succeeded) + len(others) == len(batch.succeeded) + len(batch.others),
        )

    def committed(self, written: Written) -> None:
        self._failures = 0
        for run in (*written.gone, *written.lingering):
            del self._unwritten[run]
        for _ in range(written.bookings):
            self._claims.bookings.popleft()
        self._claims.forget(written.gone)
        self._claims.tell_of(written.recorded)

    def save_output(self, tx: Transaction) -> None:
        changed = {}
        for run in self._claims.held.values():
            if run.control and _has_unsaved_output(run):
                run.saved_writes = run.control.writes
                changed[run.id] = self._storable(run.control.read())
        queue.save_output(tx, self._me, changed)

    def has_unsaved_output(self) -> bool:
        return any(map(_has_unsaved_output, self._claims.held.values()))

    def compare(self, change: Change) -> Comparison:
        """Compare this process's claims with the store's, and give back any that it never heard of.

        This follows a commit whose answer was lost, and a lapse of the lease.
        """
        held = self._claims.held
        rows = {row.id: row for row in queue.held_by(change.tx, self._me)}
        kept = {id for id, row in rows.items() if id in held and held[id].number == row.attempt}
        unheard = queue.lock(change.tx, rows.keys() - kept, waits=False)
        endings.write(change, [], [endings.give_back(row) for row in unheard if row.process == self._me], "")
        judged = [run for run in held.values() if run.verdict is not None and not run.is_recorded]
        in_history = history.endings_of(change.tx, [run.id for run in judged])
        recorded = [run for run in judged if (run.id, run.number, micros(run.finished or 0)) in in_history]
        missing = [run for id, run in held.items() if id not in kept]
        with LOCK:
            gone = [run for run in missing if run.phase == "over"]
            lost = [run for run in missing if run.phase != "over"]
        return Comparison(recorded, gone, lost, is_complete=len(unheard) == len(rows) - len(kept))

    def follow(self, comparison: Comparison) -> None:
        """The comparison is committed."""
        self._claims.forget(comparison.gone)
        self._claims.tell_of(comparison.recorded)
        for run in comparison.lost:
            self._claims.lose(run)

    def _ending(self, run: ClaimedRun, row: Row, has_stopped: bool) -> Ending:
        # A restore may have taken its outcome out of history again, and its row is then still running.
        if run.is_recorded and row.state != "running":
            is_untold = row.state == "notifying" and run.phase != "over"
            return Ending(row, "notifying" if is_untold else "finished")
        if run.verdict is None:
            return endings.give_back(row)
        return Ending(
            row, runs.after_attempt(run.verdict, has_stopped=has_stopped), run.verdict, self._record(run)
        )

    def _record(self, run: ClaimedRun) -> Ended:
        assert run.outcome is not None
        started, finished = round((run.started or 0) * 1e6), round((run.finished or 0) * 1e6)
        is_bare = self._failures > _BARE_AFTER
        output = self._storable(run.control.read()) if run.control and not is_bare else None
        if run.outcome is _SUCCEEDED:
            return Ended(
                run.id, _SUCCEEDED, started, finished, True, None if is_bare else run.result_text, output
            )
        record = Ended(run.id, run.outcome, started, finished, run.is_final, output=output)
        if run.failure is None:
            return record
        if is_bare:
            return record._replace(error=ascii(type(run.failure.error).__name__).strip("'"))
        error, traceback = self._storable(run.failure.summary), self._storable(run.failure.traceback)
        return record._replace(error=error, traceback=traceback)

    def _settle_bookings(self, tx: Transaction, began: float) -> int:
        bookings = self._claims.bookings.copy()
        begun, unused = [], []
        for booking in bookings:
            if booking.began is None:
                unused.append((booking.run, booking.attempt))
            else:
                begun.append((booking.run, booking.attempt, tx.now + micros(booking.began - began)))
        starts.take_back(tx, unused)
        starts.correct(tx, begun)
        return len(bookings)

    def _storable(self, text: str | None) -> str | None:
        return texts.storable(text, any_text=self._database.holds_any_text)


def _has_unsaved_output(run: ClaimedRun) -> bool:
    return run.control is not None and run.phase == "running" and run.control.writes != run.saved_writes
