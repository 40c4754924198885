"""The dashboard in Chromium, mounted under a prefix of another application."""

import json
import re
import sqlite3
import subprocess
import sys
from collections import namedtuple
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache

import pytest

from ontick import JobConfig, Scheduler
from tests.cli.support import EXAMPLES
from tests.contract.support import on_stores
from tests.dashboard.support import SAME_ORIGIN, need_dashboard
from tests.support import wait_until

expect = pytest.importorskip("playwright.sync_api").expect


Host = namedtuple("Host", "url addresses")

on_both_stores = pytest.mark.parametrize("host", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory, cluster):
    """A function that gives the `Host` on a kind of store, which is started when it is first wanted."""
    need_dashboard()
    for module in ("fastapi", "flask", "sqlalchemy"):
        pytest.importorskip(module)

    @cache
    def host_on(kind):
        url = f"sqlite:///{tmp_path_factory.mktemp('dashboard')}/jobs.db"
        if kind == "postgresql":
            url = cluster.new_database()
        command = [sys.executable, "-m", "tests.dashboard.host_app", url]
        process = processes.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, cwd=EXAMPLES.parent)
        )
        processes.callback(process.kill)
        return Host(url, json.loads(process.stdout.readline()))

    with ExitStack() as processes:
        yield host_on


@pytest.fixture
def host(hosts, request):
    return hosts(getattr(request, "param", "sqlite"))


@contextmanager
def table_away(host, table):
    """To the dashboard, this is as if the SQLite database could not be reached."""
    path = host.url.removeprefix("sqlite:///")
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
        connection.execute(f"ALTER TABLE {table} RENAME TO away")
        try:
            yield
        finally:
            connection.execute(f"ALTER TABLE away RENAME TO {table}")


@pytest.fixture
def page(browser, host, request):
    """The overview. The test fails if a script fails, the policy blocks something, or a request leaves."""
    address, faults = host.addresses[getattr(request, "param", "fastapi")], []
    with closing(browser.new_context(viewport={"width": 1100, "height": 500})) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console",
            lambda line: re.search("status of (400|422|503)", line.text) or faults.append(line.text),
        )
        page.on("request", lambda sent: sent.url.startswith(address) or faults.append(sent.url))
        page.clock.install()
        page.goto(address)
        yield page
    assert faults == []


def refreshed(page, locator, text):
    """Skip the waits between refreshes until the page shows this."""
    for _ in range(300):
        if locator.filter(has_text=text, visible=True).count():
            return
        page.clock.fast_forward(2000)
        page.wait_for_timeout(100)
    pytest.fail(f"the page never showed {text!r}")


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def wait_for_the_new_form(page):
    """Its first field takes the focus when the page is first drawn, which may be after it has loaded."""
    expect(page.get_by_label("Name")).to_be_focused()


@pytest.mark.parametrize("page", ["fastapi", "flask"], indirect=True)
def test_a_job_is_made_paused_edited_and_deleted(page):
    press(page, "Jobs", "link")
    press(page, "New job", "link")
    wait_for_the_new_form(page)
    page.get_by_label("Name").fill("report:acme")
    schedule = page.get_by_label("Schedule")
    schedule.fill("30 25 * * ")
    expect(schedule).to_have_attribute("aria-invalid", "true")
    schedule.fill("30 8 * * ")
    schedule.press_sequentially("mon", delay=200)
    expect(page.locator("#preview")).to_contain_text("At 08:30 on Monday")
    expect(schedule).to_be_focused()
    expect(schedule).to_have_value("30 8 * * mon")
    expect(page.locator("#payload-help")).to_contain_text("missing a required argument: 'tenant'")
    page.get_by_label("Payload").fill('{"tenant": "acme"}')
    press(page, "Create job")
    press(page, "Pause")
    expect(page.get_by_role("status")).to_contain_text("Paused")
    press(page, "Edit", "link")
    page.get_by_label("Time zone").fill("Asia/Tokyo")
    expect(page.locator("#preview")).to_contain_text("08:30:00 JST")
    press(page, "Save")
    expect(page.locator("#heading")).to_contain_text(re.compile("Paused.*Asia/Tokyo", re.S))
    press(page, "Delete…", "link")
    press(page, "Delete job")
    expect(page.get_by_role("status")).to_have_text("Deleted.")


def test_what_is_typed_before_the_script_comes_is_previewed(page):
    press(page, "Jobs", "link")
    held = []
    page.wait_for_load_state()
    page.route("**/patch.js*", lambda route: held.append(route))
    with page.expect_request("**/patch.js*"):
        page.get_by_role("link", name="New job").click(no_wait_after=True)
    wait_for_the_new_form(page)
    page.get_by_label("Schedule").fill("30 8 * * mon")
    held[0].continue_()
    expect(page.locator("#preview")).to_contain_text("At 08:30 on Monday")


