"""Making, editing and deleting registered jobs."""

import json

import pytest

from ontick import JobConfig, Scheduler
from ontick.config.job_file import JobFileProvider
from tests.contract.support import NEVER, in_memory, nothing, on_stores
from tests.dashboard.support import client_of, form_of, values, words

NEW = {
    "name": "new",
    "task": "report",
    "schedule": "0 9 * * *",
    "zone": "Asia/Tokyo",
    "payload": '{"to": "a"}',
}
SECRETS = {
    "to": "postgresql://app:hunter22@db/app",
    "api_key": "k-123",
    "more": ["password=abc", "password=xyz"],
}


@pytest.fixture
def report(scheduler, clock):
    @scheduler.task
    def report(to, api_key=None, more=None): ...

    scheduler.register(JobConfig(NEVER, name="job", task="report", payload=SECRETS, retries=2, utc_offset=90))
    clock.advance("1s")


def edit(web, name="job", **changes):
    return web.post("/edit", data=form_of(web.get("/edit", params={"name": name})) | changes)


def errors(page, status=422):
    assert page.status_code == status
    return dict(
        each.split('-help" class="error" aria-live="polite">')
        for each in values(page, r'id="(\w+-help" class="error".*?)</p>')
    )


def test_a_job_is_made_for_a_known_task(scheduler, web, report):
    assert "At 09:00 every day" in words(web.post("/new", data=NEW))
    expected = JobConfig("0 9 * * *", name="new", task="report", payload={"to": "a"}, time_zone="Asia/Tokyo")
    assert scheduler.get("new").config == expected


@in_memory
@pytest.mark.parametrize(
    ("field", "typed", "saying"),
    [
        ("name", "job", "already a job"),
        ("name", "", "give the job a name"),
        ("task", "os:system", "must be one of"),
        ("schedule", "0 25 * * *", "hour"),
        ("zone", "Asia/Tokio", "Asia/Tokyo"),
        ("zone", "", "zone"),
        ("payload", "{to: 1}", "not JSON"),
        ("payload", "[" * 5000, "not JSON"),
        ("payload", "[1]", "must be an object"),
        ("payload", '{"too": 1}', "does not fit"),
        ("name", " \N{NO-BREAK SPACE} ", "give the job a name"),
        ("name", "job ", "already a job"),
        ("name", "a\tb", "printable"),
        ("schedule", "Mon *-*-1..7 09:30", "Days set to “both”"),
        ("payload", '{"to": "a", "api_key": "***"}', "type the whole value"),
        ("payload", '{"to": "postgresql://app:***@db/app"}', "type the whole value"),
    ],
    ids=lambda text: text[:12],
)
def test_an_error_is_shown_at_its_field(scheduler, web, report, field, typed, saying):
    page = web.post("/new", data=NEW | {field: typed})
    assert list(errors(page)) == [field]
    assert saying in errors(page)[field]
    assert [job.name for job in scheduler.jobs] == ["job"]


def test_a_preview_saves_nothing(scheduler, web, report):
    shown = words(edit(web, schedule="30 8 * * mon", zone="UTC", preview="1"))
    assert "At 08:30 on Monday Mon 7 Jan 2030, 08:30:00 UTC" in shown
    assert scheduler.get("job").config.cron_time == NEVER


def test_an_edit_keeps_the_other_options_the_secrets_and_a_pause(scheduler, web, report):
    scheduler.pause("job")
    assert "Saved" in words(edit(web, schedule="0 9 * * *"))
    job = scheduler.get("job")
    assert (job.config.payload, job.config.retries, job.is_paused) == (SECRETS, 2, True)
    assert job.next_date().isoformat() == "2030-01-01T09:00:00+01:30"


def test_a_job_that_starts_stopped_is_paused_and_an_edit_does_not_undo_its_resume(
    scheduler, web, report, clock
):
    scheduler.register(JobConfig("* * * * *", name="later", task="report", payload={"to": "a"}, start=False))
    assert "later Paused" in words(web.get("/job?name=later"))
    web.post("/resume", data={"name": "later"})
    assert "later Active" in words(edit(web, "later", schedule="*/2 * * * *"))
    clock.advance("2m")
    assert [run.outcome for run in scheduler.history("later")] == ["succeeded"]


