"""The two programs that read crontabs, cron and supercronic, and where their schedules differ."""

import re
from typing import Literal, TypeAlias, get_args

from ontick.errors import CronError, did_you_mean
from ontick.schedule.cron_time import CronTime
from ontick.schedule.parser import are_fields
from ontick.schedule.vixie import vixie_cron_time

CrontabDialect: TypeAlias = Literal["cron", "supercronic"]

CRONTAB_DIALECTS: tuple[CrontabDialect, ...] = get_args(CrontabDialect)


def to_dialect(name: object) -> CrontabDialect:
    """The name, checked."""
    for dialect in CRONTAB_DIALECTS:
        if str(name).lower() == dialect:
            return dialect
    near = did_you_mean(str(name), CRONTAB_DIALECTS)
    raise CronError(f"a crontab's dialect is cron or supercronic, not {name!r:.40}{near}")


def read_schedule(text: str, dialect: CrontabDialect | None, time_zone: str | None = None) -> CronTime:
    """The schedule under the dialect's rule for a date with a weekday. With no dialect, that is cron's."""
    if dialect == "supercronic" and re.search(r"[\s,]0-7\S*\s*$", text):
        raise CronError("supercronic reads the weekdays 0-7 as Sunday alone; write 0 for that, or else *")
    if dialect == "supercronic" and has_two_day_rules(text):
        # Supercronic takes `*/2` as the range that it stands for, and for ranges its rule is cron's.
        *times, date, month, weekday = text.split()
        text = " ".join([*times, re.sub(r"^\*", "1-31", date), month, re.sub(r"^\*", "0-6", weekday)])
    return vixie_cron_time(text, time_zone)


def has_two_day_rules(text: str) -> bool:
    """Whether cron needs both the date and the weekday where others take either, as in `0 9 */2 * 1`."""
    words = text.split()
    if not are_fields(words):
        return False
    date, weekday = words[-3], words[-1]
    return "*/" in (date[:2], weekday[:2]) and {"*", "?"}.isdisjoint(f"{date},{weekday}".split(","))


def day_rule_hints(text: str) -> list[str]:
    """For a schedule given on its own, if it would run on other days in a crontab."""
    hint = "in a crontab both the date and the weekday must match, as one starts with *; see --dialect cron"
    return [hint] if has_two_day_rules(text) else []
