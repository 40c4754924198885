"""Seeing runs, learning why they failed, and cancelling or repeating them, from any host."""

import asyncio
import logging
import os

import pytest

from ontick import CronError, JobConfig, ShellCommand, UnknownRunError, current_run
from ontick.testing import running
from tests.contract.support import (
    EVERY_10S,
    NEVER,
    Ticks,
    at,
    endings,
    fail,
    ignore,
    logged,
    nothing,
    seconds,
    story,
)
from tests.support import wait_until

log = logging.getLogger("shop")


def test_in_progress_has_the_running_then_the_waiting(scheduler, onlooker, clock):
    seen = []

    @scheduler.job(at(1), lock="db")
    def look():
        clock.advance("1s")
        seen.extend([onlooker.in_progress(), onlooker.in_progress(limit=2), onlooker.in_progress("fail")])

    scheduler.task(fail, retries=1, retry_delay="1m", error_handler=ignore)
    scheduler.task(nothing)
    scheduler.enqueue(nothing, at="1h")
    scheduler.enqueue(fail)
    scheduler.enqueue(nothing, at="1.5s", lock="db")
    clock.advance("3s")
    every, two, named = seen
    assert [(run.job, run.state, run.attempt, run.waits_for, run.starts_at) for run in every] == [
        ("look", "running", 1, None, None),
        ("nothing", "waiting", 1, "the lock 'db'", None),
        ("fail", "waiting", 2, "its retry", at(60)),
        ("nothing", "waiting", 1, "its time", at(hours=1)),
    ]
    assert (every[0].started_at, every[0].host.endswith(f":{os.getpid()}"), every[1].host) == (
        at(1),
        True,
        "",
    )
    assert (two, named) == (every[:2], [every[2]])


def test_a_run_is_in_progress_while_its_retry_is_being_logged(scheduler, onlooker, clock, monkeypatch):
    seen = []
    monkeypatch.setattr(
        logging.getLogger("ontick"), "filters", [lambda _: seen.append(onlooker.in_progress())]
    )
    scheduler.task(fail, retries=1, retry_delay="1h")
    run = scheduler.enqueue(fail)
    clock.advance()
    assert [each.id for each in seen[0]] == [run.id]


def test_get_run_gives_the_latest_attempt_or_none(scheduler, onlooker, clock):
    scheduler.add(NEVER, fail, retries=1, retry_delay="5s", error_handler=ignore)
    run = onlooker.trigger("fail")
    clock.advance("3s")
    assert (onlooker.get_run(run.id).state, onlooker.get_run(run.id).attempt) == ("waiting", 2)
    clock.advance("6s")
    assert [(each.attempt, each.is_final) for each in onlooker.attempts(run.id)] == [(1, False), (2, True)]
    for id in ("", "0", "r0", "-1", "nonsense", "9" * 30, "²", "1\0"):
        assert onlooker.get_run(id) is None
        for command in (onlooker.cancel, onlooker.rerun):
            with pytest.raises(UnknownRunError):
                command(id)


def test_history_is_filtered_and_paged(scheduler, onlooker, clock):
    scheduler.add(EVERY_10S, nothing)
    scheduler.add("5/10 * * * * *", fail, error_handler=ignore)
    clock.advance("31s")

    def times(*name, **query):
        return [seconds(run.scheduled_at) for run in onlooker.history(*name, **query)]

    assert (times(), times("fail", 2), times(outcome="failed")) == (
        [30, 25, 20, 15, 10, 5],
        [25, 15],
        [25, 15, 5],
    )
    assert (times(since="11s"), times(since=at(20), before=at(30))) == ([30, 25, 20], [25, 20])
    assert times(before=onlooker.history(limit=4)[-1]) == [10, 5]
    assert times("nothing", before=onlooker.history("nothing", 1)[-1]) == [20, 10]
    assert times("nothing", outcome="failed") == times(limit=0) == []


def test_a_job_shows_its_runs_on_any_host(scheduler, onlooker, clock):
    seen = []

    @scheduler.job(EVERY_10S, error_handler=ignore)
    def report():
        job = onlooker.get("report")
        seen.append((job.is_callback_running, job.last_date()))
        if current_run().scheduled_at == at(20):
            fail()

    job = onlooker.get("report")
    assert (job.last_run, job.last_success, job.last_date(), job.is_callback_running) == (
        None,
        None,
        None,
        False,
    )
    clock.advance("21s")
    assert seen == [(True, at(10)), (True, at(20))]
    assert (job.last_run.outcome, job.last_success.scheduled_at) == ("failed", at(10))
    assert (job.last_date(), job.is_callback_running) == (at(20), False)


