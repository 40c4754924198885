"""Tasks and their enqueued runs."""

import asyncio
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random

import pytest

from ontick import CronError, JobConfig, current_run
from tests.contract.support import EVERY_10S, at, endings, fail, ignore, nothing, on_stores, seconds
from tests.support import wait_until


@pytest.fixture
def noted(scheduler, clock):
    """What the task `note` has been given, and when."""
    noted = []
    scheduler.task("note")(lambda text="": noted.append((text, seconds(clock.now()))))
    return noted


def test_a_run_waits_then_has_a_result_and_adds_no_job(scheduler, onlooker, clock):
    @scheduler.task
    def add(a, b):
        return {"sum": a + b}

    run = scheduler.enqueue(add, {"a": 1, "b": 2})
    assert (run.job, run.state, run.reason, run.is_final) == ("add", "waiting", "enqueue", False)
    assert (run.payload, run.scheduled_at, run.previous_scheduled_at) == ({"a": 1, "b": 2}, at(0), None)
    assert onlooker.in_progress() == onlooker.in_progress("add") == [run]
    clock.advance()
    done = onlooker.get_run(run.id)
    assert (done.state, done.outcome, done.result, done.is_final) == (
        "finished",
        "succeeded",
        {"sum": 3},
        True,
    )
    assert (run.state, onlooker.history("add"), onlooker.jobs, onlooker.in_progress()) == (
        "waiting",
        [done],
        [],
        [],
    )


def test_at_is_a_date_or_a_duration_and_a_past_one_means_now(scheduler, clock, noted):
    whens = {"text": "5s", "delta": timedelta(seconds=3), "date": at(7), "naive": at(9).replace(tzinfo=None)}
    whens |= {"past": at(days=-1), "negative": timedelta(seconds=-5)}
    runs = {text: scheduler.enqueue("note", {"text": text}, at=when) for text, when in whens.items()}
    assert (runs["text"].waits_for, runs["text"].starts_at) == ("its time", at(5))
    assert [seconds(run.scheduled_at) for run in scheduler.in_progress()] == [0, 0, 3, 5, 7, 9]
    clock.advance("10s")
    assert noted == [("past", 0), ("negative", 0), ("delta", 3), ("text", 5), ("date", 7), ("naive", 9)]


@pytest.mark.parametrize("odd", [600, "10 minutes"])
def test_the_refusal_of_a_time_shows_both_forms(scheduler, odd):
    scheduler.task(nothing)
    for call in (lambda: scheduler.enqueue(nothing, at=odd), lambda: scheduler.history(since=odd)):
        with pytest.raises(CronError, match=r"must be a date such as .* or a duration such as '10m', not"):
            call()


def test_many_are_added_in_order_all_or_none(scheduler, clock, noted):
    with pytest.raises(CronError, match="does not fit"):
        scheduler.enqueue_many("note", [{"text": "a"}, {"txet": "b"}])
    assert scheduler.enqueue_many("note", []) == []
    ids = scheduler.enqueue_many("note", ({"text": number} for number in range(50)), at="1s")
    assert [scheduler.get_run(id).payload["text"] for id in ids] == list(range(50))
    clock.advance("1s")
    assert noted == [(number, 1) for number in range(50)]


def test_runs_with_no_payload_are_each_added(scheduler, clock, noted):
    assert len(set(scheduler.enqueue_many("note", [None, {}, None]))) == 3
    clock.advance()
    assert len(noted) == 3


def test_a_coroutine_is_enqueued_from_its_loop_and_runs_there(place, clock):
    async def main():
        async with place.scheduler() as scheduler:

            @scheduler.task
            async def double(number):
                assert asyncio.get_running_loop() is loop
                return 2 * number

            loop = asyncio.get_running_loop()
            run = await scheduler.aenqueue(double, {"number": 4}, at="1s", key="four")
            await clock.aadvance("1s")
            return scheduler.get_run(run.id).result

    assert asyncio.run(main()) == 8


def test_a_key_is_free_once_its_run_is_cancelled_or_given_up_as_stuck(scheduler, clock):
    again = []

    @scheduler.task(time_limit="1s", error_handler=ignore)
    def hang():
        clock.advance("3s")
        again.append(scheduler.enqueue(hang, at="1h", key="k"))

    scheduler.cancel(scheduler.enqueue(hang, at="1h", key="k").id)
    stuck = scheduler.enqueue(hang, key="k")
    clock.advance("5s")
    assert again[0].id != stuck.id
    assert scheduler.enqueue(hang, key="k").id == again[0].id


