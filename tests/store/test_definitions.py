"""The contract for definitions: jobs declared in code, and jobs registered as data."""

import asyncio
import json
import os
import sys
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ontick import CronError, JobConfig, MemoryConfigProvider
from tests.support import run_python, wait_until

NEVER = "0 0 29 2 *"


def declare(store, cron_time, tick=print, **options):
    scheduler = store.scheduler()
    scheduler.add(cron_time, tick, name="report", **options)
    scheduler.start()
    return scheduler


def with_task(store, calls, **options):
    scheduler = store.scheduler(**options)

    @scheduler.task("greet")
    def greet(tenant, loudly=False):
        calls.append((tenant, loudly))

    return scheduler


def greeting(cron_time=NEVER, **options):
    return JobConfig(cron_time, **{"name": "acme", "task": "greet", "payload": {"tenant": "acme"}} | options)


def test_the_newest_live_process_sets_the_schedule(store):
    old = declare(store, NEVER)
    new = declare(store, "0 4 29 2 *")
    assert datetime.fromtimestamp(store.next_due("report"), UTC).hour == 4
    assert old.get("report").next_date().hour == 4
    new.stop()
    assert datetime.fromtimestamp(store.next_due("report"), UTC).hour == 0
    assert old.get("report").cron_time.source == NEVER


def test_declaring_a_job_again_keeps_its_due_tick(store, hourly):
    schedule, last = hourly
    declare(store, schedule).stop()
    store.set_due("report", last)
    scheduler = declare(store, f"0 {schedule}", priority=5)  # the same ticks, written another way
    assert [run.scheduled_at.timestamp() for run in wait_until(scheduler.history)] == [last]


def test_a_new_schedule_settles_what_the_old_one_owed(store, hourly):
    schedule, last = hourly
    declare(store, schedule).stop()
    store.set_due("report", last)
    scheduler = declare(store, NEVER)
    assert [run.scheduled_at.timestamp() for run in wait_until(scheduler.history)] == [last]
    assert store.next_due("report") == scheduler.get("report").next_date().timestamp()


def test_a_new_name_owes_nothing(store, hourly):
    schedule, last = hourly
    declare(store, schedule, missed="run_all", start_at=datetime(2020, 1, 1))
    assert store.next_due("report") == last + 3600


def test_set_time_changes_the_stored_schedule(store):
    scheduler = declare(store, NEVER)
    scheduler.get("report").set_time("@every 50ms")
    assert store.scheduler().get("report").cron_time.source == "@every 50ms"
    wait_until(lambda: any(run.outcome == "succeeded" for run in scheduler.history()))
    with pytest.raises(CronError, match="in the past"):
        scheduler.get("report").set_time(datetime(2020, 1, 1))


def test_a_finished_one_off_stays_finished(store):
    ran = []
    date = datetime.now(UTC) + timedelta(seconds=1)
    scheduler = declare(store, date, lambda: ran.append(1), threshold=10_000)
    wait_until(scheduler.history)
    assert not scheduler.get("report").is_active
    scheduler.stop()
    store.sql("DELETE FROM ontick_runs")
    scheduler = declare(store, date, lambda: ran.append(2), threshold=0)
    assert not scheduler.get("report").is_active
    assert (store.next_due("report"), store.count("queue"), ran) == (None, 0, [1])


def test_a_past_one_off_that_the_store_does_not_know_is_refused(store):
    with pytest.raises(CronError, match="in the past"):
        declare(store, datetime(2020, 1, 1))
    assert (store.count("jobs"), store.count("workers")) == (0, 0)
    with pytest.raises(CronError, match="in the past"):
        store.scheduler().register(greeting(datetime(2020, 1, 1)))


def test_a_job_that_nobody_declares_is_an_orphan_and_accrues_no_rows(store, caplog):
    declare(store, "@every 50ms").stop()
    before = store.count("runs"), store.count("queue"), store.next_due("report")
    with store.scheduler(lease="2s") as other:
        assert [(job.name, job.is_orphaned, job.config) for job in other.jobs] == [("report", True, None)]
        wait_until(lambda: "'report' is not running, as it needs a process" in caplog.text)
    assert (store.count("runs"), store.count("queue"), store.next_due("report")) == before


def test_remove_keeps_history_and_cancels_what_waits(store):
    declare(store, NEVER).stop()
    admin = store.scheduler()
    admin.trigger("report")
    admin.remove("report")
    assert admin.jobs == []
    assert [run.outcome for run in admin.history("report")] == ["cancelled"]
    with pytest.raises(CronError, match="no job named 'report'"):
        admin.remove("report")


