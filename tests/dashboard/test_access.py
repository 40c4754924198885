"""Who gets in, what may change things, and that users' text stays text."""

import logging
import threading

import pytest

from ontick import CronError, JobConfig, Scheduler, current_run
from ontick.testing import VirtualClock
from tests.contract.support import NEVER, START, ignore, nothing
from tests.dashboard.support import SAME_ORIGIN, client_of, need_dashboard, values, words
from tests.support import wait_until

CHANGES = ["new", "edit", "delete", "backfill", "pause", "resume", "trigger", "cancel", "rerun"]
CHANGES += ["rerun-many", "rerun-all", "cancel-all"]


@pytest.fixture
def plain():
    need_dashboard()
    scheduler = Scheduler(time_zone="UTC")
    scheduler.task(nothing)
    scheduler.register(JobConfig(NEVER, name="job", task="nothing"))
    return scheduler


def test_authorize_has_no_default(plain):
    from ontick.dashboard import create_app, create_wsgi_app

    for create in (create_app, create_wsgi_app):
        with pytest.raises(TypeError, match="authorize"):
            create(plain)
        with pytest.raises(CronError, match="authorize must be a function"):
            create(plain, authorize=True)


@pytest.mark.parametrize("verdict", [False, None, ""])
def test_a_refused_visitor_sees_and_changes_nothing(plain, verdict):
    async def later(request):
        return verdict

    for authorize in (lambda request: verdict, later):
        client = client_of(plain, authorize=authorize)
        assert {client.get(path).status_code for path in ("/", "/jobs", "/static/style.css", "/x")} == {403}
        assert client.post("/pause", data={"name": "job"}).status_code == 403
    assert not plain.get("job").is_paused


def test_a_verdict_that_is_merely_truthy_opens_nothing(plain):
    with pytest.raises(TypeError, match="must return a bool, a name or None, not object"):
        client_of(plain, authorize=lambda request: object()).get("/")


@pytest.mark.parametrize(
    ("headers", "is_allowed"),
    [
        (SAME_ORIGIN, True),
        ({"Origin": "http://testserver"}, True),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://testserver"}, False),
        ({"Origin": "http://testserver:81"}, False),
        ({"Origin": "null"}, False),
        ({}, False),
    ],
)
def test_a_change_must_come_from_the_same_origin(plain, headers, is_allowed):
    response = client_of(plain, headers).post("/pause", data={"name": "job"})
    assert (response.status_code, plain.get("job").is_paused) == (200 if is_allowed else 403, is_allowed)


def test_a_get_changes_nothing(plain):
    client = client_of(plain)
    for path in CHANGES:
        assert client.get(f"/{path}?name=job").status_code in (200, 404, 405)
    assert (plain.get("job").is_paused, plain.in_progress()) == (False, [])


def test_read_only_is_enforced_and_offers_no_change(plain):
    client, run = client_of(plain, read_only=True), plain.trigger("job")
    assert {client.post(f"/{path}", data={"name": "job"}).status_code for path in CHANGES} == {403}
    assert "read-only" in words(client.get("/edit?name=job"), 403)
    for path in (
        "/jobs",
        "/job?name=job",
        "/task?name=nothing",
        "/in-progress?name=job",
        f"/run?id={run.id}",
    ):
        page = client.get(path)
        assert "Read-only" in words(page)
        assert not {*values(page, r'(?:href|action)="([\w-]+)')} & {*CHANGES}


def test_a_change_is_logged_with_who_made_it(plain, caplog):
    caplog.set_level(logging.INFO, "ontick.dashboard")
    client_of(plain, authorize=lambda request: "sam").post("/pause", data={"name": "job"})
    client_of(plain).post("/resume", data={"name": "job"})
    assert [each.message for each in caplog.records if each.name == "ontick.dashboard"] == [
        "'sam' paused job 'job' from the dashboard",
        "Someone resumed job 'job' from the dashboard",
    ]


def test_a_wsgi_authorize_gets_the_environ_in_the_requests_thread(plain):
    import httpx2

    from ontick.dashboard import create_wsgi_app

    threads = set()

    def authorize(environ):
        threads.add(threading.current_thread())
        return environ.get("HTTP_X_USER")

    transport = httpx2.WSGITransport(create_wsgi_app(plain, authorize=authorize))
    client = httpx2.Client(transport=transport, base_url="http://testserver", headers=SAME_ORIGIN)
    assert client.get("/").status_code == 403
    response = client.post("/pause", data={"name": "job"}, headers={"X-User": "sam"})
    assert (response.headers["location"], plain.get("job").is_paused) == (
        "job?name=job&done=paused-job",
        True,
    )
    assert threads == {threading.current_thread()}


def test_a_page_that_fails_under_wsgi_is_logged(plain, monkeypatch, caplog):
    import httpx2

    from ontick.dashboard import create_wsgi_app

    monkeypatch.setattr(plain, "problems", lambda: 1 / 0)
    transport = httpx2.WSGITransport(create_wsgi_app(plain, authorize=lambda environ: True))
    assert httpx2.Client(transport=transport, base_url="http://testserver").get("/").status_code == 500
    wait_until(lambda: "ZeroDivisionError" in caplog.text)


def test_a_huge_form_is_refused(plain):
    assert client_of(plain).post("/edit", data={"payload": "x" * 5_000_000}).status_code == 413


def test_names_errors_and_output_stay_text_and_secrets_stay_hidden():
    markup, url = "\"'><b id=x>../a&b#", "postgresql://app:hunter22@db/app"
    scheduler = Scheduler(time_zone="UTC")

    @scheduler.task(markup, error_handler=ignore, queue=markup)
    def task(**payload):
        logging.getLogger("app").warning("\x1b[31m%s %s \udc80", markup, url)
        if current_run().reason == "enqueue":
            return {markup: url, "set": {url}}
        raise ValueError(f"{markup} {url} {payload['nested'][0]['password']}")

    payload = {markup: markup, "url": url, "nested": [{"password": "hunter22"}]}
    scheduler.register(JobConfig("* * * * *", name=markup, task=markup, payload=payload))
    client = client_of(scheduler, authorize=lambda request: markup)
    with VirtualClock(START) as clock, scheduler:
        enqueued = scheduler.enqueue(markup, payload, meta={"token": "hunter22"})
        clock.advance("1m")
        paths = ["", "problems", "processes", "jobs", "job", "runs", "tasks", "task", "in-progress"]
        paths += [*CHANGES[:4], "rerun-many", "cancel-all"]
        pages = [
            client.get(f"/{path}", params={"name": markup, "q": markup, "match": markup}) for path in paths
        ]
        pages += [client.get("/run", params={"id": id}) for id in (enqueued.id, scheduler.history()[0].id)]
    for page in pages:
        assert markup in words(page)
        assert not any(text in page.text for text in ("<b id", "hunter22", "\x1b"))
        assert page.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert "app:***@db" in words(pages[-1])
