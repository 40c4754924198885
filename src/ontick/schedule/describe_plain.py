"""A rule with no clauses in plain English."""

from datetime import datetime

from ontick.schedule.describe_fields import describe_pattern
from ontick.schedule.english import counted, listed, long_date, time_of_day
from ontick.schedule.pattern import Pattern
from ontick.schedule.rules import Every, Once, Rule

_LENGTHS = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000, "second": 1000, "millisecond": 1}


def describe_plain(rule: Rule | Pattern) -> str:
    if isinstance(rule, Pattern):
        return describe_pattern(rule)
    if isinstance(rule, Every):
        return _interval(rule)
    if isinstance(rule, Once):
        return _date(rule.moment)
    return "never, unless it is triggered"


def _interval(rule: Every) -> str:
    left = rule.period // 1000
    if left == _LENGTHS["day"]:
        return "every 24 hours"  # "every day" would promise the same time of day after a clock change
    name, length = next(unit for unit in _LENGTHS.items() if left % unit[1] == 0)
    if left < 200 * length:
        return f"every {counted(left // length, name).removeprefix('1 ')}"
    parts = []
    for name, length in _LENGTHS.items():
        amount, left = divmod(left, length)
        if amount:
            parts.append(counted(amount, name))
    return f"every {listed(parts)}"


def _date(moment: datetime) -> str:
    time = time_of_day(moment.hour, moment.minute, moment.second or None)
    return f"once, at {time} {moment.tzname() or ''}".rstrip() + f" on {long_date(moment)}"
