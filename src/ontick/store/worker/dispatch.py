"""Handing out the ticks that are due, and deciding which of them are late."""

from functools import partial
from typing import Literal

from ontick.store import due, job_rows
from ontick.store.change import Change
from ontick.store.due import HandedOut
from ontick.store.processes import SILENCE
from ontick.store.worker.search import Search

DUE_AT_ONCE = 2400  # It is fewer than a round can claim, which is `capacity.MOST_AT_ONCE`.
_MOST_PUT_OFF = 5
NOTHING = HandedOut(0, {})


class Dispatcher:
    """It is "behind" while more is due than a round hands out.

    Attributes:
        caught_up_at: Since this time it has been handing out ticks without a break. None after a break.
        watched_since: When the oldest of the working processes started.
    """

    def __init__(self, search: Search) -> None:
        self.state: Literal["caught up", "behind"] = "caught up"
        self.caught_up_at: int | None = None
        self.watched_since = 0
        self._search = search
        self._rounds_put_off = 0

    def should_wait_for_claims(self, has_backlog: bool) -> bool:
        """In a burst, what is handed out faster than it is claimed would only overlap its job's next tick."""
        if self.state == "behind" and has_backlog and self._rounds_put_off < _MOST_PUT_OFF:
            self._rounds_put_off += 1
            return True
        self._rounds_put_off = 0
        return False

    def hand_out(self, change: Change, first_due: int | None) -> HandedOut:
        now, handed_out, is_behind = change.tx.now, NOTHING, False
        if first_due is not None and first_due <= now:
            locked = job_rows.lock_due(change.tx, DUE_AT_ONCE, **self._search.mine())
            is_behind = len(locked) == DUE_AT_ONCE
            is_overloaded = is_behind or self.state == "behind"
            handed_out = due.hand_out(change, locked, partial(self._watched_from, now, is_overloaded))
        self.state = "behind" if is_behind else "caught up"
        if not is_behind:
            self.caught_up_at = now
        return handed_out

    def _watched_from(self, now: int, is_overloaded: bool, due_at: int) -> int | None:
        """From when a job's ticks are on time. Waiting a few seconds to be handed out is not lateness."""
        if is_overloaded and self.caught_up_at is not None and due_at >= self.caught_up_at:
            return None  # Only a job's latest tick is on time, so that the overload passes.
        if due_at < now - SILENCE:
            return now
        if self.watched_since > now:  # The clock has been set back.
            return due_at
        return max(due_at, self.watched_since)
