import re
import signal
import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from ontick import Scheduler
from tests.cli.support import EXAMPLES, ontick, running
from tests.support import wait_until

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a POSIX shell")

# It ends when the file `go` appears, or after a minute should a test fail.
SLOW = """# name: slow
@reboot echo begun; for i in $(seq 1200); do [ -e go ] && break; sleep .05; done; echo ended
"""
APP = """
import asyncio, logging, sys
from ontick import Scheduler, ShellCommand

scheduler = Scheduler()
soon = {"run_on_init": True}

@scheduler.job("@yearly", **soon)
def talk():
    print("one\\ntwo", end="")
    print("aside", file=sys.stderr)
    logging.getLogger("app").warning("careful")

@scheduler.job("@yearly", **soon)
async def wait():
    await asyncio.sleep(0)
    print("awake")

@scheduler.job("@yearly", **soon)
def fail():
    raise KeyError("gone")

scheduler.add("@yearly", ShellCommand("echo child", shell=True), name="command", **soon)
scheduler.add("@yearly", lambda: print("sent"), name="mail", queue="mail", **soon)
"""


def test_the_example_runs_a_function_a_command_and_sql_and_ends(tmp_path):
    result = ontick("run", EXAMPLES / "jobs.toml", "--for", "5s", cwd=tmp_path)
    assert re.search(r"^[\d: -]{20}show-payload   \| 'Hello from a function'$", result.stdout, re.MULTILINE)
    assert "greet          | Hello from the shell\n" in result.stdout
    assert re.search(r"purge-sessions : succeeded in \w+, 1 row\n", result.stderr)
    assert not list(tmp_path.iterdir())


def test_a_function_is_found_beside_its_job_file(tmp_path):
    (tmp_path / "tasks.py").write_text("async def greet(who):\n    print('Hello,', who)\n")
    (tmp_path / "jobs.toml").write_text("""
        [[jobs]]
        cron_time = "@every 100ms"
        on_tick.function = "tasks:greet"
        payload.who = "Ada"
    """)
    stdout = ontick("run", tmp_path / "jobs.toml", "--for", "1s").stdout
    assert re.search(r"greet-\w{8} \| Hello, Ada", stdout)


