"""Each kind of problem begins and ends, in memory and on both databases."""

from ontick import current_run
from tests.contract.support import EVERY_10S, NEVER, at, fail, ignore, nothing, on_stores
from tests.monitoring.support import EACH_MINUTE, Switch
from tests.support import wait_until


def kinds(scheduler):
    return [(problem.kind, problem.job) for problem in scheduler.problems()]


def test_a_job_is_failing_from_its_first_lost_tick_until_it_succeeds(place, clock):
    scheduler, tick = place.started(), Switch("no route to postgresql://app:hunter22@db/app\nmore")
    scheduler.add(EACH_MINUTE, tick, name="sync", retries=1, retry_delay="10s", error_handler=ignore)
    clock.advance("65s")
    assert kinds(scheduler) == []
    clock.advance("2m")
    [problem] = scheduler.problems()
    assert problem.message == "Job 'sync' is failing: ValueError: no route to postgresql://app:***@db/app"
    assert at(65) < problem.since < at(80)
    tick.is_broken = False
    clock.advance("1m")
    assert kinds(scheduler) == []


def test_a_message_has_nothing_that_a_terminal_would_act_on(place, clock):
    scheduler = place.started()
    scheduler.add(EACH_MINUTE, Switch("a\0b\x1b[2J\rc"), name="sync", error_handler=ignore)
    clock.advance("61s")
    assert scheduler.problems()[0].message.isprintable()


def test_a_task_can_be_failing(place, clock):
    scheduler = place.started()
    scheduler.task("mail", error_handler=ignore)(fail)
    scheduler.enqueue("mail")
    clock.advance("1s")
    assert kinds(scheduler) == [("failing", "mail")]


def test_a_cancel_is_no_failure(place, clock):
    scheduler = place.started()
    scheduler.add(EACH_MINUTE, fail, name="sync", retries=1, retry_delay="30s", error_handler=ignore)
    clock.advance("61s")
    scheduler.cancel(scheduler.in_progress()[0].id)
    clock.advance("50s")
    assert (scheduler.history()[0].outcome, kinds(scheduler)) == ("cancelled", [])


def test_removing_a_job_ends_its_failing(place, clock):
    scheduler = place.started()
    scheduler.add(EACH_MINUTE, fail, name="sync", error_handler=ignore)
    clock.advance("61s")
    scheduler.remove("sync")
    assert kinds(scheduler) == []


def test_a_job_that_is_removed_while_its_tick_fails_is_not_failing_for_ever(place, clock):
    def tick():
        scheduler.remove("sync")
        fail()

    scheduler = place.started()
    scheduler.add(EACH_MINUTE, tick, name="sync", error_handler=ignore)
    clock.advance("62s")
    assert kinds(scheduler) == []


def test_a_run_that_makes_its_job_skip_three_ticks_is_stuck(place, clock):
    def tick():
        if not seen:
            for _ in range(4):
                clock.advance("61s")
                seen.append(kinds(scheduler))

    scheduler, seen = place.started(), []
    scheduler.add(EACH_MINUTE, tick, name="slow")
    clock.advance("61s")
    assert seen == [[], [], [("stuck", "slow")], [("stuck", "slow")]]
    clock.advance("1s")
    assert kinds(scheduler) == []


def test_a_run_that_makes_its_job_skip_while_it_waits_for_a_retry_is_stuck(place, clock):
    scheduler, seen = place.started(), []
    scheduler.add(
        EVERY_10S, lambda: current_run().attempt == 2 or fail(), name="slow", retries=1, retry_delay="45s"
    )
    for wait in ("35s", "10s"):
        clock.advance(wait)
        seen.append([problem.message.rpartition(": ")[2] for problem in scheduler.problems()])
    clock.advance("12s")
    assert (seen, kinds(scheduler)) == ([[], ["a run has waited 35s, now for its retry"]], [])


def test_a_run_that_makes_its_job_skip_while_it_waits_for_a_lock_is_stuck(place, clock):
    scheduler, seen = place.started(), []

    @scheduler.task(lock="db")
    def hold():
        clock.advance("45s")
        seen.extend(problem.message for problem in scheduler.problems())

    scheduler.add(EVERY_10S, lambda: None, name="slow", lock="db")
    scheduler.enqueue(hold)
    clock.advance("1s")
    clock.advance("1s")
    assert seen == [
        "Job 'slow' is stuck, and skipping its ticks: a run has waited 35s, now for the lock 'db'"
    ]
    assert kinds(scheduler) == []


