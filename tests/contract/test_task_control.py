"""What a tick can say about its own run, and how keys, rates and pauses hold runs back."""

import asyncio
import time
from datetime import timedelta

import pytest

from ontick import CronError, GiveUp, RetryLater, UnknownRunError, current_run
from tests.contract import isolated_ticks
from tests.contract.support import (
    EVERY_10S,
    Ticks,
    at,
    endings,
    fail,
    ignore,
    logged,
    nothing,
    on_stores,
    seconds,
    story,
)
from tests.support import wait_until


def starts(scheduler, name):
    return sorted(seconds(run.started_at) for run in scheduler.history(name, 10_000))


class TestRetryLaterAndGiveUp:
    @pytest.mark.parametrize("when", ["2m", timedelta(minutes=2), at(120)])
    def test_a_postponement_is_no_failure_and_uses_no_retry(self, scheduler, clock, caplog, when):
        @scheduler.task
        def sync():
            if current_run().attempt == 1:
                raise RetryLater(when)

        run = scheduler.enqueue(sync)
        clock.advance("1s")
        assert scheduler.get_run(run.id).waits_for == "its postponed time"
        clock.advance("3m")
        assert endings(scheduler) == [(1, "postponed", False), (2, "succeeded", True)]
        assert (starts(scheduler, "sync"), logged(caplog), scheduler.problems()) == ([0, 120], [], [])

    def test_the_log_speaks_of_a_task_and_its_run(self, scheduler, clock, caplog):
        @scheduler.task(error_handler=ignore)
        def charge():
            raise GiveUp("declined")

        run = scheduler.enqueue(charge)
        clock.advance("1s")
        assert f"Task 'charge' failed in its run {run.id}, attempt 1 (GiveUp: declined)" in caplog.text

    def test_retries_are_all_left_after_a_postponement(self, scheduler, clock):
        @scheduler.task(retries=1, retry_delay="1s", error_handler=ignore)
        async def sync():
            raise RetryLater("1s") if current_run().attempt < 3 else ValueError

        scheduler.enqueue(sync)
        clock.advance("1m")
        assert [run.outcome for run in scheduler.history()[::-1]] == ["postponed"] * 2 + ["failed"] * 2

    def test_giving_up_is_final_whatever_retries_are_left(self, scheduler, clock):
        told = []

        def refuse():
            raise GiveUp("no such customer")

        scheduler.add(at(1), refuse, retries=5, error_handler=told.append)
        clock.advance("1h")
        assert endings(scheduler) == [(1, "failed", True)]
        assert [str(error) for error in told] == ["no such customer"]

    @pytest.mark.parametrize(
        ("tick", "outcomes"),
        [(isolated_ticks.postpone_once, ["postponed", "succeeded"]), (isolated_ticks.give_up, ["failed"])],
    )
    def test_both_come_out_of_an_isolated_tick(self, place, tick, outcomes):
        scheduler = place.started()
        scheduler.task(tick, isolate=True, retries=3, error_handler=ignore)
        run = scheduler.enqueue(tick)
        scheduler.wait_for(run.id, "1m")
        assert [each.outcome for each in scheduler.attempts(run.id)] == outcomes

    def test_a_job_that_keeps_postponing_itself_is_stuck(self, scheduler, clock):
        def wait_for_file():
            raise RetryLater("20m")

        scheduler.add(at(1), wait_for_file)
        clock.advance("30m")
        assert scheduler.problems() == []
        clock.advance("1h")
        assert [(each.kind, each.job) for each in scheduler.problems()] == [("stuck", "wait_for_file")]

    def test_ordinary_retries_are_spread_by_up_to_a_quarter(self, place):
        scheduler = place.started()
        scheduler.task(fail, retries=1, retry_delay="1h")
        ids = scheduler.enqueue_many(fail, [{}] * 20)
        wait_until(lambda: len(scheduler.history()) == 20)
        waits = [(scheduler.attempts(id)[1].starts_at - scheduler.attempts(id)[0].finished_at) for id in ids]
        # A store counts the wait from when it records the failure, which is a moment later.
        assert timedelta(minutes=45) <= min(waits) < max(waits) <= timedelta(minutes=76)


