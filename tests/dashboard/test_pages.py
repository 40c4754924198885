"""What each page shows, and what its buttons do."""

import logging
from datetime import datetime, timedelta, tzinfo

import pytest

from ontick import JobConfig, Scheduler, current_run
from ontick.testing import VirtualClock
from tests.contract.support import EVERY_10S, NEVER, at, fail, ignore, in_memory, nothing, story
from tests.dashboard.support import client_of, form_of, listed_ids, values, words


def marks(page, tone):
    """Where each of the timeline's marks of this tone begins and ends, in percent."""
    found = values(page, rf'<rect class="{tone}" (x=.*?) y=')
    places = ([float(each.split('"')[1][:-1]) for each in text.split()] for text in found)
    return [(round(x), round(x + width)) for x, width in places]


def test_every_page_has_an_empty_state(web):
    for path, saying in [
        ("/", "No jobs yet"),
        ("/jobs", "No jobs yet"),
        ("/runs", "No runs in history"),
        ("/tasks", "No tasks yet"),
        ("/problems", "No problems"),
        ("/rerun-many", "Nothing to rerun"),
    ]:
        assert saying in words(web.get(path))


def test_the_overview_puts_problems_first(scheduler, web, clock):
    scheduler.add("*/20 * * * *", fail, name="broken", error_handler=ignore)
    assert "All is well" in words(web.get("/"))
    clock.advance("20m")
    assert "Job 'broken' is failing: ValueError: boom" in words(web.get("/")).partition("Running now")[0]
    assert "1 problem needs attention" in words(web.get("/"))
    assert "Failing" in words(web.get("/jobs"))


@in_memory
def test_the_timeline_draws_runs_where_and_as_long_as_they_were(scheduler, web, clock):
    scheduler.add("10 * * * *", lambda: clock.advance("15m"), name="slow")
    scheduler.add("45 * * * *", fail, name="broken", error_handler=ignore)
    clock.advance("1h")
    page = web.get("/")  # 75 minutes wide
    assert (marks(page, "good"), marks(page, "bad")) == ([(13, 33)], [(60, 60)])
    assert marks(page, "coming") == [(93, 94)]
    assert "in 45m →" in words(page)
    scheduler.pause("slow")
    assert marks(web.get("/"), "coming") == []


@in_memory
@pytest.mark.parametrize(("span", "past", "coming"), [("hour", 67, 93), ("day", 79, 81), ("week", 80, 80)])
def test_a_per_second_job_is_a_band_that_ends_with_the_job(scheduler, web, clock, span, past, coming):
    scheduler.add("* * * * * *", nothing, name="often", end_at=at(minutes=20))
    clock.advance("10m")
    page = web.get("/", params={"span": span})
    assert (marks(page, "good"), marks(page, "coming")) == ([(past, 80)], [(80, coming)])
    assert "Succeeded: 600 runs" in words(page)


@in_memory
def test_a_job_in_trouble_is_on_the_timelines_first_page(scheduler, web, clock):
    for number in range(25):
        scheduler.add(NEVER, nothing, name=f"job-{number:02}")
    scheduler.add(EVERY_10S, fail, name="last", error_handler=ignore)
    clock.advance("10s")
    assert values(web.get("/"), r'class="label" href="job\?name=(.*?)"')[:2] == ["last", "job-00"]


def test_jobs_are_searched_filtered_sorted_and_paged(scheduler, web):
    def listed(address):
        return values(web.get(address), r'<td class="name"><a[^>]*>(.*?)</a>')

    scheduler.add("0 9 * * *", nothing, name="Mail", queue="mail", time_zone="Asia/Tokyo")
    scheduler.add("5 * * * *", nothing, name="soon")
    for number in range(30):
        scheduler.add(NEVER, nothing, name=f"job-{number:02}")
    scheduler.pause("job-07")
    assert listed("/jobs?q=mail") == listed("/jobs?queue=mail") == ["Mail"]
    assert listed("/jobs?state=paused") == ["job-07"]
    assert listed("/jobs?order=next_run")[:2] == ["soon", "Mail"]
    assert listed(*values(web.get("/jobs"), r'rel="next" href="(.*?)"')) == ["Mail", "soon"]
    shown = words(web.get("/jobs?q=mail"))
    assert "At 09:00 every day 0 9 * * * · Asia/Tokyo" in shown
    assert "in 1d Wed 2 Jan, 09:00:00 JST" in shown
    assert "Jobs 30 of 32" in words(web.get("/jobs?q=job"))
    assert "Jobs 31 of 32" in words(web.get("/jobs?state=active"))
    assert "No job matches" in words(web.get("/jobs?q=%25"))


