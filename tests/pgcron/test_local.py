import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from ontick import CronError, Outcome
from ontick.pgcron import local_job, read_definition
from ontick.pgcron.provider import DefinitionsProvider
from ontick.testing import VirtualClock
from tests.pgcron.support import definition, execute, in_database, write
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("project")

START = datetime(2027, 2, 28, 12, tzinfo=UTC)  # a Sunday
COUNT = "CREATE TABLE IF NOT EXISTS ran (note text); INSERT INTO ran VALUES ('100%')"


def read_sqlite(sql):
    with closing(sqlite3.connect("test.db")) as connection:
        return connection.execute(sql).fetchall()


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def database(request):
    """What to give the job, and a function that reads from it."""
    if request.param == "sqlite":
        yield "sqlite:///test.db", read_sqlite
    elif request.param == "duckdb":
        with pytest.importorskip("duckdb").connect() as connection:
            yield connection, lambda sql: connection.execute(sql).fetchall()
    else:
        url = request.getfixturevalue("postgres_url")
        yield url, lambda sql: execute(url, sql)


def test_a_definition_runs_on_pg_crons_days(database):
    target, read = database
    with VirtualClock(START) as clock:
        job = local_job(write(schedule="0 0 */2 * 1", command=COUNT), target, start=True)
        clock.advance("20d")
        job.stop()
    assert job.last_date() == datetime(2027, 3, 15, tzinfo=UTC)
    assert read("SELECT note FROM ran") == [("100%",)] * 2


def test_a_path_its_text_and_a_definition_are_the_same_job():
    path = write()
    for source in (path, str(path), path.read_text(), read_definition(path)):
        job = local_job(source, "sqlite://")
        assert (job.name, job.cron_time.source, job.is_active) == ("purge", "0 3 * * *", False)
        assert (job.cron_time.time_zone, job.wait_for_completion) == ("UTC", True)


@pytest.mark.parametrize("option", [{"time_zone": "Asia/Tokyo"}, {"utc_offset": 540}])
def test_another_zone(option):
    assert local_job(definition(), "sqlite://", **option).next_date().astimezone(UTC).hour == 18


def test_what_pg_cron_would_misread_does_not_work_locally_either():
    with pytest.raises(CronError, match="first five fields"):
        local_job(definition(schedule="0 0 3 * * *"), "sqlite://")


def test_an_inactive_definition_is_not_run():
    write().write_text(in_database("shop", "active => false"))
    write("report")
    assert local_job("db/cron/purge_v01.sql", "sqlite://", start=True).is_active is False
    assert [job.name for job in DefinitionsProvider("db/cron", "sqlite://").get_configs()] == ["report"]


def test_jobs_for_two_databases_are_not_run_on_one():
    write().write_text(in_database("shop"))
    write("report")
    with pytest.raises(CronError, match="name different databases"):
        DefinitionsProvider("db/cron", "sqlite://").get_configs()


def test_reboot_runs_once_at_each_start():
    with VirtualClock(START) as clock:
        job = local_job(definition(schedule="@reboot", command=COUNT), "sqlite:///test.db")
        for _ in range(2):
            clock.advance("2d")
            job.start()
            clock.advance("2d")
    assert read_sqlite("SELECT count(*) FROM ran") == [(2,)]


def test_reboot_on_the_real_clock():
    job = local_job(definition(schedule="@reboot", command=COUNT), "sqlite:///test.db", start=True)
    assert wait_until(lambda: job.last_run).outcome is Outcome.succeeded
    job.stop()
