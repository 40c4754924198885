"""Work that is due gets done, or `problems()` says why it does not."""

import pytest

from ontick import CronError, JobConfig, RetryLater, SqlCommand, current_run
from ontick.config.crontab import CrontabProvider
from tests.contract.support import (
    EVERY_10S,
    NEVER,
    Ticks,
    at,
    fail,
    ignore,
    nothing,
    on_stores,
    seconds,
    story,
)


def kinds(scheduler):
    return [(problem.kind, problem.job) for problem in scheduler.problems()]


def test_a_config_that_does_not_start_is_a_paused_job(scheduler, onlooker, clock):
    scheduler.task("tick")(ticks := Ticks())
    scheduler.register(JobConfig(EVERY_10S, name="report", task="tick", start=False))
    clock.advance("15s")
    assert (onlooker.get("report").is_paused, onlooker.problems()) == (True, [])
    onlooker.resume("report")
    clock.advance("6s")
    assert ticks == [20]


@on_stores
@pytest.mark.parametrize("unservable", [{"queue": "typo"}, {"priority": 200}])
def test_a_run_that_no_process_can_take_keeps_no_lock(place, clock, unservable):
    worker = place.started(queues=["default"], worker_priorities=[100], lease="1m")
    worker.task(nothing)
    place.scheduler().enqueue("nothing", lock="db", **unservable)
    clock.advance("1s")
    worker.enqueue_many(nothing, [None] * 3, lock="db")
    clock.advance("2m")
    assert (len(worker.history()), kinds(worker)) == (3, [("overdue", "nothing")])


def test_a_run_that_waits_an_hour_behind_another_is_overdue(scheduler, onlooker, clock):
    def load():
        raise RetryLater("1d")

    scheduler.add(NEVER, load)
    scheduler.trigger("load", at(-20))
    clock.advance("1s")
    scheduler.trigger("load", at(-10))
    clock.advance("59m")
    assert onlooker.problems() == []
    clock.advance("2m")
    [problem] = onlooker.problems()
    assert (problem.kind, "an earlier run of its job" in problem.message) == ("overdue", True)


def test_a_paused_jobs_retry_keeps_no_lock(scheduler, clock):
    scheduler.add(NEVER, fail, lock="db", retries=3, error_handler=ignore)
    scheduler.task(nothing, lock="db")
    scheduler.trigger("fail")
    clock.advance()
    scheduler.pause("fail")
    clock.advance("1m")
    scheduler.enqueue(nothing)
    clock.advance("2h")
    assert (story(scheduler, "nothing"), scheduler.problems()) == ([(60, "succeeded")], [])


def test_a_job_that_cannot_be_loaded_is_invalid_until_it_is_mended(place, clock, tmp_path):
    crontab = tmp_path / "crontab"
    crontab.write_text("0 3 * * * true\n")
    scheduler = place.started(config_provider=CrontabProvider(crontab), lease="30s" if place.url else None)
    onlooker = place.scheduler() if place.url else scheduler
    for text, expected in [("0 33 * * * true\n", [("invalid", str(crontab))]), ("0 4 * * * true\n", [])]:
        crontab.write_text(text)
        try:
            scheduler.reload()
        except CronError:
            assert expected
        clock.advance("30s")
        assert kinds(onlooker) == expected


def test_sql_that_names_its_window_skips_no_tick(scheduler, clock, tmp_path):
    load = SqlCommand("SELECT :previous_scheduled_at, :scheduled_at", f"sqlite:///{tmp_path}/data.db")
    scheduler.add("@hourly", load, name="load")
    scheduler.add("@hourly", load, name="told otherwise", missed="skip")
    clock.advance("1h")
    clock.jump(hours=3, minutes=10)
    clock.advance("1h")
    assert story(scheduler, "load") == [(hour * 3600, "succeeded") for hour in range(1, 6)]
    assert [outcome for _, outcome in story(scheduler, "told otherwise")].count("succeeded") == 2


@pytest.mark.parametrize("is_paused_first", [False, True])
@pytest.mark.parametrize("is_added_first", [False, True])
def test_resume_starts_a_job_that_was_added_stopped(place, clock, is_added_first, is_paused_first):
    scheduler, ticks = place.scheduler() if is_added_first else place.started(), Ticks()
    scheduler.add(EVERY_10S, ticks, name="beat", start=False)
    scheduler.start()
    if is_paused_first:
        scheduler.pause("beat")
    clock.advance("25s")
    scheduler.resume("beat")
    clock.advance("10s")
    assert (ticks, story(scheduler)) == ([30], [(30, "succeeded")])


def test_a_pause_leaves_no_hole_between_windows(scheduler, clock, tmp_path):
    load = SqlCommand("SELECT :previous_scheduled_at", f"sqlite:///{tmp_path}/data.db")
    scheduler.add("* * * * *", load, name="load")
    clock.advance("61s")
    scheduler.pause("load")
    clock.advance("3m")
    assert (story(scheduler), scheduler.problems()) == ([(60, "succeeded")], [])
    scheduler.resume("load")
    clock.advance("1m")
    assert story(scheduler) == [(minute * 60, "succeeded") for minute in range(1, 6)]


