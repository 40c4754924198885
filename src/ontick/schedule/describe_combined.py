"""Several rules, and the clauses that follow them, in plain English."""

from datetime import time

from ontick.schedule.clauses import DateRange
from ontick.schedule.combined import Combined, Member
from ontick.schedule.describe_fields import describe_days, describe_hours, describe_pattern
from ontick.schedule.describe_plain import describe_plain
from ontick.schedule.describe_rrule import describe_rrule
from ontick.schedule.english import (
    every,
    listed,
    long_date,
    long_moment,
    month_name,
    ordinal,
    time_of_day,
)
from ontick.schedule.fields import SECOND, WEEKDAY_NAMES, TimeField
from ontick.schedule.pattern import Pattern
from ontick.schedule.rrule import Rrule
from ontick.schedule.wall_intervals import WallInterval


def describe_combined(rule: Combined) -> str:
    clauses = rule.clauses
    phrases = [_calendar(rule), _bounds(rule)]
    exclusions = [_exclusion(pattern, rule) for pattern in clauses.except_patterns]
    if clauses.except_dates:
        exclusions.append(listed([_date_range(dates) for dates in clauses.except_dates]))
    if exclusions:
        phrases.append(f"except {', and '.join(exclusions)}")
    if rule.own_clock:
        phrases.append(f"by the clock of {rule.own_clock.zone}")
    members = list(dict.fromkeys(map(_member, rule.members)))
    clause_text = ", ".join(filter(None, phrases))
    if not clause_text:
        return "; and ".join(members)
    if len(members) > 1:
        return f"{'; and '.join(members)}; all {clause_text}"
    if clauses.calendar and not clauses.move and members[0].endswith(" every day"):
        return members[0].removesuffix("every day") + clause_text.removeprefix("only ")
    return f"{members[0]}, {clause_text}"


def _member(member: Member) -> str:
    if isinstance(member, WallInterval):
        return _wall_interval(member)
    if isinstance(member, Rrule):
        return describe_rrule(member)
    return describe_plain(member)


def _wall_interval(interval: WallInterval) -> str:
    amount, unit, anchor = interval
    at = f"at {time_of_day(anchor.hour, anchor.minute, anchor.second or None)}"
    period = every(amount, unit)
    if unit == "day":
        return f"{at} {period}"
    if unit == "week":
        weekday = WEEKDAY_NAMES[anchor.isoweekday() % 7]
        if amount <= 2:
            return f"{at} {every(amount, weekday)}"
        return f"{at} on {weekday} {period}"
    if unit == "month":
        shorter = " (or the last day of a shorter month)" if anchor.day > 28 else ""
        return f"{at} on the {ordinal(anchor.day)} of {period}{shorter}"
    shorter = " (or the 28th, outside leap years)" if (anchor.month, anchor.day) == (2, 29) else ""
    return f"{at} on the {ordinal(anchor.day)} of {month_name(anchor.month)} {period}{shorter}"


def _calendar(rule: Combined) -> str:
    clauses = rule.clauses
    if not clauses.calendar:
        return ""
    places = listed(clauses.calendar.places)
    if len(clauses.calendar.places) > 1:
        places = f"both {places}" if len(clauses.calendar.places) == 2 else f"all of {places}"
    if clauses.move:
        direction = "before" if clauses.move < 0 else "after"
        any_place = listed(clauses.calendar.places, "or")
        return f"moved to the working day {direction} if that is a day off in {any_place}"
    if all(isinstance(member, Pattern) and _names_only_workdays(member) for member in rule.members):
        return f"counting the working days of {places}"
    return f"only on working days in {places}"


def _names_only_workdays(pattern: Pattern) -> bool:
    dates = pattern.days.dates
    return not (dates.values or pattern.days.either) and all(part[-1] in "WB" for part in dates.specials)


def _bounds(rule: Combined) -> str:
    start, end = rule.clauses.start, rule.clauses.end
    words = []
    if start and all(isinstance(member, WallInterval) for member in rule.members):
        words.append(f"from {long_date(start)}")  # its time has been said
    elif start:
        words.append(f"from {long_moment(start)}")
    if end:
        words.append(f"until {long_moment(end, time.max)}")
    return " ".join(words)


def _exclusion(pattern: Pattern, rule: Combined) -> str:
    if not pattern.seconds.is_full:
        return describe_pattern(pattern)
    if not pattern.minutes.is_full:
        on_the_minute = Pattern(TimeField(SECOND, "0"), pattern.minutes, pattern.hours, pattern.days)
        if all(times.seconds.values == (0,) for times in rule.all_times()):
            return describe_pattern(on_the_minute)
        return f"for a minute {describe_pattern(on_the_minute)}"
    days = describe_days(pattern.days)
    if pattern.hours.is_full:
        return days.removeprefix("every day ")
    return f"{describe_hours(pattern.hours)} {days}".rstrip()


def _date_range(dates: DateRange) -> str:
    if dates.first == dates.last:
        return f"on {long_date(dates.first)}"
    return f"from {long_date(dates.first)} to {long_date(dates.last)}"
