"""The queries by which a dashboard tells a job from its namesakes, counts jobs and describes tasks."""

import pytest

from ontick import CronError, JobConfig
from ontick.testing import VirtualClock
from tests.contract.support import EVERY_10S, NEVER, at, fail, ignore, nothing, on_stores


def test_a_jobs_runs_are_told_from_a_tasks_and_from_a_removed_jobs(scheduler, onlooker, clock):
    scheduler.task("name")(nothing)
    config = JobConfig(NEVER, name="name", task="name")
    scheduler.register(config)
    removed = scheduler.trigger("name")
    clock.advance("1s")
    scheduler.unregister("name")
    assert onlooker.history("name", of="job") == []
    scheduler.register(config)
    own, enqueued = scheduler.trigger("name"), scheduler.enqueue("name")
    clock.advance("1s")
    scheduler.register(config.replace(retries=1))
    for of, runs in (("job", [own]), ("task", [enqueued]), (None, [removed, own, enqueued])):
        expected = {run.id for run in runs}
        assert {run.id for run in onlooker.history("name", of=of)} == expected
        assert {run.id for run in onlooker.history(of=of)} == expected
        assert {each.run_id for each in onlooker.activity(["name"], of=of)["name"]} == expected
    with pytest.raises(CronError, match="of must be one of 'job', 'task'"):
        onlooker.history(of="jobs")


def test_backfills_and_reruns_are_counted_apart_with_their_ticks(scheduler, onlooker, clock):
    scheduler.add(EVERY_10S, nothing, name="job")
    clock.advance("25s")
    scheduler.backfill("job", at(-30), at(-20))
    scheduler.rerun(scheduler.history()[-1].id)
    clock.advance("1s")
    usual, made_up = onlooker.activity(["job"], step="1m")["job"]
    assert (usual.runs, usual.finished, usual.made_up) == (2, (at(10), at(20)), None)
    assert (made_up.runs, made_up.finished, made_up.made_up) == (3, (at(25), at(25)), (at(-30), at(10)))


def test_jobs_are_counted_as_they_are_found_and_can_be_the_failing_ones(scheduler, onlooker, clock):
    scheduler.add(EVERY_10S, fail, name="Broken", error_handler=ignore)
    scheduler.add(EVERY_10S, nothing, name="sound", queue="other")
    scheduler.task("sound", error_handler=ignore)(fail)
    scheduler.enqueue("sound")
    clock.advance("10s")
    scheduler.pause("Broken")
    for filters, names in [
        ({}, ["Broken", "sound"]),
        ({"search": "broK"}, ["Broken"]),
        ({"search": "\0"}, []),
        ({"queue": "other"}, ["sound"]),
        ({"state": "active"}, ["sound"]),
        ({"state": "failing"}, ["Broken"]),
        ({"state": "failing", "search": "sound"}, []),
    ]:
        assert [job.name for job in onlooker.find_jobs(**filters)] == names
        assert onlooker.count_jobs(**filters) == len(names)


def test_a_task_is_described(scheduler, onlooker, clock):
    @scheduler.task(rate="10/s", retries=2)
    def send(to, *, copies=1, **headers): ...

    clock.advance("1s")
    onlooker.pause("send")
    [task] = onlooker.tasks()
    assert (task.name, task.options, task.is_paused) == ("send", {"rate": "10/s", "retries": 2}, True)
    assert task.signature.bind(to="a", subject="b").arguments == {"to": "a", "headers": {"subject": "b"}}
    with pytest.raises(TypeError, match="'to'"):
        task.signature.bind(copies=2)


@on_stores
def test_a_store_has_a_tasks_latest_parameters_and_none_of_their_defaults(place, clock):
    for function in (lambda to: None, lambda to, password="hunter22": None):
        scheduler = place.scheduler()
        scheduler.task("send")(function)
        scheduler.start()
    assert str(place.scheduler().tasks()[0].signature) == "(to, password=Ellipsis)"


def test_a_job_that_was_declared_before_the_clock_was_set_back_keeps_its_history(place):
    scheduler = place.scheduler()
    scheduler.add(EVERY_10S, nothing, name="job")
    with VirtualClock(at(days=-10_000)) as clock, scheduler:
        clock.advance("20s")
        assert len(scheduler.history("job", of="job")) == 2


def test_a_job_owns_the_runs_that_end_after_the_clock_is_set_back(scheduler, clock):
    scheduler.add(NEVER, nothing, name="job")
    clock.jump(minutes=-10)
    run = scheduler.trigger("job")
    clock.advance("1s")
    assert [each.id for each in scheduler.history("job", of="job")] == [run.id]


def test_runs_in_progress_are_told_apart_and_counted_by_task(scheduler, onlooker, clock):
    seen = {}

    @scheduler.task("name")
    def look(number):
        if number == 0:
            seen["begun"] = [run.id for run in onlooker.in_progress(begun=True)]
            seen["loads"] = onlooker.task_loads()

    scheduler.add(NEVER, nothing, name="name")
    later = scheduler.enqueue_many(look, [{"number": 1}, {"number": 2}], at="1h")
    first = scheduler.enqueue(look, {"number": 0})
    clock.advance("1s")
    assert seen == {"begun": [first.id], "loads": {"name": (1, 2, later[0])}}

    own = scheduler.trigger("name")
    for of, ids in (("job", [own.id]), ("task", later)):
        assert [run.id for run in onlooker.in_progress("name", of=of)] == ids
        assert onlooker.count_in_progress("name", of=of) == (0, len(ids))
    assert onlooker.task_loads() == {"name": (0, 2, later[0])}
    assert (onlooker.count_in_progress(up_to=2), onlooker.count_in_progress(up_to=4)) == ((0, 2), (0, 3))
