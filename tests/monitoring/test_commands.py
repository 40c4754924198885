"""`ontick health`, and the flags by which `ontick run` is watched."""

import json
import os
import time
from contextlib import suppress
from urllib.request import urlopen

import pytest

from tests.cli.support import data, ontick, running
from tests.contract.support import NEVER, fail, on_stores
from tests.monitoring.support import check_with_promtool, free_port
from tests.support import wait_until

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the commands are for a POSIX shell")


def reported(directory):
    with suppress(OSError, ValueError):
        [file] = directory.glob("ontick-health-*/report.json")
        return json.loads(file.read_text())


@pytest.fixture
def jobs(tmp_path):
    command = {"command": "test ! -e broken || { cat broken >&2; exit 1; }", "options": {"shell": True}}
    job = {"name": "sync", "cron_time": "* * * * * *", "on_tick": command}
    (tmp_path / "jobs.json").write_text(json.dumps({"jobs": [job]}))
    return "jobs.json"


def test_health_follows_a_process_that_has_no_store(tmp_path, jobs):
    assert "No `ontick run` is alive" in ontick("health", code=1).stdout
    with running(tmp_path, jobs) as run:
        wait_until(lambda: reported(tmp_path))
        assert ontick("health").stdout == "Healthy: 1 process is alive, and no job has a problem\n"
        (tmp_path / "broken").write_text("disk full")
        wait_until(lambda: reported(tmp_path)["problems"])
        [problem] = data("health", code=1)["problems"]
        assert (problem["kind"], problem["job"], "disk full" in problem["message"]) == (
            "failing",
            "sync",
            True,
        )
        ontick("health", "--alive", env={"ONTICK_STORE": "sqlite:///absent.db"}, cwd=tmp_path)
        run.process.terminate()
        run.process.wait(30)
    assert list(tmp_path.glob("ontick-health-*")) == []


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_process_that_is_killed_or_frozen_is_not_alive(tmp_path, jobs, fate):
    import signal

    with running(tmp_path, jobs) as run:
        wait_until(lambda: reported(tmp_path))
        if fate == "killed":
            run.process.kill()
            run.process.wait()
        else:
            run.process.send_signal(signal.SIGSTOP)
            os.waitpid(run.process.pid, os.WUNTRACED)
            os.utime(next(tmp_path.glob("ontick-health-*/report.json")), (time.time() - 31,) * 2)
        assert data("health", "--alive", code=1)["processes"] == 0


@on_stores
def test_health_asks_a_store_about_every_host(place):
    scheduler = place.started()
    assert data("health", "--store", place.url) == {
        "healthy": True,
        "processes": 1,
        "troubles": [],
        "problems": [],
    }
    for number in range(22):
        scheduler.add(NEVER, fail, name=f"job-{number}", run_on_init=True)
    wait_until(lambda: len(scheduler.problems()) == 22)
    scheduler.stop()
    first, second, *_, last = ontick("health", "--store", place.url, code=1).stdout.splitlines()
    assert (first, last) == ("No process is alive on the store", "and 3 more problems; --json lists them all")
    assert second.endswith("is failing: ValueError: boom")


def test_run_alerts_and_serves_metrics(tmp_path, jobs, server):
    for module in ("apprise", "prometheus_client"):
        pytest.importorskip(module)
    (tmp_path / "broken").write_text("$(touch injected)")
    command, port = (
        '{ echo "$ONTICK_JOB $ONTICK_PROBLEM $ONTICK_PROBLEM_STATE $ONTICK_MESSAGE"; cat; } >> told',
        free_port(),
    )
    with running(
        tmp_path, jobs, "--alert", f"json://{server.address}/", "--on-failure", command, "--metrics", port
    ):
        wait_until(lambda: server.requests and (tmp_path / "told").exists(), 60)
        (tmp_path / "broken").unlink()
        wait_until(lambda: len(server.requests) == 2 and (tmp_path / "told").read_text().count("\n") == 4)
        with urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
            text = answer.read().decode()
    began, ended = (each.json()["message"] for each in server.requests)
    lines = (tmp_path / "told").read_text().splitlines()
    assert lines[:2] == [f"sync failing began {began}", began]
    assert lines[2].startswith("sync failing ended Job 'sync' is no longer failing")
    assert ("$(touch injected)" in began, (tmp_path / "injected").exists()) == (True, False)
    assert "no longer failing" in ended
    assert 'ontick_last_success_timestamp_seconds{name="sync"}' in text
    check_with_promtool(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--metrics", "70000"], "is not a port or an address"),
        (["--metrics", "localhost"], "is not a port or an address"),
        (["--alert", "nobody"], "an Apprise URL"),
        (["--on-failure", ""], "command is empty"),
        (["--on-failure", "true", "--once", "sync"], "--on-failure cannot be given with --once"),
    ],
)
def test_bad_flags_are_refused(tmp_path, jobs, arguments, message):
    assert message in ontick("run", jobs, *arguments, cwd=tmp_path, code=2).stderr


def test_a_port_that_is_taken_is_named(tmp_path, jobs, server):
    pytest.importorskip("prometheus_client")
    stderr = ontick("run", jobs, "--metrics", server.address, cwd=tmp_path, code=2).stderr
    assert f"cannot listen on 127.0.0.1, port {server.server_port}" in stderr
