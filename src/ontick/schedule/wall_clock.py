"""A zone's wall clock: when it changes, and how its readings map to instants.

A `tzinfo` does not list its changes, so they are found by asking it for offsets. That works for any kind.
"""

from datetime import UTC, datetime, timedelta, tzinfo
from math import floor
from typing import TypeAlias

from ontick.schedule.memo import Memo
from ontick.schedule.years import DAY

# Searches keep a week inside what a datetime can hold.
EARLIEST = -62135596800 + 7 * DAY
LATEST = 253402300799 - 7 * DAY

# No clock has changed by more than a day at once, nor changed and changed back within three days. All of a
# zone's offsets lie within a day and a half of each other.
LONGEST_CHANGE = DAY
SPREAD = DAY * 3 // 2
_PROBE = 3 * DAY
_PROBE_DELTA = timedelta(0, _PROBE)

# freezegun's datetime, which this module sees if it is imported under frozen time, drops `fold`.
_real_datetime: type[datetime] = next(kind for kind in datetime.__mro__ if kind.__module__ == "datetime")
EPOCH = _real_datetime(1970, 1, 1, tzinfo=UTC)

# (first, last, offset, change, hour): instants with one UTC offset, both ends included. `change` is how far
# the clock just moved in two kinds of stretch, and 0 in all others: it is positive in the single second that
# follows a gap, and negative in the second pass of a repeat, which ends in the wall hour `hour`.
Stretch: TypeAlias = tuple[int, int, int, int, int]

# Making a timedelta costs several times more than looking one up.
DELTA: Memo[float, timedelta] = Memo(lambda seconds: timedelta(0, seconds))


def within_calendar(instant: float) -> float:
    return min(max(instant, EARLIEST), LATEST)


class WallClock:
    """What searches need to know of a zone."""

    __slots__ = ("epoch", "midnights", "stretches", "zone")

    def __init__(self, zone: tzinfo) -> None:
        self.zone = zone
        self.epoch = epoch = EPOCH.replace(tzinfo=zone)
        self.midnights: Memo[float, datetime] = Memo(lambda day: epoch + timedelta(day))
        # For a UTC day: the stretches, in order, that cover it and two days on either side. Off the
        # calendar there are none.
        self.stretches = Memo(self._stretches_around)

    def moment(self, instant: float) -> datetime:
        return self.zone.fromutc(self.midnights[instant // DAY] + DELTA[instant % DAY])

    def stretch_at(self, instant: int) -> Stretch:
        for stretch in self.stretches[instant // DAY]:
            if instant <= stretch[1]:
                return stretch
        return instant, instant, 0, 0, 0  # off the calendar, no clock changes

    def instant(self, moment: datetime) -> float:
        """Seconds since the epoch. A naive moment is a reading of this clock."""
        # Twice as fast as timestamp(), but the subclasses of pandas and pendulum subtract differently.
        zone = self.zone
        if (
            moment.tzinfo is zone
            and type(moment) is datetime
            and (offset := zone.utcoffset(moment)) is not None
        ):
            return (moment - self.epoch - offset).total_seconds()
        return self._when_it_shows(moment) if moment.utcoffset() is None else moment.timestamp()

    def _when_it_shows(self, naive: datetime) -> float:
        """`fold` picks the pass of a repeat, and a time in a gap gives the end of the gap."""
        reading = naive.replace(tzinfo=UTC).timestamp()
        wall = floor(reading)
        passes = []
        for first, last, offset, change, _ in self.stretches[int(within_calendar(wall)) // DAY]:
            if first - change <= wall - offset < first:
                return first
            if first <= wall - offset <= last:
                passes.append(offset)
        offset = passes[-naive.fold] if passes else offset
        return reading - offset

    def _offset(self, instant: int) -> int:
        utc = self.epoch + timedelta(0, instant)
        return int((self.zone.fromutc(utc) - utc).total_seconds())

    def _changes(self, start: int, end: int, before: int, after: int) -> list[tuple[int, int, int]]:
        """Each change after `start` and up to `end`, as (instant, offset before, offset after)."""
        if before == after:
            return []
        if end - start == 1:
            return [(end, before, after)]
        middle = (start + end) // 2
        offset = self._offset(middle)
        return self._changes(start, middle, before, offset) + self._changes(middle, end, offset, after)

    def _stretches_around(self, day: int) -> tuple[Stretch, ...]:
        middle = day * DAY
        if not EARLIEST <= middle <= LATEST:
            return ()
        start, end = middle - _PROBE, middle + _PROBE
        kept = start + LONGEST_CHANGE  # the first day may lie in a repeat whose change came before `start`
        fromutc, utc = self.zone.fromutc, self.midnights[day]
        wall = fromutc(utc)
        if fromutc(utc - _PROBE_DELTA) + _PROBE_DELTA == wall == fromutc(utc + _PROBE_DELTA) - _PROBE_DELTA:
            return ((kept, end, int((wall - utc).total_seconds()), 0, 0),)
        early, then, late = map(self._offset, (start, middle, end))
        changes = self._changes(start, middle, early, then) + self._changes(middle, end, then, late)
        openings = [(start, early, 0, 0)]
        for instant, before, after in changes:
            openings = [opening for opening in openings if opening[0] < instant]
            openings.append((instant, after, after - before, (instant + before) % DAY // 3600))
            openings.append((instant + max(1, before - after), after, 0, 0))
        stretches = []
        for first, offset, change, hour in reversed(openings):
            if max(first, kept) <= end:
                stretches.append((max(first, kept), end, offset, change, hour))
            end = min(end, first - 1)
        return tuple(reversed(stretches))
