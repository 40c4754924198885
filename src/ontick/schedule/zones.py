"""Time zones as users name them."""

import re
import time
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import TypeAlias
from zoneinfo import ZoneInfo

from ontick.errors import CronError, ExclusiveParametersError
from ontick.schedule.wall_clock import WallClock

Zone: TypeAlias = str | tzinfo

_MINUTE = timedelta(minutes=1)
_OFFSET = r"utc([+-])([0-9]{1,2})(?::?([0-5][0-9]))?"


def resolve_zone(time_zone: Zone | None, utc_offset: float | None = None) -> tzinfo:
    """The zone that a name, a `tzinfo` or an offset in minutes stands for; with neither, the system's.

    Args:
        time_zone: An IANA name, an offset such as "UTC+05:30", "local", or a `tzinfo`.
        utc_offset: Whole minutes east of UTC, instead of `time_zone`.
    """
    return (given_clock(time_zone, utc_offset) or system_clock()).zone


def zone_name(zone: tzinfo) -> str:
    """A name that `resolve_zone` reads back as the same zone on any host.

    Args:
        zone: A zone with an IANA name or a fixed offset. Any other raises `CronError`.
    """
    zone = resolve_zone(zone)
    if name := _iana_name(zone):
        return name
    offset = zone.utcoffset(None)
    if offset is None or offset % _MINUTE:
        raise CronError(f"the time zone {zone!r} has no name; give an IANA name, such as 'Europe/Paris'")
    hours, minutes = divmod(abs(offset) // _MINUTE, 60)
    return f"UTC{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"


def to_timestamp(moment: datetime, zone: tzinfo) -> float:
    """Seconds since the epoch.

    Args:
        moment: An aware datetime, or a naive one, which is wall time in `zone`.
        zone: The zone for a naive `moment`.
    """
    return clock_of(zone).instant(moment)


def given_clock(time_zone: Zone | None, utc_offset: float | None) -> WallClock | None:
    if utc_offset is None:
        return None if time_zone is None else clock_of(time_zone)
    if time_zone is not None:
        raise ExclusiveParametersError("give time_zone or utc_offset, not both")
    if type(utc_offset) not in (int, float) or not -1440 < utc_offset < 1440 or utc_offset % 1:
        raise CronError(
            f"utc_offset must be whole minutes east of UTC, from -1439 to 1439, not {utc_offset!r}"
        )
    return clock_of(timezone(utc_offset * _MINUTE))


def clock_of(zone: Zone) -> WallClock:
    try:
        return _shared_clock(zone) or system_clock()
    except TypeError:
        return _clock_by_id(zone)


def clock_for(moment: datetime, chosen: WallClock | None) -> WallClock:
    """The clock by which to answer a question about a moment: the chosen one, its own, or the system's."""
    if not isinstance(moment, datetime):
        raise CronError(f"expected a datetime, not {moment!r}")
    try:
        return chosen or _shared_clock(moment.tzinfo) or system_clock()
    except TypeError:
        return _clock_by_id(moment.tzinfo)


def _clock_by_id(zone: object) -> WallClock:
    """dateutil's zones cannot be hashed. Each entry keeps its zone, and so its id, alive."""
    if (entry := _CLOCKS_BY_ID.get(id(zone))) is None:
        if len(_CLOCKS_BY_ID) >= 1024:
            _CLOCKS_BY_ID.clear()
        entry = _CLOCKS_BY_ID[id(zone)] = zone, _adopt(zone)
    return entry[1]


def system_clock() -> WallClock:
    global _system
    if _system is None or _system[0] is not time.tzname:  # time.tzset() makes a new tuple
        _system = time.tzname, clock_of(_find_system_zone())
    return _system[1]


def _find_system_zone() -> tzinfo:
    import tzlocal

    try:
        return tzlocal.reload_localzone()
    except (LookupError, ValueError):  # TZ holds a POSIX rule, such as CET-1CEST, which the C library reads
        from dateutil import tz

        return tz.tzlocal()


@lru_cache(maxsize=1024)
def _shared_clock(zone: Zone | None) -> WallClock | None:
    """None stands for the system's clock, which must not be remembered here as it can change."""
    if not isinstance(zone, str):
        return None if zone is None else _adopt(zone)
    name = zone.strip()
    if name.lower() in ("local", "system"):
        return None
    if offset := re.fullmatch(_OFFSET, name.lower()):
        sign, hours, minutes = offset.groups("0")
        if int(hours) > 23:
            raise CronError(f"the time zone {zone!r} is a day or more away from UTC")
        return given_clock(None, int(f"{sign}1") * (int(hours) * 60 + int(minutes)))
    if known := _known_name(name):
        return clock_of(ZoneInfo(known))
    raise CronError(f"unknown time zone {zone[:100]!r}{_suggestion(name[:100])}")


def _adopt(zone: object) -> WallClock:
    """Zones of pytz and dateutil become the standard library's where they have a name or a fixed offset."""
    if not isinstance(zone, tzinfo):
        raise CronError(f"time_zone must be a name, such as 'Europe/Paris', or a tzinfo, not {zone!r}")
    if isinstance(zone, timezone):  # equal offsets share a clock, so it must not bear one caller's label
        return WallClock(timezone(zone.utcoffset(None)))
    if not isinstance(zone, ZoneInfo):
        if name := _iana_name(zone):
            return clock_of(name)
        if (offset := zone.utcoffset(None)) is not None:
            return clock_of(timezone(offset))
    return WallClock(zone)


def _iana_name(zone: tzinfo) -> str | None:
    for attribute in ("key", "zone", "_filename"):  # zoneinfo, pytz, dateutil
        if isinstance(label := getattr(zone, attribute, None), str):
            return _known_name(label.rpartition("zoneinfo/")[2])
    return None


def _known_name(name: str) -> str | None:
    return _names().get(name.lower())


@cache
def _names() -> dict[str, str]:
    """tzdata's list is the same on every host, and far quicker to read than `available_timezones`."""
    from pkgutil import get_data

    return {name.lower(): name for name in (get_data("tzdata", "zones") or b"").decode().split()}


def _suggestion(name: str) -> str:
    if offset := re.fullmatch(r"(?:gmt|utc)? ?([+-][0-9]{1,2}(?::?[0-5][0-9])?)", name.lower()):
        return f"; did you mean 'UTC{offset[1]}'?"
    from difflib import get_close_matches

    # Only a misspelt city counts: mere likeness would offer MST for PST, and Dubai for Mumbai.
    names = sorted((known for known in _names().values() if "/" in known), reverse=True)
    by_city = {_city(known): known for known in names}
    if near := get_close_matches(_city(name), by_city, n=1, cutoff=0.8):
        return f"; did you mean {by_city[near[0]]!r}?"
    return "; give an IANA name, such as 'Europe/Paris'"


def _city(name: str) -> str:
    return name.lower().replace(" ", "_").rpartition("/")[2]


_CLOCKS_BY_ID: dict[int, tuple[object, WallClock]] = {}
_system: tuple[object, WallClock] | None = None
