from dataclasses import replace

import pytest

from ontick import CronError
from ontick.pgcron import PgCron, doctor
from tests.pgcron.support import definition, execute
from tests.support import wait_until


def failures(url):
    return {
        check.name: check.fix.splitlines()[-1].strip()
        for check in PgCron(url).checks()
        if check.status == "failed"
    }


def test_following_the_fixes_sets_up_a_bare_server(new_cluster, capsys):
    with new_cluster(shared_preload_libraries="auto_explain") as cluster:
        execute(cluster.url(), "CREATE ROLE app LOGIN")
        execute(cluster.url(), "CREATE DATABASE shop")
        admin, app = cluster.url("shop"), cluster.url("shop", "app")
        assert PgCron(admin).doctor() is False
        assert "shared_preload_libraries = 'auto_explain, pg_cron'" in capsys.readouterr().out
        assert list(failures(app)) == ["preload", "extension"]
        assert "cron.database_name = 'shop'" in PgCron(app).checks()[2].fix
        with pytest.raises(CronError, match=r"(?s)not ready.*cron\.database_name = 'shop'"):
            PgCron(admin).enable()

        fixes = failures(admin)
        with (cluster.directory / "data" / "postgresql.conf").open("a") as conf:
            print(fixes["preload"], fixes["database"], sep="\n", file=conf)
            print(f"cron.host = '{cluster.directory / 'nowhere'}'", file=conf)
        cluster.restart()
        assert (PgCron(admin).enable(), PgCron(admin).enable()) == (True, False)
        wait_until(lambda: list(failures(app)) == ["grants"])
        assert failures(cluster.url(user="app"))["database"] == "cron.database_name = 'postgres'"
        execute(admin, failures(app)["grants"])
        assert PgCron(app).doctor() is True

        PgCron(app).create_cron_job("purge", sql_definition=definition(schedule="@reboot"))
        cluster.restart()
        fix = wait_until(lambda: failures(app).get("connection"))
        with (cluster.directory / "data" / "postgresql.conf").open("a") as conf:
            print(fix, file=conf)
        cluster.restart()
        wait_until(lambda: PgCron(app).runs()[0].status == "succeeded")
        assert failures(app) == {}


def check(url, name):
    [found] = [check for check in PgCron(url).checks() if check.name == name]
    return found


def test_moving_pg_cron_away_from_where_it_runs_comes_with_a_warning(server, postgres_url):
    wait_until(lambda: "stops every job kept there" in check(postgres_url, "database").fix)
    assert "stops" not in doctor.diagnose(replace(HEALTHY, launcher_database=None, cron_database="x"))[2].fix


def record(server, *runs):
    for job_id, status, message in runs:
        server.execute(
            "INSERT INTO cron.job_run_details (jobid, username, status, return_message)"
            " VALUES (%s, 'cron_app', %s, %s)",
            [job_id, status, message],
        )


MORE = "; more details may be available in the server log"


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("connection failed", "Let cron_app connect"),
        ("job startup timeout", "cron.host"),
        ("could not start background process" + MORE, "max_worker_processes"),
        ("unable to create a DSM segment" + MORE, "cron.max_running_jobs"),
    ],
)
def test_runs_that_do_not_start(server, message, fix):
    [(job,)] = execute(server.app_url, "SELECT cron.schedule('0 0 30 2 *', 'SELECT 1')")
    record(server, (job, "succeeded", "1 row"), (job, "failed", message), (job, "failed", "server restarted"))
    for url in server.app_url, server.url:
        assert (check(url, "connection").status, fix in check(url, "connection").fix) == ("failed", True)
    record(server, (job + 1, "succeeded", "1 row"))
    assert check(server.app_url, "connection").status == "warning"
    record(server, (job, "failed", "ERROR: division by zero"))
    assert check(server.app_url, "connection").status == "ok"


def test_a_job_of_two_roles_is_reported(server):
    execute(server.app_url, definition())
    assert (check(server.url, "doubles").status, check(server.app_url, "doubles").status) == ("ok", "unknown")
    server.execute(definition(command="SELECT 2"))
    assert check(server.url, "doubles").status == "warning"
    server.execute(definition())
    assert check(server.url, "doubles").detail == "'purge' is a job of cron_app and postgres"
    server.execute(failures(server.url)["doubles"])
    assert check(server.url, "doubles").status == "ok"


def test_disable_deletes_jobs_only_by_force(server):
    PgCron(server.app_url).create_cron_job("purge", sql_definition=definition())
    cron = PgCron(server.url)
    with pytest.raises(CronError, match=r"would delete every role's jobs \(1 now\)"):
        cron.disable()
    assert (cron.disable(force=True), cron.disable()) == (True, False)
    assert (cron.enable(), cron.disable()) == (True, True)


HEALTHY = doctor.Server(
    "shop", "app", 17, True, "1.6", "1.6", True, "shop", "pg_cron", "shop", "GMT", "on", "off"
)


@pytest.mark.parametrize(
    ("facts", "name", "status", "fix"),
    [
        ({"available": None}, "package", "failed", "postgresql-17-cron"),
        ({"launching": "off"}, "preload", "failed", "cron.launch_active_jobs = 'on'"),
        ({"can_log_in": False}, "grants", "failed", 'ALTER ROLE "app" LOGIN;'),
        ({"installed": "1.2"}, "version", "failed", "1.3 or later"),
        ({"installed": "1.4-1"}, "version", "warning", "ALTER EXTENSION pg_cron UPDATE;"),
        ({"time_zone": "Europe/Paris"}, "time zone", "warning", "cron.timezone = 'UTC'"),
        ({"time_zone": "EST", "available": "1.4-1", "installed": "1.4-1"}, "time zone", "failed", "Upgrade"),
        ({"time_zone": None}, "time zone", "unknown", "GRANT pg_read_all_settings"),
    ],
)
def test_each_fault_has_its_fix(facts, name, status, fix):
    [check] = [check for check in doctor.diagnose(replace(HEALTHY, **facts)) if check.status != "ok"]
    assert (check.name, check.status) == (name, status)
    assert fix in check.fix