def test_a_key_is_free_as_soon_as_its_running_run_is_cancelled(scheduler, onlooker, clock):
    done = []

    @scheduler.task
    def sync(version):
        if version == 1:
            onlooker.cancel(current_run().id)
            onlooker.enqueue("sync", {"version": 2}, key="k")
        done.append(version)

    scheduler.enqueue(sync, {"version": 1}, key="k")
    clock.advance("2s")
    assert done == [1, 2]


@pytest.mark.parametrize("how", ["handler", "listener", "rerun"])
def test_whoever_is_told_of_a_runs_end_can_add_the_next(place, how):
    scheduler, ran = place.scheduler(), []

    def again(_):
        if len(ran) < 5:
            scheduler.rerun(current_run().id) if how == "rerun" else scheduler.enqueue("sync", key="k")

    scheduler.task("sync", error_handler=ignore if how == "listener" else again)(
        lambda: (ran.append(1), fail())
    )
    if how == "listener":
        scheduler.add_listener(again)
    scheduler.enqueue("sync", key="k")
    scheduler.start()
    wait_until(lambda: len(ran) == 5)


def test_the_longest_names_can_be_used_together(scheduler, clock):
    random = Random(1)
    task, queue, key, lock = (
        "".join(chr(random.randrange(0x20000, 0x2A000)) for _ in range(length))
        for length in (150, 500, 500, 500)
    )
    scheduler.task(task)(lambda: None)
    run = scheduler.enqueue(task, queue=queue, key=key, lock=lock, priority=-(10**9), concurrency=10**9)
    clock.advance("1s")
    assert scheduler.get_run(run.id).outcome == "succeeded"
    with pytest.raises(CronError, match="at most 600 bytes"):
        scheduler.enqueue(f"{task}x")


def test_a_runs_options_go_over_its_tasks(scheduler, clock):
    told = []
    scheduler.task(fail, retries=2, error_handler=told.append)
    runs = [scheduler.enqueue(fail, **options) for options in ({}, {"retries": 0}, {"retries": 1})]
    clock.advance("5s")
    assert [scheduler.get_run(run.id).attempt for run in runs] == [3, 1, 2]
    assert len(told) == 3


def test_a_lower_priority_number_goes_first(place, clock):
    scheduler, order = place.scheduler(worker_count=1), []
    scheduler.task("note", priority=50)(lambda text: order.append(text))
    for text, priority in [("slow", 200), ("usual", None), ("urgent", 1)]:
        scheduler.enqueue("note", {"text": text}, priority=priority)
    clock.advance("1s")
    assert order == []
    scheduler.start()
    clock.advance()
    assert order == ["urgent", "usual", "slow"]


def test_registered_jobs_inherit_their_tasks_options(scheduler, onlooker, clock):
    told = []
    scheduler.task(fail, retries=1, priority=7, queue="mail", error_handler=told.append)
    clock.advance()
    onlooker.register(JobConfig(at(3), name="plain", task="fail"))
    onlooker.register(JobConfig(at(3), name="own", task="fail", retries=0, priority=100))
    assert [(onlooker.get(name).priority, onlooker.get(name).queue) for name in ("plain", "own")] == [
        (7, "mail"),
        (100, "mail"),
    ]
    clock.advance("6s")
    assert endings(scheduler, "plain") == [(1, "failed", False), (2, "failed", True)]
    assert (endings(scheduler, "own"), len(told)) == ([(1, "failed", True)], 2)


@on_stores
@pytest.mark.parametrize("worker_is_first", [True, False])
def test_a_process_that_lacks_the_task_gets_its_options_too(place, clock, worker_is_first):
    web, worker, ran = place.scheduler(), place.scheduler(queues=["mail"]), []
    worker.task("send", queue="mail")(lambda text: ran.append(text))
    if worker_is_first:
        worker.start()
    web.enqueue("send", {"text": "before"})
    web.register(JobConfig(EVERY_10S, name="digest", task="send", payload={"text": "job"}))
    worker.start()
    web.enqueue("send", {"text": "after"})  # it may not yet have seen the options
    clock.advance("10s")
    assert ran == ["before", "after", "job"]