def test_a_name_is_found_in_any_script_and_letter_case(scheduler, web):
    family = "\N{MAN}\N{ZERO WIDTH JOINER}\N{GIRL}"
    for name in ("Zebra", "apple", "Überweisung März", "École", "Отчёт", family):
        scheduler.add(NEVER, nothing, name=name)

    def listed(search):
        return values(web.get("/jobs", params={"q": search}), r'<td class="name"><a[^>]*>(.*?)</a>')

    assert listed("")[:2] == ["apple", "Zebra"]
    searches = ["überweisung ", "\N{NO-BREAK SPACE}école", "отчёт", family]
    assert [listed(search) for search in searches] == [["Überweisung März"], ["École"], ["Отчёт"], [family]]


def test_failing_jobs_can_be_listed(scheduler, web, clock):
    scheduler.add(EVERY_10S, fail, name="broken", error_handler=ignore)
    scheduler.add(EVERY_10S, nothing, name="sound")
    clock.advance("10s")
    assert values(web.get("/jobs?state=failing"), r'<td class="name"><a[^>]*>(.*?)</a>') == ["broken"]


def test_a_job_has_its_own_history_and_not_a_namesakes(scheduler, web, clock):
    scheduler.task("job", error_handler=ignore)(fail)
    scheduler.task(nothing)
    scheduler.register(JobConfig(EVERY_10S, name="job", task="nothing"))
    clock.advance("15s")
    scheduler.unregister("job")
    clock.advance("1s")
    scheduler.register(JobConfig(NEVER, name="job", task="nothing"))
    enqueued, own = scheduler.enqueue("job"), scheduler.trigger("job")
    clock.advance("1s")
    assert listed_ids(web.get("/job?name=job")) == [own.id]
    assert listed_ids(web.get("/task?name=job")) == [enqueued.id]
    assert len(listed_ids(web.get("/runs?name=job"))) == 3
    assert listed_ids(web.get("/job?name=job&outcome=given_up")) == []
    assert listed_ids(web.get("/task?name=job&outcome=given_up")) == [enqueued.id]
    assert (len(marks(web.get("/"), "good")), marks(web.get("/"), "bad")) == (1, [])


def test_a_band_leads_to_its_own_runs_and_a_backfill_is_drawn_at_its_ticks(scheduler, web, clock):
    scheduler.add("*/10 0-1,5 * * * *", nothing, name="job")
    clock.advance("10m")
    scheduler.backfill("job", at(minutes=-60), at(minutes=-54))
    clock.advance("1s")
    bands = values(web.get("/?span=hour"), r'<a href="(runs\?[^"]*)"[^>]*><title>Succeeded')
    assert [len(listed_ids(web.get(f"/{band}"))) for band in bands] == [11, 6, 18]
    assert marks(web.get("/?span=day"), "made-up") == [(76, 77)]
    assert "for ticks from Mon 31 Dec 2029, 23:00:00 UTC to 23:05:50 UTC" in words(web.get("/?span=day"))


def test_a_backfill_says_why_it_has_no_ticks(place, scheduler, web, clock):
    def preview(start, end):
        return words(web.get("/backfill", params={"name": "job", "start": start, "end": end}))

    scheduler.add("0 * * * *", nothing, name="job", start_at="2029-06-01")
    assert "no past tick in this range. The job starts at 2029-06-01" in preview("2029-01-01", "2029-01-02")
    clock.advance("1m")
    if place.url:
        scheduler.stop()
        clock.advance("3h")
        assert "3 ticks are still due, as no scheduler" in preview("2030-01-01T00:30", "2030-01-02")


def test_history_is_filtered_and_paged_past_new_runs(scheduler, web, clock):
    def due(page):
        return values(page, r'tabindex="-1"><time datetime="2030-01-01T00:(.*?)\+')

    scheduler.add(
        EVERY_10S, lambda: current_run().scheduled_at.second or fail(), name="job", error_handler=ignore
    )
    clock.advance("220s")
    [older] = values(web.get("/job?name=job"), r'rel="next" href="(.*?)"')
    clock.advance("10s")
    assert due(web.get(older)) == ["00:20", "00:10"]
    assert due(web.get("/job?name=job&outcome=failed")) == ["03:00", "02:00", "01:00"]


def test_next_runs_that_a_clock_change_moves_are_marked():
    scheduler = Scheduler(time_zone="Europe/Paris")
    scheduler.add("30 2 * * *", nothing, name="job", retries=2)
    with VirtualClock(datetime(2030, 3, 29, 12)):
        shown = words(client_of(scheduler).get("/job?name=job"))
    assert shown.count("moved from 02:30, which the clocks skip") == 1
    assert "Retries 2" in shown


