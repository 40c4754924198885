"""A zone's wall clock: when it changes, and how its readings map to instants.

A `tzinfo` does not list its changes, so they are found by asking it for offsets, about a year at a time.
That works for any kind.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import accumulate, compress, repeat
from operator import add, ne, sub
from typing import TypeAlias

from ontick.schedule.years import DAY
from ontick.timestamps import EPOCH

# Searches keep a week inside what a datetime can hold.
EARLIEST = -62135596800 + 7 * DAY
LATEST = 253402300799 - 7 * DAY

# No clock has changed by more than a day at once, nor changed and changed back within three days. All of a
# zone's offsets lie within a day and a half of each other.
LONGEST_CHANGE = DAY
SPREAD = DAY * 3 // 2
_PROBE = 3 * DAY

ERA = 120 * _PROBE  # how much of a clock's history is learnt at once
_SECOND = timedelta(seconds=1)
_HALVINGS = [_SECOND * 2**power for power in reversed(range(_PROBE.bit_length()))]

_EPOCH_ORDINAL = EPOCH.toordinal()

# (first, last, offset, change, hour): instants with one UTC offset, both ends included. `change` is how far
# the clock just moved in two kinds of stretch, and 0 in all others: it is positive in the single second that
# follows a gap, and negative in the second pass of a repeat, which ends in the wall hour `hour`.
Stretch: TypeAlias = tuple[int, int, int, int, int]


def within_calendar(instant: float) -> float:
    return min(max(instant, EARLIEST), LATEST)


class WallClock:
    """What searches need to know of a zone."""

    __slots__ = ("_epoch", "_stretches", "recent", "zone")

    def __init__(self, zone: tzinfo) -> None:
        self.zone = zone
        self._epoch = EPOCH.replace(tzinfo=zone)  # as `fromutc` wants it: UTC's reading, with this zone
        self._stretches = lru_cache(maxsize=256)(self._learn)
        # The stretch that was last found, which mostly holds the next search too. At first it is empty.
        self.recent: Stretch = (0, -1, 0, 0, 0)

    def moment(self, instant: float) -> datetime:
        return self.zone.fromutc(self._epoch + _SECOND * instant)

    def instant(self, moment: datetime) -> float:
        """Seconds since the epoch. A naive moment is a reading of this clock."""
        time = moment.hour * 3600 + moment.minute * 60 + moment.second
        wall = (moment.toordinal() - _EPOCH_ORDINAL) * DAY + time
        if (zone := moment.tzinfo) is not None and (given := zone.utcoffset(moment)) is not None:
            offset = given.days * DAY + given.seconds
        else:
            offset, gap_end = self._offset_when_it_shows(wall, moment.fold)
            if gap_end is not None:
                return gap_end
        return ((wall - offset) * 1_000_000 + moment.microsecond) / 1_000_000

    def wall_time(self, instant: int) -> int:
        """What the clock reads at an instant that is on the calendar."""
        _, _, offset, _, _ = self.stretch_of(instant)
        return instant + offset

    def stretch_of(self, run: int) -> Stretch:
        """The stretch that holds an instant which is known to be on the calendar."""
        stretch = self.recent
        if stretch[0] <= run <= stretch[1]:
            return stretch
        found = self.stretch_at(run)
        assert found is not None
        return found

    def stretch_at(self, instant: int) -> Stretch | None:
        """The stretch that holds an instant. Off the calendar there is none."""
        for stretch in self._stretches(instant // ERA):
            if stretch[0] <= instant:
                if instant > stretch[1]:
                    break
                self.recent = stretch
                return stretch
        return None

    def _offset_when_it_shows(self, wall: int, fold: int) -> tuple[int, int | None]:
        """The offset at a wall time, where `fold` picks the pass of a repeat; and in a gap, the gap's end."""
        passes = []
        instant = int(within_calendar(wall - DAY))  # no offset reaches a day
        while stretch := self.stretch_at(instant):
            first, last, offset, change, _ = stretch
            if first - change <= wall - offset < first:
                return offset, first
            if first <= wall - offset <= last:
                passes.append(offset)
            if (instant := last + 1) > wall + DAY:
                break
        return passes[-fold] if passes else offset, None

    def _learn(self, era: int) -> tuple[Stretch, ...]:
        """The stretches of an era, latest first."""
        begin, end = max(era * ERA, EARLIEST), min((era + 1) * ERA - 1, LATEST)
        if begin > end:
            return ()
        start = begin - LONGEST_CHANGE  # the era may begin inside a repeat
        utc = self._epoch + _SECOND * start
        openings = [(start, (self.zone.fromutc(utc) - utc) // _SECOND, 0, 0)]
        for instant, before, after in self._changes(start, end):
            if openings[-1][0] >= instant:  # the last change's repeat is cut short by this one
                openings.pop()
            openings.append((instant, after, after - before, (instant + before) % DAY // 3600))
            openings.append((instant + max(1, before - after), after, 0, 0))
        stretches = []
        for first, offset, change, hour in reversed(openings):
            if max(first, begin) <= end:
                stretches.append((max(first, begin), end, offset, change, hour))
                end = first - 1
        return tuple(stretches)

    def _changes(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Each change after `start`, up to `end` or a little further: (instant, offset before, and after)."""
        steps = repeat(_SECOND * _PROBE, (end - start) // _PROBE + 1)
        probes: list[datetime] = list(accumulate(steps, add, initial=self._epoch + _SECOND * start))
        fromutc = self.zone.fromutc
        offsets: list[timedelta] = list(map(sub, map(fromutc, probes), probes))
        for index in compress(range(len(probes)), map(ne, offsets, offsets[1:])):
            utc, limit, before = probes[index], probes[index + 1], offsets[index]
            while before != offsets[index + 1]:
                for leap in _HALVINGS:  # a binary search for the last second with the offset `before`
                    if (later := utc + leap) < limit and fromutc(later) - later == before:
                        utc = later
                utc += _SECOND
                after = fromutc(utc) - utc
                yield (utc - self._epoch) // _SECOND, before // _SECOND, after // _SECOND
                before = after
