"""When to look for problems, and passing them on to each receiver, off the ticks' path."""

import logging
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf

from ontick.durations import to_text
from ontick.errors import summarise
from ontick.interpreter.lock import LOCK
from ontick.monitoring.alerts import AlertBook
from ontick.monitoring.notices import Notice
from ontick.monitoring.problems import Problem
from ontick.monitoring.receivers import Receiver
from ontick.run import Run
from ontick.runtime.engine import Engine
from ontick.runtime.ledger import Ledger
from ontick.runtime.timer import Alarm
from ontick.ticks.base import is_awaitable

log = logging.getLogger("ontick")

LOOK_EVERY = 5.0
LOOK_AFTER_A_RUN = 0.25  # long enough for a store to have the run's outcome, and any that failed with it
REREAD_EVERY = 60.0  # how often the `AlertBook` is read anyway, as a dead host may have left alerts in it
# After a look comes a rest this many times as long, so that thousands of problems take little from ticks.
REST_PER_LOOK = 20
_MOST_READS = 5  # in one look, while other hosts keep writing in the book


class Alerting:
    """Keeps a scheduler's receivers told for as long as its engine runs."""

    def __init__(self, ledger: Ledger) -> None:
        self._receivers: dict[str, Receiver] = {}  # by the key of each one's book
        self._ledger = ledger
        self._lookouts: list[_Lookout] = []

    def add(self, receivers: Sequence[Receiver]) -> None:
        from hashlib import pbkdf2_hmac

        for receiver in receivers:
            # The key is stored, and a URL may hold a weak password, so the hash is a slow one.
            identity = receiver.identity.encode(errors="replace")
            rounds = 50_000 if b"://" in identity else 1
            digest = pbkdf2_hmac("sha256", identity, b"ontick", rounds).hex()[:32]
            twins = sum(each.identity == receiver.identity for each in self._receivers.values())
            self._receivers[f"alerts {digest} {twins}"] = receiver

    def follow(self, engine: Engine) -> None:
        self._lookouts = [
            _Lookout(receiver, _SharedBook(self._ledger, key, engine), engine)
            for key, receiver in self._receivers.items()
        ]

    def hear(self, run: Run) -> None:
        """A listener, so that an alert need not wait for the next regular look."""
        for lookout in self._lookouts:
            if run.outcome != "succeeded" or run.job in lookout.book.troubled:
                lookout.look_soon()


class _SharedBook:
    """One receiver's `AlertBook` in the ledger, which is left alone while there is nothing to enter in it."""

    def __init__(self, ledger: Ledger, key: str, engine: Engine) -> None:
        self.troubled: set[str] = set()  # the jobs that had a problem at the last look
        self.due = inf  # when to look again, even if no run ends
        self._ledger = ledger
        self._key = key
        self._engine = engine
        self._note: str | None = None  # the book as this process last saw it
        self._entered: set[object] | None = (
            None  # the problems that were then entered in it, if that is known
        )
        self._reread_at = inf

    def next_notice(self) -> Notice | None:
        """Enter the problems in the book, and take from it what is to be sent."""
        for _ in range(_MOST_READS):
            found = self._ledger.problems()
            now = self._engine.clock.time()
            self.troubled = {problem.job for problem in found}
            is_due = now >= min(self.due, self._reread_at) or self._engine.is_halted
            if _gist(found) == self._entered and not is_due:
                return None
            notice = self._enter(found, now)
            if self._entered is not None:
                return notice
        return None

    def settle(self, notice: Notice, *, has_arrived: bool) -> float | None:
        """Record how sending went. Returns the seconds until the next try, if there is to be one."""
        retry_in = None

        def change(note: str | None) -> str:
            nonlocal retry_in
            book = AlertBook(note)
            retry_in = book.settle(notice, self._engine.clock.time(), has_arrived=has_arrived)
            self._note = book.to_note()
            return self._note

        self._entered = None
        self._ledger.exchange(self._key, change)
        return retry_in

    def _enter(self, found: Sequence[Problem], now: float) -> Notice | None:
        """Nothing is entered if another host has written in the book since this one read it.

        That host may have seen later problems than these, and entering these would tell of a false end or
        beginning. So they must be read again first.
        """
        notice = None
        is_stale = False

        def change(note: str | None) -> str:
            nonlocal notice, is_stale
            book = AlertBook(note)
            is_stale = note != self._note
            if not is_stale:
                book.observe(found, now, is_last_look=self._engine.is_halted)
                notice = book.take(now)
                self.due = book.next_due()
            self._note = book.to_note()
            return self._note

        self._entered = None
        self._ledger.exchange(self._key, change)
        if is_stale:
            return None
        self._entered = _gist(found)
        self._reread_at = now + REREAD_EVERY
        if any(problem.count for problem in found):  # A task stops failing with time alone, as no run ends.
            self.due = min(self.due, self._reread_at)
        return notice


