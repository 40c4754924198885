"""Reading the arguments of `Scheduler`'s methods into the values that a ledger takes."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, tzinfo
from functools import partial
from itertools import islice
from typing import Any, TypeAlias, get_args

from ontick import clock
from ontick.checks import flag, identifier, one_of, to_date
from ontick.config.job_config import JobConfig
from ontick.durations import Duration, is_duration, to_seconds
from ontick.errors import CronError
from ontick.json_data import json_text
from ontick.model.matching import Matching
from ontick.model.spec import to_run_time
from ontick.model.tasks import Tasks
from ontick.run import Run
from ontick.runtime.activity import RunsOf
from ontick.runtime.ledger import Enqueued, JobFilter, JobQuery
from ontick.schedule.zones import to_timestamp

Payload: TypeAlias = Mapping[str, Any] | None
When: TypeAlias = datetime | Duration | None
Match: TypeAlias = Mapping[str, Any] | str | None

MOST_AT_ONCE = 1_000_000
_OR_DURATION = " or a duration such as '10m'"


def config(given: JobConfig | Mapping[str, Any]) -> JobConfig:
    if isinstance(given, JobConfig):
        return given
    return JobConfig.from_dict(given)


def enqueued(
    tasks: Tasks,
    zone: tzinfo,
    task: object,
    payloads: Iterable[Payload],
    at: When,
    meta: Payload,
    options: Mapping[str, object],
) -> Enqueued:
    name = tasks.name_of(task)
    texts = list(map(partial(tasks.payload_text, name), islice(payloads, MOST_AT_ONCE + 1)))
    if len(texts) > MOST_AT_ONCE:
        raise CronError(f"at most {MOST_AT_ONCE:,} runs can be enqueued in one call")
    runs = Enqueued(name, texts, tasks.run_options(name, options) if options else {}, meta=_meta_text(meta))
    if at is None or (isinstance(at, timedelta) and at <= timedelta()):
        return runs
    if is_duration(at):
        return runs._replace(delay=to_seconds(at, "at", allow_zero=True))
    return runs._replace(at=to_run_time(at, "at", zone, _OR_DURATION))


def keyed(runs: Enqueued, key: str | None, replace: bool) -> Enqueued:
    replace = flag(replace, "replace")
    if key is not None:
        return runs._replace(key=identifier(key, "key"), replace=replace)
    if replace:
        raise CronError("replace=True needs a key, which says what to replace")
    return runs


def name_filter(wanted: str | None) -> str | None:
    """`enqueue` takes a task's function, which here would match nothing."""
    if not isinstance(wanted, str | None):
        raise CronError(f"name must be text, not {type(wanted).__name__}")
    return wanted


def matching(wanted: Match) -> Matching | None:
    if wanted is None:
        return None
    return Matching(wanted)


def since(moment: When, zone: tzinfo) -> float | None:
    if moment is None:
        return None
    if is_duration(moment):
        return clock.now() - to_seconds(moment, "since")
    return to_timestamp(to_date(moment, "since", or_else=_OR_DURATION), zone)


def before(mark: datetime | str | Run | None, zone: tzinfo) -> float | Run | None:
    if isinstance(mark, Run | None):
        return mark
    return float(to_timestamp(to_date(mark, "before"), zone))


def run_id(id: object) -> str:
    if isinstance(id, bool) or not isinstance(id, str | int):
        raise CronError(f"a run's id is text, as in run.id, not {type(id).__name__}")
    return str(id)


def _meta_text(meta: Payload) -> str | None:
    if meta is None:
        return None
    if not isinstance(meta, Mapping):
        raise CronError(f"meta must be a mapping, not {type(meta).__name__}")
    return json_text(meta, "meta") if meta else None


def jobs(search: str | None, state: JobFilter | None, queue: str | None) -> JobQuery:
    if state is not None:
        one_of(state, "state", get_args(JobFilter))
    return JobQuery(search=search, state=state, queue=queue)


def runs_of(of: RunsOf | None) -> RunsOf | None:
    if of is not None:
        one_of(of, "of", get_args(RunsOf))
    return of
