"""What a migration reports, in the same words whether it is applied or printed as SQL."""

import logging

from ontick.errors import CronError

log = logging.getLogger("ontick.pgcron")

ABSENT = "pg_cron is not installed in this database"
NOT_SCHEDULED = "{name!r} cannot be updated, as this role has no such job; use create_cron_job"
NOTHING_TO_DROP = "{name!r} was not dropped, as this role has no such job"
ELSEWHERE = "{name!r} runs in another database, which a definition cannot say; drop the job first"
NO_LOGIN = (
    "this role may not log in, so every run of its jobs would fail;"
    " schedule them as another role, or use ALTER ROLE ... LOGIN"
)
STILL_INACTIVE = "{name!r} is inactive and stays so; cron.alter_job(jobid, active := true) resumes it"


def report_absent(action: str, *, required: bool) -> None:
    message = f"{ABSENT}; `ontick pgcron doctor` says how to set it up"
    if required:
        raise CronError(message)
    log.warning("%s did nothing: %s", action, message)
