"""When to look for problems, and passing them on to each receiver, off the ticks' path."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from math import inf
from typing import TypeVar

from ontick.durations import to_text
from ontick.errors import summarise
from ontick.interpreter.lock import LOCK
from ontick.monitoring.alerts import AlertBook
from ontick.monitoring.problems import Kind, Problem
from ontick.monitoring.receivers import Receiver
from ontick.run import Run
from ontick.runtime.engine import Engine
from ontick.runtime.ledger import Ledger
from ontick.runtime.timer import Alarm
from ontick.ticks.function import is_awaitable

log = logging.getLogger("ontick")
Result = TypeVar("Result")

LOOK_EVERY = 5.0
LOOK_AFTER_A_RUN = 0.25  # long enough for a store to have the run's outcome, and any that failed with it
REREAD_EVERY = 60.0  # how often the `AlertBook` is read anyway, as a dead host may have left alerts in it
# After a look comes a rest this many times as long, so that thousands of problems take little from ticks.
REST_PER_LOOK = 20


class Alerting:
    """Keeps a scheduler's receivers told for as long as its engine runs."""

    def __init__(self, ledger: Ledger) -> None:
        self.receivers: dict[str, Receiver] = {}  # by the key of each one's book
        self._ledger = ledger
        self._lookouts: list[_Lookout] = []

    def add(self, receivers: Sequence[Receiver]) -> None:
        from hashlib import pbkdf2_hmac

        for receiver in receivers:
            # The key is stored, and a URL may hold a weak password, so the hash is a slow one.
            identity = receiver.identity.encode(errors="replace")
            rounds = 50_000 if b"://" in identity else 1
            digest = pbkdf2_hmac("sha256", identity, b"ontick", rounds).hex()[:32]
            twins = sum(each.identity == receiver.identity for each in self.receivers.values())
            self.receivers[f"alerts {digest} {twins}"] = receiver

    def follow(self, engine: Engine) -> None:
        self._lookouts = [_Lookout(each, key, self._ledger, engine) for key, each in self.receivers.items()]

    def hear(self, run: Run) -> None:
        """A listener, so that an alert need not wait for the next regular look."""
        for lookout in self._lookouts:
            if run.outcome != "succeeded" or (lookout.troubled and run.job in lookout.troubled):
                lookout.look_soon()


