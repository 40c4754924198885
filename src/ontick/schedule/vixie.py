"""Expressions from crontab files and pg_cron, which combine the date and the weekday as Vixie cron does."""

from ontick.errors import CronError
from ontick.schedule.cron_time import CronTime, validate_cron_expression
from ontick.schedule.plain_parser import are_fields, is_combined, split
from ontick.schedule.zones import Zone


def vixie_cron_time(text: str, time_zone: Zone | None = None) -> CronTime:
    """The schedule that Vixie cron would keep. Its `source` and `days` are enough to make it again.

    There, both fields must match if one of them starts with `*`. Otherwise either may, even one that holds
    every value: `0 0 1-31 * 4` runs daily, so its source becomes `0 0 * * *`.

    Args:
        text: The schedule of a crontab line, without its command.
        time_zone: The zone whose clock it is read on. The default is the system's.
    """
    words = split(text)
    if is_combined(words) and validate_cron_expression(text):
        raise CronError(
            "a crontab's schedule is fields or a preset alone; 'and', clauses and RRULEs need a job file"
        )
    if is_combined(words) or not are_fields(words):
        return CronTime(text, time_zone)
    *times, date, month, weekday = words
    if date[0] in "*?" or weekday[0] in "*?":
        return CronTime(text, time_zone, days="both")
    any_month, any_day = f"* * {date} * {weekday}", " ".join([*times, "*", month, "*"])
    is_valid = validate_cron_expression(any_month) and validate_cron_expression(any_day)
    return CronTime(any_day if is_valid and "*" in CronTime(any_month).to_json()[3::2] else text, time_zone)