def test_a_job_needs_a_stable_name(store):
    scheduler = store.scheduler()
    for tick in (lambda: None, "echo hello"):
        with pytest.raises(CronError, match="pass name="):
            scheduler.add(NEVER, tick)

    def nightly():
        pass

    assert scheduler.add(NEVER, nightly).name == "nightly"
    with pytest.raises(CronError, match="already a job named"):
        scheduler.add(NEVER, nightly)


def test_a_job_registered_by_one_process_is_run_changed_and_ended_on_another(store):
    calls = []
    web = store.scheduler()
    with with_task(store, calls):
        assert web.register(greeting("@every 50ms")) == "acme"
        wait_until(lambda: ("acme", False) in calls)
        web.register(greeting("@every 50ms", payload={"tenant": "acme", "loudly": True}))
        wait_until(lambda: ("acme", True) in calls)
        web.unregister("acme")
        wait_until(lambda: store.count("queue") == 0)
    assert web.jobs == []


def test_registering_again_keeps_the_pause_and_the_due_tick(store, hourly):
    schedule, last = hourly
    web = store.scheduler()
    web.register(greeting(schedule))
    web.pause("acme")
    web.register(greeting(NEVER))
    assert (web.get("acme").is_paused, store.next_due("acme")) == (True, None)
    web.register(greeting(schedule))
    web.resume("acme")
    store.set_due("acme", last)
    web.register(greeting(schedule))
    assert store.next_due("acme") == last


def test_a_config_is_read_back_whole(store):
    config = greeting(
        "0 9 13 * fri",
        name='o\'brien "&" sons; 100% ✓ :x',
        payload={"tenant": {"id": 7, "tags": ["é", "\0", "\ud800"]}},
        time_zone="asia/kolkata",
        days="both",
        time_limit=timedelta(minutes=90),
        end_at=datetime(2040, 1, 1),
    )
    store.scheduler().register(config)
    reader = store.scheduler(time_zone="America/Lima")
    assert reader.get(config.name).config == config
    assert reader.config_provider.get_configs() == [config]
    assert reader.get(config.name).next_date().tzinfo == ZoneInfo("Asia/Kolkata")
    assert reader.get("nobody") is None


def test_a_registered_job_is_steered_through_its_cron_job(store):
    web = store.scheduler()
    web.register(greeting(time_zone="Asia/Tokyo"))
    job = web.get("acme")
    job.set_time("0 9 * * *")
    job.stop()
    fresh = store.scheduler().get("acme")
    assert (fresh.config.cron_time, fresh.config.time_zone, fresh.is_paused) == (
        "0 9 * * *",
        "Asia/Tokyo",
        True,
    )
    assert job.is_paused
    job.start()
    assert not store.scheduler().get("acme").is_paused


def test_hosts_in_different_zones_agree(store):
    script = """
        import sys
        from ontick import JobConfig, Scheduler
        with Scheduler(store=sys.argv[1]) as scheduler:
            scheduler.add("0 9 * * *", print, name="declared")
            scheduler.register(JobConfig("0 9 * * *", name="registered", task="t"))
            print(*(job.next_date().tzinfo for job in scheduler.jobs))
            print(scheduler.get("registered").config.time_zone)
    """
    for zone in ("Asia/Tokyo", "America/Lima"):
        result = run_python(script, store.url, env=os.environ | {"TZ": zone})
        assert result.stdout.split() == ["Asia/Tokyo"] * 3, result.stderr


def test_a_payload_or_task_that_does_not_fit_is_refused(store):
    scheduler = with_task(store, [])
    with pytest.raises(CronError, match=r"payload does not fit task 'greet'.*tenant"):
        scheduler.register(greeting(payload={"tennant": "acme"}))
    with pytest.raises(CronError, match="did you mean 'greet'"):
        scheduler.register(greeting(task="gret"))
    scheduler.add(NEVER, print, name="acme")
    with pytest.raises(CronError, match="declared in code"):
        scheduler.register(greeting())
    assert store.scheduler().jobs == []


def test_start_and_run_on_init_apply_when_a_config_is_first_registered(store):
    web = store.scheduler()
    for _ in range(2):
        web.register(greeting(run_on_init=True, wait_for_completion=False))
        web.register(greeting(name="off", start=False))
    assert store.sql("SELECT job FROM ontick_queue") == [("acme",)]
    assert web.get("off").is_paused


