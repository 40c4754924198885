"""Previewing and running a job's past ticks."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from starlette.responses import Response

from ontick.dashboard.ticks import Tick, remarked
from ontick.dashboard.visit import Visit
from ontick.errors import CronError
from ontick.job import CronJob, timeline_of_job
from ontick.model.backfill import ticks_between
from ontick.summary import summary_of
from ontick.timestamps import from_timestamp

_FIRST_OFFERED = 10
_FIRST_SHOWN, _LAST_SHOWN = 9, 2


class Preview(NamedTuple):
    ticks: list[datetime]
    succeeded: int = 0  # These ticks of the range are left out, as they have succeeded.
    pending: int = 0  # These are left out as they are in progress, or a scheduler has yet to come to them.
    error: str = ""


def backfill_form(visit: Visit) -> Response:
    job = visit.job()
    summary = summary_of(job)
    first, now = _default_range(job, visit.now)
    # Only a field that is absent has a default. One that was emptied is an error.
    start = visit.parameters.get("start", f"{first:%Y-%m-%dT%H:%M}")
    end = visit.parameters.get("end", f"{now:%Y-%m-%dT%H:%M}")
    rerun = bool(visit.text("rerun"))
    try:
        preview = _preview(visit, job, start, end, rerun=rerun)
    except CronError as error:
        preview = Preview([], error=str(error))
    return visit.page(
        "backfill.html",
        job=job,
        summary=summary,
        start=start,
        end=end,
        rerun=rerun,
        preview=preview,
        shown=_shown(job, preview.ticks),
        previewed=_range_of(preview.ticks),
        has_runs=any(visit.scheduler.count_in_progress(summary.name, of="job")),
    )


def backfill(visit: Visit) -> Response:
    name, start, end = visit.text("name"), visit.text("start"), visit.text("end")
    count = len(visit.scheduler.backfill(name, start, end, rerun=bool(visit.text("rerun"))))
    what = f"backfilled {count} ticks of job {name!r} ({start} to {end})"
    return visit.changed(what, "job", name=name, done="queued", count=count)


def _default_range(job: CronJob, now: datetime) -> tuple[datetime, datetime]:
    timeline = timeline_of_job(job)
    first = now.timestamp()
    with suppress(CronError):  # Its calendar has no data for that time.
        for _ in range(_FIRST_OFFERED):
            first = timeline.before(first) or first
    return from_timestamp(first, timeline.zone), now.astimezone(timeline.zone)


def _preview(visit: Visit, job: CronJob, start: str, end: str, *, rerun: bool) -> Preview:
    if not (start and end):
        raise CronError("give both dates, each with its time")
    name = job.name or ""
    in_range = ticks_between(timeline_of_job(job), start, end, visit.now.timestamp())
    possible = visit.scheduler.backfill(name, start, end, rerun=True, dry_run=True)
    chosen = possible
    if not rerun:
        chosen = visit.scheduler.backfill(name, start, end, dry_run=True)
    succeeded = max(len(possible) - len(chosen), 0)
    pending = max(len(in_range) - len(possible), 0)
    return Preview(chosen, succeeded, pending)


def _shown(job: CronJob, ticks: list[datetime]) -> list[Tick | None]:
    """A long list's first and last ticks, with None for the gap between them."""

    def alone(some: list[datetime]) -> list[Tick]:
        return [remarked(job.cron_time, tick, [tick])[0] for tick in some]

    if len(ticks) <= _FIRST_SHOWN + 1 + _LAST_SHOWN:
        return [*alone(ticks)]
    return [*alone(ticks[:_FIRST_SHOWN]), None, *alone(ticks[-_LAST_SHOWN:])]


def _range_of(ticks: list[datetime]) -> dict[str, str]:
    """The range to run, which leaves out any tick that comes due after the preview."""
    if not ticks:
        return {}
    end = ticks[-1].astimezone(UTC) + timedelta(microseconds=1)  # A datetime rounds the tick's time.
    return {"start": ticks[0].isoformat(), "end": end.isoformat()}