def test_a_failure_keeps_its_chained_traceback(scheduler, onlooker, clock):
    @scheduler.job(at(1), error_handler=ignore)
    def charge():
        try:
            {}["card"]
        except KeyError as error:
            raise ValueError("no card") from error

    clock.advance("1s")
    [run] = onlooker.history()
    for part in ("KeyError: 'card'", "direct cause", "in charge", "ValueError: no card"):
        assert part in run.traceback


def test_output_is_seen_while_the_tick_runs_and_afterwards(scheduler, onlooker, clock):
    seen = []

    @scheduler.job(at(1))
    def talk():
        log.warning("step %d", 1)
        clock.advance("3s")
        seen.extend([onlooker.get_run(current_run().id).output, onlooker.in_progress()[0].output])
        log.warning("step %d", 2)

    clock.advance("5s")
    assert seen == ["WARNING shop: step 1\n"] * 2
    assert onlooker.history()[0].output == "WARNING shop: step 1\nWARNING shop: step 2\n"


def test_output_is_bounded_and_keeps_its_end(scheduler, onlooker, clock):
    scheduler.add(at(1), lambda: [log.warning("%s %d", "x" * 1000, line) for line in range(100)], name="loud")
    clock.advance("1s")
    output = onlooker.history()[0].output
    assert (len(output), output[-4:]) == (32_000, " 99\n")


def test_a_timed_out_tick_keeps_its_last_words(scheduler, onlooker, clock):
    @scheduler.job(at(1), time_limit="1s", error_handler=ignore)
    def hang():
        log.warning("waiting for the printer")
        clock.advance("5s")
        seen.append(onlooker.history()[0].output)

    seen = []
    clock.advance("10s")
    assert seen == [onlooker.history()[0].output] == ["WARNING shop: waiting for the printer\n"]


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
@pytest.mark.parametrize(("keep_output", "expected"), [(True, "out\nerr\n"), (False, "")])
def test_keep_output_decides_whether_any_is_kept(place, clock, keep_output, expected):
    scheduler = place.started(keep_output=keep_output)
    scheduler.add(at(1), ShellCommand("sh", ["-c", "echo out; sleep 0.05; echo err >&2"]), name="command")
    scheduler.add(at(1), lambda: log.warning("hello"), name="function")
    clock.advance("1s")
    assert scheduler.history("command")[0].output == expected
    assert bool(scheduler.history("function")[0].output) == keep_output


def test_secrets_are_masked_in_logs_history_and_problems(place, clock, caplog, monkeypatch, tmp_path):
    url, scheduler = "postgresql://app:hunter2@db/shop", place.started()
    monkeypatch.setenv("SHOP_TOKEN", "tok-93f1c2")
    database = f"sqlite:///{tmp_path}/${{SHOP_TOKEN}}.db"
    (tmp_path / "tok-93f1c2.db").touch()

    def leak():
        log.warning("connecting to %s", url)
        raise OSError(f"{url} refused tok-93f1c2")

    scheduler.add(at(1), {"sql": "SELECT 'hunter' || 2", "database": database}, name="rows")
    scheduler.add(at(2), leak, retries=1, error_handler=ignore)
    clock.advance("5s")
    assert endings(scheduler) == [(1, "succeeded", True), (1, "failed", False), (2, "failed", True)]
    caplog.records[:] = [record for record in caplog.records if record.name == "ontick"]
    shown = [logging.Formatter().format(record) for record in caplog.records]
    shown += [f"{run!r} {run.traceback} {run.output}" for run in scheduler.history()]
    shown += [problem.message for problem in scheduler.problems()]
    if place.url:
        shown += [f"{run.error} {run.result}" for run in place.scheduler().history()]
    text = "\n".join(shown)
    assert "postgresql://app:***@db/shop refused ***" in text
    assert "hunter2" not in text
    assert "tok-93f1c2" not in text


def test_a_waiting_run_is_cancelled_for_good(scheduler, onlooker, clock, caplog):
    told = []
    scheduler.task(fail, retries=3, retry_delay="5s", error_handler=told.append)
    later, retrying = scheduler.enqueue(fail, at="5s"), scheduler.enqueue(fail)
    clock.advance("1s")
    for run in (later, retrying, later):
        onlooker.cancel(run.id)
    clock.advance("20s")
    assert endings(scheduler) == [(1, "failed", False), (1, "cancelled", True), (2, "cancelled", True)]
    assert (told, logged(caplog), scheduler.in_progress(), scheduler.problems()) == ([], [], [], [])


