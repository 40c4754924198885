"""How a poller waits between its steps: on a thread of its own, or on the timer of a virtual clock."""

import time
from collections.abc import Callable
from typing import TypeAlias
from weakref import WeakSet

from ontick.errors import CronError
from ontick.interpreter.lock import LOCK
from ontick.interpreter.threads import spawn
from ontick.runtime.backend import Parts
from ontick.runtime.timer import Alarm
from ontick.store.db.database import PrivateLine
from ontick.store.db.wakeup import Wakeup
from ontick.store.worker.round import Outlook

POLL_EVERY = 0.5

# It returns how long to pause, or None once the poller has ended. If it is in doubt, the step has failed.
Step: TypeAlias = Callable[[], Outlook | None]


class RealSleep:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._wakeup = Wakeup()
        self.line: PrivateLine = PrivateLine(self._wakeup.ring)

    def start(self) -> None:
        if not spawn("store", self._run):
            raise CronError("no thread can be started for the store")

    def ring(self) -> None:
        self._wakeup.ring()

    def hang_up(self) -> None:
        self.line.close()

    def close(self) -> None:
        self.line.close()
        self._wakeup.close()

    def _run(self) -> None:
        while (outlook := self._step()) is not None:
            if outlook.is_in_doubt:  # It must not try again for each run that ends meanwhile.
                time.sleep(POLL_EVERY)
            else:
                self._wakeup.sleep(min(outlook.pause or 0, POLL_EVERY), self.line.socket, outlook.rest)


class VirtualSleep:
    """It needs no polls, as every scheduler that shares its clock is in this process, and can ring it."""

    line = None

    def __init__(self, step: Step, parts: Parts) -> None:
        self._step, self._parts = step, parts
        self._alarm: Alarm | None = None
        self._is_rung = False

    def start(self) -> None:
        _VIRTUAL.add(self)
        self._parts.on_advance.append(self.ring)
        self.ring()

    def ring(self) -> None:
        with LOCK:
            if self in _VIRTUAL and not self._is_rung:
                self._is_rung = True
                self._parts.reporter.in_background(self._take_step)

    def hang_up(self) -> None:
        pass

    def close(self) -> None:
        _VIRTUAL.discard(self)
        self._set_alarm(None)

    def _take_step(self) -> None:
        self._is_rung = False
        if self in _VIRTUAL:
            outlook = self._step()
            self._set_alarm(None if outlook is None else outlook.pause)

    def _set_alarm(self, delay: float | None) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = None if delay is None else self._parts.timer.call_later(delay, self.ring)


_VIRTUAL: WeakSet[VirtualSleep] = WeakSet()


def ring_virtual_pollers(other_than: object = None) -> None:
    """On a virtual clock, this takes the place of PostgreSQL's notifications."""
    if _VIRTUAL:
        for sleep in list(_VIRTUAL):
            if sleep is not other_than:
                sleep.ring()
