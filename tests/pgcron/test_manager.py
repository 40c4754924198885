import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ontick import CronError, ExclusiveParametersError
from ontick.pgcron import Change, Drift, Job, PgCron
from tests.pgcron.support import AWKWARD, Server, definition, execute, write
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("project")

V1 = ("purge", "0 3 * * *", "SELECT 1")
V2 = ("purge", "0 4 * * *", AWKWARD)


@pytest.fixture(autouse=True)
def two_versions(project):
    write()
    write("purge", 2, *V2[1:])


@pytest.fixture
def cron(server):
    return PgCron(server.app_url)


def test_each_statement_and_its_reverse(cron, server):
    assert cron.create_cron_job("purge") is True
    [first] = cron.jobs()
    assert first == Job(first.id, *V1)
    assert cron.update_cron_job("purge", version=2, revert_to_version=1) is True
    assert cron.jobs() == [Job(first.id, *V2)]
    assert cron.drop_cron_job("purge", revert_to_version=2) is True
    assert server.jobs() == []
    cron.drop_cron_job("purge", revert_to_version=2, reverse=True)
    assert server.jobs() == [V2]
    cron.update_cron_job("purge", version=2, revert_to_version=1, reverse=True)
    assert server.jobs() == [V1]
    cron.create_cron_job("purge", reverse=True)
    assert server.jobs() == []


def test_a_create_that_replaced_a_job_goes_back_to_it(cron, server):
    for reverse, expected in [(False, V2), (True, V1)]:
        cron.create_cron_job("purge", version=2, revert_to_version=1, reverse=reverse)
        assert server.jobs() == [expected]


@pytest.mark.parametrize(
    ("statement", "name", "options", "cause"),
    [
        ("update", "purge", {"version": 2}, "no such job; use create_cron_job"),
        ("update", "purge", {}, "give version or sql_definition"),
        ("update", "purge", {"version": 2, "reverse": True}, "give it revert_to_version"),
        ("drop", "purge", {"reverse": True}, "give it revert_to_version"),
        ("drop", "purge", {"revert_to_version": 3}, "purge_v03.sql; its highest version is 2"),
        ("create", "purge", {"version": 0}, "purge_v00.sql"),
        ("create", "purge", {"version": "2"}, "whole number"),
        ("create", "purge", {"sql_definition": Path("purge_v01.sql")}, "are text"),
        ("create", "prge", {}, "did you mean 'purge'"),
        ("create", "other", {"sql_definition": definition()}, "sql_definition schedules 'purge'"),
    ],
)
def test_a_statement_that_cannot_be_carried_out(cron, server, statement, name, options, cause):
    with pytest.raises(CronError, match=re.escape(cause)):
        getattr(cron, f"{statement}_cron_job")(name, **options)
    assert server.jobs() == []


@pytest.mark.parametrize("statement", ["create", "update", "drop"])
def test_version_and_sql_definition_rule_each_other_out(statement):
    with pytest.raises(ExclusiveParametersError):
        getattr(PgCron("sqlite://"), f"{statement}_cron_job")("purge", version=1, sql_definition=definition())


def test_a_superuser_leaves_the_jobs_of_other_roles_alone(cron, server, caplog):
    cron.create_cron_job("purge")
    superuser = PgCron(server.url)
    assert (superuser.jobs(), superuser.dump(), superuser.drop_cron_job("purge")) == ([], "", False)
    assert "was not dropped" in caplog.text
    with pytest.raises(CronError, match="no such job"):
        superuser.update_cron_job("purge", version=2)
    assert server.jobs() == [V1]


def test_a_long_name_does_not_reach_the_job_that_it_would_be_cut_to(cron, server):
    cron.create_cron_job("n" * 63, sql_definition=definition("n" * 63))
    assert cron.drop_cron_job("n" * 64) is False
    assert len(server.jobs()) == 1


def test_a_role_without_the_grant_is_told_it(cron, server):
    server.execute("REVOKE USAGE ON SCHEMA cron FROM cron_app")
    with pytest.raises(CronError, match='GRANT USAGE ON SCHEMA cron TO "cron_app";'):
        cron.create_cron_job("purge")


