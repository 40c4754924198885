"""Cutting a day's times into slots, each of which an `except` expression covers wholly or not at all.

A slot is then ruled out for whole days at a time, so a search never steps through what is excluded.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ontick.errors import CronError
from ontick.schedule.pattern import Pattern, daily

MOST_SLOTS = 100
TOO_INTRICATE = (
    f"its rules and exclusions cut the day into more than {MOST_SLOTS} sets of times; "
    "use fewer, or split it between jobs"
)


class Slot(NamedTuple):
    """The times that have one of its hours, one of its minutes and one of its seconds, each held as bits."""

    hours: int
    minutes: int
    seconds: int
    covered_by: tuple[int, ...] = ()  # the position of each exclusion that holds these times

    def times(self) -> Pattern:
        return daily(self.seconds, self.minutes, self.hours)


def slots_of(times: Pattern, exclusions: Sequence[Pattern]) -> list[Slot]:
    slots = [Slot(times.hours.mask, times.minutes.mask, times.seconds.mask)]
    for position, exclusion in enumerate(exclusions):
        slots = [piece for slot in slots for piece in _cut(slot, exclusion, position)]
        if len(slots) > MOST_SLOTS:
            raise CronError(TOO_INTRICATE)
    return slots


def _cut(slot: Slot, exclusion: Pattern, position: int) -> Iterator[Slot]:
    hours = slot.hours & exclusion.hours.mask
    minutes = slot.minutes & exclusion.minutes.mask
    seconds = slot.seconds & exclusion.seconds.mask
    if not (hours and minutes and seconds):
        yield slot
        return
    yield Slot(hours, minutes, seconds, (*slot.covered_by, position))
    if slot.hours != hours:
        yield slot._replace(hours=slot.hours & ~hours)
    if slot.minutes != minutes:
        yield slot._replace(hours=hours, minutes=slot.minutes & ~minutes)
    if slot.seconds != seconds:
        yield slot._replace(hours=hours, minutes=minutes, seconds=slot.seconds & ~seconds)