@on_both_stores
def test_output_is_followed_and_the_run_is_cancelled_and_rerun(page):
    press(page, "chatty/../one", "link")
    press(page, "Run now")
    output = page.get_by_label("Output")
    refreshed(page, output, "line 40 of <b>output</b>")
    assert output.evaluate(
        "pre => pre.scrollTop > 0 && pre.scrollHeight - pre.scrollTop - pre.clientHeight < 2"
    )
    output.evaluate("pre => pre.scrollTop = 0")
    refreshed(page, output, f"line {output.inner_text().count('line') + 1} of")
    assert output.evaluate("pre => pre.scrollTop") == 0
    press(page, "Cancel run")
    refreshed(page, page.locator("h1"), "Cancelled")
    page.goto(page.url.partition("run?")[0] + "rerun-many?name=chatty/../one&outcome=cancelled")
    page.get_by_label("Select these").check()
    press(page, "Rerun selected")
    expect(page.get_by_role("status")).to_have_text("Queued 1 run.")
    page.locator("#in-progress td a").first.click()
    press(page, "Cancel run")
    refreshed(page, page.locator("h1"), "Cancelled")


def test_a_link_keeps_the_focus_when_a_row_above_it_goes(page):
    base = page.url.partition("?")[0]
    page.goto(f"{base}jobs?q=filler&state=active")
    first, second = page.locator("tbody td.name a").all_inner_texts()[:2]
    page.get_by_role("link", name=second, exact=True).focus()
    page.request.post(f"{base}pause", form={"name": first}, headers=SAME_ORIGIN)
    expect(page.get_by_role("link", name=first, exact=True)).to_have_count(0)
    assert page.evaluate("document.activeElement.textContent") == second
    page.request.post(f"{base}resume", form={"name": first}, headers=SAME_ORIGIN)


def test_a_refresh_keeps_scroll_focus_and_typed_text(page):
    press(page, "Jobs", "link")
    search = page.get_by_label("Search by name")
    search.fill("filler")
    expect(page.locator("tbody tr")).to_have_count(28)
    expect(page).to_have_url(re.compile(r"/ops/cron/jobs\?q=filler"))
    page.evaluate("scrollTo(0, 400)")
    name = f"filler-with-a-very-long-name-{'x' * 40}-05"
    page.request.post(
        page.url.partition("jobs?")[0] + "pause",
        form={"name": name},
        headers=SAME_ORIGIN,
    )
    refreshed(page, page.locator("tbody"), "Paused")
    expect(search).to_be_focused()
    assert (search.input_value(), page.evaluate("scrollY")) == ("filler", 400)


def test_a_page_stays_and_says_so_while_the_database_is_away(page, host):
    with table_away(host, "ontick_runs"):
        refreshed(page, page.locator("#stale"), "The database is away")
        expect(page.locator("#timeline")).to_be_visible()
        page.reload()
        expect(page.locator("h1")).to_have_text("The database is away")
    refreshed(page, page.locator("h2"), "Timeline")
    expect(page.locator("#stale")).to_be_hidden()


@on_both_stores
def test_the_timeline_is_used_by_keyboard(page):
    page.goto(f"{page.url}?span=week&q=aged")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # skips the header
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator(".row svg a:focus").count():
            break
    for _ in range(20):
        if page.locator("a:focus rect.bad").count():
            break
        page.keyboard.press("ArrowLeft")
    assert page.locator("a:focus rect").bounding_box()["width"] > 4
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("aged Failed")


def test_no_page_is_wider_than_a_phone(page):
    def fits(address):
        page.goto(address)
        widths = "[document.documentElement, ...document.querySelectorAll('.card')]"
        assert page.evaluate(f"{widths}.every(each => each.scrollWidth <= each.clientWidth)"), address

    page.set_viewport_size({"width": 360, "height": 700})
    root, name = page.url, f"filler-with-a-very-long-name-{'x' * 40}-00"
    for path in ("", "jobs", "job", "runs", "tasks", "processes", "new", "backfill"):
        fits(f"{root}{path}?name={name}")
    for path in ("task", "in-progress", "rerun-many", "cancel-all"):
        fits(f"{root}{path}?name=send")


def test_on_a_phone_a_forms_preview_and_error_are_in_view(page):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"{page.url}new")
    wait_for_the_new_form(page)
    page.get_by_label("Name").fill("chatty/../one")
    page.get_by_label("Schedule").fill("5 4 * * *")
    expect(page.locator("#preview h2", has_text="At 04:05")).to_be_in_viewport()
    press(page, "Create job")
    expect(page.get_by_label("Name")).to_be_focused()
    expect(page.get_by_text("there is already a job")).to_be_in_viewport()