def test_scheduling_over_an_inactive_job_warns(cron, server, caplog):
    cron.create_cron_job("purge")
    server.execute("UPDATE cron.job SET active = false")
    cron.update_cron_job("purge", version=2)
    assert "'purge' is inactive and stays so" in caplog.text


def test_a_job_in_another_database_is_not_replaced(cron, server):
    cron.create_cron_job("purge")
    server.execute("UPDATE cron.job SET database = 'template1'")
    with pytest.raises(CronError, match="another database"):
        cron.schedule_all_jobs()
    assert server.jobs() == [V1]


def test_schedule_all_jobs(cron, server):
    write("report")
    cron.create_cron_job("purge")
    assert cron.schedule_all_jobs() == [Change("update", "purge", 2), Change("create", "report", 1)]
    assert server.jobs() == [V2, ("report", *V1[1:])]
    assert (cron.schedule_all_jobs(), cron.diff()) == ([], [])


def test_schedule_all_jobs_is_all_or_nothing_even_under_autocommit(server):
    psycopg = pytest.importorskip("psycopg")
    write("report")
    PgCron(server.app_url).create_cron_job("old", sql_definition=definition("old"))
    Path("db/cron/old_v02.sql").write_text("SELECT cron.unschedule('old');")
    server.execute("ALTER TABLE cron.job ADD CHECK (jobname <> 'report')")
    with (
        psycopg.connect(server.app_url, autocommit=True) as connection,
        pytest.raises(psycopg.IntegrityError),
    ):
        PgCron(connection).schedule_all_jobs()
    assert server.jobs() == [("old", *V1[1:])]


def test_diff(cron, server):
    write("report")
    cron.create_cron_job("purge")
    server.execute("UPDATE cron.job SET active = false, database = 'template1'")
    [(unnamed,)] = execute(server.app_url, "SELECT cron.schedule('@daily', 'SELECT 3')")
    cron.create_cron_job("by_hand", sql_definition=definition("by_hand"))
    assert cron.diff() == [
        Drift("purge", "schedule", "0 4 * * *", "0 3 * * *"),
        Drift("purge", "command", AWKWARD, "SELECT 1"),
        Drift("purge", "inactive"),
        Drift("purge", "database", actual="template1"),
        Drift("report", "missing", expected="SELECT 1"),
        Drift("by_hand", "extra", actual="SELECT 1"),
        Drift(f"job {unnamed}", "extra", actual="SELECT 3"),
    ]


def test_a_version_that_drops_a_job_is_applied_and_a_job_with_no_file_is_left(cron, server):
    write("report")
    cron.create_cron_job("purge")
    cron.create_cron_job("by_hand", sql_definition=definition("by_hand"))
    Path("db/cron/purge_v03.sql").write_text("SELECT cron.unschedule('purge');")
    assert cron.schedule_all_jobs() == [Change("create", "report", 1), Change("drop", "purge")]
    assert [name for name, *_ in server.jobs()] == ["by_hand", "report"]
    assert (cron.schedule_all_jobs(), [each.name for each in cron.diff()]) == ([], ["by_hand"])


def test_a_role_that_may_not_log_in_can_drop_jobs_but_not_schedule_them(cron, server):
    cron.create_cron_job("purge")
    server.execute("ALTER ROLE cron_app NOLOGIN")
    cron = PgCron(server.url + "&options=-crole%3Dcron_app")
    with pytest.raises(CronError, match="may not log in"):
        cron.update_cron_job("purge", version=2)
    assert cron.drop_cron_job("purge") is True


@pytest.mark.parametrize("standard_strings", ["on", "off"])
def test_a_dump_recreates_the_jobs_exactly(server, standard_strings):
    texts = [
        AWKWARD,
        "",
        "$job",
        "a$",
        "'); DROP TABLE x; --",
        "a\r\nb\r",
        "\\",
        "\n\\q\n:USER",
        "$job$job_$",
    ]
    for text in texts:
        server.execute("SELECT cron.schedule(%s, '0 0  30 2 * *', %s)", [text[:40], text])
    server.execute("SELECT cron.schedule('@yearly', 'unnamed') FROM generate_series(1, 2)")
    server.execute("UPDATE cron.job SET active = mod(jobid, 2) = 0")
    server.execute("UPDATE cron.job SET database = 'template1' WHERE mod(jobid, 3) = 1")
    rows = "SELECT jobname, schedule, command, active, database, username FROM cron.job ORDER BY 1, 4"
    before, script = server.execute(rows), PgCron(server.url).dump()
    server.execute("DELETE FROM cron.job")
    assert server.psql(f"SET standard_conforming_strings = {standard_strings};\n{script}").returncode == 0
    assert server.execute(rows) == before


