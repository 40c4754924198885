"""A run keeps what it came due with, whatever is then done to its job."""

import pytest

from ontick import JobConfig, current_run
from ontick.summary import summary_of
from tests.contract.support import EVERY_10S, NEVER, Ticks, at, endings, fail, ignore, nothing, seconds, story

NEXT_WEEK = at(days=7)


@pytest.fixture
def sent(scheduler, clock):
    """What the task `send` has sent, and when. Its first `failures` attempts fail."""
    sent = []

    @scheduler.task(error_handler=ignore)
    def send(text, failures=0, takes="0s"):
        clock.advance(takes)
        if current_run().attempt <= failures:
            fail()
        sent.append((text, seconds(clock.now())))

    return sent


def reminder(when, text, *, failures=0, takes="0s", **options):
    payload = {"text": text, "failures": failures, "takes": takes}
    return JobConfig(when, name="reminder", task="send", payload=payload, **options)


def test_a_retry_keeps_its_payload_and_options(scheduler, onlooker, clock, sent):
    onlooker.register(reminder(at(1), "today", failures=2, retries=2, retry_delay="2s"))
    clock.advance("2s")
    onlooker.register(reminder(NEXT_WEEK, "next week", retries=0))
    assert [run.payload["text"] for run in onlooker.in_progress()] == ["today"]
    clock.advance("10s")
    assert sent == [("today", 7)]
    clock.jump(NEXT_WEEK - clock.now())
    clock.advance("2s")
    assert [text for text, _ in sent] == ["today", "next week"]


def test_a_waiting_run_keeps_its_payload(scheduler, clock, sent):
    @scheduler.job(at(1), lock="mail")
    def edit_meanwhile():
        clock.advance("3s")
        scheduler.register(reminder(NEXT_WEEK, "next week"))

    scheduler.register(reminder(at(2), "today", lock="mail"))
    clock.advance("10s")
    assert sent == [("today", 4)]


def test_a_retry_keeps_the_function_and_handler_of_a_replaced_job(scheduler, clock):
    told = []
    scheduler.add(at(1), fail, name="job", retries=1, retry_delay="3s", error_handler=told.append)
    clock.advance("2s")
    scheduler.add(EVERY_10S, ticks := Ticks(), name="job", replace=True)
    clock.advance("9s")
    assert (story(scheduler), len(told), ticks) == (
        [(1, "failed"), (1, "failed"), (10, "succeeded")],
        1,
        [10],
    )


def test_a_retry_outlives_a_change_of_schedule(scheduler, clock):
    job = scheduler.add(EVERY_10S, fail, retries=1, retry_delay="3s", error_handler=ignore)
    clock.advance("11s")
    job.set_time(NEVER)
    clock.advance("10s")
    assert endings(scheduler) == [(1, "failed", False), (2, "failed", True)]


def test_removing_a_job_cancels_what_waits(scheduler, onlooker, clock, sent):
    onlooker.register(reminder(at(1), "today", failures=1, retries=1, retry_delay="5s"))
    clock.advance("2s")
    onlooker.unregister("reminder")
    clock.advance("10s")
    assert (sent, scheduler.in_progress(), scheduler.jobs) == ([], [], [])
    assert endings(scheduler) == [(1, "failed", False), (2, "cancelled", True)]


def test_a_running_tick_outlives_its_job(scheduler, clock):
    @scheduler.job(EVERY_10S)
    def last_one():
        scheduler.remove("last_one")
        clock.advance("3s")
        return current_run().is_cancelled

    clock.advance("30s")
    assert [(run.outcome, run.result) for run in scheduler.history()] == [("succeeded", False)]


def test_a_tick_that_fails_after_its_job_is_removed_is_given_up_aloud(scheduler, clock):
    told = []

    @scheduler.job(EVERY_10S, retries=3, error_handler=told.append)
    def last_one():
        scheduler.remove("last_one")
        clock.advance("3s")
        fail()

    clock.advance("30s")
    assert (endings(scheduler), len(told)) == ([(1, "failed", True)], 1)


def test_a_one_off_can_book_its_follow_up(scheduler, clock):
    ran = []

    @scheduler.task
    def chase(left):
        if left:
            scheduler.register(
                JobConfig(at(4 - left), name="chase", task="chase", payload={"left": left - 1})
            )
        clock.advance("2s")
        ran.append(left)

    scheduler.register(JobConfig(at(1), name="chase", task="chase", payload={"left": 2}))
    clock.advance("10s")
    assert ran == [2, 1, 0]
    assert story(scheduler) == [(1, "succeeded"), (2, "succeeded"), (3, "succeeded")]


def test_a_one_off_that_is_registered_again_as_it_was_runs_once(scheduler, clock, sent):
    for _ in range(3):
        scheduler.register(reminder(at(1), "once"))
        clock.advance("2s")
    scheduler.register(reminder(at(1), "corrected"))
    clock.advance("2s")
    assert sent == [("once", 1)]


@pytest.mark.parametrize("missed", ["run_once", "skip"])
def test_a_one_off_that_passes_during_a_pause_runs_on_resume(scheduler, onlooker, clock, sent, missed):
    onlooker.register(reminder(at(2), "late", missed=missed))
    onlooker.pause("reminder")
    clock.jump("1h")
    assert sent == []
    onlooker.resume("reminder")
    clock.advance("3s")
    assert ([text for text, _ in sent], story(scheduler)) == (["late"], [(2, "succeeded")])


def test_a_one_off_that_has_run_is_not_run_again_by_a_resume(scheduler, clock, sent):
    scheduler.register(reminder(at(1), "once"))
    clock.advance("2s")
    scheduler.pause("reminder")
    assert not scheduler.get("reminder").is_active
    scheduler.resume("reminder")
    clock.advance("2s")
    assert sent == [("once", 1)]


