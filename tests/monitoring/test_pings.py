import logging
from base64 import b64decode
from uuid import UUID

import pytest

from ontick import Scheduler, current_run
from ontick.monitoring import pings
from tests.contract.support import NEVER, fail, ignore, in_memory, logged, nothing
from tests.monitoring.support import EACH_MINUTE, Switch
from tests.support import run_python, wait_until


def test_each_tick_has_a_start_and_an_end_with_its_own_rid(place, clock, server):
    tick = Switch()
    url = f"{server.url}/check/?create=1"
    place.started().add(EACH_MINUTE, tick, name="sync", ping_url=url, error_handler=ignore)
    clock.advance("65s")
    tick.is_broken = False
    clock.advance("1m")
    assert server.paths() == ["/check/start", "/check/fail", "/check/start", "/check"]
    rids = [each.query["rid"][0] for each in server.requests]
    assert rids[0] == rids[1] != rids[2] == rids[3] == str(UUID(rids[3]))
    assert all(each.query["create"] == ["1"] for each in server.requests)


def test_only_a_tick_that_is_given_up_is_a_failure(place, clock, server):
    place.started().add("1 0 * * *", fail, name="sync", retries=2, ping_url=server.url, error_handler=ignore)
    clock.advance("90s")
    assert server.paths() == ["/start", "/start", "/start", "/fail"]
    assert len({each.query["rid"][0] for each in server.requests}) == 1


def test_a_timeout_and_a_cancel_end_the_start(place, server):
    def tick():
        wait_until(lambda: current_run().is_cancelled)

    scheduler = place.started()
    scheduler.add(NEVER, tick, name="a", ping_url=f"{server.url}/a")
    scheduler.add(NEVER, tick, name="b", ping_url=f"{server.url}/b", time_limit="0.05s")
    run = scheduler.trigger("a")
    wait_until(lambda: server.requests)
    scheduler.cancel(run.id)
    wait_until(lambda: scheduler.get_run(run.id).is_final)
    scheduler.trigger("b")
    wait_until(lambda: len(server.requests) == 4)
    scheduler.stop()
    assert sorted(server.paths()) == ["/a/fail", "/a/start", "/b/fail", "/b/start"]
    bodies = {each.path: each.body for each in server.requests}
    assert bodies["/a/fail"] == "The run was cancelled."
    assert "TimeoutError" in bodies["/b/fail"]


def test_a_run_that_is_cancelled_before_it_starts_sends_nothing(place, clock, server):
    scheduler = place.started()
    scheduler.task("mail", ping_url=server.url)(nothing)
    scheduler.cancel(scheduler.enqueue("mail", at="1m").id)
    clock.advance("2m")
    assert server.paths() == []


@in_memory
@pytest.mark.parametrize(("headers", "pause"), [({}, 60), ({"Retry-After": "20"}, 20)])
def test_a_limited_url_rests_and_then_gets_only_the_latest(place, clock, server, caplog, headers, pause):
    server.statuses, server.headers = [429], headers
    tick = Switch()
    place.started().add("1,8,15 0 0 * * *", tick, ping_url=server.url, error_handler=ignore)
    clock.advance("2s")
    tick.is_broken = False
    clock.advance(seconds=pause - 2)
    assert server.paths() == ["/start"]
    clock.advance("1s")
    assert server.paths() == ["/start", "/"]
    assert "pings more often than its monitor allows" in caplog.text


@in_memory
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize(("host", "keeps_password"), [("127.0.0.1", True), ("localhost", False)])
def test_a_redirect_keeps_the_post_and_its_password_stays_with_its_host(
    place, clock, server, status, host, keeps_password
):
    server.statuses = [200, status]
    server.headers = {"Location": f"http://{host}:{server.server_port}/moved"}
    url = f"http://me:secret@{server.address}"
    place.started().add(EACH_MINUTE, Switch(), ping_url=url, error_handler=ignore)
    clock.advance("1m")
    _, refused, moved = server.requests
    assert (moved.path, moved.body) == ("/moved", refused.body)
    assert moved.body.endswith("ValueError: boom")
    assert ("Authorization" in moved.headers) == keeps_password


@in_memory
def test_a_redirect_to_another_protocol_is_not_followed(place, clock, server, caplog):
    server.statuses, server.headers = [302], {"Location": f"ftp://{server.address}/"}
    place.started().add(EACH_MINUTE, nothing, ping_url=server.url)
    clock.advance("1m")
    assert "the server redirects from http to ftp" in caplog.text


def test_a_body_is_the_masked_end_of_the_output_and_the_error(place, clock, server):
    def tick():
        logging.getLogger("app").warning("é" * 20_000)
        logging.getLogger("app").warning("connecting")
        raise ValueError("postgresql://app:" + "hunter22@db/app \udc80")

    place.started().add(EACH_MINUTE, tick, name="sync", ping_url=server.url, error_handler=ignore)
    clock.advance("65s")
    start, end = (each.body for each in server.requests)
    assert (start, len(end.encode()) <= 10_000) == ("", True)
    assert "connecting" in end
    assert "ValueError: postgresql://app:***@db/app" in end


