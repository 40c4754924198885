"""The same random commands leave the same runs in memory as in a store."""

from functools import partial
from random import Random

import pytest

from ontick import CronError, JobConfig, current_run
from ontick.testing import VirtualClock
from tests.contract.support import NEVER, START, Place, at, fail, on_stores, seconds

# Commands come at 0.3 s past a second and ticks on it. Retries are off both, so that no two things tie.
RETRIES = [{}, {"retries": 2, "retry_delay": "2.17s"}, {"retries": 1, "retry_delay": "6.13s"}]


def brief(run):
    return (
        run.job,
        round(seconds(run.scheduled_at), 1),
        run.attempt,
        run.reason,
        str(run.outcome),
        run.is_final,
    )


def play(place, seed):
    """After each command, yield it with all that can be seen."""
    choose, calls = Random(seed).choice, []
    scheduler, clock = place.scheduler(), place.clock

    def note(what):
        calls.append((*brief(current_run()), str(what)))

    def work(version, failures):
        note(version)
        if current_run().attempt <= failures:
            fail()

    scheduler.task(work, error_handler=note)
    scheduler.start()
    clock.advance("0.3s")
    for step in range(25):
        now, name = int(seconds(clock.now())), choose(["declared", "registered"])
        when = choose(["*/5 * * * * *", "*/7 * * * * *", NEVER, at(now + 1), at(now + 4)])
        options = choose(RETRIES) | choose([{}, {}, {"lock": "db"}])
        payload = {"version": step, "failures": choose([0, 1, 5])}
        runs = sorted(
            scheduler.in_progress() + scheduler.history(), key=lambda run: (brief(run), str(run.payload))
        )
        id = choose(runs).id if runs else "0"
        config = JobConfig(when, name="registered", task="work", payload=payload, **options)
        declared = {"name": "declared", "replace": True, "error_handler": note, **options}
        changes = [
            partial(scheduler.register, config),
            partial(scheduler.add, when, partial(work, **payload), **declared),
            partial(
                scheduler.enqueue, work, payload, at=choose(["0s", "3s"]), key=choose([None, "k"]), **options
            ),
            partial(scheduler.resume, name),
            partial(clock.advance, "3s"),
        ]
        steering = [
            partial(command, name) for command in (scheduler.pause, scheduler.remove, scheduler.trigger)
        ]
        steering += [partial(command, id) for command in (scheduler.cancel, scheduler.rerun)]
        steering += [
            partial(scheduler.trigger, name, at(-step)),
            partial(scheduler.backfill, name, at(now - 12), at(now)),
        ]
        command, refusal = choose(2 * changes + steering), None
        try:
            command()
        except CronError as error:
            refusal = type(error)
        clock.advance("1s")
        yield {
            "command": (step, command.func.__name__, refusal),
            "calls": sorted(calls),
            "runs": sorted(map(brief, scheduler.in_progress() + scheduler.history(limit=1000))),
            "jobs": sorted(
                (job.name, job.is_paused, job.is_active, job.is_finished) for job in scheduler.jobs
            ),
            "problems": sorted((problem.kind, problem.job) for problem in scheduler.problems()),
        }


@on_stores
@pytest.mark.parametrize("seed", range(4))
def test_memory_and_the_store_agree(place, seed):
    stories = []
    for each in (Place(None), place):
        with VirtualClock(START) as each.clock:
            stories.append(list(play(each, seed)))
    for in_memory, in_store in zip(*stories, strict=True):
        assert in_memory == in_store
    assert stories[0][-1]["calls"]