@pytest.mark.parametrize("kind", ["command", "function", "sql", "on_complete"])
def test_stored_commands_run_only_when_allowed(store, tmp_path, kind, caplog):
    proof = tmp_path / "proof"
    command = {"command": sys.executable, "args": ["-c", f"open({str(proof)!r}, 'w')"]}
    options = {
        "command": {"on_tick": command},
        "function": {"on_tick": {"function": "os:mkdir"}, "payload": {"path": str(proof)}},
        "sql": {"on_tick": {"sql": f"VACUUM INTO '{proof}'", "database": "sqlite://"}},
        "on_complete": {"task": "greet", "payload": {"tenant": "acme"}, "on_complete": command},
    }[kind]
    config = JobConfig(NEVER, name="risky", **options)
    calls = []
    careful, trusting = with_task(store, calls), with_task(store, calls, allow_stored_commands=True)
    with pytest.raises(CronError, match="allow_stored_commands"):
        careful.register(config)
    trusting.register(config)
    trusting.trigger("risky")
    with careful:
        wait_until(lambda: "allow_stored_commands=True" in caplog.text)
        assert store.sql("SELECT process FROM ontick_queue") == [(None,)]
    with trusting:
        assert wait_until(trusting.history)[0].outcome == "succeeded"
    assert calls if kind == "on_complete" else proof.exists()


def test_a_command_written_into_a_tasks_row_is_not_run(store, tmp_path):
    proof = tmp_path / "proof"
    with with_task(store, []) as scheduler:
        scheduler.register(greeting())
        config = json.dumps(
            {"cron_time": NEVER, "on_tick": {"function": "os:mkdir"}, "payload": {"path": str(proof)}}
        )
        store.sql("UPDATE ontick_jobs SET config = :config", config=config)
        scheduler.trigger("acme")
        [run] = wait_until(scheduler.history)
    assert "allow_stored_commands" in str(run.error)
    assert not proof.exists()


@pytest.mark.parametrize(
    ("column", "damage"),
    [
        ("config", "not json"),
        ("config", '{"cron_time": "@daily", "task": "greet", "colour": "red"}'),
        ("config", "[]"),
        ("timing", "not json"),
        ("timing", '{"cron_time": "61 * * * *"}'),
    ],
)
def test_a_row_that_cannot_be_loaded_is_reported_and_left_while_the_others_run(store, caplog, column, damage):
    calls = []
    scheduler = with_task(store, calls)
    scheduler.register(greeting("@every 50ms", name="broken"))
    scheduler.register(greeting("@every 50ms"))
    scheduler.trigger("broken")
    store.sql(f"UPDATE ontick_jobs SET {column} = :damage WHERE name = 'broken'", damage=damage)
    with scheduler:
        wait_until(lambda: len(calls) > 3 and "'broken'" in caplog.text)
        assert "acme" in [job.name for job in scheduler.jobs]
    assert store.sql(f"SELECT {column} FROM ontick_jobs WHERE name = 'broken'") == [(damage,)]
    scheduler.register(greeting(name="broken"))
    assert scheduler.get("broken").config.cron_time == NEVER


def test_a_providers_jobs_are_claimed_through_the_store(store):
    calls = []
    provider = MemoryConfigProvider([greeting("@every 50ms"), greeting(datetime(2020, 1, 1), name="stale")])
    with with_task(store, calls, config_provider=provider) as scheduler:
        wait_until(lambda: scheduler.history("acme"))
        provider.unregister_cron_job("acme")
        scheduler.reload()
        assert store.count("jobs") == 0
    assert set(calls) == {("acme", False)}


def test_a_task_added_after_the_start_is_claimed(store):
    calls = []
    with store.scheduler() as scheduler:
        scheduler.register(greeting())
        scheduler.trigger("acme")
        scheduler.task("greet")(lambda tenant: calls.append(tenant))
        assert wait_until(lambda: calls) == ["acme"]


def test_resuming_or_rescheduling_leaves_a_declared_job_active(store):
    scheduler = declare(store, NEVER)
    job = scheduler.get("report")
    scheduler.pause("report")
    scheduler.resume("report")
    assert (job.is_active, job.is_paused) == (True, False)

    newer = declare(store, NEVER, end_at=datetime(2020, 1, 1))
    assert not scheduler.get("report").is_active
    newer.stop()
    assert scheduler.get("report").is_active
    job.stop()
    assert not scheduler.get("report").is_active


def test_a_declared_job_that_another_process_removes_says_so_and_can_be_started_again(store):
    scheduler = declare(store, NEVER)
    store.scheduler().remove("report")
    assert [job.is_active for job in scheduler.jobs] == [False]
    with pytest.raises(CronError, match="was removed or never started"):
        scheduler.trigger("report")
    scheduler.get("report").start()
    assert scheduler.get("report").is_active
    assert store.count("jobs") == 1


def test_reading_a_job_before_the_start_does_not_undo_its_new_options(store):
    declare(store, NEVER, queue="old").stop()
    scheduler = store.scheduler(queues=["new"])
    job = scheduler.add("@every 50ms", print, name="report", queue="new")
    scheduler.get("report")
    scheduler.start()
    assert job.queue == "new"
    wait_until(lambda: any(run.outcome == "succeeded" for run in scheduler.history()))