def test_each_attempt_has_its_own_copy_of_the_payload(scheduler, clock):
    given = []

    @scheduler.task(retries=1, error_handler=ignore)
    def greedy(items):
        given.append(items[:])
        items.clear()
        fail()

    scheduler.enqueue(greedy, payload := {"items": [1, "é€\0\ud800", None, 2**70]})
    expected = payload["items"][:]
    payload["items"].clear()
    clock.advance("2s")
    assert given == [expected, expected]


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ({"text": at(0)}, r"isoformat\(\)"),
        ({"text": uuid.uuid4()}, r"str\(value\)"),
        ({"text": [Decimal(1)]}, r"str\(value\)"),
        ({"text": {1}}, r"list\(value\)"),
        ({"text": object()}, "its id"),
        ({"text": float("nan")}, "plain JSON"),
        ({"text": {1: 2}}, "keys must be text"),
        ({"text": "x" * 1_000_001}, "larger than"),
        ({"txet": 1}, "does not fit task 'note'"),
        (["text"], "mapping"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("place", ["memory", "sqlite"], indirect=True)
def test_a_payload_that_cannot_be_kept_is_refused(scheduler, noted, payload, message):
    with pytest.raises(CronError, match=message):
        scheduler.enqueue("note", payload)
    assert scheduler.in_progress() == []


def test_mistakes_are_refused_by_name(scheduler, noted):
    for arguments, message in [
        ({"task": "noet"}, "did you mean 'note'"),
        ({"task": nothing}, "not a task"),
        ({"retrys": 1}, "did you mean 'retries'"),
        ({"missed": "skip"}, "unknown option"),
        ({"error_handler": ignore}, "give it to @scheduler.task"),
        ({"at": 5}, "^at must"),
        ({"at": "soon"}, "^at must"),
        ({"at": datetime.max}, "before the year 9999"),
        ({"key": 7}, "key"),
        ({"connection": "sqlite:///jobs.db"}, "connection"),
    ]:
        with pytest.raises(CronError, match=message):
            scheduler.enqueue(**{"task": "note"} | arguments)
    assert scheduler.in_progress() == []


def test_what_waits_is_kept_over_a_stop_and_start(scheduler, clock, noted):
    scheduler.enqueue("note", {"text": "later"}, at="5s")
    scheduler.enqueue_many("note", [{"text": "a"}, {"text": "b"}], lock="one")
    scheduler.stop()
    scheduler.start()
    clock.advance("6s")
    assert noted == [("a", 0), ("b", 0), ("later", 5)]


def test_enqueued_runs_are_kept_by_age_and_not_by_count(place, clock):
    scheduler = place.started(keep_runs=10, keep_for="1h")
    scheduler.task(nothing)
    first, *_ = scheduler.enqueue_many(nothing, [None] * 2100)
    clock.advance("3s")
    clock.jump("59m")
    assert scheduler.get_run(first).outcome == "succeeded"
    clock.jump("3m")
    scheduler.enqueue_many(nothing, [None] * 2100)  # memory is cleared out only as it fills
    clock.advance("3s")
    assert scheduler.get_run(first) is None


def test_runs_that_share_a_lock_go_one_at_a_time_in_order(scheduler, clock):
    spans = []

    def work(name="job"):
        began = seconds(clock.now())
        waits = {run.waits_for for run in scheduler.in_progress() if run.id != current_run().id}
        clock.advance("2s")
        spans.append((name, began, waits))

    scheduler.task(work, lock="db")
    scheduler.add(at(1), work, name="nightly", lock="db")
    scheduler.enqueue(work, {"name": "first"})
    scheduler.enqueue(work, {"name": "second"})
    scheduler.enqueue(work, {"name": "urgent"}, at="1.5s", priority=1)
    clock.advance("10s")
    assert [span[:2] for span in spans] == [("first", 0), ("second", 2), ("job", 4), ("urgent", 6)]
    assert spans[1][2] == {"the lock 'db'"}


def test_a_lock_is_free_during_a_retrys_wait_and_after_a_cancel(scheduler, clock, noted):
    scheduler.task(fail, lock="db", retries=1, retry_delay="1h")
    scheduler.enqueue(fail)
    dropped, _ = scheduler.enqueue_many("note", [{"text": "dropped"}, {"text": "kept"}], lock="db")
    scheduler.cancel(dropped)
    clock.advance()
    assert noted == [("kept", 0)]


def test_a_stuck_tick_keeps_its_lock_until_it_ends(scheduler, clock, noted):
    scheduler.task("hang", lock="db", time_limit="1s", error_handler=ignore)(lambda: clock.advance("8s"))
    scheduler.enqueue("hang")
    scheduler.enqueue("note", lock="db")
    clock.advance("10s")
    assert noted == [("", 8)]