def test_a_preview_keeps_to_the_jobs_dates_and_beat(scheduler, web, report):
    dates = {"start_at": "2030-03-01T00:07", "end_at": "2030-03-01T03:00", "time_zone": "UTC"}
    scheduler.register(JobConfig("@every 1h", name="job", task="report", payload={"to": "a"}, **dates))
    page = edit(web, schedule="@every 90m", preview="1")
    assert values(page, r'<li><time datetime="2030-(.*?):00\+') == ["03-01T00:07", "03-01T01:37"]


def test_a_payload_is_checked_as_it_is_typed_even_where_the_task_is_not_known(scheduler, web, report):
    assert "Arguments: to, api_key (optional), more (optional)." in words(web.get("/new"))
    unfit = NEW | {"payload": '{"too": 1}'}
    assert "does not fit" in errors(web.post("/new", data=unfit | {"preview": "1"}), 200)["payload"]
    assert "does not fit" in errors(web.post("/new", data=unfit))["payload"]
    assert scheduler.get("new") is None


@in_memory
def test_a_preview_names_the_holiday_that_moves_a_run_or_leaves_it_out(web, report):
    pytest.importorskip("holidays")
    moved = edit(web, schedule="0 8 21 * * on US workdays else before", preview="1")
    assert "moved from Mon 21 Jan (Martin Luther King Jr. Day)" in words(moved)
    left_out = edit(web, schedule="0 8 * * mon on US workdays", preview="1")
    assert "no run on Mon 21 Jan (Martin Luther King Jr. Day)" in words(left_out)


@in_memory
def test_djangos_stand_in_for_any_task_cannot_be_given_a_job(scheduler, web):
    scheduler.task("django.tasks")(nothing)
    assert "django.tasks" not in web.get("/new").text
    assert "must be one of" in errors(web.post("/new", data=NEW | {"task": "django.tasks"}))["task"]


@in_memory
def test_a_masked_value_is_never_saved(scheduler, web, report):
    shown = json.loads(form_of(web.get("/edit?name=job"))["payload"])
    assert shown == {"to": "postgresql://app:***@db/app", "api_key": "***", "more": ["password=***"] * 2}
    for change in ({"to": "postgresql://app:***@other/app"}, {"more": shown["more"][1:]}, {"to": "***"}):
        assert "type the whole value" in errors(edit(web, payload=json.dumps(shown | change)))["payload"]
    assert scheduler.get("job").config.payload == SECRETS
    edit(web, payload=json.dumps(shown | {"api_key": "new"}))
    assert scheduler.get("job").config.payload == SECRETS | {"api_key": "new"}


A, B = {"host": "a", "password": "of-a"}, {"host": "b", "password": "of-b"}
SHOWN_A, SHOWN_B = A | {"password": "***"}, B | {"password": "***"}


@in_memory
@pytest.mark.parametrize(
    ("saved", "typed", "expected"),
    [
        ([A, B], [SHOWN_B, SHOWN_A], [B, A]),
        ([A, B], [SHOWN_B], [B]),
        ([A, B], [{"host": "c", "password": "new"}, SHOWN_A], [{"host": "c", "password": "new"}, A]),
        ([A, B], [SHOWN_A | {"host": "c"}, SHOWN_B], None),
        ([A, A | {"password": "other"}], [SHOWN_A], None),
        ({"first": A, "second": B}, {"first": SHOWN_B, "second": SHOWN_A}, None),
        (A, SHOWN_B, None),
        ([A], [SHOWN_A, "*** as typed ***"], [A, "*** as typed ***"]),
    ],
)
def test_a_secret_stays_with_what_is_around_it(scheduler, web, report, saved, typed, expected):
    scheduler.register(JobConfig(NEVER, name="job", task="report", payload={"to": saved}))
    page = edit(web, payload=json.dumps({"to": typed}))
    assert page.status_code == (200 if expected else 422)
    assert scheduler.get("job").config.payload == {"to": expected or saved}