def test_a_stuck_run_that_is_cancelled_is_stuck_until_it_ends(place, clock):
    scheduler, seen = place.started(), []

    def hang():
        clock.advance("35s")
        scheduler.cancel(current_run().id)
        for _ in range(4):
            clock.advance("4s")
            seen.append(kinds(scheduler))
        scheduler.pause("slow")

    scheduler.add(EVERY_10S, hang, name="slow")
    clock.advance("10s")
    clock.advance("2s")
    assert (seen, kinds(scheduler)) == ([[("stuck", "slow")]] * 4, [])


def test_a_run_past_its_limit_is_stuck_until_it_ends(place, gate, monkeypatch):
    monkeypatch.setattr("ontick.model.problems.PAST_LIMIT", 0.05)
    scheduler = place.started()
    scheduler.add(NEVER, lambda: gate.wait(30), name="slow", time_limit="0.05s")
    scheduler.trigger("slow")
    wait_until(lambda: sorted(kinds(scheduler)) == [("failing", "slow"), ("stuck", "slow")])
    gate.set()
    wait_until(lambda: kinds(scheduler) == [("failing", "slow")])


def test_a_tick_whose_handler_is_slow_is_not_stuck(place, gate, monkeypatch):
    monkeypatch.setattr("ontick.model.problems.PAST_LIMIT", 0)
    scheduler = place.started()
    scheduler.add(NEVER, fail, name="sync", error_handler=lambda error: gate.wait(30), run_on_init=True)
    assert wait_until(lambda: kinds(scheduler)) == [("failing", "sync")]
    gate.set()


def test_a_tick_has_a_few_seconds_to_end_after_its_limit(place, gate):
    scheduler = place.started()
    scheduler.add(NEVER, lambda: gate.wait(30), name="slow", time_limit="0.05s", run_on_init=True)
    assert wait_until(lambda: kinds(scheduler)) == [("failing", "slow")]
    gate.set()


@on_stores
def test_a_job_that_no_process_takes_is_overdue_unless_paused(place, clock):
    scheduler = place.started()
    for name in ("due", "paused"):
        scheduler.add(EACH_MINUTE, nothing, name=name)
    scheduler.pause("paused")
    scheduler.stop()
    clock.advance("110s")
    assert kinds(scheduler) == []
    clock.advance("20s")
    [problem] = scheduler.problems()
    assert problem[:3] == ("overdue", "due", at(60))
    scheduler.start()
    clock.advance("2s")
    assert kinds(scheduler) == []


@on_stores
def test_a_run_that_no_process_can_take_is_overdue(place, clock):
    scheduler = place.scheduler()
    scheduler.enqueue("mail")
    clock.advance("61s")
    [problem] = scheduler.problems()
    assert (problem.kind, "has the task 'mail'" in problem.message) == ("overdue", True)
    assert problem.message.startswith("Task 'mail' is overdue")


def test_a_run_that_waits_ten_minutes_for_its_limit_is_overdue(place, clock):
    def mail():
        if not seen:
            seen.append(None)
            for _ in range(2):
                clock.advance("6m")
                seen.append(kinds(scheduler))

    scheduler, seen = place.started(), []
    scheduler.task(concurrency=1)(mail)
    scheduler.enqueue_many(mail, [None, None])
    clock.advance("1s")
    assert seen == [None, [], [("overdue", "mail")]]
    assert kinds(scheduler) == []


def test_runs_that_wait_their_turn_in_a_backfill_are_not_overdue(place, clock):
    scheduler, seen = place.started(), []
    scheduler.add("@daily", lambda: seen.append(kinds(scheduler)), name="load")
    scheduler.backfill("load", "2029-12-01", "2029-12-03")
    clock.advance("5s")
    assert seen == [[], [], []]


@on_stores
def test_processes_that_declare_a_job_differently_are_in_conflict(place, clock):
    old, new = place.scheduler(), place.scheduler()
    for scheduler, schedule in ((old, "0 3 * * *"), (new, "0 4 * * *")):
        scheduler.add(schedule, nothing, name="report")
        scheduler.start()
        clock.advance("5s")
    [problem] = new.problems()
    assert (problem.kind, "0 3 * * *" in problem.message, "0 4 * * *" in problem.message) == (
        "conflict",
        True,
        True,
    )
    old.stop()
    assert kinds(new) == []
