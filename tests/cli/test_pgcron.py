import json
import os
from pathlib import Path

import pytest

from tests.cli.support import data, ontick
from tests.pgcron.support import AWKWARD, Server, execute, pgcron, python, write

pytest.importorskip("sqlglot")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)


@pytest.fixture
def server(cluster, monkeypatch):
    with Server(cluster) as server:
        monkeypatch.setenv("DATABASE_URL", server.app_url)
        yield server


def spawn(*args, **environment):
    # -P keeps the working directory off the import path, as it is for the installed command.
    script = "from ontick.cli import main; main()"
    return python("-P", "-c", script, "pgcron", *args, env=os.environ | environment)


def test_from_a_new_file_to_no_drift(server):
    path = Path(pgcron("generate", "purge").stdout.strip())
    assert path == Path("db/cron/purge_v01.sql")
    assert "purge_v01.sql: the command of 'purge' is empty" in pgcron("sync", code=2).stderr
    write()
    assert pgcron("diff", code=1).stdout == "purge is not on the server\n"
    assert pgcron("sync", "--dry-run").stdout == "NAME   ACTION  VERSION\npurge  create  1\n"
    assert server.jobs() == []
    assert pgcron("sync").stdout == "NAME   ACTION  VERSION\npurge  create  1\n"
    assert pgcron("diff").stdout == ""

    write(version=2, schedule="@daily").parent.rename("jobs")
    assert json.loads(pgcron("diff", "--directory", "jobs", "--json", code=1).stdout) == [
        {"name": "purge", "kind": "schedule", "expected": "@daily", "actual": "0 3 * * *"}
    ]
    assert json.loads(pgcron("sync", "--directory", "jobs", "--json").stdout) == [
        {"name": "purge", "action": "update", "version": 2}
    ]
    assert server.jobs() == [("purge", "@daily", "SELECT 1")]

    pgcron("generate", "purge", "--drop", "--directory", "jobs")
    assert pgcron("sync", "--directory", "jobs").stdout.splitlines()[1].split() == ["purge", "drop", "-"]
    assert server.jobs() == []


def test_a_dump_is_exact_in_any_locale(server):
    job = ("purge", "@daily", AWKWARD + "\x1b[31m")
    server.execute("SELECT cron.schedule(%s, %s, %s)", job)
    script = spawn("dump", "--database", server.url, PYTHONIOENCODING="latin-1").stdout
    server.execute("DELETE FROM cron.job")
    server.psql(script)
    assert server.jobs() == [job]


def test_runs(server):
    [(job_id,)] = server.execute("SELECT cron.schedule('purge', '0 0 30 2 *', 'SELECT 1')")
    server.execute(
        "INSERT INTO cron.job_run_details (jobid, username, status, return_message, start_time, end_time)"
        " VALUES (%s, 'postgres', 'succeeded', 'DELETE 3', '2027-01-01 03:00Z', '2027-01-01 03:00:02Z'),"
        " (99, 'postgres', 'failed', 'connection failed', NULL, NULL)",
        [job_id],
    )
    assert pgcron("runs", "--database", server.url, PGTZ="UTC").stdout.splitlines() == [
        "JOB     STARTED                    DURATION  STATUS     MESSAGE",
        "job 99  -                          -         failed     connection failed",
        "purge   2027-01-01 03:00:00+00:00  2s        succeeded  DELETE 3",
    ]
    [run] = json.loads(pgcron("runs", "purge", "--json", "--database", server.url, PGTZ="UTC").stdout)
    assert (run["status"], run["started_at"]) == ("succeeded", "2027-01-01T03:00:00+00:00")


def test_failed_runs_give_an_exit_code(server):
    [(job_id,)] = execute(server.app_url, "SELECT cron.schedule('purge', '0 0 30 2 *', 'SELECT 1')")

    def record(status, message, age):
        server.execute(
            "INSERT INTO cron.job_run_details (jobid, username, status, return_message, end_time)"
            " VALUES (%s, 'cron_app', %s, %s, now() - %s::interval)",
            [job_id, status, message, age],
        )

    def failures(*args, code=1):
        return [
            run["message"]
            for run in json.loads(pgcron("runs", "--failed", "--json", *args, code=code).stdout)
        ]

    assert pgcron("runs", "purge", "--failed").stderr == "No failed runs of a job named 'purge'.\n"
    assert "did you mean 'purge'" in pgcron("runs", "prge", "--failed", code=2).stderr
    record("failed", "old, with no time", None)
    record("failed", "old", "3 days")
    record("succeeded", "1 row", "1 hour")
    assert failures("--limit", "1") == ["old"]
    assert failures("--since", "1d", code=0) == []
    record("failed", "new, with no time", None)
    record("failed", "new", "1 minute")
    assert failures("--since", "1d") == ["new", "new, with no time"]