@in_memory
def test_stars_can_be_typed_and_a_new_name_is_trimmed(scheduler, web, report):
    web.post("/new", data=NEW | {"name": " daily ", "payload": '{"to": "***"}', "days": "both"})
    config = scheduler.get("daily").config
    assert (config.payload, config.days) == ({"to": "***"}, "both")


def test_the_forms_say_what_a_restart_undoes(place, web, report):
    saying = "the next start undoes this change" if place.url else "lost when its process ends"
    assert saying in words(web.get("/edit?name=job"))
    assert "will be back at the next start" in words(web.get("/delete?name=job"))


def test_an_edit_does_not_undo_someone_elses(scheduler, web, report):
    opened = form_of(web.get("/edit?name=job"))
    edit(web, schedule="0 9 * * *")
    assert "was changed after you opened it" in words(web.post("/edit", data=opened | {"zone": "UTC"}), 422)
    assert scheduler.get("job").config.cron_time == "0 9 * * *"


def test_deleting_asks_first(scheduler, web, report):
    assert "Delete job?" in words(web.get("/delete?name=job"))
    assert scheduler.get("job")
    assert "Deleted" in words(web.post("/delete", data={"name": "job"}))
    assert scheduler.get("job") is None


def test_a_declared_job_is_changed_in_code(scheduler, web, report):
    scheduler.add(NEVER, nothing, name="new")
    assert "changed in the code or file that declares it" in words(web.get("/job?name=new"))
    assert [web.post(path, data=NEW).status_code for path in ("/edit", "/delete", "/new")] == [400, 400, 422]
    assert scheduler.get("new").cron_time.source == NEVER


def test_a_files_job_is_changed_in_the_file(tmp_path):
    (path := tmp_path / "jobs.json").write_text(
        '{"jobs": [{"name": "new", "cron_time": "@daily", "on_tick": "true"}]}'
    )
    client = client_of(Scheduler(config_provider=JobFileProvider(path)))
    assert f"changed by editing {path}" in words(client.get("/job?name=new"))
    assert [client.post(path, data=NEW).status_code for path in ("/edit", "/delete", "/new")] == [400] * 3


@pytest.mark.parametrize(
    "tick",
    [
        {"on_tick": "backup --password hunter22"},
        {"on_tick": {"sql": "SELECT 'hunter22'", "database": "postgresql://app:hunter22@db/app"}},
        {"on_tick": {"function": "json:dumps"}, "payload": {"obj": "kept"}},
    ],
    ids=["command", "sql", "function"],
)
def test_what_a_job_runs_cannot_be_set_from_the_web(place, tick):
    scheduler = place.scheduler(allow_stored_commands=True)
    scheduler.task("report")(lambda to: None)
    scheduler.register(config := JobConfig(NEVER, name="job", time_zone="UTC", **tick))
    client, more = client_of(scheduler), {"on_tick": "echo", "error_handler": "json:loads", "task": "report"}
    page = edit(client, schedule="0 9 * * *", payload='{"obj": "changed"}', **more)
    assert scheduler.get("job").config == config.replace(cron_time="0 9 * * *")
    assert ("hunter22" in words(page)) <= ("hunter22" in config.tick)
    client.post("/new", data=NEW | more)
    assert not scheduler.get("new").config.needs_trust


def test_a_schedule_on_several_lines_can_be_edited(scheduler, web, report):
    text = "DTSTART:20300105T090000\r\nRRULE:FREQ=WEEKLY\r\nexcept 2030-01-05"
    scheduler.register(JobConfig(text, name="job", task="report", payload={"to": "a"}))
    assert form_of(web.get("/edit", params={"name": "job"}))["schedule"] == " ".join(text.split())
    assert "Saturday every week" in words(web.get("/edit", params={"name": "job"}))


@on_stores
def test_a_calendar_with_no_data_is_explained(web, report):
    pytest.importorskip("holidays")
    assert "no data for US in 2500" in edit(web, schedule="@daily from 2500-01-01 on US workdays").text