def test_a_running_run_is_cancelled_for_good(scheduler, onlooker, clock):
    heard = []

    @scheduler.task(retries=3, error_handler=heard.append)
    def long():
        onlooker.cancel(current_run().id)
        clock.advance("3s")
        heard.append(current_run().is_cancelled)
        fail()

    scheduler.enqueue(long)
    clock.advance("20s")
    assert (heard, endings(scheduler), scheduler.in_progress()) == ([True], [(1, "cancelled", True)], [])


def test_a_cancel_ends_a_coroutine(place, gate):
    scheduler, ended = place.started(), []

    @scheduler.task(retries=3)
    async def sleep():
        try:
            gate.set()
            await asyncio.sleep(60)
        finally:
            ended.append(True)

    run = scheduler.enqueue(sleep)
    assert gate.wait(20)
    scheduler.cancel(run.id)
    wait_until(lambda: ended and not scheduler.in_progress())
    assert endings(scheduler) == [(1, "cancelled", True)]


def test_a_rerun_has_the_time_and_payload_of_the_original(scheduler, onlooker, clock):
    ran = []
    scheduler.task("send")(lambda text: ran.append((text, seconds(current_run().scheduled_at))))
    scheduler.register(JobConfig(at(1), name="reminder", task="send", payload={"text": "job"}))
    enqueued = scheduler.enqueue("send", {"text": "enqueued"}, at="2s")
    with pytest.raises(CronError, match="still in progress"):
        onlooker.rerun(enqueued.id)
    clock.advance("3s")
    scheduler.register(JobConfig(at(days=7), name="reminder", task="send", payload={"text": "edited"}))
    originals = onlooker.history()[::-1]
    reruns = [onlooker.rerun(run.id) for run in originals]
    clock.advance("3s")
    assert ran[:2] == sorted(ran[2:], reverse=True) == [("job", 1), ("enqueued", 2)]
    assert len({run.id for run in (*originals, *reruns)}) == 4
    assert [onlooker.get_run(run.id).outcome for run in reruns] == ["succeeded"] * 2
    links = {old.id: new.id for old, new in zip(originals, reruns, strict=True)}
    assert {run.id: run.rerun_id for run in onlooker.history()} == links | dict.fromkeys(links.values())
    assert {id: onlooker.get_run(id).rerun_id for id in links} == links


@pytest.mark.parametrize("options", [{}, {"context": "which makes a store load the whole config"}])
def test_a_rerun_keeps_its_window_and_its_lack_of_a_payload_after_an_edit(
    scheduler, onlooker, clock, options
):
    ran = []
    scheduler.task("load")(lambda **payload: ran.append((current_run().previous_scheduled_at, payload)))
    scheduler.register(config := JobConfig("@daily", name="load", task="load", **options))
    run = scheduler.trigger("load", at(days=-1))
    clock.advance("1s")
    scheduler.register(config.replace(cron_time="@hourly", payload={"table": "new"}))
    onlooker.rerun(run.id)
    clock.advance("1s")
    assert ran == [(at(days=-2), {})] * 2


def test_a_tick_that_never_ran_is_rerun_with_its_payload(scheduler, clock):
    scheduler.task("send")(lambda text="lost": text)
    scheduler.register(JobConfig(NEVER, name="job", task="send", payload={"text": "kept"}))
    scheduler.trigger("job")
    skipped = scheduler.trigger("job")
    again = scheduler.rerun(skipped.id)
    clock.advance("1s")
    assert (skipped.outcome, skipped.payload) == ("overlapped", {"text": "kept"})
    assert scheduler.get_run(again.id).result == "kept"


def test_a_backfill_with_a_lock_stays_in_order_through_a_pause(scheduler, clock):
    days = []

    def load():
        days.append(current_run().scheduled_at.day)
        assert len(days) > 1

    scheduler.add("@daily", load, name="load", lock="db", retries=1, retry_delay="2s")
    scheduler.backfill("load", "2029-12-01", "2029-12-03")
    clock.advance("1s")
    scheduler.pause("load")
    clock.advance("5s")
    scheduler.resume("load")
    clock.advance("5s")
    assert days == [1, 1, 2, 3]


def test_a_rerun_starts_now_even_if_the_original_was_for_later(scheduler, clock):
    scheduler.task(nothing)
    scheduler.cancel((run := scheduler.enqueue(nothing, at="1h")).id)
    scheduler.rerun(run.id)
    clock.advance()
    assert story(scheduler) == [(3600, "cancelled"), (3600, "succeeded")]


