"""A Django project run through its own commands, whose migrations are the generator's."""

import contextlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.pgcron.support import AWKWARD, python, write

pytest.importorskip("django")

V1 = ("purge", "0 3 * * *", "SELECT 1")
V2 = ("purge", "0 4 * * *", AWKWARD)
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "test.db"}

GENERATE = """
from ontick.pgcron import generate
for drop in False, False, True:
    generate("purge", django="shop", drop=drop)
"""
MIGRATE_IN_TURN = """
import json, sys
from django.core.management import execute_from_command_line
from django.db import connection
for target in sys.argv[1:]:
    execute_from_command_line(["manage.py", "migrate", "shop", target, "-v0"])
    cursor = connection.cursor()
    cursor.execute("SELECT jobname, schedule, command FROM cron.job")
    print(json.dumps(cursor.fetchone()))
"""


def configure(database, **more):
    settings = {"INSTALLED_APPS": ["shop"], "BASE_DIR": str(Path.cwd()), "DATABASES": {"default": database}}
    Path("settings.py").write_text(
        "".join(f"{key} = {value!r}\n" for key, value in (settings | more).items())
    )


def run(*args, cwd=None):
    environment = {
        "DJANGO_SETTINGS_MODULE": "settings",
        "PYTHONPATH": os.pathsep.join([str(Path.cwd()), *sys.path]),
    }
    return python(*args, cwd=cwd, env=os.environ | environment)


def manage(*args):
    return run("-B", "-m", "django", *args)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("django")
    with contextlib.chdir(directory):
        Path("shop").mkdir()
        Path("shop/__init__.py").touch()
        configure(SQLITE)
        assert run("-B", "-c", GENERATE).stderr == ""
        write()
        write("purge", 2, *V2[1:])
    return directory


@pytest.fixture(autouse=True)
def shop(project, generated):
    shutil.copytree(generated, project, dirs_exist_ok=True)
    configure(SQLITE)


@pytest.fixture
def postgres(server):
    host = str(server.cluster.directory)
    configure(
        {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres", "HOST": host}
    )
    yield server
    server.execute("DROP TABLE IF EXISTS django_migrations")


def test_up_and_down(postgres):
    assert sorted(path.stem for path in Path("shop/migrations").glob("0*")) == [
        "0001_create_cron_job_purge",
        "0002_update_cron_job_purge_to_version_2",
        "0003_drop_cron_job_purge",
    ]
    result = run("-c", MIGRATE_IN_TURN, "0002", "0003", "0002", "0001", "zero", cwd="shop")
    assert result.stderr == ""
    assert result.stdout.splitlines() == list(map(json.dumps, [V2, None, V2, V1, None]))


def test_a_written_migration_keeps_every_argument():
    script = "from ontick.pgcron import generate; generate('purge', django='shop')"
    assert run("-B", "-c", script).stderr == ""
    assert "version=4," in Path("shop/migrations/0004_create_cron_job_purge.py").read_text()
    assert manage("squashmigrations", "shop", "0004", "--no-input").returncode == 0
    [squashed] = Path("shop/migrations").glob("*squashed*.py")
    assert re.findall(r"\w*version=\d", squashed.read_text()) == [
        *("version=1", "version=2", "revert_to_version=1", "revert_to_version=2", "version=4")
    ]


def test_undoing_an_import_leaves_the_jobs(postgres):
    postgres.execute("SELECT cron.schedule(name, '@daily', 'SELECT 1') FROM unnest('{a, b}'::text[]) name")
    before = postgres.jobs()
    result = run("-B", "-m", "ontick", "pgcron", "import", "--django", "shop", "--database", postgres.url)
    assert Path(result.stdout.splitlines()[-1]).name == "0004_import_cron_jobs.py"
    postgres.execute("SELECT cron.unschedule('b')")
    assert run("-c", MIGRATE_IN_TURN, "0004", "zero").stderr == ""
    assert postgres.jobs() == before


def test_sqlmigrate_prints_and_does_not_apply(postgres):
    write(command=AWKWARD)
    script = manage("sqlmigrate", "shop", "0001").stdout
    assert postgres.jobs() == []
    assert postgres.psql(script).stderr == ""
    assert postgres.jobs() == [("purge", "0 3 * * *", AWKWARD)]


def test_a_failed_migration_takes_its_job_with_it(postgres):
    path = Path("shop/migrations/0001_create_cron_job_purge.py")
    start, _, end = path.read_text().rpartition("]")
    path.write_text(f"{start}migrations.RunSQL('SELECT 1 / 0')]{end}")
    assert "division by zero" in manage("migrate").stderr
    assert postgres.jobs() == []


def test_a_test_database_and_reversing_without_revert_to_version():
    path = Path("shop/migrations/0003_drop_cron_job_purge.py")
    path.write_text(path.read_text().replace("revert_to_version=2,", ""))
    forwards = manage("migrate")
    assert (forwards.returncode, forwards.stderr.count("pg_cron is not installed")) == (0, 3)
    backwards = manage("migrate", "shop", "0002")
    assert backwards.returncode == 1
    assert "DropCronJob('purge'), which has no revert_to_version, in shop.0003" in backwards.stderr


def test_a_definition_is_not_written_where_its_migration_would_not_look():
    script = "from ontick.pgcron import generate; generate('purge', 'jobs', django='shop')"
    assert "set ONTICK_PGCRON['directory']" in run("-c", script).stderr
    assert not Path("jobs").exists()


def test_a_name_stays_within_the_comment_that_sqlmigrate_prints():
    from ontick.pgcron.django import DropCronJob

    assert DropCronJob("a\nDROP TABLE b;").describe() == r"Drop cron job 'a\nDROP TABLE b;'"


def test_settings_and_routers_are_heeded():
    configure(SQLITE, ONTICK_PGCRON={"required": True})
    assert "CronError: pg_cron is not installed" in manage("migrate").stderr
    Path("routers.py").write_text(
        "class NoJobs:\n def allow_migrate(s, db, app, **hints): return not hints.get('cron_job')"
    )
    configure(SQLITE, ONTICK_PGCRON={"required": True}, DATABASE_ROUTERS=["routers.NoJobs"])
    assert manage("migrate").returncode == 0
