"""When: expressions, time zones and the search for runs. Immutable values, with no threads and no I/O."""

from ontick.schedule.cron_time import (
    CronTime,
    Validation,
    hints_for,
    moved_from,
    send_at,
    timeline_of,
    timeout,
    validate_cron_expression,
)
from ontick.schedule.faults import ExpressionError, find_faults
from ontick.schedule.parser import Days
from ontick.schedule.quoting import quotable
from ontick.schedule.timeline import Timeline
from ontick.schedule.versions import data_version
from ontick.schedule.vixie import vixie_cron_time

__all__ = [
    "CronTime",
    "Days",
    "ExpressionError",
    "Timeline",
    "Validation",
    "data_version",
    "find_faults",
    "hints_for",
    "moved_from",
    "quotable",
    "send_at",
    "timeline_of",
    "timeout",
    "validate_cron_expression",
    "vixie_cron_time",
]
