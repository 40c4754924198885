"""The app in a project that is not under test: settings, migrations, `manage.py ontick` and `atomic()`."""

import json
import re
from pathlib import Path

import pytest

from tests.support import run_python

TABLES = """
    from django.db import connections
    for alias in connections:
        names = connections[alias].introspection.table_names()
        print(alias, [name for name in names if name.endswith("_schema")])
"""
ATOMIC = """
    import asyncio, threading
    from django.db import connection, transaction
    from ontick import JobConfig

    def seen_by_others():
        found = []
        thread = threading.Thread(target=lambda: found.extend(scheduler.in_progress()))
        thread.start()
        thread.join()
        return len(found)

    for rolls_back in (True, False):
        with transaction.atomic():
            scheduler.enqueue("place")
            scheduler.register(JobConfig(name="weekly", cron_time="@weekly", task="place"))
            scheduler.trigger("weekly")
            print(len(scheduler.in_progress()), seen_by_others(), end=" ")
            transaction.set_rollback(rolls_back)
        print(seen_by_others(), bool(scheduler.get("weekly")))
    scheduler.enqueue("place", connection=connection)
    asyncio.run(scheduler.aenqueue("place"))
    print(seen_by_others())
"""
DATA_MIGRATION = """
from django.db import migrations
from ontick import JobConfig
from ontick.django import scheduler

class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial"), ("ontick", "0001_initial")]
    weekly = JobConfig("@weekly", name="weekly", task="place")
    operations = [migrations.RunPython(lambda *_: scheduler.register(Migration.weekly))]
"""
ATOMIC_PRINTS = "2 0 0 False\n2 0 2 True\n4\n"


def history(project):
    return json.loads(project.manage("ontick", "history", "--json"))


def test_calls_join_atomic(any_project):
    any_project.manage("migrate")
    assert any_project.script(ATOMIC) == ATOMIC_PRINTS


def test_psycopg2_is_enough(project, postgres_settings):
    pytest.importorskip("psycopg2")
    (project.directory / "psycopg.py").write_text("raise ModuleNotFoundError('psycopg')")
    project.configure(DATABASES={"default": postgres_settings})
    project.manage("migrate")
    assert project.script(ATOMIC) == ATOMIC_PRINTS
    assert project.script(run_until(4)) == "{'succeeded'}\n"


def run_until(count):
    return f"""
        import time
        with scheduler:
            while len(runs := scheduler.history()) < {count}:
                time.sleep(0.02)
        print({{str(run.outcome) for run in runs}})
    """


def test_the_tables_come_and_go_with_migrate(any_project):
    assert "run: manage.py migrate" in any_project.manage("ontick", "jobs", "list", code=3)
    any_project.manage("migrate")
    assert any_project.script(TABLES) == "default ['ontick_schema']\n"
    any_project.manage("migrate", "ontick", "zero")
    assert any_project.script(TABLES) == "default []\n"


def test_migrate_upgrades_the_store_of_an_older_release(project):
    dump = Path(__file__).parents[1] / "store" / "format-2.sqlite.sql"
    project.manage("migrate", "--fake", "ontick", "0001")
    project.script(f"""
        from pathlib import Path
        from django.db import connection
        from ontick.store import migrate
        migrate(connection, 0)
        connection.connection.executescript(Path({str(dump)!r}).read_text())
    """)
    assert "run: manage.py migrate" in project.manage("ontick", "jobs", "list", code=3)
    project.manage("migrate")
    assert "acme" in project.manage("ontick", "jobs", "list")


def test_djangos_own_commands_are_at_ease(project):
    project.manage("ontick", "migrate")
    project.manage("migrate")
    project.manage("makemigrations", "--check")
    assert "migrate ontick zero" in project.manage("ontick", "migrate", "--version", "0", code=1)
    assert "ontick's tables" in project.manage("sqlmigrate", "ontick", "0001")
    assert '"codename": "change_job"' in project.manage("dumpdata")


def test_the_last_migration_reaches_the_latest_version(project):
    assert project.script("""
        from django.db.migrations.loader import MigrationLoader
        from ontick.store import LATEST
        graph = MigrationLoader(None).graph
        print(graph.nodes[graph.leaf_nodes("ontick")[0]].operations[-1].after - LATEST)
    """) == "0\n"  # fmt: skip