class TestKeys:
    def test_a_key_gives_the_run_that_waits_also_for_a_retry(self, scheduler, clock):
        scheduler.task("sync", retries=1, retry_delay="2s", error_handler=ignore)(lambda version: fail())
        scheduler.task(nothing)
        first = scheduler.enqueue("sync", {"version": 1}, key="acme")
        twins = [scheduler.enqueue("sync", {"version": 2}, key="acme")]
        assert scheduler.enqueue(nothing, key="acme").id != first.id
        clock.advance("1s")
        twins.append(scheduler.enqueue("sync", {"version": 3}, key="acme"))
        assert {(run.id, run.payload["version"]) for run in twins} == {(first.id, 1)}
        clock.advance("2s")
        assert scheduler.enqueue("sync", {"version": 4}, key="acme").id != first.id

    def test_a_run_may_book_its_follow_up_under_its_own_key(self, scheduler, clock):
        @scheduler.task
        def poll(left):
            if left:
                scheduler.enqueue(poll, {"left": left - 1}, key="acme", at="10s")

        scheduler.enqueue(poll, {"left": 2}, key="acme")
        clock.advance("1m")
        assert starts(scheduler, "poll") == [0, 10, 20]

    def test_one_more_waits_behind_the_one_that_runs(self, place, gate):
        scheduler, began = place.started(), []
        scheduler.task("index")(lambda edit: (began.append(edit), gate.wait()))
        scheduler.enqueue("index", {"edit": 1}, key="acme")
        wait_until(lambda: began)
        second, third = (scheduler.enqueue("index", {"edit": edit}, key="acme") for edit in (2, 3))
        assert second.id == third.id
        wait_until(lambda: scheduler.get_run(second.id).waits_for == "an earlier run with its key")
        assert began == [1]
        gate.set()
        scheduler.wait_for(second.id, "20s")
        assert began == [1, 2]

    def test_replace_debounces(self, scheduler, clock):
        seen = []
        scheduler.task("index")(lambda edit: seen.append((edit, current_run().meta)))
        for edit in range(3):
            scheduler.enqueue("index", {"edit": edit}, key="acme", at="10s", replace=True, meta={"by": edit})
            clock.advance("6s")
        clock.advance("1m")
        assert (seen, starts(scheduler, "index")) == ([(2, {"by": 2})], [22])

    def test_replace_needs_a_key(self, scheduler):
        scheduler.task(nothing)
        with pytest.raises(CronError, match="key"):
            scheduler.enqueue(nothing, replace=True)

    def test_a_rerun_has_its_originals_key(self, scheduler, clock):
        scheduler.task(nothing)
        first = scheduler.enqueue(nothing, key="acme")
        clock.advance()
        again = scheduler.rerun(first.id)
        assert again.id == scheduler.enqueue(nothing, key="acme").id != first.id


