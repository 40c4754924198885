"""Ctrl-C, pressed at a real console."""

import sys

import psycopg
import pytest

from tests.support import wait_until
from tests.windows.functions import SLEEPER
from tests.windows.support import ONTICK, PATIENCE, console, script, wait_for_end, wait_for_pid

# Each of its ticks waits for the file `go`.
THREE_TICKS = """
    import os, sys, threading, time
    from pathlib import Path
    from ontick import Scheduler, ShellCommand

    def wait(name):
        Path(name).write_text(str(os.getpid()))
        while not Path("go").exists():
            time.sleep(0.05)

    def isolated():
        wait("isolated")

    def tell_of_the_stop():
        while scheduler.status().running:
            time.sleep(0.05)
        print("stopping")

    def function():
        threading.Thread(target=tell_of_the_stop).start()
        wait("function")

    if __name__ == "__main__":
        scheduler = Scheduler(grace="10m")
        command = ShellCommand(sys.executable, ["-c", "import app; app.wait('command')"])
        scheduler.add("@yearly", command, name="command", run_on_init=True)
        scheduler.add("@yearly", isolated, name="isolated", run_on_init=True, isolate=True)
        scheduler.add("@yearly", function, name="function", run_on_init=True)
        scheduler.run()
        print("ended:", *sorted(str(run.outcome) for run in scheduler.history()))
"""


def press_once_all_run(app, directory):
    pids = {name: wait_for_pid(directory / name) for name in ("command", "isolated", "function")}
    app.press_ctrl_c()
    app.wait_for("stopping")
    return pids


def test_the_first_lets_every_kind_of_tick_finish(tmp_path):
    with script(tmp_path, THREE_TICKS) as app:
        press_once_all_run(app, tmp_path)
        (tmp_path / "go").touch()
        assert app.exit_code() == 0
        assert "ended: succeeded succeeded succeeded" in app.text


def test_the_second_cancels_them(tmp_path):
    with script(tmp_path, THREE_TICKS) as app:
        pids = press_once_all_run(app, tmp_path)
        app.press_ctrl_c()
        assert app.exit_code() == 0
        assert "ended: cancelled cancelled cancelled" in app.text
        wait_for_end(pids["command"])
        wait_for_end(pids["isolated"])


@pytest.mark.parametrize("last_line", ["", "import time; time.sleep(600)"], ids=["ended", "sleeping"])
def test_it_ends_a_plain_script_and_its_command(tmp_path, last_line):
    source = f"""
        import sys
        from ontick import CronJob, ShellCommand
        CronJob("* * * * * *", ShellCommand(sys.executable, ["-c", {SLEEPER!r}, "command"]), start=True)
        {last_line}
    """
    with script(tmp_path, source) as app:
        command = wait_for_pid(tmp_path / "command")
        app.press_ctrl_c()
        assert app.exit_code() != 0
        wait_for_end(command)


def test_ctrl_break_stops_a_scheduler_as_ctrl_c_does(tmp_path):
    """Wine cannot send a console this event, so the process raises the signal that it would become."""
    source = """
        import signal
        from ontick import Scheduler
        scheduler = Scheduler()
        scheduler.add("@yearly", lambda: signal.raise_signal(signal.SIGBREAK), run_on_init=True)
        scheduler.run()
        print("ended:", scheduler.history()[0].outcome)
    """
    with script(tmp_path, source) as app:
        assert app.exit_code() == 0
        assert "ended: succeeded" in app.text


def test_ontick_run_follows_a_crontab_as_notepad_saves_it_until_ctrl_c(tmp_path):
    crontab = tmp_path / "crontab.txt"
    crontab.write_text("WORD=first\n* * * * * * echo said %WORD%\n".replace("%", "\\%"), encoding="utf-8-sig")
    with console(tmp_path, ONTICK, "run", crontab) as app:
        app.wait_for("| said first")
        crontab.write_text(f'* * * * * * "{sys.executable}" -c "print(6 * 7)"\n', encoding="utf-8-sig")
        app.wait_for("| 42")
        app.press_ctrl_c()
        assert app.exit_code() == 0
        assert "stopped" in app.text


def test_it_cancels_a_statement_on_postgresql(tmp_path, postgres_url):
    source = f"""
        from ontick import SqlCommand
        SqlCommand("SELECT pg_sleep(600)", {postgres_url!r})()
    """
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    with psycopg.connect(postgres_url, autocommit=True) as onlooker, script(tmp_path, source) as app:
        wait_until(lambda: onlooker.execute(sleeping).fetchone(), PATIENCE)
        app.press_ctrl_c()
        assert app.exit_code() != 0
        wait_until(lambda: not onlooker.execute(sleeping).fetchone(), PATIENCE)


def test_it_ends_a_wait_for_a_run(tmp_path):
    source = """
        from ontick import Scheduler
        scheduler = Scheduler(store="sqlite:///jobs.db")
        run = scheduler.enqueue("work")
        print("waiting")
        scheduler.wait_for(run.id, timeout="100d")
    """
    with script(tmp_path, source) as app:
        app.wait_for("waiting")
        app.press_ctrl_c()
        assert app.exit_code() != 0
        assert "KeyboardInterrupt" in app.text