def test_pause_resume_and_run_now(scheduler, web, clock):
    scheduler.add(EVERY_10S, nothing, name="job")
    assert "Resume" in words(web.post("/pause", data={"name": "job"}))
    clock.advance("15s")
    assert "Waits for" in words(web.post("/trigger", data={"name": "job"}))
    web.post("/resume", data={"name": "job"})
    clock.advance("6s")
    assert story(scheduler) == [(15, "succeeded"), (20, "succeeded")]


def test_a_backfill_is_previewed_and_then_run(scheduler, web, clock):
    scheduler.add("0 9 * * *", nothing, name="job", time_zone="Asia/Tokyo")
    fields = {"name": "job", "start": "2029-12-29T09:00", "end": "2029-12-30T09:00"}
    assert "2 ticks to run Sat 29 Dec 2029, 09:00:00 JST" in words(web.get("/backfill", params=fields))
    assert "ticks to run Sat 22 Dec 2029" in words(web.get("/backfill?name=job"))
    assert "is before its start" in words(web.get("/backfill", params=fields | {"end": "2020-01-01"}))
    assert scheduler.in_progress() == []
    assert "Queued 2 runs" in words(web.post("/backfill", data=fields))
    clock.advance("1s")
    assert story(scheduler) == [(-3 * 86400, "succeeded"), (-2 * 86400, "succeeded")]
    assert "No ticks to run 2 ticks have already succeeded" in words(web.get("/backfill", params=fields))
    assert "2 ticks to run" in words(web.get("/backfill", params=fields | {"rerun": "1"}))


@in_memory
def test_a_backfill_runs_what_was_previewed_and_an_emptied_field_is_an_error(scheduler, web, clock):
    scheduler.add("0 * * * *", nothing, name="job")
    fields = {"name": "job", "start": "2029-12-31T22:30", "end": "2031-01-01T00:00"}
    emptied = words(web.get("/backfill", params=fields | {"start": ""}))
    assert ("give both dates" in emptied, "No ticks to run" in emptied) == (True, True)
    scheduler.pause("job")
    clock.advance("1m")
    previewed = form_of(web.get("/backfill", params=fields))
    clock.advance("2h")
    assert "Queued 2 runs" in words(web.post("/backfill", data=previewed))


@in_memory
def test_the_time_before_the_oldest_kept_run_does_not_look_like_an_outage(scheduler, web, clock):
    scheduler.add("* * * * *", nothing, name="job")
    clock.advance("34h")
    assert "older runs are not kept" in words(web.get("/?span=day"))
    assert "older runs" not in words(web.get("/?span=hour"))
    scheduler.pause("job")
    clock.advance("2h")
    scheduler.resume("job")
    clock.advance("10m")
    assert "older runs" not in words(web.get("/?span=hour"))


def test_no_live_scheduler_is_said_first_and_no_tick_is_drawn(scheduler, web, clock):
    scheduler.add("*/5 * * * *", fail, name="broken", error_handler=ignore)
    clock.advance("5m")
    scheduler.stop()
    assert values(web.get("/"), r"<h1>.*?</svg>(.*?)</h1>") == ["No scheduler is running"]
    assert marks(web.get("/"), "coming") == []
    for path in ("/jobs", "/job?name=broken", "/runs", "/tasks", "/problems"):
        assert "No scheduler is running" in words(web.get(path))


@in_memory
def test_the_newest_problems_are_in_view(scheduler, web, clock):
    for minute in range(1, 7):
        scheduler.add(f"{minute} * * * *", fail, name=f"job-{minute}", error_handler=ignore)
    clock.advance("7m")
    assert values(web.get("/"), r'href="go\?name=job-(\d)"') == ["6", "5", "4", "3", "2"]


@in_memory
def test_colour_codes_are_dropped_and_cut_output_says_so(scheduler, web, clock):
    @scheduler.task(error_handler=ignore)
    def loud():
        logging.getLogger("app").warning("x " * 20_000)
        raise ValueError("\x1b[31mred\x1b[0m")

    run = scheduler.enqueue(loud)
    clock.advance("1s")
    assert "ValueError: red" in words(web.get("/runs"))
    assert "Its start was cut off" in words(web.get("/run", params={"id": f" {run.id} "}))