def test_the_store_can_move_to_another_database_and_namespace(project):
    files = {alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": alias} for alias in ("default", "jobs")}
    project.configure(DATABASES=files, ONTICK={"DATABASE": "jobs"})
    project.manage("migrate")
    assert "migrate --database jobs" in project.manage("ontick", "history", code=3)
    project.manage("migrate", "--database", "jobs")
    project.configure(ONTICK={"DATABASE": "jobs", "NAMESPACE": "shop"})
    project.manage("ontick", "migrate")
    assert project.script(TABLES) == "default []\njobs ['ontick_schema', 'ontick_shop__schema']\n"


def test_the_store_uses_the_projects_role_and_schema(project, postgres_settings, postgres_url):
    import psycopg

    role = f"{postgres_settings['NAME']}_owner"
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role}; CREATE ROLE {role}_login LOGIN NOINHERIT IN ROLE {role}")
        admin.execute(f"CREATE SCHEMA shop AUTHORIZATION {role}")
    options = {"assume_role": role, "options": "-c search_path=shop", "server_side_binding": True}
    project.configure(
        DATABASES={"default": postgres_settings | {"USER": f"{role}_login", "OPTIONS": options}}
    )
    project.manage("migrate")
    assert project.script(ATOMIC) == ATOMIC_PRINTS
    assert project.script(run_until(4)) == "{'succeeded'}\n"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"WORKERS_COUNT": 2}, "did you mean 'WORKER_COUNT'"),
        ({"STORE": "sqlite:///jobs.db"}, "name one of DATABASES in 'DATABASE'"),
        ({"DATABASE": "defaults"}, "DATABASES has no 'defaults'"),
        ({"GRACE": "soon"}, "ONTICK: grace"),
        (["GRACE"], "must be a dict"),
    ],
)
def test_a_faulty_setting_is_refused_at_the_start(project, setting, message):
    project.configure(ONTICK=setting)
    assert re.search(f"ImproperlyConfigured: .*{message}", project.manage("check", code=1))


def test_manage_py_runs_and_steers_the_projects_jobs(any_project):
    any_project.manage("migrate")
    any_project.env["ONTICK_STORE"] = "sqlite:///some-other.db"
    any_project.manage("ontick", "jobs", "trigger", "greet", "--settings", "probe.settings")
    any_project.manage("ontick", "jobs", "trigger", "greet-apart")
    printed = any_project.manage("ontick", "run", "--for", "2s", "--worker-count", "2")
    assert re.search(r"greet +\| Hello, ada\n", printed)
    assert re.search(r"greet-apart +\| Hello, eve\n", printed)
    assert [run["outcome"] for run in history(any_project)] == ["succeeded"] * 2
    for name in ("greet", "greet-apart"):
        assert any_project.manage("ontick", "logs", name).count("Hello") == 1
    assert "did you mean 'greet'" in any_project.manage("ontick", "jobs", "pause", "great", code=2)


def test_the_ontick_command_sets_django_up(project):
    project.manage("migrate")
    project.manage("ontick", "enqueue", "place")
    project.python("-m", "ontick", "run", "shop.jobs:scheduler", "--for", "2s")
    assert [run["outcome"] for run in history(project)] == ["succeeded"]


@pytest.mark.parametrize("debug", [True, False])
def test_each_record_is_logged_once(project, debug):
    project.configure(DEBUG=debug, ALLOWED_HOSTS=["*"])
    project.manage("migrate")
    printed = project.script("""
        import logging, os
        os.dup2(1, 2)
        say = lambda: logging.getLogger("django.db").warning("a word from Django")
        scheduler.add("@yearly", say, name="say", run_on_init=True)
        django.core.management.call_command("ontick", "run", "--for", "2s")
    """)
    assert printed.count("a word from Django") == 1


def test_the_shell_has_the_projects_own_job_model(project):
    with (project.directory / "shop" / "models.py").open("a") as models:
        models.write("class Job(models.Model): pass\n")
    # Before 5.2, Django's shell imports no model.
    code = "from shop import models; print(globals().get('Job', models.Job) is models.Job)"
    assert project.manage("shell", "-v0", "-c", code) == "True\n"


def test_a_data_migration_can_register_a_job(any_project):
    (any_project.directory / "shop" / "migrations" / "0002_weekly.py").write_text(DATA_MIGRATION)
    any_project.manage("migrate")
    assert any_project.script("print(scheduler.get('weekly').name)") == "weekly\n"


def test_manage_py_lists_every_subcommand(project):
    own = project.python("-m", "ontick", "--help").partition("Commands:")[2]
    assert "history" in own
    for arguments in (["ontick", "--help"], ["help", "ontick"]):
        assert project.manage(*arguments).partition("Commands:")[2] == own


def test_gunicorns_hooks_import_nothing_that_gevent_must_patch_first():
    result = run_python(
        "import sys, ontick.django.gunicorn; print({'django', 'sqlalchemy'} & set(sys.modules))"
    )
    assert result.stdout == "set()\n"