def test_a_name_passes_between_code_and_data_only_in_the_open(store, caplog):
    running, web = declare(store, NEVER), store.scheduler()
    with pytest.raises(CronError, match="declared by a running process"):
        web.register(greeting(name="report"))
    with pytest.raises(CronError, match="declared in code"):
        web.unregister("report")
    assert web.get("report").config is None

    running.stop()
    web.register(greeting(name="report"))
    assert web.get("report").config.task == "greet"
    running.start()
    assert web.get("report").config is None
    assert "'report' was registered, and is replaced" in caplog.text


def test_set_time_on_a_job_got_earlier_undoes_no_later_change(store):
    web, other = store.scheduler(), store.scheduler()
    web.register(greeting())
    job = web.get("acme")
    other.register(greeting(payload={"tenant": "renamed"}))
    job.set_time("@daily")
    assert (job.config.cron_time, other.get("acme").config.payload) == ("@daily", {"tenant": "renamed"})
    other.unregister("acme")
    with pytest.raises(CronError, match="no longer registered"):
        job.set_time("@hourly")


@pytest.mark.parametrize("tick", ["task", "import path"])
def test_a_registered_coroutine_is_wrapped_once(store, tick):
    entered = []
    scheduler = store.scheduler(around=[lambda: nullcontext(entered.append(1))], allow_stored_commands=True)
    scheduler.task("nap")(asyncio.sleep)
    what = {"task": "nap"} if tick == "task" else {"on_tick": {"function": "asyncio:sleep"}}
    scheduler.register(JobConfig(NEVER, name="nap", payload={"delay": 0, "result": [1]}, **what))
    with scheduler:
        for count in (1, 2):
            scheduler.trigger("nap")
            wait_until(lambda count=count: len(scheduler.history()) == count)
    assert [run.result for run in scheduler.history()] == [[1], [1]]
    assert entered == [1, 1]


@pytest.mark.parametrize("is_new", [True, False])
def test_a_date_that_has_just_passed_runs_once(store, is_new):
    calls, date = [], datetime.now(UTC) - timedelta(seconds=30)
    with with_task(store, calls, lease="4s") as scheduler:
        [(joined,)] = store.sql("SELECT seen_at FROM ontick_workers")
        # By now it has stopped looking so far back for due jobs.
        wait_until(lambda: store.sql("SELECT seen_at FROM ontick_workers")[0][0] > joined + 900_000)
        if not is_new:
            scheduler.register(greeting())
        scheduler.register(greeting(date))
        [run] = wait_until(scheduler.history)
        scheduler.register(greeting(date))
    assert (run.outcome, run.scheduled_at, len(calls)) == ("succeeded", date, 1)
    assert (store.next_due("acme"), store.count("queue")) == (None, 0)


def test_a_date_that_would_not_run_is_refused_however_recent(store):
    now = datetime.now(UTC)
    with with_task(store, []) as scheduler:
        with pytest.raises(CronError, match="in the past"):
            scheduler.register(greeting(now - timedelta(seconds=5), missed="skip"))
        scheduler.register(greeting(now))
        wait_until(scheduler.history)
        with pytest.raises(CronError, match="in the past"):
            scheduler.register(greeting(now - timedelta(seconds=1)))


def test_a_registered_jobs_name_is_never_suggested(store):
    declare(store, NEVER).stop()
    web = store.scheduler()
    web.register(greeting(name="tenant:acme"))
    for call in (web.pause, web.trigger, web.remove, web.unregister):
        with pytest.raises(CronError, match=r"no job named 'tenant:acne'$"):
            call("tenant:acne")
        with pytest.raises(CronError, match="did you mean 'report'"):
            call("repor")


def test_a_waiting_tick_stays_in_the_queue_that_it_came_due_in(store):
    scheduler = with_task(store, [], queues=["default"], lease="1s")
    scheduler.register(greeting(queue="mail"))
    scheduler.trigger("acme")
    with scheduler:
        scheduler.register(greeting())
        [waiting] = scheduler.in_progress()
        assert "queue 'mail'" in waiting.waits_for
    with with_task(store, [], queues=["mail"]):
        assert wait_until(scheduler.history)[0].id == waiting.id


def test_a_retry_that_outlived_its_job_does_not_hold_up_one_of_the_same_name(store):
    scheduler = with_task(store, [], lease="1s")

    @scheduler.task("quit")
    def quit_and_fail(tenant):
        scheduler.unregister("acme")
        raise ValueError

    with scheduler:
        scheduler.register(greeting(task="quit", retries=1, retry_delay="0s", run_on_init=True))
        wait_until(lambda: any(run.is_final for run in scheduler.history()))
        scheduler.register(greeting("@every 50ms"))
        assert wait_until(lambda: any(run.outcome == "succeeded" for run in scheduler.history()))