def test_every_line_from_a_scheduler_in_code_carries_its_job(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with running(tmp_path, "app:scheduler") as run:
        assert run.wait_for("talk", "succeeded")["outcome"] == "succeeded"
        assert [
            (each["message"], each.get("stream") or each["level"]) for each in run.records("talk")[:-1]
        ] == [
            ("started", "info"),
            ("one", "stdout"),
            ("aside", "stderr"),
            ("careful", "warning"),
            ("two", "stdout"),
        ]
        run.wait_for("wait", "awake")
        run.wait_for("command", "child")
        failure = run.wait_for("fail", "failed")
    assert failure["error"] == "KeyError: 'gone'"
    assert re.findall(r"line \d+, in (\w+)", failure["traceback"]) == ["fail"]


KEPT = """
import logging, sys
from ontick import Scheduler
from ontick.masking import remember

logging.basicConfig(level="INFO")  # its handler writes to the stream that prints go to
remember("first-line-of-a-key\\nsecond-line-of-a-key")
scheduler = Scheduler(store="sqlite:///jobs.db", keep_output=%s)

@scheduler.job("@yearly", run_on_init=True)
def talk():
    print("one", "postgresql://app:hunter2@db/shop")
    logging.getLogger("app").warning("careful")
    print("first-line-of-a-key\\nsecond-line-of-a-key", file=sys.stderr)
"""


@pytest.mark.parametrize("keep", [True, False])
def test_a_functions_prints_and_log_records_are_kept_once_and_masked(tmp_path, keep):
    (tmp_path / "app.py").write_text(KEPT % keep)
    scheduler = Scheduler(store=f"sqlite:///{tmp_path}/jobs.db")
    with running(tmp_path, "app:scheduler") as run:
        [record] = wait_until(scheduler.history, timeout=40)
        assert run.wait_for("talk", "succeeded")["run_id"] == record.id
    assert record.output == "one postgresql://app:***@db/shop\nWARNING app: careful\n***\n" * keep
    assert not re.search("hunter2|line-of-a-key", (tmp_path / "log").read_text())


def test_a_secret_in_a_log_record_or_a_traceback_is_masked(tmp_path):
    leaky = APP.replace('"gone"', '"token=hunter2"').replace('"careful"', '"careful, password=hunter2"')
    (tmp_path / "app.py").write_text(leaky)
    with running(tmp_path, "app:scheduler") as run:
        assert run.wait_for("fail", "failed")["error"] == "KeyError: 'token=***'"
        run.wait_for("talk", "careful, password=***")
    assert "hunter2" not in (tmp_path / "log").read_text()


def test_queues_and_workers_are_laid_over_a_scheduler_in_code(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    result = ontick(
        "run", "app:scheduler", "--queue", "mail", "--worker-count", 1, "--for", "1s", "-q", cwd=tmp_path
    )
    assert [line[20:] for line in (result.stdout + result.stderr).splitlines()] == ["mail    | sent"]
    refused = ontick("run", "app:scheduler", "--worker-priorities", "10,30", cwd=tmp_path, code=2)
    assert "no worker would take job 'talk'" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give a TARGET"),
        (["missing"], "missing cannot be read"),
        (["broken"], "broken:1: invalid minute field"),
        (["system"], "'root' looks like a user column"),
        (["sound", "--for", "5"], "--for must be"),
        (["sound", "--worker-priorities", "10,all"], "10,30,any"),
        (["sound", "--worker-priorities", "10"], "no worker would take"),
        (["sound", "--database", "sqlite:///a.db"], "--database is for"),
        (["db/purge_v01.sql", "--database", "sqlite://"], "name the directory of pg_cron definitions, db,"),
        (["app.py"], "such as app:scheduler"),
        (["app:scheduler"], "ZeroDivisionError: division by zero (%s:1)"),
        (["sound", "--once", "echo"], "--for cannot be given with --once"),
        (["os:sep"], "is a str, not a Scheduler"),
        (["app:scheduler", "--store", "sqlite:///a.db"], "--store cannot be given"),
    ],
)
def test_what_cannot_run_ends_the_command(tmp_path, arguments, cause):
    files = {
        "sound": "@daily echo",
        "broken": "61 * * * * a",
        "system": "@daily root echo",
        "app.py": "1 / 0",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    stderr = ontick("run", "--for", "5s", *arguments, cwd=tmp_path, code=2).stderr
    assert cause.replace("%s", str(tmp_path / "app.py")) in stderr


@posix
def test_each_failed_run_has_an_end_though_its_error_is_logged_once(tmp_path):
    (tmp_path / "crontab").write_text("# name: bad\n@every 100ms exit 3\n")
    with running(tmp_path, "crontab") as run:
        ends = wait_until(lambda: run.records("bad", "ended in")[2:], timeout=40)
        run.wait_for("bad", "failed")
        assert len(run.records("bad", "failed")) == 1
    assert (ends[0]["outcome"], ends[0]["error"]) == ("failed", "CommandError: exit exited with code 3")


@posix
def test_a_failure_is_reported_and_mailto_is_not_acted_on(tmp_path):
    (tmp_path / "crontab").write_text("MAILTO=ops\n# name: bad\n@reboot echo why >&2; exit 3\n")
    with running(tmp_path, "crontab") as run:
        failure = run.wait_for("bad", "failed")
        assert (failure["level"], failure["error"]) == ("error", "CommandError: echo exited with code 3: why")
        assert run.wait_for("bad", "why")["stream"] == "stderr"
        assert run.records(None, "crontab:1: MAILTO is not acted on")


@posix
def test_edits_are_followed_without_touching_a_running_job(tmp_path):
    crontab = tmp_path / "crontab"
    crontab.write_text(SLOW)
    with running(tmp_path, "crontab") as run:
        run.wait_for("slow", "begun")
        crontab.write_text(f"{SLOW}# name: new\n@every 100ms echo one\n")
        run.wait_for("new", "one")
        crontab.write_text(f"{SLOW}# name: new\n@every soon echo two\n")
        run.process.send_signal(signal.SIGHUP)
        run.wait_for(None, "The jobs stay as they are")
        count = len(run.records("new", "one"))
        wait_until(lambda: len(run.records("new", "one")) > count)
        (tmp_path / "go").touch()
        run.wait_for("slow", "succeeded")
        assert len(run.records("slow", "begun")) == 1


@posix
def test_sighup_reloads_without_waiting_for_a_poll(tmp_path):
    (tmp_path / "crontab").write_text("# name: old\n@reboot echo up\n")
    (tmp_path / "app.py").write_text(
        "from ontick import Scheduler\n"
        "from ontick.config import crontab, sync\n"
        "sync.POLL_EVERY = 3600\n"
        "scheduler = Scheduler(config_provider=crontab.CrontabProvider('crontab'))\n"
    )
    with running(tmp_path, "app:scheduler") as run:
        run.wait_for("old", "up")
        (tmp_path / "crontab").write_text("@yearly echo new\n")
        run.process.send_signal(signal.SIGHUP)
        assert run.wait_for(None, "Reloaded")["message"] == "Reloaded crontab: 1 added, 0 changed, 1 removed"


@posix
@pytest.mark.parametrize("overlap", [False, True])
def test_a_job_overlaps_itself_only_when_told_to(tmp_path, overlap):
    (tmp_path / "crontab").write_text(SLOW.replace("@reboot", "@every 300ms"))
    with running(tmp_path, "crontab", *["--overlap"] * overlap) as run:
        wait_until(lambda: run.records("slow", "overlapped") or len(run.records("slow", "begun")) > 1)
        assert bool(run.records("slow", "overlapped")) is not overlap
        (tmp_path / "go").touch()


@posix
@pytest.mark.parametrize("again", [False, True])
def test_sigterm_lets_a_tick_finish_and_a_second_cancels_it(tmp_path, again):
    (tmp_path / "crontab").write_text(SLOW)
    with running(tmp_path, "crontab") as run:
        run.wait_for("slow", "begun")
        run.process.terminate()
        run.wait_for(None, "stopping")
        run.process.terminate() if again else (tmp_path / "go").touch()
        assert run.process.wait(30) == 0
        assert run.records("slow")[-1]["outcome"] == ("cancelled" if again else "succeeded")


# Where no PID namespace can be had, the kernel is asked to give this process its orphans, as it would PID 1.
AS_PID_1 = """
import ctypes, os, runpy, sys
assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0  # PR_SET_CHILD_SUBREAPER
first, getpid = os.getpid(), os.getpid
os.getpid = lambda: 1 if getpid() == first else getpid()
sys.argv = sys.argv[3:]
runpy.run_module("ontick", run_name="__main__")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_as_pid_1_it_buries_orphans_and_passes_sigterm_on(tmp_path):
    prefix = [sys.executable, "-c", AS_PID_1]
    (tmp_path / "crontab").write_text(
        f"{SLOW}# name: parent\n@reboot sleep 60 >&- 2>&- & echo pid $!; exit 3\n"
    )
    with running(tmp_path, "crontab", prefix=prefix) as run:
        try:
            assert "code 3" in run.wait_for("parent", "failed")["error"]
            orphan = psutil.Process(int(run.wait_for("parent", "pid")["message"].split()[1]))
            assert orphan.ppid() == run.process.pid
            orphan.kill()
            wait_until(lambda: not psutil.pid_exists(orphan.pid))
            run.wait_for("slow", "begun")
        finally:
            run.process.terminate()
        run.wait_for(None, "stopping")
        (tmp_path / "go").touch()
        assert run.process.wait(30) == 0
        assert run.records("slow", "ended")


def test_pg_cron_definitions_run_on_a_database(tmp_path):
    pytest.importorskip("sqlglot")
    definition = "SELECT cron.schedule('log', '1 second', $$CREATE TABLE IF NOT EXISTS {} (a int)$$)"
    (tmp_path / "log_v01.sql").write_text(definition.format("one"))
    assert "needs --database" in ontick("run", tmp_path, code=2).stderr
    with running(tmp_path, ".", "--database", "sqlite:///app.db") as run:
        run.wait_for("log", "succeeded")
        (tmp_path / "log_v02.sql").write_text(definition.format("two"))
        with closing(sqlite3.connect(tmp_path / "app.db")) as database:
            tables = "SELECT name FROM sqlite_master"
            wait_until(lambda: database.execute(tables).fetchall() == [("one",), ("two",)])
