"""Stores, SQL, the command and the dashboard."""

import json
import mimetypes
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from ontick import Scheduler, SqlCommand
from ontick.dashboard.server import Server
from tests.support import wait_until
from tests.windows.support import ONTICK, PATIENCE, console, script, wait_for_pid

JOBS = """
[[jobs]]
name = "greet"
cron_time = "* * * * * *"
on_tick = "cmd /c echo hello"
"""


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'jobs.db'}"
    return request.getfixturevalue("postgres_url")


def ontick(*arguments):
    result = subprocess.run([ONTICK, *arguments], capture_output=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode(errors="replace")


def new_browser():
    return build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))


@pytest.mark.parametrize("form", ["backslashes", "slashes", "relative", "variable"])
def test_a_sqlite_url_takes_a_path_as_windows_writes_it(tmp_path, monkeypatch, form):
    file = tmp_path / "Program Data (é漢)" / "jobs.db"
    file.parent.mkdir()
    assert file.drive
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATA", str(file.parent))
    paths = {
        "backslashes": file,
        "slashes": file.as_posix(),
        "relative": file.relative_to(tmp_path),
        "variable": r"${DATA}\jobs.db",
    }
    url = f"sqlite:///{paths[form]}"
    scheduler = Scheduler(store=url)
    with closing(sqlite3.connect(file)) as connection:
        scheduler.enqueue("mail", {"to": 1})
        with connection:
            scheduler.enqueue("mail", {"to": 2}, connection=connection)
        SqlCommand("CREATE TABLE notes AS SELECT 7", url)()
        assert connection.execute("SELECT * FROM notes").fetchall() == [(7,)]
    assert sorted(run.payload["to"] for run in Scheduler(store=f"sqlite:///{file}").in_progress()) == [1, 2]


def test_two_processes_run_each_run_once(tmp_path, store):
    source = f"""
        import os, time
        from pathlib import Path
        from ontick import Scheduler
        scheduler = Scheduler(store={store!r})

        @scheduler.task("work", concurrency=2)
        def work(number):
            Path(f"done-{{number}}-{{time.time_ns()}}-{{os.getpid()}}").touch()

        scheduler.run()
    """
    scheduler = Scheduler(store=store)
    scheduler.enqueue("work", {"number": 0})
    with script(tmp_path, source) as first, console(tmp_path, *first.process.args) as second:
        wait_until(lambda: len(scheduler.processes()) == 2, PATIENCE)
        scheduler.enqueue_many("work", [{"number": number} for number in range(1, 50)])
        wait_until(lambda: not scheduler.in_progress(), PATIENCE)
        for worker in (first, second):
            worker.press_ctrl_c()
            assert worker.exit_code() == 0
    assert sorted(int(file.name.split("-")[1]) for file in tmp_path.glob("done-*")) == list(range(50))
    assert [run.outcome for run in scheduler.history(limit=100)] == ["succeeded"] * 50


def test_a_run_outlives_a_process_that_is_killed(tmp_path, store):
    source = f"""
        import os, time
        from pathlib import Path
        from ontick import Scheduler
        scheduler = Scheduler(store={store!r}, lease="3s")

        @scheduler.task("work")
        def work():
            Path("worker").write_text(str(os.getpid()))
            time.sleep(600)

        scheduler.run()
    """
    scheduler = Scheduler(store=store)
    scheduler.task("work")(lambda: "again")
    run = scheduler.enqueue("work")
    with script(tmp_path, source):
        os.kill(wait_for_pid(tmp_path / "worker"), 9)
    with scheduler:
        wait_until(lambda: scheduler.get_run(run.id).result == "again", PATIENCE)


def test_a_store_keeps_dates_beyond_the_c_library(store):
    far = datetime(9000, 1, 1, tzinfo=UTC)
    scheduler = Scheduler(store=store)
    scheduler.add("@daily", print, name="daily", start_at=datetime(1960, 1, 1, tzinfo=UTC), end_at=far)
    run = scheduler.enqueue("work", at=far)
    with scheduler:
        assert scheduler.get_run(run.id).scheduled_at == far
        assert scheduler.backfill("daily", "1965-01-01", "1965-01-03", dry_run=True)[0].year == 1965


def test_a_time_limit_ends_a_statement_on_postgresql(postgres_url):
    sleep = SqlCommand("SELECT pg_sleep(600)", postgres_url)
    with Scheduler() as scheduler:
        scheduler.add("@yearly", sleep, time_limit="1s", run_on_init=True)
        assert wait_until(scheduler.history, PATIENCE)[0].outcome == "timed_out"
        wait_until(lambda: not scheduler.in_progress(), PATIENCE)


def test_the_command_lists_runs_of_any_year():
    assert "1960-03-01" in ontick("next", "@monthly", "--after", "1960-02-10", "-z", "Europe/Paris")


def test_the_command_takes_a_schedule_for_no_pattern_of_file_names(tmp_path, monkeypatch):
    (tmp_path / "New Text Document - Copy.txt").touch()
    monkeypatch.chdir(tmp_path)
    assert "every minute" in ontick("next", "* * * * *").lower()


def test_the_dashboards_script_has_its_type_whatever_the_registry_says():
    mimetypes.add_type("text/plain", ".js")
    server, browser = Server(Scheduler(), "127.0.0.1", 0), new_browser()
    with server.in_background():
        browser.open(server.link).close()
        with browser.open(server.link.partition("?")[0] + "static/script.js") as response:
            assert response.headers.get_content_type() == "text/javascript"


def test_the_dashboard_and_the_command_show_a_running_job_file(tmp_path):
    (tmp_path / "jobs.toml").write_text(JOBS, encoding="utf-8-sig")
    store = ("--store", f"sqlite:///{tmp_path / 'jobs.db'}")
    browser = new_browser()

    def page(url):
        with browser.open(url, timeout=PATIENCE) as response:
            return response.read().decode()

    with console(tmp_path, ONTICK, "run", "jobs.toml", *store, "--dashboard", "--dashboard-port", "0") as app:
        app.wait_for("succeeded")
        link = re.search(r"(http://\S+/)\?token=\S+", app.text)
        assert "greet" in page(link[0])
        assert "succeeded" in page(f"{link[1]}job?name=greet")
        history = json.loads(ontick("history", "greet", "--outcome", "succeeded", "--json", *store))
        assert "hello" in page(f"{link[1]}run?id={history[0]['id']}")
        assert "greet" in ontick("jobs", "list", *store)
        app.press_ctrl_c()
        assert app.exit_code() == 0
        assert "Traceback" not in app.text
