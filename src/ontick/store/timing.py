"""A job's schedule and run policy as the store keeps them, so that every host reads the same."""

import json
from functools import lru_cache
from math import inf
from typing import NamedTuple, get_args

from ontick.errors import CronError
from ontick.runtime.due import first_due
from ontick.runtime.policy import Missed, OnCrash, Policy, shared
from ontick.runtime.timer import CORRECTION
from ontick.schedule import CronTime, Timeline, timeline_of
from ontick.schedule.zones import zone_name
from ontick.store.sql import maybe_micros


class Timing(NamedTuple):
    cron_time: CronTime
    timeline: Timeline
    policy: Policy
    zone_given: bool  # or it is that of the host that first stored the job

    def same_ticks(self, other: "Timing") -> bool:
        mine, theirs = self.policy, other.policy
        return (self.timeline, mine.start_at, mine.end_at) == (other.timeline, theirs.start_at, theirs.end_at)

    def next_due(self, now: int, last_due: int | None) -> int | None:
        """The first tick from now on. None is repeated after a step back, short of a correction."""
        if last_due is not None and 0 < last_due - now <= CORRECTION * 1_000_000:
            now = last_due
        return self.due_after(now)

    def due_after(self, moment: int) -> int | None:
        return maybe_micros(first_due(self.timeline, self.policy, (moment + 0.5) / 1e6))

    def tick_at(self, due: int, last_due: int | None) -> float:
        """The tick that a stored time stands for.

        An interval's instants need not be whole microseconds, and a zone's rules may have changed since
        the time was stored. So it is the nearest tick that has not been handed out.
        """
        moment = due / 1e6
        later = self.timeline.after(moment - 1e-6) or moment
        earlier = self.timeline.before(later) if later - moment > 0.001 else None
        if earlier and earlier > (last_due or 0) / 1e6 + 0.001 and moment - earlier < later - moment:
            return earlier
        return later


def write_timing(cron_time: CronTime, policy: Policy) -> str:
    source = cron_time.source if isinstance(cron_time.source, str) else str(cron_time)
    given = (cron_time.time_zone, cron_time.utc_offset) != (None, None)
    return _write(source, cron_time.days, zone_name(timeline_of(cron_time).zone), given, policy)


def keeping_zone(new: str, old: str) -> str:
    """A job that names no zone stays in the one it was stored with, whichever host declares it next."""
    try:
        was, now = read_timing(old), read_timing(new)
    except CronError:
        return new
    if was.zone_given or now.zone_given:
        return new
    return _write(now.cron_time.source, now.cron_time.days, was.cron_time.time_zone, False, now.policy)


@lru_cache(maxsize=16384)
def read_timing(text: str) -> Timing:
    try:
        fields = json.loads(text)
        cron_time = CronTime(fields.pop("cron_time"), fields.pop("time_zone"), days=fields.pop("days"))
        given = fields.pop("zone_given")
        policy = shared(Policy(**fields | {"end_at": inf if fields["end_at"] is None else fields["end_at"]}))
        _check(policy)
        return Timing(cron_time, timeline_of(cron_time, policy.start_at), policy, given)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise CronError(f"its stored schedule cannot be read: {error}") from None


@lru_cache(maxsize=1024)
def _write(source: str, days: str, zone: str, zone_given: bool, policy: Policy) -> str:
    fields = {
        "cron_time": source,
        "days": days,
        "time_zone": zone,
        "zone_given": zone_given,
        **policy._asdict(),
    }
    return json.dumps(
        fields | {"end_at": None if policy.end_at == inf else policy.end_at}, separators=(",", ":")
    )


def _check(policy: Policy) -> None:
    """Refuse what would fail a whole batch of ticks later."""
    if not (
        all(isinstance(value, kind) for value, kind in zip(policy, _KINDS, strict=True))
        and policy.missed in get_args(Missed)
        and policy.on_crash in get_args(OnCrash)
        and abs(policy.priority) <= 10**9
        and all(
            0 <= seconds < 1e10 for seconds in (policy.jitter, policy.retry_delay, policy.time_limit or 0)
        )
    ):
        raise ValueError("an option has a value that this ontick does not know")


_NUMBER = int | float
_KINDS = (bool, _NUMBER, str, _NUMBER | None, int, _NUMBER, _NUMBER, _NUMBER | None, _NUMBER, int, str, str)
