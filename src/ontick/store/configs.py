"""Reading a registered job's config, which the store keeps as JSON."""

import json
from functools import lru_cache
from typing import NamedTuple

from ontick.config.job_config import JobConfig, steps_of
from ontick.errors import CronError
from ontick.model.policy import Policy
from ontick.store.timing import read_timing

# A config with only these keys says nothing that its timing, its need and its payload do not.
_PLAIN_KEYS = {
    *("cron_time", "name", "task", "payload", "time_zone", "utc_offset", "days", "start", "run_on_init"),
    *("start_at", "end_at"),
    *Policy._fields,
} - {"ping_url"}


class Loader:
    """Reads a stored config when it is first wanted, with the zone that it runs in."""

    __slots__ = ("_config", "_stored")

    def __init__(self, *stored: str) -> None:
        self._stored = stored
        self._config: JobConfig | None = None

    def __call__(self) -> JobConfig:
        self._config = self._config or read_config(*self._stored)
        return self._config


def read_config(name: str, config: str, timing: str) -> JobConfig:
    try:
        options = json.loads(config)
        if not options.keys() & {"time_zone", "utc_offset"}:
            options["time_zone"] = read_timing(timing).cron_time.time_zone
        return JobConfig.from_dict(options | {"name": name})
    except (ValueError, AttributeError) as error:
        raise CronError(f"the stored config of job {name!r} cannot be loaded: {error}") from None


class Split(NamedTuple):
    """What each of a job's runs copies from its config."""

    config: str | None  # It is None if the config is plain.
    payload: str | None
    group: str | None  # The runs of a group share a `concurrency` limit.


@lru_cache(maxsize=1024)
def split_config(config: str) -> Split:
    try:
        fields = json.loads(config)
        tick, payload, group = fields.get("on_tick"), fields.get("payload"), fields.get("task")
    except (ValueError, AttributeError):  # The run will fail, and say why.
        return Split(config, None, None)
    for step in steps_of(tick):
        if isinstance(step, dict) and group is None:
            group = step.get("function") or step.get("database")
    is_plain = fields.keys() <= _PLAIN_KEYS and "task" in fields
    return Split(
        config=None if is_plain else config,
        payload=json.dumps(payload, separators=(",", ":")) if payload else None,
        group=str(group) if group else None,
    )
