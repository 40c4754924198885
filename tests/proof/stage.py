"""A virtual clock on which a tick can stay under way while the script goes on.

A `VirtualClock` runs each tick in the call that moves it. Here each such call has a greenlet of its own, so
that a tick can be held while a new call moves the clock on, and held ticks can end in any order.

Times are whole milliseconds from `START`.
"""

import logging
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from greenlet import getcurrent, greenlet

from ontick import GiveUp, RetryLater

START = datetime(2030, 1, 1, tzinfo=UTC)
SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
CHANCE = 0.5  # It stands in for the random number that sets a jitter.
_MILLISECOND = timedelta(milliseconds=1)


def to_date(time):
    return None if time is None else START + time * _MILLISECOND


def to_time(date):
    return None if date is None else round((date - START) / _MILLISECOND)


def to_length(length):
    return None if length is None else length * _MILLISECOND


def show(time):
    return f"{to_date(time):%H:%M:%S.%f}"[:-3]


class PlannedError(Exception):
    """What a tick raises when it is told to fail."""


class Stage:
    def __init__(self, clock):
        self.clock = clock
        self.faults = []  # what went wrong in ticks and callbacks, where ontick would have swallowed it

    @property
    def now(self):
        return to_time(self.clock.now())

    def advance(self, length=0):
        end = self.now + length
        while not self.start(lambda: self.clock.advance(to_length(max(end - self.now, 0)))):
            self.raise_fault()
        self.raise_fault()

    def start(self, action):
        """Returns whether `action` has ended. If not, a tick is held in it."""
        runner = greenlet(action)
        runner.switch()
        return runner.dead

    def hold(self):
        """Call it in a tick. It makes the calls that it is sent, until it is sent the word for its ending."""
        while True:
            order = getcurrent().parent.switch()
            if not callable(order):
                return order
            with self.watched():
                order()

    def send(self, held, order):
        """`held` is the greenlet in which a tick called `hold`."""
        held.parent = getcurrent()
        held.switch(order)

    def finish(self, ending, postponement):
        """Call it in a tick, to end it in one of the ways that scripts name."""
        if ending == "fail":
            raise PlannedError("as planned")
        if ending == "give_up":
            raise GiveUp("as planned")
        if ending == "postpone":
            raise RetryLater(to_length(postponement))
        if ending == "postpone_until":
            raise RetryLater(to_date(self.now + postponement))

    @contextmanager
    def watched(self):
        try:
            yield
        except Exception as error:
            self.faults.append(error)

    def raise_fault(self):
        if self.faults:
            raise self.faults[0]

    @contextmanager
    def without_chance(self):
        with patch("random.random", lambda: CHANCE), patch("ontick.store.admission.random", lambda: CHANCE):
            yield

    @contextmanager
    def watching_the_log(self, expected=()):
        """ontick lives through errors of its own, and only logs them."""

        def note(record):
            error = record.exc_info[1] if record.exc_info else None
            if error and not hasattr(record, "run_id") and not isinstance(error, expected):
                self.faults.append(error)
            return False

        log = logging.getLogger("ontick")
        level = log.level
        log.setLevel(logging.ERROR)
        log.addFilter(note)
        try:
            yield
        finally:
            log.removeFilter(note)
            log.setLevel(level)