def test_import(server):
    Path("1.sql").write_text("CREATE TABLE t (); SELECT cron.schedule('a', '@daily', 'SELECT 1');")
    assert Path(pgcron("import", "1.sql").stdout.strip()) == Path("db/cron/a_v01.sql")
    assert "either" in pgcron("import", "1.sql", "--database", server.url, code=2).stderr
    execute(server.app_url, "SELECT cron.schedule('b', '@daily', 'SELECT 2')")
    assert "left out: 'b' is a job of the role" in pgcron("import", "--database", server.url, code=1).stderr
    assert Path(pgcron("import").stdout.strip()) == Path("db/cron/b_v01.sql")
    assert pgcron("import").stderr == "No job was found that lacks a definition.\n"


def test_generate_starts_from_the_live_job_and_needs_no_server(server, tmp_path):
    execute(server.app_url, "SELECT cron.schedule('purge', '@daily', 'SELECT 7')")
    assert "SELECT 7" in Path(pgcron("generate", "purge").stdout.strip()).read_text()
    nowhere = f"postgresql:///db?host={tmp_path}"
    for url in nowhere, "sqlite://":
        assert "no live job was looked for" in pgcron("generate", "purge", DATABASE_URL=url).stderr
    assert pgcron("generate", "purge", "--database", nowhere, code=3).stdout == ""


def test_doctor_disable_and_enable(server):
    write()
    pgcron("sync")
    assert {check["status"] for check in json.loads(pgcron("doctor", "--json").stdout)} == {"ok", "unknown"}
    assert "must be owner" in pgcron("disable", "--force", code=3).stderr
    assert "--force" in pgcron("disable", "--database", server.url, code=2).stderr
    pgcron("disable", "--database", server.url, "--force")
    assert "pg_cron is not installed" in pgcron("sync", code=2).stderr
    assert "CREATE EXTENSION pg_cron;" in pgcron("doctor", code=1).stdout
    pgcron("enable", "--database", server.url)
    assert server.jobs() == []


def test_a_database_that_is_not_given_or_not_there(tmp_path):
    pytest.importorskip("psycopg")
    assert "--database" in pgcron("doctor", code=2).stderr
    assert "DATABASE_URL" in pgcron("doctor", "--help").stdout
    error = pgcron("doctor", "--database", f"postgresql://app:hunter2@/db?host={tmp_path}", code=3).stderr
    assert "connection" in error
    assert "hunter2" not in error


def test_generate_for_alembic():
    pytest.importorskip("alembic.config").main(["init", "migrations"])
    _, migration = pgcron("generate", "purge", "--alembic").stdout.splitlines()
    assert "op.create_cron_job('purge', version=1)" in Path(migration).read_text()
    Path("alembic.ini").rename("other.ini")
    _, migration = pgcron("generate", "purge", "--drop", "--alembic-config", "other.ini").stdout.splitlines()
    assert "op.drop_cron_job('purge', revert_to_version=1)" in Path(migration).read_text()


def test_generate_for_django():
    pytest.importorskip("django")
    Path("shop").mkdir()
    Path("shop/__init__.py").touch()
    Path("settings.py").write_text("INSTALLED_APPS = ['shop']")
    generate, settings = ("generate", "purge", "--django"), {"DJANGO_SETTINGS_MODULE": "settings"}
    assert "Error: set DJANGO_SETTINGS_MODULE" in spawn(*generate, "shop").stderr
    assert "Error: No installed app" in spawn(*generate, "shp", **settings).stderr
    assert list(map(Path, spawn(*generate, "shop", **settings).stdout.splitlines())) == [
        Path("db/cron/purge_v01.sql"),
        Path("shop/migrations/0001_create_cron_job_purge.py"),
    ]


def test_definitions_run_locally_in_the_zone_that_is_asked_for():
    write()
    store = ("--store", "sqlite:///store.db")
    pytest.importorskip("sqlalchemy")
    result = ontick(
        "run", "db/cron", "--database", "${NO_SUCH_URL}", "-z", "Asia/Tokyo", "--for", "1ms", *store
    )
    assert "warning: db/cron: the database URL uses ${NO_SUCH_URL}, which is not set" in result.stderr
    (job,) = data("jobs", "list", *store)
    assert job["next_run"].endswith("T03:00:00+09:00")
