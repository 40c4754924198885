"""Making, editing and deleting registered jobs.

The form's fields are all that is ever read, so a request cannot name a command, SQL or an import path.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from itertools import islice
from typing import Any
from zoneinfo import available_timezones

from starlette.responses import Response

from ontick.checks import identifier, one_of
from ontick.config.file_provider import FileProvider
from ontick.config.job_config import JobConfig
from ontick.dashboard import masked
from ontick.dashboard.visit import Visit
from ontick.errors import CronError
from ontick.job import CronJob
from ontick.masking import mask
from ontick.schedule import CronTime
from ontick.schedule.clock_changes import clock_change
from ontick.schedule.zones import resolve_zone
from ontick.scheduler import Scheduler
from ontick.summary import summary_of, zone_label

_FIELDS = ("name", "task", "schedule", "zone", "payload", "version")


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
            self.errors.setdefault(name, mask(str(error)))

    @property
    def has_payload(self) -> bool:
        """Only a task's can be edited. The arguments of an import path could be a command."""
        return self.saved is None or self.saved.task is not None


def why_fixed(scheduler: Scheduler, job: CronJob | None = None) -> str:
    """Why this job, or without one any job, cannot be edited here; empty if it can."""
    if job and job.config is None:
        return "It is changed in the code or file that declares it."
    if isinstance(provider := scheduler.config_provider, FileProvider):
        return f"Jobs are changed by editing {provider.path}."
    return ""


def new_form(visit: Visit) -> Response:
    _refuse_fixed(visit.scheduler)
    values = {"task": visit.text("task"), "schedule": "0 9 * * *", "zone": zone_label(visit.zone)}
    return _shown(visit, Form(dict.fromkeys(_FIELDS, "") | values, None))


def edit_form(visit: Visit) -> Response:
    job = visit.job()
    return _shown(visit, Form(_values_of(job, config := _config_of(visit, job)), config))


def create(visit: Visit) -> Response:
    _refuse_fixed(visit.scheduler)
    form = Form(_typed(visit), None)
    name, task = form.values["name"], form.values["task"]
    with form.checking("name"):
        if (name or not visit.text("preview")) and visit.scheduler.get(identifier(name, "the name")):
            raise CronError("there is already a job with this name")
    with form.checking("task"):
        one_of(task, "the task", _tasks(visit.scheduler))
    return _submit(visit, form)


def edit(visit: Visit) -> Response:
    job = visit.job()
    form = Form(_typed(visit), config := _config_of(visit, job))
    if form.values["version"] != _values_of(job, config)["version"]:
        form.errors[""] = "This job was changed after you opened it. Open it again to see how it is now."
    return _submit(visit, form)


def delete_form(visit: Visit) -> Response:
    return visit.page("delete.html", name=_config_of(visit, visit.job()).name)


def delete(visit: Visit) -> Response:
    visit.scheduler.unregister(name := _config_of(visit, visit.job()).name)
    return visit.changed(f"deleted job {name!r}", "jobs", done="deleted")


def _submit(visit: Visit, form: Form) -> Response:
    if visit.text("preview"):
        return _shown(visit, form)
    changes, values, saved = _read(form), form.values, form.saved
    if not form.errors:
        try:
            if saved:
                start = saved.start or visit.job().is_active  # it may have been started since it was saved
                name = visit.scheduler.register(saved.replace(start=start, **changes))
            else:
                name = visit.scheduler.register(
                    JobConfig(name=values["name"], task=values["task"], **changes)
                )
        except CronError as error:
            form.errors["payload" if str(error).startswith("the payload") else ""] = mask(str(error))
        else:
            what = f"{'edited' if saved else 'added'} job {name!r} ({values['schedule']!r}, {values['zone']})"
            return visit.changed(what, "job", name=name, done="saved")
    return _shown(visit, form, 422)


def _read(form: Form) -> dict[str, Any]:
    """The options of `JobConfig` that the form gives. What is wrong with them goes into its errors."""
    schedule, zone, saved = form.values["schedule"], form.values["zone"], form.saved
    changes: dict[str, Any] = {"cron_time": schedule, "time_zone": zone, "utc_offset": None}
    with form.checking("zone"):
        resolve_zone(zone)
    with form.checking("schedule"):
        days = saved.days if saved else "either"
        form.cron_time = CronTime(schedule, "UTC" if "zone" in form.errors else zone, days=days)
    if form.has_payload:
        with form.checking("payload"):
            changes["payload"] = _payload(form.values["payload"], saved.payload if saved else None)
    return changes


def _payload(text: str, saved: object) -> Any:
    try:
        typed = json.loads(text or "{}")
        if isinstance(typed, dict):
            return masked.restored(typed, saved)
    except CronError:
        raise
    except (ValueError, RecursionError) as error:
        raise CronError(f"this is not JSON: {error}") from None
    raise CronError('it must be an object of keyword arguments, such as {"tenant": "acme"}')


def _shown(visit: Visit, form: Form, status: int = 200) -> Response:
    _read(form)
    coming = []
    if (cron_time := form.cron_time) and "zone" not in form.errors:
        coming = [(tick, clock_change(cron_time, tick)) for tick in islice(cron_time.iter_from(visit.now), 5)]
    tasks = () if form.saved else _tasks(visit.scheduler)
    return visit.page("edit.html", status, form=form, coming=coming, tasks=tasks, zones=_zones())


def _tasks(scheduler: Scheduler) -> tuple[str, ...]:
    """Those that a job can have. "django.tasks" only stands in for the tasks that its backend imports."""
    return tuple(name for name in scheduler.task_names if name != "django.tasks")


def _typed(visit: Visit) -> dict[str, str]:
    """A name is taken as it is, since one that is in use may begin or end with a space."""
    return {name: visit.parameters.get(name, "").strip() for name in _FIELDS} | {"name": visit.text("name")}


def _values_of(job: CronJob, config: JobConfig) -> dict[str, str]:
    values = {
        "name": config.name,
        "task": config.task or "",
        "schedule": str(config.cron_time),
        "zone": summary_of(job).time_zone,
        "payload": masked.shown(config.payload) if config.payload else "",
    }
    return values | {"version": sha256(json.dumps(values).encode()).hexdigest()[:16]}


def _config_of(visit: Visit, job: CronJob) -> JobConfig:
    _refuse_fixed(visit.scheduler, job)
    assert job.config is not None
    return job.config


def _refuse_fixed(scheduler: Scheduler, job: CronJob | None = None) -> None:
    if reason := why_fixed(scheduler, job):
        raise CronError(reason)


@cache
def _zones() -> list[str]:
    return sorted(available_timezones())
