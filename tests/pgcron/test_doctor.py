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


def test_disable_deletes_jobs_only_by_force(server):
    PgCron(server.app_url).create_cron_job("purge", sql_definition=definition())
    cron = PgCron(server.url)
    with pytest.raises(CronError, match=r"would delete every role's jobs \(1 now\)"):
        cron.disable()
    assert (cron.disable(force=True), cron.disable()) == (True, False)
    assert (cron.enable(), cron.disable()) == (True, True)


HEALTHY = doctor.Server("shop", "app", 17, True, "1.6", "1.6", True, "shop", "pg_cron", "shop", "GMT", "on")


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