def test_nothing_typed_is_lost_while_the_database_is_away(page, host):
    page.goto(f"{page.url}new")
    wait_for_the_new_form(page)
    page.get_by_label("Name").fill("typed")
    page.get_by_label("Payload").fill('{"tenant": "acme"}')
    with table_away(host, "ontick_jobs"):
        press(page, "Create job")
        expect(page.locator("#refusal")).to_contain_text("The database is away")
    press(page, "Create job")
    expect(page.locator("#about")).to_contain_text('{"tenant": "acme"}')
    press(page, "Delete…", "link")
    press(page, "Delete job")
    expect(page.get_by_role("status")).to_have_text("Deleted.")


@on_both_stores
def test_a_backfill_cannot_be_run_until_its_fields_are_previewed(page):
    page.goto(f"{page.url}backfill?name=chatty/../one&start=2015-01-01T00:00&end=2025-01-01T00:00")
    held = []
    page.route(re.compile(r"backfill\?"), lambda route: held.append(route))
    page.get_by_label("From").fill("2023-01-01T00:00")
    expect(page.get_by_role("button", name="Run 3 ticks")).to_be_disabled()
    while not held:
        page.wait_for_timeout(50)
    held[0].continue_()
    expect(page.get_by_role("button", name="Run 1 tick")).to_be_enabled()
    page.unroute_all()
    page.get_by_label("From").fill("")
    expect(page.locator("#end-help")).to_contain_text("give both dates")
    expect(page.locator("#preview button")).to_have_count(0)


def test_back_returns_to_the_earlier_search(page):
    press(page, "Jobs", "link")
    search = page.get_by_label("Search by name")
    for text, count in (("chatty ", 1), ("filler", 28)):
        search.fill(text)
        search.press("Enter")
        expect(page.locator("tbody tr")).to_have_count(count)
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(search).to_have_value(re.compile("^chatty ?$"))
    expect(page).to_have_url(re.compile(r"q=chatty"))


def test_refreshes_go_on_after_an_answer_that_was_slow(page):
    held = []
    page.route(page.url, lambda route: held.append(route), times=1)
    while not held:
        page.clock.fast_forward(2000)
        page.wait_for_timeout(50)
    page.clock.fast_forward(8000)
    expect(page.locator("#live")).to_have_text("Stale")
    held[0].continue_()
    expect(page.locator("#live")).to_have_text("Live")
    with page.expect_request(page.url, timeout=5000):
        page.clock.fast_forward(10_000)


def test_a_notice_goes_with_its_state_and_selected_output_stays(page):
    press(page, "chatty/../one", "link")
    press(page, "Run now")
    output = page.get_by_label("Output")
    refreshed(page, output, "line 1 of")
    output.evaluate("pre => getSelection().setBaseAndExtent(pre.firstChild, 0, pre.firstChild, 8)")
    refreshed(page, output, f"line {output.inner_text().count('line') + 1} of")
    assert page.evaluate("getSelection().toString()") == "INFO app"
    press(page, "Cancel run")
    refreshed(page, page.locator("h1"), "Cancelled")
    page.locator("h1 a").click()
    press(page, "Pause")
    expect(page.get_by_role("status")).to_contain_text("Paused")
    address = page.url.partition("job?")[0]
    page.request.post(f"{address}resume", form={"name": "chatty/../one"}, headers=SAME_ORIGIN)
    refreshed(page, page.locator("h1"), "Active")
    expect(page.get_by_role("status")).to_have_count(0)


@on_both_stores
def test_one_failed_order_is_found_and_rerun_and_then_all_the_rest(page, host):
    page.locator("#given-up").get_by_role("link", name="send 300 runs").click()
    page.get_by_label("Search payloads and meta").fill("70043")
    expect(page.locator("#history tbody tr")).to_have_count(1)
    page.locator("#history td a").first.click()
    expect(page.get_by_label("Payload")).to_contain_text("70043")
    press(page, "Live")  # so that the page does not learn of the other person's rerun
    new = Scheduler(store=host.url).rerun(page.url.partition("id=")[2])
    press(page, "Rerun")
    expect(page.locator("#refusal")).to_contain_text(f"already rerun as {new.id}")
    page.locator("h1 a").click()
    press(page, "299 runs were given up, and not rerun", "link")
    press(page, "Rerun selected")
    expect(page.locator("#refusal")).to_contain_text("Tick the runs to rerun")
    press(page, "Rerun all 299")
    expect(page.get_by_role("status")).to_have_text("Queued 299 runs.")