def _gist(found: Sequence[Problem]) -> set[object]:
    """What must change in the problems for there to be news. A message changes with the time."""
    return {(each.kind, each.job, each.count, each.since if each.count else None) for each in found}


@dataclass
class _Delivery:
    notice: Notice
    failure: str | None = "it was cancelled"  # until the receiver has returned or raised


class _Lookout:
    """Serves one receiver, so that one that hangs holds up no other. Only one look is under way at a time."""

    def __init__(self, receiver: Receiver, book: _SharedBook, engine: Engine) -> None:
        self.book = book
        self._receiver = receiver
        self._engine = engine
        self._unsettled: _Delivery | None = None  # It has been made, and is yet to be entered in the book.
        self._alarm: Alarm | None = None
        self._alarm_at = inf
        self._rests_until = -inf
        self._is_busy = False
        self._looks_again = False  # A look was asked for while one was under way.
        self._is_store_away = False
        engine.on_advance.append(self._look_now)
        engine.on_halt.append(self._cancel_alarm)
        engine.reporter.on_close.append(self._look_now)
        if not engine.is_virtual:  # not at once, as ticks that came due while no process ran are overdue
            self._look_in(LOOK_EVERY)

    def look_soon(self) -> None:
        if self._engine.is_virtual:
            self._look_in(0)
        else:
            self._look_in(max(LOOK_AFTER_A_RUN, self._rests_until - self._engine.clock.monotonic()))

    def _look_in(self, delay: float) -> None:
        with LOCK:
            at = self._engine.clock.monotonic() + delay
            if at < self._alarm_at and not self._engine.is_halted:
                self._cancel_alarm()
                self._alarm = self._engine.timer.call_later(delay, self._look_now)
                self._alarm_at = at

    def _cancel_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = None
        self._alarm_at = inf

    def _look_now(self) -> None:
        with LOCK:
            self._cancel_alarm()
            self._looks_again = self._is_busy
            if not self._is_busy:
                self._is_busy = True
                self._engine.reporter.in_background(self._look)

    def _look(self) -> None:
        clock = self._engine.clock
        began = clock.monotonic()
        try:
            self._settle()
            notice = self.book.next_notice()
        except Exception as error:
            if not self._is_store_away:
                log.warning("Alerts to %s must wait: %s", self._receiver.label, summarise(error))
            self._is_store_away = True
            self._rest(clock.monotonic() - began, LOOK_EVERY)
            return
        self._is_store_away = False
        if notice:
            self._send(_Delivery(notice))
        else:
            self._rest(clock.monotonic() - began, self.book.due - clock.time())

    def _rest(self, took: float, due_in: float) -> None:
        """End a look that took so many seconds, and set the alarm for the next."""
        rest = min(REST_PER_LOOK * took, REREAD_EVERY)
        wait = max(due_in, 0) + 1e-5
        if not self._engine.is_virtual:  # Virtual time passes in leaps, and is not polled.
            wait = max(min(wait, LOOK_EVERY), rest)
        with LOCK:
            self._is_busy = False
            self._rests_until = self._engine.clock.monotonic() + rest
            if self._looks_again and self._engine.is_halted:
                self._look_now()
            elif self._looks_again:
                self.look_soon()
            self._look_in(wait)

    def _send(self, delivery: _Delivery) -> None:
        reporter = self._engine.reporter

        def look_again() -> None:
            self._unsettled = delivery
            reporter.in_background(self._look)

        deliver = partial(self._deliver, delivery)
        reporter.call(delivery.notice.problem.job, "alert", deliver, None, reporter.loop, look_again)

    def _deliver(self, delivery: _Delivery) -> Awaitable[None] | None:
        try:
            result = self._receiver.tell(delivery.notice)
        except (Exception, SystemExit) as error:
            delivery.failure = summarise(error)
            return None
        if is_awaitable(result):
            return _await_delivery(delivery, result)
        delivery.failure = None
        return None

    def _settle(self) -> None:
        if self._unsettled is None:
            return
        notice, failure = self._unsettled.notice, self._unsettled.failure
        retry_in = self.book.settle(notice, has_arrived=failure is None)
        self._unsettled = None
        if failure is None:
            return
        what = f"An alert to {self._receiver.label} failed ({failure})"
        if retry_in is None:
            log.error("%s; giving up: %s", what, notice.problem.message)
        else:
            log.warning("%s; retrying in %s: %s", what, to_text(retry_in), notice.problem.message)


async def _await_delivery(delivery: _Delivery, result: Awaitable[object]) -> None:
    try:
        await result
    except (Exception, SystemExit) as error:
        delivery.failure = summarise(error)
    else:
        delivery.failure = None
