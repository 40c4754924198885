"""Making, editing and deleting registered jobs.

The form's fields are all that is ever read, so a request cannot name a command, SQL or an import path.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from typing import Any, get_args
from zoneinfo import available_timezones

from starlette.responses import Response

from ontick.checks import identifier, one_of
from ontick.config.file_provider import FileProvider
from ontick.config.job_config import JobConfig
from ontick.config.providers import MemoryConfigProvider
from ontick.dashboard import masked, wording
from ontick.dashboard.ticks import remarked
from ontick.dashboard.visit import Visit
from ontick.errors import CronError
from ontick.job import CronJob
from ontick.masking import mask
from ontick.model.tasks import check_fit
from ontick.schedule import CronTime, Days
from ontick.schedule.zones import resolve_zone
from ontick.scheduler import Scheduler
from ontick.summary import summary_of, zone_label

_FIELDS = ("name", "task", "schedule", "zone", "days", "payload", "version")
_PREVIEWED = 5


@dataclass
class Form:
    values: dict[str, str]
    saved: JobConfig | None  # None for a new job
    errors: dict[str, str] = field(default_factory=dict)  # by field, or "" for the whole
    cron_time: CronTime | None = None

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except CronError as error:
            self.errors.setdefault(name, wording.for_a_form(mask(str(error))))

    @property
    def saved_payload(self) -> Mapping[str, Any]:
        if self.saved is None:
            return {}
        return self.saved.payload or {}

    @property
    def has_payload(self) -> bool:
        """Only a task's can be edited. The arguments of an import path could be a command."""
        return self.saved is None or self.saved.task is not None


def why_fixed(scheduler: Scheduler, job: CronJob | None = None) -> str:
    """Why this job, or without one any job, cannot be edited here; empty if it can."""
    if job and job.config is None:
        return "It is changed in the code or file that declares it."
    provider = scheduler.config_provider
    if isinstance(provider, FileProvider):
        return f"Jobs are changed by editing {provider.path}."
    return ""


def new_form(visit: Visit) -> Response:
    _refuse_fixed(visit.scheduler)
    values = dict.fromkeys(_FIELDS, "")
    values["task"] = visit.text("task") or next(iter(_tasks(visit.scheduler)), "")
    values |= {"schedule": "0 9 * * *", "zone": zone_label(visit.zone)}
    form = Form(values, None)
    config = _config_from(visit, form)
    form.errors.pop("payload", None)  # It has not been typed yet.
    return _shown(visit, form, config)


def edit_form(visit: Visit) -> Response:
    job = visit.job()
    config = _config_of(visit, job)
    form = Form(_values_of(job, config), config)
    return _shown(visit, form, _config_from(visit, form))


def create(visit: Visit) -> Response:
    _refuse_fixed(visit.scheduler)
    form = Form(_typed(visit), None)
    name = form.values["name"]
    if name or not visit.text("preview"):
        with form.checking("name"):
            if not name:
                raise CronError("give the job a name")
            if visit.scheduler.get(identifier(name, "the name")):
                raise CronError("there is already a job with this name")
    with form.checking("task"):
        one_of(form.values["task"], "the task", _tasks(visit.scheduler))
    return _submit(visit, form)


def edit(visit: Visit) -> Response:
    job = visit.job()
    config = _config_of(visit, job)
    # The name is not trimmed, since one that is in use may begin or end with a space.
    form = Form(_typed(visit) | {"name": config.name, "task": config.task or ""}, config)
    if form.values["version"] != _values_of(job, config)["version"]:
        form.errors[""] = "This job was changed after you opened it. Open it again to see how it is now."
    return _submit(visit, form)


def delete_form(visit: Visit) -> Response:
    return visit.page("delete.html", name=_config_of(visit, visit.job()).name)


def delete(visit: Visit) -> Response:
    name = _config_of(visit, visit.job()).name
    visit.scheduler.unregister(name)
    return visit.changed(f"deleted job {name!r}", "jobs", done="deleted")