def test_a_run_shows_each_attempt(scheduler, web, clock):
    @scheduler.task(retries=1, retry_delay="5s", error_handler=ignore)
    def double(number):
        logging.getLogger("app").warning("this is try %d", current_run().attempt)
        return fail() if current_run().attempt == 1 else {"doubled": number * 2}

    run = scheduler.enqueue(double, {"number": 21})
    clock.advance("1s")
    assert "Waits for its retry, in 4s" in words(web.get(f"/run?id={run.id}"))
    clock.advance("5s")
    last, first = (words(web.get(f"/run?id={run.id}{which}")) for which in ("", "&attempt=1"))
    for text in (
        '"number": 21',
        '"doubled": 42',
        "this is try 2",
        "Lateness 5s",
        scheduler.history()[0].host,
    ):
        assert text in last
    assert all(text in first for text in ("this is try 1", "Traceback", "in fail", "ValueError: boom"))


def test_enqueued_runs_are_listed_cancelled_and_rerun(scheduler, web, clock):
    scheduler.task(nothing)
    run = scheduler.enqueue(nothing, at="1h1s")
    clock.advance("1s")
    assert "nothing 0 1 0 Due in 1h ; waits for its time" in words(web.get("/tasks"))
    assert web.get("/go?name=nothing").url.path == "/task"
    assert "still in progress" in words(web.post("/rerun", data={"id": run.id}), 400)
    assert "Cancelled" in words(web.post("/cancel", data={"id": run.id}))
    new = web.post("/rerun", data={"id": run.id}).url.params["id"]
    assert (new != run.id, scheduler.get_run(new).state) == (True, "waiting")


def test_processes_show_their_queues_and_load(place, clock):
    scheduler = place.scheduler(queues=["mail"], worker_count=4)
    client = client_of(scheduler)
    assert "No scheduler is running" in words(client.get("/processes"))
    scheduler.start()
    assert f"{scheduler.processes()[0].host} mail 0 of 4 workers" in words(client.get("/processes"))


def test_a_bad_address_is_explained(scheduler, web):
    scheduler.task(nothing)
    scheduler.register(JobConfig(NEVER, name="job", task="nothing"))
    for address, status, saying in [
        ("/job?name=other", 404, "no job named 'other'"),
        ("/job", 404, "no job named ''"),
        ("/run?id=99999999999999999999999", 404, "no run with the id"),
        ("/job?name=%00", 400, "printable"),
        ("/?span=year", 400, "must be one of"),
        ("/jobs?page=0", 400, "must be a number"),
        ("/jobs?state=odd", 400, "must be one of"),
        ("/runs?outcome=odd", 400, "must be one of"),
        ("/rerun-many?since=odd", 400, "must be a date"),
        ("/runs?match={odd", 400, "must be JSON"),
        ("/task?name=other", 404, "no task named 'other'"),
        ("/runs?before=12345", 200, "No such runs"),
        ("/backfill?name=job&start=odd", 200, "must be a date"),
    ]:
        assert saying in words(web.get(address), status), address


def test_pages_say_when_the_database_is_away(new_cluster):
    pytest.importorskip("sqlalchemy")
    with new_cluster() as cluster:
        client = client_of(Scheduler(store=cluster.url()))
        assert "No jobs yet" in words(client.get("/"))
    for path in ("/", "/jobs", "/job?name=a", "/runs", "/run?id=1", "/tasks", "/processes"):
        assert "The database is away" in words(client.get(path), 503)
    assert "The database is away" in words(client.post("/pause", data={"name": "a"}), 503)


class Unnamed(tzinfo):
    """A zone with no IANA name, like that of a container whose /etc/localtime is a copy."""

    def utcoffset(self, moment):
        return moment and timedelta(hours=2)

    def dst(self, moment):
        return timedelta()

    def tzname(self, moment):
        return "XST"


def test_every_kind_of_schedule_and_zone_is_shown():
    scheduler = Scheduler(time_zone=Unnamed())
    scheduler.task(nothing)
    kinds = {"once": at(30), "far": datetime(9998, 1, 1), "fast": "@every 250ms", "leap": NEVER}
    with VirtualClock(at()) as clock, scheduler:
        for name, schedule in kinds.items():
            scheduler.add(schedule, nothing, name=name)
        scheduler.add("@hourly", nothing, name="offset", utc_offset=-90, end_at=at(5))
        clock.advance("1m")
        client = client_of(scheduler)
        pages = [f"/{page}?name={name}" for page in ("job", "backfill") for name in (*kinds, "offset")]
        for page in ("/", "/?span=week", "/jobs", "/runs", "/new", *pages):
            assert "02:01:00 XST" in words(client.get(page)), page