def test_one_run_covers_the_windows_of_a_job_that_is_too_far_behind(scheduler, clock, tmp_path):
    load = SqlCommand("SELECT :previous_scheduled_at", f"sqlite:///{tmp_path}/data.db")
    scheduler.add("* * * * *", load, name="load")
    clock.advance("61s")
    clock.jump(days=1000)
    clock.advance("60s")
    caught_up = 1000 * 86400 + 60
    wide = scheduler.history()[1]
    scheduler.rerun(wide.id)
    clock.advance("1s")
    runs = scheduler.history()[::-1]
    assert {run.outcome for run in runs} == {"succeeded"}
    assert [(seconds(run.previous_scheduled_at), seconds(run.scheduled_at)) for run in runs] == [
        (0, 60),
        (60, caught_up),
        (caught_up, caught_up + 60),
        (60, caught_up),
    ]


def test_a_long_downtime_is_caught_up_in_order(place, clock):
    scheduler, ticks = place.started(), Ticks()
    scheduler.add(EVERY_10S, ticks, name="beat", missed="run_all")
    clock.advance("1s")
    clock.jump("1000s")
    clock.advance("10s")
    assert ticks == list(range(10, 1011, 10))


@on_stores
class TestEveryHost:
    @pytest.fixture
    def host(self, place, clock, monkeypatch):
        """Starts a scheduler on a machine of this name, which notes its ticks in `ran`."""

        def start(machine, schedule=EVERY_10S, **options):
            monkeypatch.setattr("platform.node", lambda: machine)
            scheduler = place.scheduler()

            def rotate():
                start.ran.append((machine, current_run().scheduled_at.second))
                if machine in start.broken:
                    raise OSError("disk full")

            scheduler.add(schedule, rotate, every_host=True, error_handler=ignore, **options)
            scheduler.start()
            return scheduler

        start.ran, start.broken = [], set()
        return start

    def test_each_machine_runs_each_tick_once(self, host, clock):
        for machine in ("web", "web", "db"):
            host(machine)
        clock.advance("21s")
        assert sorted(host.ran) == [("db", 10), ("db", 20), ("web", 10), ("web", 20)]

    def test_a_machine_that_has_left_owes_nothing(self, host, clock):
        web, db = host("web"), host("db")
        db.stop()
        clock.advance("11s")
        web.stop()
        clock.advance("2h")
        assert (host.ran, web.problems(), web.in_progress()) == ([("web", 10)], [], [])

    @pytest.mark.parametrize("broken", ["web1", "web2"])
    @pytest.mark.parametrize("end", ["it succeeds", "it leaves"])
    def test_a_machine_is_failing_whatever_the_others_do(self, host, clock, broken, end):
        schedulers = {machine: host(machine) for machine in ("web1", "web2")}
        onlooker = schedulers["web1"]
        host.broken.add(broken)
        clock.advance("31s")
        [problem] = onlooker.problems()
        assert problem.message == f"Job 'rotate' is failing on {broken}: OSError: disk full"
        assert (problem.since.second, onlooker.count_jobs(state="failing")) == (10, 1)
        if end == "it leaves":
            schedulers[broken].stop()
        else:
            host.broken.clear()
            clock.advance("10s")
        assert (onlooker.problems(), onlooker.count_jobs(state="failing")) == ([], 0)

    def test_a_run_at_the_start_stays_on_its_machine(self, host, clock):
        for machine in ("web", "db"):
            host(machine, "@never", run_on_init=True)
        clock.advance("1s")
        assert sorted(host.ran) == [("db", 0), ("web", 0)]


@on_stores
def test_a_job_is_planned_again_when_zones_or_holidays_change(place, clock, monkeypatch):
    from ontick.store.db.database import Database

    scheduler, ticks = place.started(), Ticks()
    scheduler.add("@hourly", ticks, name="report")
    scheduler.stop()
    with Database(place.url, None).transaction() as tx:  # The old data put its tick a day later.
        tx.run("UPDATE {jobs} SET next_due = next_due + 86400000000")
    monkeypatch.setattr("ontick.store.backend.data_version", lambda: "newer")
    scheduler.start()
    clock.advance("61m")
    assert ticks == [3600]


@on_stores
def test_with_no_process_alive_each_task_that_waits_for_a_lock_is_overdue(scheduler, onlooker, clock):
    scheduler.task("holder", rate="1/h", lock="ledger")(nothing)
    scheduler.enqueue_many("holder", [{}, {}])
    clock.advance("1s")
    for name in ("first", "second"):
        scheduler.task(name, lock="ledger")(nothing)
        scheduler.enqueue_many(name, [{}] * 3)
    clock.advance("1s")
    assert onlooker.count_in_progress() == (0, 7)
    scheduler.stop()
    clock.advance("15m")
    assert {("overdue", "first"), ("overdue", "second")} <= set(kinds(onlooker))
