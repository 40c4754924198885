"""`ontick dashboard` and `ontick run --dashboard`, as real processes."""

import re
import socket
import subprocess
from contextlib import contextmanager

import pytest

from ontick import JobConfig, Scheduler
from tests.cli.support import COMMAND, EXAMPLES, environment, ontick
from tests.dashboard.support import SAME_ORIGIN, form_of, need_dashboard, words
from tests.support import wait_until


@contextmanager
def served(tmp_path, *arguments, **env):
    """A client of the command's dashboard, the token in its link, and its log."""
    need_dashboard()
    import httpx2

    log = tmp_path / "log"
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*COMMAND, *arguments], stdout=file, stderr=file, cwd=EXAMPLES.parent, env=environment(**env)
        ) as process,
    ):
        try:
            found = wait_until(
                lambda: re.search(r"(http://127.0.0.1:\d+)/\?token=(\S+)\n", log.read_text()), 60
            )
            options = {"headers": SAME_ORIGIN, "follow_redirects": True, "trust_env": False, "timeout": 30}
            with httpx2.Client(base_url=found[1], **options) as client:
                yield client, found[2], log
            process.terminate()
            process.wait(30)
        finally:
            process.kill()
    assert "ASGI" not in log.read_text()


@pytest.fixture
def store(tmp_path):
    pytest.importorskip("sqlalchemy")
    url = f"sqlite:///{tmp_path}/jobs.db"
    Scheduler(store=url, allow_stored_commands=True).register(JobConfig("@daily", "true", name="job"))
    return url


def test_the_printed_link_is_the_only_way_in(tmp_path, store):
    with served(tmp_path, "dashboard", "--store", store, "--port", "0") as (client, token, log):
        assert {client.get(path).status_code for path in ("/", "/?token=", f"/?token={token}é")} == {403}
        page = client.get(f"/job?name=job&token={token}")
        assert (page.url.raw_path, "HttpOnly" in page.history[0].headers["set-cookie"]) == (
            b"/job?name=job",
            True,
        )
        fields = form_of(client.get("/edit?name=job")) | {"schedule": "0 9 * * *"}
        assert "At 09:00 every day" in words(client.post("/edit", data=fields))
        assert "edited job 'job' ('0 9 * * *', " in log.read_text()


def test_a_fixed_token_is_not_printed(tmp_path, store):
    arguments = ("dashboard", "--store", store, "--port", "0", "--read-only")
    with served(tmp_path, *arguments, ONTICK_DASHBOARD_TOKEN="a fixed; one") as (client, _, log):
        assert "1 job" in words(client.get("/", params={"token": "a fixed; one"}))
        assert "read-only" in words(client.post("/pause", data={"name": "job"}), 403)
        assert "a fixed" not in log.read_text()


def test_a_port_in_use_is_named(store):
    need_dashboard()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = ontick("dashboard", "--store", store, "--port", port, code=3).stderr
    assert f"cannot listen on 127.0.0.1, port {port}: Address already in use" in refusal


def test_a_port_alone_does_not_serve_the_dashboard():
    assert (
        "go with --dashboard" in ontick("run", EXAMPLES / "jobs.toml", "--dashboard-port", 0, code=2).stderr
    )


def test_with_a_store_the_examples_edits_outlast_a_restart(tmp_path):
    pytest.importorskip("sqlalchemy")
    arguments = ("run", "examples.lively:scheduler", "--dashboard", "--dashboard-port", "0", "--quiet")
    url = f"sqlite:///{tmp_path}/lively.db"
    with served(tmp_path, *arguments, ONTICK_STORE=url) as (client, token, _):
        assert "Job 'reconcile_payments' is failing" in words(client.get(f"/?token={token}"))
        assert "Succeeded" in words(client.get("/job?name=report:acme")).partition("Details")[2]
        client.post("/edit", data=form_of(client.get("/edit?name=report:acme")) | {"schedule": "5 4 * * *"})
    with served(tmp_path, *arguments, ONTICK_STORE=url) as (client, token, _):
        assert "At 04:05" in words(client.get(f"/job?name=report:acme&token={token}"))


def test_the_example_is_lively_from_the_start(tmp_path):
    arguments = ("run", "examples.lively:scheduler", "--dashboard", "--dashboard-port", "0", "--quiet")
    with served(tmp_path, *arguments) as (client, token, _):
        assert "Job 'reconcile_payments' is failing" in words(client.get(f"/?token={token}"))
        assert "Succeeded" in words(client.get("/job?name=report:acme")).partition("Details")[2]
        wait_until(lambda: "rebuild_search_index" in words(client.get("/")).partition("Timeline")[0])
