"""Telling people what a clock change does to a run."""

from datetime import datetime

from ontick.schedule.cron_time import CronTime, moved_from


def clock_change(cron_time: CronTime, run: datetime) -> str:
    """A remark on one of a schedule's runs; empty if no clock change touches it."""
    if skipped := moved_from(cron_time, run):
        return f"moved from {skipped:%H:%M}, which the clocks skip"
    if is_repeated(run):
        return f"the {'second' if run.fold else 'first'} {run:%H:%M}, as the clocks go back"
    return ""


def is_repeated(run: datetime) -> bool:
    """Whether the clocks show this time twice."""
    return run.replace(fold=0).utcoffset() != run.replace(fold=1).utcoffset()
