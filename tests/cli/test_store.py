import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from ontick import JobConfig, Scheduler
from ontick.cli import main
from ontick.store import db_version
from tests.cli.support import data, ontick, running
from tests.support import wait_until


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path / 'jobs.db'}"


def test_jobs_are_added_paused_resumed_and_removed(store):
    env = {"ONTICK_STORE": store}
    add = ("jobs", "add", "a", "0 3 * * *", "--command", "login --password hunter2", "-z", "Asia/Tokyo")
    assert "--allow-stored-commands" in ontick(*add, env=env).stderr
    assert "pass --replace" in ontick(*add, env=env, code=2).stderr
    ontick("jobs", "pause", "a", env=env)
    ontick(*add, "--replace", "--queue", "night", env=env)
    assert ontick("jobs", "list", env=env).stdout.splitlines() == [
        "NAME  SCHEDULE   TIME ZONE   STATE   NEXT RUN  QUEUE  PRIORITY  TICK   LAST OUTCOME",
        "a     0 3 * * *  Asia/Tokyo  paused  -         night  100       login  -",
    ]
    ontick("jobs", "resume", "a", env=env)
    (job,) = data("jobs", "list", env=env)
    assert (job["state"], job["next_run"][10:]) == ("orphaned", "T03:00:00+09:00")
    assert "no job named 'b'" in ontick("history", "b", env=env, code=2).stderr
    ontick("jobs", "remove", "a", env=env)
    assert data("jobs", "list", env=env) == []


@pytest.mark.parametrize("kind", ["store", "postgres_url"])
def test_a_triggered_job_runs_in_another_process_and_shows_in_history(request, tmp_path, kind):
    at = ("--store", request.getfixturevalue(kind))
    ontick("jobs", "add", "bad", "@yearly", "--command", "exit 3", "--shell", *at)
    with running(tmp_path, *at, "--allow-stored-commands") as run:
        ontick("jobs", "trigger", "bad", *at)
        run.wait_for("bad", "failed")
        (record,) = wait_until(lambda: data("history", "bad", *at))
    assert record["outcome"] == "failed"
    assert record["duration"] > 0
    assert "exited with code 3" in record["error"]
    heading, row = ontick("history", *at).stdout.splitlines()
    assert row.index("failed") == heading.index("OUTCOME")
    assert row.split()[0] == record["id"]
    assert data("jobs", "list", *at)[0]["last_outcome"] == "failed"


def test_a_crontab_runs_under_a_store(tmp_path, store):
    (tmp_path / "crontab").write_text("# name: boot\n@reboot echo up\n# name: beat\n* * * * * * echo beat\n")
    with running(tmp_path, "crontab", "--store", store) as run:
        run.wait_for("boot", "up")
        run.wait_for("beat", "succeeded")
        jobs = data("jobs", "list", "--store", store)
    listed = [(job["name"], job["schedule"], job["state"]) for job in jobs]
    assert listed == [("beat", "* * * * * *", "active"), ("boot", "@reboot", "active")]


def test_migrate_asks_before_it_deletes(store):
    env = {"ONTICK_STORE": store}
    assert "no ontick store" in ontick("jobs", "list", env=env, code=2).stderr
    assert ontick("migrate", env=env).stdout == "The store went from version 0 to 3.\n"
    assert "deletes every job" in ontick("migrate", "--version", 0, env=env, code=1).stderr
    assert ontick("migrate", env=env).stdout == "The store is at version 3.\n"
    assert ontick("migrate", "--version", 0, "--yes", env=env).stdout.endswith("from version 3 to 0.\n")


def test_a_store_that_cannot_be_reached_has_an_exit_code_of_its_own(tmp_path):
    assert "unable to open" in ontick("history", "--store", f"sqlite:///{tmp_path}/no/jobs.db", code=3).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "give one of"),
        (["--task", "a", "--command", "b"], "give one of"),
        (["--sql", "VACUUM"], "go together"),
        (["--task", "a", "--payload", "{a: 1}"], "not JSON"),
    ],
)
def test_add_needs_one_whole_tick(store, options, cause):
    assert cause in ontick("jobs", "add", "a", "@daily", *options, "--store", store, code=2).stderr


@pytest.mark.parametrize("command", ["run", "check", "agenda", "history", "jobs list", "jobs pause", "next"])
def test_a_url_in_the_wrong_place_keeps_its_password(store, tmp_path, command):
    env = {"ONTICK_STORE": store}
    if command in ("history", "jobs pause"):
        ontick("migrate", env=env)
    result = ontick(*command.split(), f"postgresql://app:hunter2@/shop?host={tmp_path}\\db", env=env, code=2)
    assert "hunter2" not in result.stdout + result.stderr


def test_jobs_are_listed_a_page_at_a_time(store):
    scheduler = Scheduler(store=store)
    for name in ("a-1", "A-2", "a-3", "b_1"):
        scheduler.register(JobConfig("@daily", name=name, task="report"))
    scheduler.pause("a-3")
    at = ("--store", store)
    first = ontick("jobs", "list", "a-", "--limit", 2, *at)
    assert [line.split()[0] for line in first.stdout.splitlines()] == ["NAME", "a-1", "A-2"]
    assert first.stderr.endswith("--offset 2\n")
    assert [job["name"] for job in data("jobs", "list", "a-", "--offset", 2, *at)] == ["a-3"]
    assert [job["name"] for job in data("jobs", "list", "--state", "paused", *at)] == ["a-3"]


def test_add_takes_the_options_for_running(store):
    options = ("--concurrency", 3, "--lock", "db", "--isolate", "--ping-url", "${PING}")
    ontick("jobs", "add", "a", "@daily", "--task", "report", *options, "--store", store)
    config = Scheduler(store=store).get("a").config
    assert (config.concurrency, config.lock, config.isolate, config.ping_url) == (3, "db", True, "${PING}")


def test_a_namespace_keeps_apps_apart(tmp_path, store):
    shop = {"ONTICK_STORE": store, "ONTICK_NAMESPACE": "shop"}
    ontick("migrate", "--namespace", "blog", env=shop)
    assert "check the URL and the namespace" in ontick("ps", env=shop, code=2).stderr
    (tmp_path / "crontab").write_text("# name: boot\n@reboot echo up\n")
    with running(tmp_path, "crontab", "--store", store, "--namespace", "shop"):
        wait_until(lambda: Scheduler(store=store, namespace="shop").history("boot"))
    assert [run["job"] for run in data("history", env=shop)] == ["boot"]
    assert data("history", "--namespace", "blog", env=shop) == []


@pytest.mark.parametrize("command", ["jobs list", "history", "jobs add a @daily --task report"])
def test_only_migrate_upgrades_an_older_store(store, tmp_path, command):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
        connection.executescript((Path(__file__).parents[1] / "store" / "format-1.sqlite.sql").read_text())
    assert "`ontick migrate`" in ontick(*command.split(), "--store", store, code=2).stderr
    assert db_version(store) == 1


def test_a_program_can_give_the_commands_its_own_scheduler(store):
    scheduler = Scheduler(store=store, namespace="shop")
    scheduler.register(JobConfig("@daily", name="a", task="report"))
    invoke = CliRunner(env={"ONTICK_STORE": "sqlite:///elsewhere/jobs.db"}).invoke
    assert invoke(main, ["jobs", "pause", "a"], obj=scheduler).output == "Paused a\n"
    assert scheduler.get("a").is_paused
    assert "no ontick store" in invoke(main, ["ps", "--store", store], obj=scheduler).output
    assert "give --store" in invoke(main, ["ps"], env={"ONTICK_STORE": None}).output
