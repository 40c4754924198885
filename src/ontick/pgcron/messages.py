"""What a migration reports, in the same words whether it is applied or printed as SQL."""

import logging

from ontick.errors import CronError

log = logging.getLogger("ontick.pgcron")

ABSENT = "pg_cron is not installed in this database"
NOT_SCHEDULED = "{name!r} cannot be updated, as this role has no such job; use create_cron_job"
NOTHING_TO_DROP = "{name!r} was not dropped, as this role has no such job"


def report_absent(action: str, *, required: bool) -> None:
    """Warn that `action` did nothing for lack of the extension, or raise if it is `required`."""
    message = f"{ABSENT}; `ontick pgcron doctor` says how to set it up"
    if required:
        raise CronError(message)
    log.warning("%s did nothing: %s", action, message)