class _Lookout:
    """Serves one receiver, so that one that hangs holds up no other. Only one look is under way at a time."""

    def __init__(self, receiver: Receiver, key: str, ledger: Ledger, engine: Engine) -> None:
        self.troubled: set[str] = set()
        self._receiver, self._key, self._ledger, self._engine = receiver, key, ledger, engine
        self._note: str | None = None  # the book as this process last saw it
        self._seen: set[tuple[Kind, str]] | None = None  # the problems that were then entered in it
        # The alert that was last sent, and why that failed if it did, until this is entered in the book.
        self._sent: tuple[Problem, str | None] | None = None
        self._due = self._reread_at = inf
        self._alarm: Alarm | None = None
        self._alarm_at, self._rests_until = inf, -inf
        self._is_busy = self._looks_again = self._is_blind = False
        engine.on_advance.append(self._look_now)
        engine.on_halt.append(self._cancel_alarm)
        engine.reporter.on_close.append(self._look_now)
        if not engine.is_virtual:  # not at once, as ticks that came due while no process ran are overdue
            self._look_in(LOOK_EVERY)

    def look_soon(self) -> None:
        rest = self._rests_until - self._engine.clock.monotonic()
        self._look_in(0 if self._engine.is_virtual else max(LOOK_AFTER_A_RUN, rest))

    def _look_in(self, delay: float) -> None:
        with LOCK:
            at = self._engine.clock.monotonic() + delay
            if at < self._alarm_at and not self._engine.is_halted:
                self._cancel_alarm()
                self._alarm, self._alarm_at = self._engine.timer.call_later(delay, self._look_now), at

    def _cancel_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm, self._alarm_at = None, inf

    def _look_now(self) -> None:
        with LOCK:
            self._cancel_alarm()
            self._looks_again = self._is_busy
            if not self._is_busy:
                self._is_busy = True
                self._engine.reporter.in_background(self._look)

    def _look(self) -> None:
        clock, alert = self._engine.clock, None
        began = clock.monotonic()
        try:
            if self._sent:
                self._settle(*self._sent)
            alert = self._next_alert()
            self._is_blind = False
        except Exception as error:
            if not self._is_blind:
                log.warning("Alerts to %s must wait: %s", self._receiver.label, summarise(error))
            self._is_blind, self._seen, self._due = True, None, clock.time() + LOOK_EVERY
        if alert:
            self._send(alert)
            return
        with LOCK:
            rest = min(REST_PER_LOOK * (clock.monotonic() - began), REREAD_EVERY)
            self._is_busy, self._rests_until = False, clock.monotonic() + rest
            wait = max(self._due - clock.time(), 0) + 1e-5
            if self._looks_again:
                self._look_now() if self._engine.is_halted else self.look_soon()
            self._look_in(wait if self._engine.is_virtual else max(min(wait, LOOK_EVERY), rest))

    def _next_alert(self) -> Problem | None:
        """Enter the problems in the book, and take from it what is to be sent.

        If another host has written in the book since this one read it, that host may have seen later problems
        than these, and entering these would tell of a false end or beginning. So they are read again.
        """
        for _ in range(5):
            found, now = self._ledger.problems(), self._engine.clock.time()
            seen = {problem[:2] for problem in found}
            self.troubled = {problem.job for problem in found}
            if seen == self._seen and now < min(self._due, self._reread_at):
                return None
            self._seen = None
            is_entered, alert = self._change(partial(self._enter, found, now))
            if is_entered:
                self._seen, self._reread_at = seen, inf if self._engine.is_virtual else now + REREAD_EVERY
                return alert
        return None

    def _enter(
        self, found: Sequence[Problem], now: float, book: AlertBook, is_as_last_seen: bool
    ) -> tuple[bool, Problem | None]:
        if not is_as_last_seen:
            return False, None
        book.observe(found, now)
        alert, self._due = book.take(now), book.next_due()
        return True, alert

    def _change(self, action: Callable[[AlertBook, bool], Result]) -> Result:
        results = []

        def change(note: str | None) -> str:
            book = AlertBook(note)
            results.append(action(book, note == self._note))
            self._note = book.to_note()
            return self._note

        self._ledger.exchange(self._key, change)
        return results[-1]

    def _send(self, alert: Problem) -> None:
        reporter, failure = self._engine.reporter, ["it was cancelled"]

        async def wait(result: Awaitable[object]) -> None:
            try:
                await result
                failure.clear()
            except (Exception, SystemExit) as error:
                failure[:] = [summarise(error)]

        def tell() -> object:
            try:
                if is_awaitable(result := self._receiver.tell(alert)):
                    return wait(result)
                failure.clear()
            except (Exception, SystemExit) as error:
                failure[:] = [summarise(error)]
            return None

        def then() -> None:
            self._sent = alert, next(iter(failure), None)
            reporter.in_background(self._look)

        reporter.call(alert.job, "alert", tell, None, reporter.loop, then)

    def _settle(self, alert: Problem, failure: str | None) -> None:
        now = self._engine.clock.time()
        retry_in = self._change(lambda book, _: book.settle(alert, now, has_arrived=failure is None))
        self._sent = self._seen = None
        if failure is not None:
            level = logging.ERROR if retry_in is None else logging.WARNING
            then = "giving up" if retry_in is None else f"retrying in {to_text(retry_in)}"
            log.log(
                level,
                "An alert to %s failed (%s); %s: %s",
                self._receiver.label,
                failure,
                then,
                alert.message,
            )
