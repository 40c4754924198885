"""From a claimed row to the `Work` that it stands for in this process."""

from functools import lru_cache, partial
from typing import NamedTuple

from ontick.config.builder import Builder
from ontick.model.policy import Policy, to_policy
from ontick.model.spec import Work
from ontick.runtime.attempt import JobState
from ontick.runtime.member import Member
from ontick.schedule import Timeline
from ontick.schedule.zones import resolve_zone
from ontick.store import lanes
from ontick.store.configs import read_config, split_config
from ontick.store.queue import Claim
from ontick.store.timing import read_run, read_timing
from ontick.ticks.function import do_nothing


class Found(NamedTuple):
    work: Work
    job: JobState | None  # Only a job that this process declares has one.


class Works:
    """A run's options and payload are its own. Its code is this process's.

    Callers' threads write the jobs here, under the runtime's lock or their scheduler's mutex, and the poller
    reads.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder, self._zone = builder, resolve_zone(builder.time_zone)
        self._members: dict[str, Member] = {}  # the declared jobs that run here
        self._saving: set[str] = set()  # their new definition may be in the store, and is not yet here
        self._earlier: dict[str, list[tuple[int, Work]]] = {}  # a replaced job's work, and its last run's id
        self._of_task = lru_cache(maxsize=32768)(self._task_work)
        self._loaded = lru_cache(maxsize=1024)(self._load)

    def attach(self, member: Member) -> None:
        self._members[member.name] = member
        self._saving.discard(member.name)

    def detach(self, member: Member) -> None:
        if self._members.get(member.name) is member:
            del self._members[member.name]

    def begin_saving(self, name: str) -> None:
        self._saving.add(name)

    def end_saving(self, name: str) -> None:
        self._saving.discard(name)

    def keep_for_runs(self, name: str, ids: list[int]) -> None:
        """A job is being replaced, and these runs of it are to keep the function that they came due with."""
        earlier = [pair for pair in self._earlier.pop(name, []) if ids and pair[0] >= min(ids)]
        if ids and (member := self._members.get(name)):
            self._earlier[name] = [*earlier, (max(ids), member.spec.work)]

    def find(self, claim: Claim) -> Found | None:
        """None if this process no longer declares the job. Raises `CronError` if the run cannot be read."""
        lane = lanes.read_lane(claim.lane)
        if lane.need == lanes.DECLARED:
            return self._declared_work(claim)
        if claim.config is None:
            return self._of_task(claim.job, lane.need, claim.timing)
        return Found(self._stand_in(claim, lane), None)

    def _declared_work(self, claim: Claim) -> Found | None:
        member = self._members.get(claim.job)
        if member is None or claim.job in self._saving:
            return None
        work = member.spec.work
        for last_id, earlier in self._earlier.get(claim.job, ()):
            if claim.id <= last_id:
                work = earlier
                break
        timeline, policy = _declared(claim.timing, work.policy.ping_url)
        if policy != work.policy or timeline != work.timeline:
            work = work._replace(policy=policy, timeline=timeline, zone=timeline.zone)
        return Found(work, member.state)

    def _task_work(self, name: str, need: str, timing: str) -> Found:
        timeline, options = read_run(timing)
        task = self._builder.tasks.known(lanes.task_in(need) or "")
        return Found(task.work(name, options, timeline.zone if timeline else self._zone, timeline), None)

    def _stand_in(self, claim: Claim, lane: lanes.Lane) -> Work:
        """A worker loads the config, so a slow import cannot cost the lease, and a bad one fails the run."""
        load = partial(self._loaded, claim.job, claim.config or "", claim.timing)
        if lane.task is not None:
            return self._of_task(claim.job, lane.need, claim.timing).work._replace(load=load)
        timing = read_timing(claim.timing)
        return Work(
            name=claim.job,
            policy=timing.policy,
            zone=timing.timeline.zone,
            timeline=timing.timeline,
            call=do_nothing,
            is_coroutine=False,
            group=split_config(claim.config or "").group,
            load=load,
        )

    def _load(self, name: str, config: str, timing: str) -> Work:
        work = self._builder.build(read_config(name, config, timing), trusted=False).work
        timeline = read_timing(timing).timeline  # for a rerun, this may be older than the config's
        return work._replace(timeline=timeline, zone=timeline.zone)


@lru_cache(maxsize=16384)
def _declared(text: str, ping_url: str | None) -> tuple[Timeline, Policy]:
    timing = read_timing(text)
    if ping_url is None:
        return timing.timeline, timing.policy
    return timing.timeline, to_policy({**timing.options, "ping_url": ping_url})