@on_both_stores
def test_a_band_of_the_week_leads_to_its_runs_and_a_gap_is_backfilled(page):
    root = page.url
    page.goto(f"{root}?span=week&q=aged")
    band = page.locator(".row a", has_text=re.compile(r"Succeeded: \d+ runs")).nth(1)
    count = int(re.search(r"(\d+) runs", band.text_content())[1])
    band.click()
    expect(page.locator("#history tbody tr")).to_have_count(count)

    start, end = (f"{datetime.now(UTC) - timedelta(hours=hours):%Y-%m-%dT%H:30}" for hours in (90, 80))
    page.goto(f"{root}backfill?name=aged&start={start}&end={end}")
    press(page, "Run 10 ticks")
    expect(page.get_by_role("status")).to_have_text("Queued 10 runs.")
    page.goto(f"{root}?span=week&q=aged")
    refreshed(page, page.locator(".row a"), "Backfilled or rerun later")


@on_both_stores
def test_the_focus_stays_on_its_job_when_a_problem_begins(page, host):
    scheduler = Scheduler(store=host.url)
    page.get_by_role("link", name="chatty/../one", exact=True).focus()
    scheduler.register(JobConfig("@never", name="zebra", task="report", payload={"tenant": "broken"}))
    try:
        scheduler.trigger("zebra")
        refreshed(page, page.locator(".row"), "zebra")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("chatty/../one")
    finally:
        scheduler.unregister("zebra")


@on_both_stores
def test_a_job_is_found_in_another_letter_case_and_its_secrets_follow_their_hosts(page, host):
    scheduler = Scheduler(store=host.url)
    hosts = [{"host": "a", "password": "the first secret"}, {"host": "b", "password": "the second secret"}]
    payload = {"tenant": "acme", "hosts": hosts}
    scheduler.register(JobConfig("@never", name="Отчёт März", task="report", payload=payload))
    try:
        press(page, "Jobs", "link")
        page.get_by_label("Search by name").fill("отчёт MÄRZ ")
        expect(page.locator("tbody tr")).to_have_count(1)
        press(page, "Отчёт März", "link")
        press(page, "Edit", "link")
        shown = json.loads(page.get_by_label("Payload").input_value())
        assert [each["password"] for each in shown["hosts"]] == ["***", "***"]
        page.get_by_label("Payload").fill(json.dumps(shown | {"hosts": shown["hosts"][::-1]}))
        press(page, "Save")
        expect(page.get_by_role("status")).to_contain_text("Saved")
        assert scheduler.get("Отчёт März").config.payload["hosts"] == hosts[::-1]
    finally:
        scheduler.unregister("Отчёт März")


@on_both_stores
def test_the_last_waiting_run_is_reached_and_all_are_cancelled(page, host):
    ids = Scheduler(store=host.url).enqueue_many("report", [{"tenant": "acme"}] * 130, at="1h")
    page.goto(f"{page.url}task?name=report")
    press(page, "All the runs in progress →", "link")
    for first in (50, 100):
        press(page, "Next →", "link")
        expect(page.locator(".id").first).to_have_text(ids[first])
    expect(page.locator(".id").last).to_have_text(ids[-1])
    press(page, "Cancel those that wait…", "link")
    expect(page.locator("h1")).to_have_text("Cancel 130 waiting runs of report?")
    press(page, "Cancel them")
    expect(page.get_by_role("status")).to_have_text("Cancelled 130 runs.")


WORKER = """
import sys, time
from ontick import Scheduler

scheduler = Scheduler(store=sys.argv[1], lease="3s")
scheduler.task("slow")(lambda: time.sleep(600))
scheduler.enqueue_many("slow", [{}, {}])
scheduler.run()
"""


@on_stores
def test_a_run_that_will_not_stop_and_then_a_killed_scheduler_look_like_what_they_are(browser, place):
    need_dashboard()
    from ontick.dashboard.server import Server

    scheduler = place.scheduler()
    server = Server(scheduler, "127.0.0.1", 0)
    with server.in_background(), closing(browser.new_context()) as context:
        page = context.new_page()
        page.clock.install()
        with subprocess.Popen([sys.executable, "-c", WORKER, place.url]) as worker:
            try:
                wait_until(lambda: scheduler.count_in_progress() == (2, 0), 60)
                page.goto(server.link)
                page.locator("#running a").first.click()
                press(page, "Cancel run")
                refreshed(page, page.locator("#explanation"), "asked to stop, but it is still running")
                expect(page.locator("#heading button")).to_have_count(0)
                wait_until(lambda: scheduler.history())
                press(page, "Overview", "link")
            finally:
                worker.kill()

        refreshed(page, page.locator("h1"), "No scheduler is running")
        refreshed(page, page.locator("#running"), "Nothing")
        page.locator("#cut-off a").click()
        press(page, "Cancel run")
        expect(page.locator("#explanation")).to_contain_text("A cancel is pending")
