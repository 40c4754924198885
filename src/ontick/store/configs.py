"""Reading a registered job's config, which the store keeps as JSON."""

import json
from functools import lru_cache

from ontick.config.job_config import JobConfig
from ontick.errors import CronError
from ontick.runtime.policy import Policy
from ontick.store.timing import read_timing

# A config with only these keys says nothing that its timing, its need and its payload do not.
_PLAIN_KEYS = {
    *("cron_time", "name", "task", "payload", "time_zone", "utc_offset", "days", "start", "run_on_init"),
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


@lru_cache(maxsize=1024)
def split_config(config: str) -> tuple[str | None, str | None, object]:
    """What a job's runs copy: the config unless it is plain, the payload, and their group for a limit."""
    try:
        fields = json.loads(config)
        tick, payload = fields.get("on_tick"), fields.get("payload")
        group = fields.get("task") or (
            tick.get("function") or tick.get("database") if isinstance(tick, dict) else None
        )
        is_plain = fields.keys() <= _PLAIN_KEYS and "task" in fields
        return (
            None if is_plain else config,
            json.dumps(payload, separators=(",", ":")) if payload else None,
            group and str(group),
        )
    except (ValueError, AttributeError):  # the run will fail, and say why
        return config, None, None