@in_memory
def test_a_url_can_have_variables_credentials_and_any_letter(place, clock, server, monkeypatch):
    monkeypatch.setenv("PING_KEY", "key-of-the-project")
    url = f"http://me:p%40ss@{server.address}/${{PING_KEY}}/café job"
    place.started().add(EACH_MINUTE, Switch("key-of-the-project"), ping_url=url, error_handler=ignore)
    clock.advance("1m")
    end = server.requests[1]
    assert end.path == "/key-of-the-project/caf%C3%A9%20job/fail"
    assert b64decode(end.headers["Authorization"].removeprefix("Basic ")) == b"me:p@ss"
    assert end.body.endswith("ValueError: ***")


@in_memory
def test_a_ping_is_retried_in_order(place, clock, server, caplog):
    server.statuses = [503, 503]
    place.started().add(EACH_MINUTE, nothing, ping_url=server.url)
    clock.advance("70s")
    assert (server.paths(), caplog.text) == (["/start", "/start", "/start", "/"], "")


@in_memory
@pytest.mark.parametrize(
    ("url", "statuses", "why"),
    [
        ("http://{address}/s3cret", [404] * 2, "the server answered 404"),
        ("http://{address}/s3cret", [500] * 6, "the server answered 500"),
        ("https://{address}/s3cret", [], "SSL"),
        ("http://127.0.0.1:s3cret/", [], "malformed"),
        ("http://{address}/${{ONTICK_TEST_UNSET}}/s3cret", [], "${ONTICK_TEST_UNSET}, which is not set"),
        ("${{PING_FILE}}", [], "must start with https://"),
    ],
)
def test_a_lost_ping_is_logged_without_its_url(
    place, clock, server, caplog, monkeypatch, tmp_path, url, statuses, why
):
    monkeypatch.setenv("PING_FILE", (tmp_path / "s3cret").as_uri())
    server.statuses = list(statuses)
    job = place.started().add(EACH_MINUTE, nothing, ping_url=url.format(address=server.address))
    clock.advance("90s")
    assert (job.last_run.outcome, len(server.requests)) == ("succeeded", len(statuses))
    assert why in logged(caplog, logging.WARNING)[0]
    assert "s3cret" not in caplog.text


def test_a_server_that_hangs_delays_no_tick_and_its_line_is_bounded(server, monkeypatch, caplog):
    monkeypatch.setattr(pings, "MOST_FOR_A_URL", 4)
    server.answering.clear()
    with Scheduler() as scheduler:
        scheduler.add(NEVER, nothing, name="sync", ping_url=server.url)
        for _ in range(10):
            run = scheduler.trigger("sync")
            wait_until(lambda run=run: scheduler.get_run(run.id).is_final and server.requests)
        server.answering.set()
    assert server.paths() == ["/start", "/start", "/", "/start", "/"]
    assert "drops a ping" in caplog.text


def test_a_shutdown_gives_up_on_a_server_that_hangs(server, monkeypatch):
    monkeypatch.setattr("ontick.runtime.engine.LAST_WAIT", 0.05)
    server.answering.clear()
    with Scheduler() as scheduler:
        scheduler.add(NEVER, nothing, ping_url=server.url, run_on_init=True)
        wait_until(lambda: server.requests)
    assert server.paths() == ["/start"]
    server.answering.set()
    wait_until(lambda: len(server.requests) == 2)


def test_a_shutdown_sends_a_ping_that_awaits_its_retry(server, monkeypatch):
    monkeypatch.setattr(pings, "RETRY_AFTER", (3.0,))
    server.statuses = [503]
    with Scheduler() as scheduler:
        scheduler.add(NEVER, nothing, ping_url=server.url, run_on_init=True)
        wait_until(lambda: not server.statuses)
    assert server.paths() == ["/start", "/start", "/"]


def test_many_jobs_share_the_senders(server):
    with Scheduler() as scheduler:
        for number in range(100):
            scheduler.add(NEVER, nothing, ping_url=f"{server.url}/{number}", run_on_init=True)
        wait_until(lambda: len(server.requests) == 200)
    paths = server.paths()
    assert all(paths.index(f"/{number}/start") < paths.index(f"/{number}") for number in range(100))


def test_a_bare_job_s_last_ping_is_sent_before_its_program_exits(server):
    program = """
        import sys
        from datetime import datetime, timedelta
        from ontick import CronJob

        CronJob(datetime.now() + timedelta(seconds=0.3), lambda: None, start=True, ping_url=sys.argv[1])
    """
    assert run_python(program, server.url).stderr == ""
    assert server.paths() == ["/start", "/"]