def test_a_scheduled_job_really_runs(new_cluster):
    write("count", schedule="@reboot", command="INSERT INTO ran VALUES ('100%')")
    write("broken", schedule="@reboot", command="SELECT 1 / 0")
    Path("db/cron/purge_v03.sql").write_text("SELECT cron.unschedule('purge');")
    with new_cluster(pg_cron=True) as cluster, Server(cluster) as server:
        server.execute("CREATE TABLE ran (note text); ALTER TABLE ran OWNER TO cron_app")
        cron = PgCron(server.app_url)
        cron.schedule_all_jobs()
        cluster.restart()
        wait_until(lambda: sorted(run.status for run in cron.runs()) == ["failed", "succeeded"])
        assert server.execute("SELECT note FROM ran") == [("100%",)]
        [good], [bad] = cron.runs("count"), cron.runs("broken")
        assert good.started_at <= good.finished_at
        assert "division by zero" in bad.message
        assert [run.id for run in cron.runs(limit=1)] == [max(good.id, bad.id)]
        assert PgCron(server.url).runs() == []
        assert cron.checks()[-1].status == "ok"
        cron.drop_cron_job("count")
        assert {run.name for run in cron.runs()} == {None, "broken"}


@pytest.fixture(params=["postgres", "sqlite url", "sqlite connection"])
def without_extension(request):
    with closing(sqlite3.connect(":memory:")) as connection:
        others = {"sqlite url": "sqlite:///test.db", "sqlite connection": connection}
        yield others.get(request.param) or request.getfixturevalue("postgres_url")


def test_without_the_extension_nothing_is_done_and_that_is_said(without_extension, caplog):
    cron = PgCron(without_extension)
    assert cron.create_cron_job("purge") is False
    assert cron.update_cron_job("purge", version=2) is False
    assert cron.drop_cron_job("purge") is False
    assert cron.schedule_all_jobs() == cron.jobs() == cron.runs() == []
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 6
    assert "create_cron_job('purge') did nothing: pg_cron is not installed" in caplog.text
    with pytest.raises(CronError, match="pg_cron is not installed"):
        PgCron(without_extension, required=True).create_cron_job("purge")
    with pytest.raises(CronError, match="first five fields"):
        cron.create_cron_job("purge", sql_definition=definition(schedule="0 0 3 * * *"))


class Recorder:
    """An adapter whose database is just a version number."""

    def __init__(self, version):
        self.version = lambda: version
        self.jobs = list
        self.scheduled = []
        self.apply = lambda schedule, unschedule: self.scheduled.extend(schedule)


@pytest.mark.parametrize(
    ("name", "schedule", "too_old", "enough", "advice"),
    [
        ("job", "@daily", "1.2", "1.3", "upgrade"),
        ("job", "10 seconds", "1.4-1", "1.5", "once a minute"),
        ("é" * 32, "@daily", "1.4-1", "1.5", "63 bytes"),
        ("job", "0 0 $ * *", "1.5", "1.10", "28-31"),
    ],
)
def test_what_a_version_lacks_is_not_sent_to_it(name, schedule, too_old, enough, advice):
    old, new = PgCron(too_old, adapter=Recorder), PgCron(enough, adapter=Recorder)
    with pytest.raises(CronError, match=f"has pg_cron {too_old}, but .*{advice}"):
        old.create_cron_job(name, sql_definition=definition(name, schedule))
    new.create_cron_job(name, sql_definition=definition(name, schedule))
    assert (old.adapter.scheduled, [job.name for job in new.adapter.scheduled]) == ([], [name])
