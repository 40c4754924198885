"""Every clock change in the time zone database, read from its files, where the library probes."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple
from zoneinfo import _zoneinfo  # the pure-Python reader shows its tables


class Change(NamedTuple):
    zone: str
    instant: int
    before: int
    after: int


@cache
def changes_by_zone():
    found = {}
    for name in files("tzdata").joinpath("zones").read_text().split():
        zone = _zoneinfo.ZoneInfo.no_cache(name)
        offsets = [int(info.utcoff.total_seconds()) for info in [zone._tti_before, *zone._ttinfos] if info]
        changes = map(Change, [name] * len(offsets), zone._trans_utc, offsets, offsets[1:])
        found[name] = [change for change in changes if change.before != change.after]
    return found


@cache
def shapes():
    """One change for each size and wall time at which any has happened, in whole minutes."""
    found = {}
    for changes in changes_by_zone().values():
        for change in changes:
            if not any(seconds % 60 for seconds in change[1:]):
                found[change.after - change.before, (change.instant + change.before) % 86400] = change
    return [found[shape] for shape in sorted(found)]