class TestRates:
    def test_it_limits_starts_in_any_span_and_holds_up_no_other_task(self, scheduler, clock):
        scheduler.task("call", rate="2/10s")(nothing)
        scheduler.task("other")(nothing)
        scheduler.enqueue("call")
        clock.advance("6s")
        ids = scheduler.enqueue_many("call", [{}] * 4)
        scheduler.enqueue("other")
        clock.advance("1s")
        assert scheduler.get_run(ids[-1]).waits_for == "its rate of 2/10s"
        clock.advance("1m")
        assert starts(scheduler, "call") == pytest.approx([0, 6, 10, 16, 20], abs=0.01)
        assert starts(scheduler, "other") == [6]

    def test_a_line_that_moves_at_its_rate_is_no_problem(self, scheduler, clock):
        scheduler.task(nothing, rate="1/10m")
        scheduler.enqueue_many(nothing, [{}] * 20)
        for _ in range(12):
            clock.advance("9m")
            assert scheduler.problems() == []

    def test_another_task_behind_its_lock_is_overdue_after_an_hour(self, scheduler, clock):
        scheduler.task("call", rate="1/d", lock="account")(lambda: None)
        scheduler.task("other", lock="account")(lambda: None)
        scheduler.enqueue_many("call", [{}] * 3)
        scheduler.enqueue("other")
        clock.advance("59m")
        assert scheduler.problems() == []
        clock.advance("2m")
        [problem] = scheduler.problems()
        assert (problem.kind, problem.job, "its rate of 1/d" in problem.message) == ("overdue", "other", True)

    @on_stores
    def test_it_holds_across_hosts(self, place):
        began, hosts = [], [place.scheduler() for _ in range(3)]
        for host in hosts:
            host.task("call", rate="4/300ms")(lambda: began.append(time.time()))
            host.start()
        hosts[0].enqueue_many("call", [{}] * 16)
        wait_until(lambda: len(hosts[0].history()) == 16)
        times = sorted(run.started_at for run in hosts[0].history())
        assert min(later - earlier for earlier, later in zip(times, times[4:], strict=False)) >= timedelta(
            milliseconds=290
        )

    @pytest.mark.parametrize("rate", [10, "10", "0/s", "ten/s", "1/0s", "1000000/s"])
    def test_a_bad_rate_is_refused(self, scheduler, rate):
        with pytest.raises(CronError, match="rate"):
            scheduler.task(nothing, rate=rate)


class TestPausingATask:
    def test_its_runs_wait_and_are_no_problem(self, scheduler, onlooker, clock):
        scheduler.task(nothing)
        clock.advance()
        onlooker.pause("nothing")
        run = scheduler.enqueue(nothing)
        clock.advance("2h")
        assert (onlooker.get_run(run.id).waits_for, onlooker.problems()) == ("its task to be resumed", [])
        assert onlooker.paused_tasks == ["nothing"]
        onlooker.resume("nothing")
        assert onlooker.problems() == []
        clock.advance("1s")
        assert (endings(onlooker), onlooker.paused_tasks) == ([(1, "succeeded", True)], [])

    def test_its_runs_keep_no_lock(self, scheduler, clock):
        scheduler.task(nothing, lock="db")
        scheduler.add(EVERY_10S, ticks := Ticks(), name="beat", lock="db")
        clock.advance()
        scheduler.enqueue(nothing)
        scheduler.pause("nothing")
        clock.advance("21s")
        assert (ticks, story(scheduler, "nothing")) == ([10, 20], [])


class TestWaitingForARun:
    def test_it_gives_the_final_attempt(self, place):
        scheduler = place.started()
        scheduler.task(fail, retries=1, retry_delay="10ms", error_handler=ignore)
        ends = [
            scheduler.wait_for(scheduler.enqueue(fail).id),
            asyncio.run(scheduler.await_for(scheduler.enqueue(fail).id)),
        ]
        assert [(run.attempt, run.outcome, run.is_final) for run in ends] == [(2, "failed", True)] * 2

    def test_it_times_out_and_leaves_the_run(self, place):
        scheduler = place.started()
        scheduler.task(nothing)
        run = scheduler.enqueue(nothing, at="1h")
        with pytest.raises(TimeoutError):
            scheduler.wait_for(run.id, "20ms")
        assert scheduler.get_run(run.id).state == "waiting"
        with pytest.raises(UnknownRunError):
            scheduler.wait_for("12345")


@pytest.mark.parametrize(
    ("raised", "outcomes"),
    [
        ([RetryLater("1s"), RetryLater("2s")], ["postponed", "succeeded"]),
        ([RetryLater("1s"), GiveUp("no")], ["failed"]),
        ([RetryLater("1s"), ValueError()], ["failed", "succeeded"]),
    ],
)
def test_the_parts_of_a_task_group_can_postpone_or_give_up(scheduler, clock, raised, outcomes):
    async def part(error):
        if current_run().attempt == 1:
            raise error

    @scheduler.task(retries=1, error_handler=ignore)
    async def fetch():
        async with asyncio.TaskGroup() as group:
            for error in raised:
                group.create_task(part(error))

    run = scheduler.enqueue(fetch)
    clock.advance("1s")
    assert [attempt.outcome for attempt in scheduler.attempts(run.id)] == outcomes