def _submit(visit: Visit, form: Form) -> Response:
    config = _config_from(visit, form)
    if visit.text("preview"):
        return _shown(visit, form, config)
    if config and not form.errors:
        with form.checking(""):
            visit.scheduler.register(config)
            verb = "edited" if form.saved else "added"
            what = f"{verb} job {config.name!r} ({form.values['schedule']!r}, {form.values['zone']})"
            return visit.changed(what, "job", name=config.name, done=verb)
    return _shown(visit, form, config, 422)


def _config_from(visit: Visit, form: Form) -> JobConfig | None:
    """The job as it would be saved, or None if its timing cannot be read. Faults go into the form."""
    values = form.values
    timing: dict[str, Any] = {
        "cron_time": values["schedule"],
        "time_zone": values["zone"],
        "utc_offset": None,
        "days": values["days"] or "either",
    }
    with form.checking("zone"):
        resolve_zone(values["zone"])
    with form.checking("schedule"):
        zone = None if "zone" in form.errors else values["zone"]
        form.cron_time = CronTime(values["schedule"], zone, days=timing["days"])
        next(form.cron_time.iter_from(visit.now), None)  # This raises if its calendar has no data so far on.

    work = {}
    if form.has_payload:
        with form.checking("payload"):
            work["payload"] = _payload(values["payload"], form.saved_payload)
            task = visit.task(values["task"])
            if task:
                check_fit(task.signature, work["payload"], f"task {task.name!r}")

    if form.errors.keys() & {"zone", "schedule"}:
        return None
    with form.checking(""):
        if form.saved:
            return form.saved.replace(**timing, **work)
        # Until the name and the task can be used, these stand in for them in the preview.
        name = "" if "name" in form.errors else values["name"]
        return JobConfig(name=name, task=values["task"] or "task", **timing, **work)
    return None


def _payload(text: str, saved: Mapping[str, Any]) -> Any:
    try:
        typed = json.loads(text or "{}")
        if isinstance(typed, dict):
            return masked.restored(typed, saved)
    except CronError:
        raise
    except (ValueError, RecursionError) as error:
        raise CronError(f"this is not JSON: {error}") from None
    raise CronError('it must be an object of keyword arguments, such as {"tenant": "acme"}')


def _shown(visit: Visit, form: Form, config: JobConfig | None, status: int = 200) -> Response:
    coming, hints = [], []
    if form.cron_time:
        hints = [wording.for_a_form(hint) for hint in form.cron_time.hints()]
        if config:
            coming = remarked(form.cron_time, visit.now, config.next_dates(_PREVIEWED, visit.zone))
    return visit.page(
        "edit.html",
        status,
        form=form,
        coming=coming,
        hints=hints,
        task=visit.task(form.values["task"]),
        tasks=_tasks(visit.scheduler),
        zones=_zones(),
        days=get_args(Days),
        is_in_memory=isinstance(visit.scheduler.config_provider, MemoryConfigProvider),
    )


def _tasks(scheduler: Scheduler) -> tuple[str, ...]:
    """Those that a job can have. "django.tasks" only stands in for the tasks that its backend imports."""
    return tuple(name for name in scheduler.task_names if name != "django.tasks")


def _typed(visit: Visit) -> dict[str, str]:
    return {name: visit.parameters.get(name, "").strip() for name in _FIELDS}


def _values_of(job: CronJob, config: JobConfig) -> dict[str, str]:
    values = {
        "name": config.name,
        "task": config.task or "",
        "schedule": " ".join(str(config.cron_time).split()),  # A text box would drop an RRULE's line breaks.
        "zone": summary_of(job).time_zone,
        "days": config.days,
        "payload": masked.shown(config.payload) if config.payload else "",
    }
    return values | {"version": sha256(json.dumps(values).encode()).hexdigest()[:16]}


def _config_of(visit: Visit, job: CronJob) -> JobConfig:
    _refuse_fixed(visit.scheduler, job)
    assert job.config is not None
    return job.config


def _refuse_fixed(scheduler: Scheduler, job: CronJob | None = None) -> None:
    reason = why_fixed(scheduler, job)
    if reason:
        raise CronError(reason)


@cache
def _zones() -> list[str]:
    return sorted(available_timezones())
