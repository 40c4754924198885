"""A job that is known only from its row in the store."""

import json
from functools import partial
from typing import TYPE_CHECKING

from ontick.config.job_config import JobConfig
from ontick.errors import CronError
from ontick.runtime.entry import Entry
from ontick.runtime.job import CronJob, Schedule, has_zone
from ontick.schedule import CronTime
from ontick.store import needs
from ontick.store.jobs import Stored
from ontick.store.timing import read_timing
from ontick.ticks.function import Callback, is_coroutine_function

if TYPE_CHECKING:
    from ontick.store.roster import StoredRoster


class StoredJob(CronJob):
    """A registered job, or one that another process declares. Changing it changes it for every process.

    Its config is loaded by the first tick that needs it, so that a slow import cannot cost the lease, and
    one that fails to load is a failed run like any other.
    """

    __slots__ = ("_roster", "stored")

    def __init__(self, roster: "StoredRoster", stored: Stored) -> None:
        timing = read_timing(stored.timing)
        self._name, self._context, self._config = stored.name, None, None
        self._home = self._roster = roster
        entry = self._entry = Entry(stored.name, timing.cron_time, timing.policy, lambda: None)
        entry.load = partial(self._load, entry)
        task = roster.builder.tasks.get(needs.task_in(stored.need))
        entry.is_coroutine = task is not None and is_coroutine_function(task)
        self.stored = stored

    @property
    def config(self) -> JobConfig | None:
        if self._config is None and self.stored.config is not None:
            self._config = read_config(self.stored)
        return self._config

    @property
    def is_active(self) -> bool:
        return not self.is_orphaned and self.stored.has_ticks

    def start(self) -> None:
        self._roster.pause(self.stored.name, False)

    def stop(self) -> None:
        self._roster.pause(self.stored.name, True)

    async def astop(self) -> None:
        self.stop()

    def set_time(self, cron_time: Schedule) -> None:
        # Read afresh, or this would undo what others have changed since the job was got.
        config = self._latest()._registered()
        self._roster.register(config.replace(cron_time=cron_time, **_own_settings(cron_time)))
        latest = self._latest()
        self._config, self._entry, self.stored = None, latest._entry, latest.stored

    def add_callback(self, callback: Callback) -> None:
        raise CronError(f"job {self.name!r} is kept in the store, which cannot hold a callback")

    def _registered(self) -> JobConfig:
        if self.config is None:
            raise CronError(f"job {self.name!r} is declared in the code of another process")
        return self.config

    def _latest(self) -> "StoredJob":
        job = self._roster.get(self.stored.name)
        if not isinstance(job, StoredJob):
            raise CronError(f"job {self.name!r} is no longer registered")
        return job

    def _load(self, entry: Entry) -> None:
        built = self._roster.builder.build(self._registered(), trusted=False)._entry
        entry.call, entry.error_handler = built.call, built.error_handler
        entry.is_coroutine, entry.load = built.is_coroutine, None


def read_config(stored: Stored) -> JobConfig:
    """A stored config, with the zone that it runs in."""
    try:
        options = json.loads(stored.config or "")
        if not options.keys() & {"time_zone", "utc_offset"}:
            options["time_zone"] = read_timing(stored.timing).cron_time.time_zone
        return JobConfig.from_dict(options | {"name": stored.name})
    except (ValueError, AttributeError) as error:
        raise CronError(f"the stored config of job {stored.name!r} cannot be loaded: {error}") from None


def _own_settings(cron_time: Schedule) -> dict[str, object]:
    """A `CronTime` brings its own zone and day rule, where text keeps the job's."""
    if not isinstance(cron_time, CronTime):
        return {}
    return {"days": cron_time.days} | ({"time_zone": None, "utc_offset": None} if has_zone(cron_time) else {})