def test_a_paused_job_owes_no_ticks_and_an_edit_keeps_the_pause(scheduler, onlooker, clock):
    scheduler.add(EVERY_10S, ticks := Ticks(), name="beat", missed="run_all")
    clock.advance("11s")
    onlooker.pause("beat")
    scheduler.add(EVERY_10S, ticks, name="beat", missed="run_all", retries=1, replace=True)
    clock.advance("22s")
    assert onlooker.get("beat").is_paused
    onlooker.resume("beat")
    clock.advance("8s")
    assert story(scheduler) == [(10, "succeeded"), (40, "succeeded")]


def test_a_pause_holds_back_retries(scheduler, onlooker, clock, sent):
    onlooker.register(reminder(at(1), "held", failures=1, retries=1, retry_delay="3s"))
    clock.advance("3s")
    onlooker.pause("reminder")
    clock.advance("10s")
    assert [(run.attempt, run.waits_for) for run in onlooker.in_progress()] == [(2, "its job to be resumed")]
    scheduler.resume("reminder")
    clock.advance()
    assert sent == [("held", 13)]


def test_a_pause_holds_back_the_retry_of_a_tick_that_was_running(scheduler, clock):
    @scheduler.job(at(1), retries=1, error_handler=ignore)
    def flaky():
        scheduler.pause("flaky")
        fail()

    clock.advance("10s")
    assert endings(scheduler) == [(1, "failed", False)]
    scheduler.resume("flaky")
    clock.advance("2s")
    assert endings(scheduler) == [(1, "failed", False), (2, "failed", True)]


def test_a_paused_retry_keeps_no_lock_from_others(scheduler, clock, sent):
    scheduler.register(reminder(at(1), "held", failures=1, retries=1, lock="mail"))
    clock.advance("1.5s")
    scheduler.pause("reminder")
    clock.advance("2s")
    scheduler.enqueue("send", {"text": "other"}, lock="mail")
    clock.advance()
    assert sent == [("other", 3.5)]


def test_a_stopped_job_runs_again_when_started(scheduler, clock):
    completed = []
    job = scheduler.add(EVERY_10S, ticks := Ticks(), name="beat", on_complete=lambda: completed.append(True))
    clock.advance("11s")
    scheduler.get("beat").stop()
    assert (job.is_active, completed) == (False, [True])
    clock.advance("20s")
    scheduler.get("beat").start()
    clock.advance("10s")
    assert (job.is_active, ticks, len(story(scheduler))) == (True, [10, 40], 2)


def test_a_tick_is_given_its_context(scheduler, clock):
    given = []
    job = scheduler.add(at(1), given.append, name="own")
    scheduler.add(at(2), given.append, name="other", context={"tenant": 7})
    clock.advance("2s")
    assert given == [job, {"tenant": 7}]
    assert (scheduler.get("own").context, scheduler.get("other").context) == (job, {"tenant": 7})


def test_a_one_off_is_not_finished_while_its_run_waits(scheduler, onlooker, clock, sent):
    def states():
        found = [state for state in ("active", "finished") if onlooker.find_jobs(state=state)]
        return [*found, summary_of(onlooker.get("reminder")).state, onlooker.get("reminder").is_finished]

    scheduler.register(reminder(at(1), "soon", failures=1, retries=1, retry_delay="3s"))
    clock.advance("2s")
    assert states() == ["active", "active", False]
    clock.advance("3s")
    assert states() == ["finished", "finished", True]


def test_jobs_are_found_by_name_state_and_page(scheduler, onlooker, clock):
    for name, when in [("b_1", NEVER), ("B%2", EVERY_10S), ("c", at(1)), ("a", at(60))]:
        scheduler.add(when, nothing, name=name)
    scheduler.pause("b_1")
    clock.advance("2s")

    def names(*search, **query):
        return [job.name for job in onlooker.find_jobs(*search, **query)]

    assert (names("b"), names("_"), names("%")) == (["B%2", "b_1"], ["b_1"], ["B%2"])
    assert (names(state="paused"), names(state="finished")) == (["b_1"], ["c"])
    assert (names(order="next_run", limit=2), names(offset=1, limit=2)) == (["B%2", "a"], ["B%2", "b_1"])
    assert onlooker.count_jobs() == 4


def test_a_job_that_is_removed_and_added_again_does_not_overlap_its_last_tick(scheduler, clock):
    config, outcomes = JobConfig("@yearly", name="job", task="work"), []

    @scheduler.task
    def work():
        if not outcomes:
            scheduler.unregister("job")
            scheduler.register(config)
            outcomes.append(scheduler.trigger("job").outcome)

    scheduler.register(config)
    scheduler.trigger("job")
    clock.advance("2s")
    assert outcomes == ["overlapped"]


def test_fire_on_tick_is_a_run_like_any_other(scheduler, onlooker):
    job = scheduler.add(NEVER, ticks := Ticks(), name="report")
    job.fire_on_tick()
    assert (ticks, job.last_run.outcome) == ([0], "succeeded")
    assert [(run.job, run.reason) for run in onlooker.history()] == [("report", "trigger")]


def test_stopping_a_registered_job_pauses_it(scheduler, clock):
    scheduler.task("tick")(ticks := Ticks())
    scheduler.register(JobConfig(EVERY_10S, name="report", task="tick"))
    scheduler.get("report").stop()
    clock.advance("11s")
    assert scheduler.get("report").is_paused
    scheduler.get("report").start()
    clock.advance("10s")
    assert ticks == [20]
