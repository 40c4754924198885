"""A list as `on_tick`: declared in code, registered as data, and read from a job file."""

import sqlite3
import sys
from contextlib import closing

import pytest

from ontick import CronError, GiveUp, JobConfig, RetryLater
from ontick.config.job_file import JobFileProvider
from ontick.errors import summarise
from tests.contract import isolated_ticks
from tests.contract.support import EVERY_10S, NEVER, endings, fail, ignore, nothing, on_stores, story
from tests.support import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX programs")

DESCRIBE = {"function": "tests.contract.isolated_ticks:describe"}


def test_the_first_failure_ends_the_run_and_is_named(scheduler, clock):
    seen = []

    async def load():
        seen.append("load")

    steps = ["echo extracted", load, fail, lambda: seen.append("never")]
    scheduler.add(EVERY_10S, steps, name="nightly", retries=1, error_handler=ignore)
    clock.advance("15s")
    assert endings(scheduler) == [(1, "failed", False), (2, "failed", True)]
    assert seen == ["load", "load"]
    run = scheduler.history()[0]
    assert summarise(run.error) == "ValueError in step 3 of 4 (fail): boom"
    assert run.output.splitlines() == [
        "--- step 1 of 4 (echo)",
        "extracted",
        "--- step 2 of 4 (load)",
        "--- step 3 of 4 (fail)",
    ]


def test_a_step_can_postpone_its_run_or_give_it_up(scheduler, clock):
    errors = [GiveUp("no such order"), RetryLater("1m")]

    def second():
        raise errors.pop()

    scheduler.add(NEVER, [nothing, second], name="job", retries=5, error_handler=ignore)
    scheduler.trigger("job")
    clock.advance("10m")
    assert [(outcome, is_final) for _, outcome, is_final in endings(scheduler)] == [
        ("postponed", False),
        ("failed", True),
    ]


@pytest.mark.parametrize(("function", "outcome"), [("postpone_once", "postponed"), ("give_up", "failed")])
def test_an_isolated_step_can_too(place, function, outcome):
    scheduler, tick = place.started(), getattr(isolated_ticks, function)
    scheduler.add(NEVER, ["echo a", tick], name="job", isolate=True, retries=3)
    scheduler.trigger("job")
    run = wait_until(scheduler.history, 60)[-1]
    assert (run.outcome, run.is_final) == (outcome, outcome == "failed")


def test_a_time_limit_ends_the_step_in_progress_and_begins_no_other(place, tmp_path):
    scheduler = place.started()
    scheduler.add(NEVER, ["sleep 600", f"touch {tmp_path}/late"], name="job", time_limit="300ms")
    scheduler.trigger("job")
    wait_until(lambda: scheduler.history() and not scheduler.in_progress())
    assert endings(scheduler) == [(1, "timed_out", True)]
    assert not (tmp_path / "late").exists()


@pytest.mark.parametrize("isolate", [False, True])
def test_registered_steps_give_the_payload_to_each_function(place, isolate):
    scheduler = place.started(allow_stored_commands=True)
    config = JobConfig(
        NEVER, [DESCRIBE, "echo a", DESCRIBE], name="job", payload={"text": "x"}, isolate=isolate
    )
    assert config.tick == "tests.contract.isolated_ticks:describe and 2 more steps"
    scheduler.register(config)
    made = scheduler.trigger("job")
    (run,) = wait_until(scheduler.history, 60)
    assert (run.outcome, run.result[:2]) == ("succeeded", ["job", made.id])
    assert run.output.count("got x") == (2 if isolate else 0)


@on_stores
def test_registered_steps_need_trust(scheduler):
    with pytest.raises(CronError, match="allow_stored_commands"):
        scheduler.register(JobConfig(NEVER, ["echo a", "echo b"]))


def test_a_step_that_uses_its_window_has_each_missed_tick_run(place, clock):
    window = {"sql": "SELECT :previous_scheduled_at", "database": "sqlite://"}
    scheduler = place.started(allow_stored_commands=True)
    scheduler.add(EVERY_10S, [nothing, window], name="declared")
    scheduler.register(JobConfig(EVERY_10S, ["echo a", window], name="registered"))
    clock.advance("10s")
    clock.jump("30s")
    clock.advance("1s")
    for name in ("declared", "registered"):
        assert story(scheduler, name) == [(second, "succeeded") for second in (10, 20, 30, 40)]


def test_a_job_files_steps_may_have_sql_files(place, clock, tmp_path):
    (tmp_path / "load.sql").write_text("CREATE TABLE days AS SELECT :scheduled_date AS day\n")
    (tmp_path / "jobs.toml").write_text(f"""
        [[jobs]]
        cron_time = "{EVERY_10S}"
        on_tick = ["echo a", {{ sql_file = "load.sql", database = "sqlite:///{tmp_path}/data.db" }}]
    """)
    scheduler = place.started(config_provider=JobFileProvider(tmp_path / "jobs.toml"))
    clock.advance("10s")
    assert story(scheduler) == [(10, "succeeded")]
    with closing(sqlite3.connect(tmp_path / "data.db")) as data:
        assert data.execute("SELECT day FROM days").fetchall() == [("2030-01-01",)]


@pytest.mark.parametrize(
    ("steps", "more", "cause"),
    [
        ('["pg_dump", "shop"]', "", "looks like the words of one command"),
        ('["echo a", { function = "os:missing" }]', "", "cannot be imported"),
        ('["echo a", { function = "os:getpid" }]', "payload = { a = 1 }", "does not fit getpid"),
        ('["echo a", "echo b"]', "payload = { a = 1 }", "a payload is for a task or a function"),
        ('["echo a", { sql = "SELECT 1", database = "mysql://db" }]', "", "not mysql"),
    ],
)
def test_a_faulty_step_is_an_error_as_the_file_is_read(tmp_path, steps, more, cause):
    (tmp_path / "jobs.toml").write_text(f'[[jobs]]\ncron_time = "@daily"\non_tick = {steps}\n{more}\n')
    with pytest.raises(CronError, match=cause):
        JobFileProvider(tmp_path / "jobs.toml").get_configs()
