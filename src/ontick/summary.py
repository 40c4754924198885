"""A job's schedule and state, as they are shown to people."""

from datetime import datetime, tzinfo
from typing import NamedTuple

from ontick.config.at_start import is_at_start
from ontick.errors import CronError
from ontick.job import CronJob
from ontick.model.jobs import JobStatus
from ontick.schedule import timeline_of
from ontick.schedule.zones import zone_name


class Summary(NamedTuple):
    name: str
    schedule: str
    time_zone: str
    state: JobStatus
    next_run: datetime | None
    queue: str
    priority: int
    tick: str | None


def summary_of(job: CronJob) -> Summary:
    next_run = None if job.is_paused else job.next_date()
    try:
        tick = job.config.tick if job.config else None
    except CronError:
        tick = "(unreadable)"
    schedule = "@reboot" if is_at_start(job.cron_time.source, job.options) else str(job.cron_time.source)
    schedule = " ".join(schedule.split())  # An RRULE may be on several lines.
    zone = zone_label(timeline_of(job.cron_time).zone)
    return Summary(job.name or "", schedule, zone, job.state, next_run, job.queue, job.priority, tick)


def zone_label(zone: tzinfo) -> str:
    """Its name, or its abbreviation if it has none, as when /etc/localtime is a copy."""
    try:
        return zone_name(zone)
    except CronError:
        return datetime.now(zone).tzname() or str(zone)
