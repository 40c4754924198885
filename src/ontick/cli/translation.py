"""How `next` and `check` show the ontick spelling of a schedule that was read from a dialect."""

import click

from ontick.schedule import CronTime
from ontick.schedule.dialects import Translation

seed_option = click.option(
    "--seed",
    metavar="NAME",
    help="What H is chosen from: the Jenkins job's full name, or croniter's hash_id.",
)


def translation_text(cron_time: CronTime) -> str:
    zone = None if cron_time.time_zone is None else str(cron_time.time_zone)
    return f"In ontick, write {Translation(str(cron_time.source), cron_time.days, zone)}"


def translation_data(cron_time: CronTime) -> dict[str, object]:
    """The spelling under the keys of a job file."""
    return {"cron_time": cron_time.source, "time_zone": cron_time.time_zone, "days": cron_time.days}
