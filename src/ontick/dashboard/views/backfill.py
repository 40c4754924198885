"""Previewing and running a job's past ticks."""

from datetime import UTC, datetime, timedelta
from itertools import islice

from starlette.responses import Response

from ontick.dashboard.visit import Visit
from ontick.errors import CronError
from ontick.schedule import timeline_of
from ontick.schedule.clock_changes import clock_change
from ontick.summary import summary_of

_FIRST_OFFERED = 10
_PREVIEWED = 12


def backfill_form(visit: Visit) -> Response:
    job = visit.job()
    summary = summary_of(job)
    now = visit.now.astimezone(timeline_of(job.cron_time).zone)
    recent = [now, *islice(job.cron_time.iter_from(now, reverse=True), _FIRST_OFFERED)]
    # Only a field that is absent has a default. One that was emptied is an error.
    start = visit.parameters.get("start", f"{recent[-1]:%Y-%m-%dT%H:%M}")
    end = visit.parameters.get("end", f"{now:%Y-%m-%dT%H:%M}")
    rerun = bool(visit.text("rerun"))

    ticks: list[datetime] = []
    error = ""
    try:
        if not (start and end):
            raise CronError("give both dates, each with its time")
        ticks = visit.scheduler.backfill(summary.name, start, end, rerun=rerun, dry_run=True)
    except CronError as refusal:
        error = str(refusal)

    shown: list[datetime | None] = [*ticks]
    if len(shown) > _PREVIEWED:
        shown[_PREVIEWED - 3 : -2] = [None]
    return visit.page(
        "backfill.html",
        summary=summary,
        start=start,
        end=end,
        rerun=rerun,
        count=len(ticks),
        ticks=[(tick, tick and clock_change(job.cron_time, tick)) for tick in shown],
        previewed=_range_of(ticks),
        error=error,
    )


def backfill(visit: Visit) -> Response:
    name, start, end = visit.text("name"), visit.text("start"), visit.text("end")
    count = len(visit.scheduler.backfill(name, start, end, rerun=bool(visit.text("rerun"))))
    what = f"backfilled {count} ticks of job {name!r} ({start} to {end})"
    return visit.changed(what, "job", name=name, done="queued", count=count)


def _range_of(ticks: list[datetime]) -> dict[str, str]:
    """The range to run, which leaves out any tick that comes due after the preview."""
    if not ticks:
        return {}
    end = ticks[-1].astimezone(UTC) + timedelta(microseconds=1)  # a datetime rounds the tick's time
    return {"start": ticks[0].isoformat(), "end": end.isoformat()}
