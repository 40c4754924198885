"""SQL as the tick of real jobs."""

import logging
import subprocess
from datetime import UTC, datetime

import pytest

from ontick import CronJob, Outcome, Scheduler, SqlCommand
from ontick.testing import VirtualClock
from tests.sql.conftest import SLEEPING, SLOW
from tests.support import start_python, wait_until


def test_a_job_from_plain_data():
    tick = {"sql": "SELECT ?", "database": "sqlite://", "params": [5]}
    with VirtualClock(datetime(2030, 1, 1, tzinfo=UTC)) as clock:
        job = CronJob.from_config(cron_time="@hourly", on_tick=tick, start=True)
        clock.advance(hours=1)
        job.stop()
    assert job.wait_for_completion
    assert (job.last_run.job, job.last_run.result.rows) == ("SELECT ?", [(5,)])


@pytest.mark.parametrize("engine", SLOW)
def test_a_time_limit_ends_the_statement(request, engine):
    if engine == "duckdb":
        pytest.importorskip("duckdb")
    url = request.getfixturevalue("postgres_url") if engine == "postgres" else f"{engine}://"
    with Scheduler() as scheduler:
        job = scheduler.add("@yearly", SqlCommand(SLOW[engine], url), name="slow", time_limit="300ms")
        scheduler.trigger("slow")
        wait_until(lambda: scheduler.history() and not job.is_callback_running)
    assert [run.outcome for run in scheduler.history()] == [Outcome.timed_out]


@pytest.mark.parametrize("ending", ["scheduler.stop(grace='0s')", "sys.exit()"])
def test_a_forced_shutdown_leaves_nothing_running_in_the_server(postgres_url, ending):
    source = f"""
        import sys
        from ontick import Scheduler, SqlCommand
        scheduler = Scheduler()
        scheduler.add("@yearly", SqlCommand("SELECT pg_sleep(100)", sys.argv[1]), name="slow")
        scheduler.start()
        scheduler.trigger("slow")
        input()
        {ending}
    """
    sleeping = SqlCommand(SLEEPING, postgres_url)
    with start_python(source, postgres_url, stdin=subprocess.PIPE) as process:
        wait_until(lambda: sleeping().rows)
        process.communicate("\n", timeout=20)
    wait_until(lambda: not sleeping().rows)


def test_a_failed_run_shows_no_password(caplog, tmp_path):
    pytest.importorskip("psycopg")
    caplog.set_level(logging.DEBUG, "ontick")
    with Scheduler() as scheduler:
        for password in ("hunter2", "hun%ter2"):
            command = SqlCommand("SELECT 1", f"postgresql://me:{password}@/app?host={tmp_path}")
            scheduler.add("@yearly", command, name=str(len(password))).fire_on_tick()
    assert [run.outcome for run in scheduler.history()] == [Outcome.failed] * 2
    assert caplog.text
    assert "ter2" not in caplog.text + repr(scheduler.history())
