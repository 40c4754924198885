"""The commands of the pages on deploying, backups and reloading, run as they are written."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

from ontick import JobConfig, Scheduler
from tests.cli.support import environment
from tests.support import wait_until
from tests.test_docs_commands import blocks

SCRIPTS = sysconfig.get_path("scripts")
APP = """
from ontick import Scheduler
scheduler = Scheduler(store="sqlite:///jobs.db")
scheduler.add("* * * * * *", lambda: print("first version"), name="beat")
"""


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", SCRIPTS, prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # `ontick health` then sees only this test's processes.
    Path("app.py").write_text(APP)


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")


def block_with(text, page="docs/database.md"):
    [block] = [each for each in blocks(page, "sh") if text in each]
    return block


def shell(script, **variables):
    subprocess.run(["sh", "-ec", script], env=environment(**variables), check=True, timeout=100)


@contextmanager
def serving(command):
    """Runs a worker until it has ticked, and at the end stops it as a supervisor would."""
    log = Path("log")
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=environment()) as process,
    ):
        try:
            wait_until(lambda: "first version" in log.read_text(), timeout=60)
            yield log
        finally:
            process.terminate()
    assert process.returncode == 0


def test_the_unit_is_valid_and_its_command_runs():
    need("systemd-analyze")
    [text] = blocks("docs/deploying.md", "ini")
    Path("jobs.service").write_text(text.replace("/srv/app/.venv/bin", SCRIPTS))
    verified = subprocess.run(["systemd-analyze", "verify", "./jobs.service"], capture_output=True, text=True)
    assert verified.returncode == 0
    assert "jobs.service" not in verified.stderr  # An unknown setting is only a warning.

    unit = configparser.ConfigParser()
    unit.read("jobs.service")
    with serving(shlex.split(unit["Service"]["ExecStart"])):
        pass


def test_the_containers_probes_pass_only_while_it_runs():
    yaml = pytest.importorskip("yaml")
    [dockerfile] = blocks("docs/deploying.md", "dockerfile")
    command, check = map(json.loads, re.findall(r"CMD (.*)", dockerfile))
    [manifest] = blocks("docs/deploying.md", "yaml")
    [container] = yaml.safe_load(manifest)["spec"]["template"]["spec"]["containers"]
    assert container["livenessProbe"]["exec"]["command"] == check

    with serving(command):
        wait_until(lambda: subprocess.call(check) == 0, timeout=60)
    assert subprocess.call(check) == 1


def test_saving_a_module_restarts_the_worker():
    need("watchfiles")
    with serving(shlex.split(block_with("watchfiles", "docs/recipes.md"))) as log:
        Path("app.py").write_text(APP.replace("first", "second"))
        wait_until(lambda: "second version" in log.read_text(), timeout=60)


def fill(url):
    scheduler = Scheduler(store=url)
    scheduler.register(JobConfig("@daily", name="report", task="send"))
    scheduler.pause("report")
    return scheduler, scheduler.enqueue("send")


def holds_only(url, run):
    scheduler = Scheduler(store=url)
    return scheduler.get("report").is_paused and scheduler.in_progress() == [run]


def test_a_sqlite_store_that_is_in_use_is_backed_up_and_restored():
    need("sqlite3")
    scheduler, before = fill("sqlite:///jobs.db")
    shell(block_with(".backup"))
    after = scheduler.enqueue("send")
    shell(block_with(".restore"))
    assert holds_only("sqlite:///jobs.db", before)
    assert scheduler.enqueue("send").id not in (before.id, after.id)


def test_a_postgres_store_is_backed_up_and_restored(postgres_url):
    need("pg_dump")
    dump, restore = block_with("pg_dump").splitlines()
    scheduler, before = fill(postgres_url)
    shell(dump, DATABASE_URL=postgres_url)
    after = scheduler.enqueue("send")
    shell(restore, DATABASE_URL=postgres_url)
    assert holds_only(postgres_url, before)
    assert Scheduler(store=postgres_url).enqueue("send").id not in (before.id, after.id)


def test_a_store_moves_to_postgres(postgres_url):
    _, run = fill("sqlite:///jobs.db")
    shell(block_with("--copy-from"), DATABASE_URL=postgres_url)
    assert holds_only(postgres_url, run)