def test_a_trigger_with_a_time_and_a_rerun_wait_their_turn(scheduler, onlooker, clock):
    made = []

    @scheduler.job(EVERY_10S, end_at=at(10))
    def report():
        if not made:
            made.append(onlooker.trigger("report"))
            made.extend([onlooker.trigger("report", at(-60)), onlooker.rerun(made[0].id)])
            clock.advance("3s")
        return seconds(current_run().previous_scheduled_at)

    clock.advance("20s")
    assert [(run.reason, run.outcome) for run in made] == [
        ("trigger", "overlapped"),
        *[("trigger", None)] * 2,
    ]
    assert story(scheduler) == [(10, "overlapped"), (10, "succeeded"), (-60, "succeeded"), (10, "succeeded")]
    assert [run.result for run in scheduler.history()] == [0, -70, 0, None]


def test_a_trigger_runs_a_paused_job_and_waits_for_the_start(place, clock):
    scheduler = place.scheduler()
    scheduler.add(NEVER, ticks := Ticks(), name="report")
    scheduler.pause("report")
    run = scheduler.trigger("report")
    clock.advance("2s")
    assert (ticks, scheduler.get_run(run.id).state) == ([], "waiting")
    scheduler.start()
    clock.advance()
    assert (ticks, scheduler.get("report").is_paused) == ([0], True)


def test_windows_tile_over_a_missed_tick_and_a_backfill_fills_the_hole(scheduler, onlooker, clock):
    windows = []

    @scheduler.job(EVERY_10S, missed="skip")
    def load():
        run = current_run()
        windows.append((seconds(run.previous_scheduled_at), seconds(run.scheduled_at), run.reason))

    clock.advance("11s")
    clock.jump("27s")
    clock.advance("3s")
    assert onlooker.backfill("load", at(10), at(days=1), dry_run=True) == [at(20), at(30)]
    assert onlooker.in_progress() == []
    assert onlooker.backfill("load", at(10), at(40)) == [at(20), at(30)]
    assert onlooker.backfill("load", at(10), at(40)) == []
    clock.advance("3s")
    assert windows == [(0, 10, "schedule"), (30, 40, "schedule"), (10, 20, "backfill"), (20, 30, "backfill")]
    assert onlooker.backfill("load", at(10), at(40), rerun=True, dry_run=True) == [
        at(10),
        at(20),
        at(30),
        at(40),
    ]
    assert onlooker.history()[0].previous_scheduled_at == at(20)


@pytest.mark.parametrize("wait_for_completion", [True, False])
def test_a_backfill_goes_in_turn_and_starves_no_regular_tick(scheduler, clock, wait_for_completion):
    ticks = Ticks()

    @scheduler.job(EVERY_10S, end_at=at(10), wait_for_completion=wait_for_completion)
    def load():
        ticks()
        clock.advance("4s" if current_run().reason == "backfill" else "0s")

    scheduler.backfill("load", at(-50), at(-10))
    clock.advance("22s")
    assert ticks == [-50, -40, -30, 10, -20, -10]


def test_a_backfill_does_not_count_the_ticks_of_a_removed_job_of_the_same_name(scheduler, clock):
    scheduler.add(EVERY_10S, nothing)
    clock.advance("11s")
    scheduler.remove("nothing")
    scheduler.add(EVERY_10S, nothing)
    assert scheduler.backfill("nothing", at(0), at(10)) == [at(0), at(10)]


def test_a_backfill_survives_a_restart_and_has_a_limit(scheduler, clock):
    scheduler.add(EVERY_10S, ticks := Ticks(), name="load")
    with pytest.raises(CronError, match="at most 10,000"):
        scheduler.backfill("load", at(days=-2), at(0))
    with pytest.raises(CronError, match="before its start"):
        scheduler.backfill("load", at(0), at(-10))
    scheduler.backfill("load", at(-20), at(0))
    scheduler.stop()
    scheduler.start()
    clock.advance("1s")
    assert ticks == [-20, -10, 0]


def test_listeners_hear_each_ending_as_a_frozen_record(scheduler, clock):
    heard = []
    scheduler.add_listener(heard.append)
    scheduler.add(at(1), fail, retries=1, error_handler=ignore)
    scheduler.task(nothing)
    scheduler.cancel(scheduler.enqueue(nothing, at="1h").id)
    clock.advance("3s")
    assert heard == scheduler.history()[::-1]
    assert [(run.outcome, run.is_final) for run in heard] == [
        ("cancelled", True),
        ("failed", False),
        ("failed", True),
    ]
    with pytest.raises(AttributeError):
        heard[0].outcome = "succeeded"


def test_a_tick_can_be_called_directly_with_a_run_of_its_own():
    with running(scheduled_at=at(60), job="report", previous_scheduled_at=at(0)) as run:
        log.warning("3 rows")
        assert current_run() is run
    assert (run.job, run.previous_scheduled_at, run.scheduled_at) == ("report", at(0), at(60))
    assert (run.output, run.is_cancelled, current_run()) == ("WARNING shop: 3 rows\n", False, None)
