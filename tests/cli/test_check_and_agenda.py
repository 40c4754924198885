import json
import sys

import pytest

from tests.cli.support import EXAMPLES, data, ontick


def test_check_points_at_every_faulty_field(tmp_path):
    (tmp_path / "crontab").write_text("MAILTO=ops\n61\t* * * * a\n@daily echo\n0 0 * jen * c\n")
    lines = ontick("check", "crontab", cwd=tmp_path, code=1).stdout.splitlines()
    assert lines[0].startswith("crontab:1: hint: MAILTO is not acted on")
    assert lines[1].startswith("crontab:2: error: invalid minute field '61'")
    assert lines[2:4] == ["    61 * * * *", "    ^^"]
    assert lines[5:] == ["    0 0 * jen *", "          ^^^", "crontab: 2 errors, 1 hint"]
    report = data("check", "crontab", cwd=tmp_path, code=1)
    assert not report["valid"]
    assert [(each["line"], each["span"]) for each in report["remarks"]] == [
        (1, None),
        (2, [0, 2]),
        (4, [6, 9]),
    ]


def test_hints_alone_do_not_fail_a_check():
    text = ontick("check", "* */5 * * * *", "0 0 13 * fri").stdout
    assert "every second of each matching minute" in text
    assert "either the date or the weekday" in text


def test_the_examples_are_sound():
    assert data("check", EXAMPLES / "jobs.toml", EXAMPLES / "crontab") == {"valid": True, "remarks": []}


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdin")
def test_check_reads_standard_input():
    assert ontick("check", "-", input="@daily echo\n").stdout == "-: valid, 1 job\n"


@pytest.mark.parametrize(
    ("target", "cause"),
    [("jobs.toml", "cannot be read"), ("crontab", "cannot be read"), (".", "no pg_cron definitions")],
)
def test_what_is_not_there(tmp_path, target, cause):
    assert cause in ontick("check", target, cwd=tmp_path, code=2).stderr


def test_check_reads_pg_cron_definitions(tmp_path):
    pytest.importorskip("sqlglot")
    (tmp_path / "a_v01.sql").write_text("SELECT cron.schedule('a', '61 * * * *', 'SELECT 1')")
    (tmp_path / "b.sql").touch()
    text = ontick("check", tmp_path, code=1).stdout
    assert "a_v01.sql" in text
    assert text.endswith(": 2 errors\n")


def test_agenda_draws_a_row_a_job_and_finds_the_pile(tmp_path):
    (tmp_path / "crontab").write_text(
        "# name: often\n0 */6 * * * a\n# name: noon\n0 12 * * * b\n"
        "CRON_TZ=Asia/Tokyo\n# name: tokyo\n0 21 * * * c\n"
    )
    arguments = ("agenda", tmp_path / "crontab", "--after", "2027-01-04 00:30", "--dialect", "cron")
    assert ontick(*arguments, env={"COLUMNS": "50"}).stdout.splitlines() == [
        "3 jobs from Mon 2027-01-04 00:30 UTC; a column is 1h",
        "                   |Mon  |06   |12   |18   |Tue",
        "often              ......#.....#.....#.....#",
        "noon               ............#............",
        "tokyo              ............#............",
        "starting together  ......1.....3.....1.....1",
        "",
        "Busiest minutes",
        "Mon 12:00  3 jobs: often, noon, tokyo",
    ]
    week = data(*arguments, "--week")
    assert [len(job["minutes"]) for job in week["jobs"]] == [28, 7, 7]
    assert week["busiest"] == [{"minute": "2027-01-04T12:00:00+00:00", "jobs": ["often", "noon", "tokyo"]}]


@pytest.mark.parametrize(("dialect", "days"), [("cron", [11]), ("supercronic", [5, 7, 9, 11])])
def test_next_and_agenda_agree_under_a_dialect(tmp_path, dialect, days):
    (tmp_path / "crontab").write_text("0 9 */2 * 1 echo\n")
    options = ("--dialect", dialect, "--after", "2027-01-04 12:00")
    (job,) = data("agenda", tmp_path / "crontab", "--week", *options)["jobs"]
    runs = data("next", "0 9 */2 * 1", "-n", len(days), *options)["runs"]
    assert (
        job["minutes"] == [run["at"] for run in runs] == [f"2027-01-{day:02}T09:00:00+00:00" for day in days]
    )


def test_an_expression_that_a_crontab_reads_otherwise_draws_a_hint():
    assert "see --dialect cron" in ontick("next", "0 9 */2 * 1").stderr
    assert "see --dialect cron" in ontick("check", "0 9 */2 * 1").stdout
    assert ontick("check", "0 9 */2 * 1", "--dialect", "cron").stdout == "0 9 */2 * 1: valid\n"


def test_a_directory_is_taken_for_crontabs_by_its_name_or_by_an_option(tmp_path):
    for name in ("cron.d", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "job").write_text("@daily www-data echo\n")
    assert "cron.d: valid, 1 job" in ontick("check", "cron.d", cwd=tmp_path).stdout
    assert "give --dialect" in ontick("check", "other", cwd=tmp_path, code=2).stderr
    assert "other: valid, 1 job" in ontick("check", "other", "--dialect", "cron", cwd=tmp_path).stdout


def test_agenda_keeps_to_a_jobs_dates_and_to_clock_changes(tmp_path):
    (tmp_path / "jobs.toml").write_text("""
        defaults.on_tick = "echo"
        jobs = [
            { cron_time = "30 2 * * *" },
            { cron_time = "@every 1ms", start_at = "2027-03-14T05:00", end_at = "2027-03-14T05:01" },
            { cron_time = "@hourly", start = false },
        ]
    """)
    jobs = data("agenda", tmp_path / "jobs.toml", "-z", "America/New_York", "--after", "2027-03-14")["jobs"]
    assert [[minute[11:16] for minute in job["minutes"]] for job in jobs] == [
        ["03:00"],
        ["05:00", "05:01"],
        [],
    ]


def test_a_job_file_takes_every_form_of_schedule(tmp_path):
    schedules = {
        "fortnightly": "@every 2 weeks from 2030-01-01T09:00",
        "both": "0 9 * * wed and 0 9 3B * *",
        "quiet": "0 9 * * * except 2030-01-02..2030-01-06",
        "rrule": "DTSTART;TZID=Asia/Tokyo:20300101T180000\nRRULE:FREQ=DAILY except 2030-01-05..2030-01-09",
        "manual": "@never",
    }
    jobs = [
        {"name": name, "cron_time": text, "on_tick": {"command": "true"}} for name, text in schedules.items()
    ]
    (tmp_path / "jobs.json").write_text(json.dumps({"jobs": jobs}))
    assert data("check", "jobs.json", cwd=tmp_path) == {"valid": True, "remarks": []}
    week = data("agenda", "jobs.json", "--week", "-z", "UTC", "--after", "2030-01-01", cwd=tmp_path)
    days = {job["name"]: [int(minute[8:10]) for minute in job["minutes"]] for job in week["jobs"]}
    assert days == {"fortnightly": [1], "both": [2, 3], "quiet": [1, 7], "rrule": [1, 2, 3, 4], "manual": []}


def test_an_interval_of_days_with_a_start_gets_a_hint(tmp_path):
    job = {"cron_time": "@every 2w", "start_at": "2030-01-01T09:00", "time_zone": "Europe/Paris"}
    (tmp_path / "jobs.json").write_text(
        json.dumps({"jobs": [job | {"name": "a", "on_tick": {"command": "true"}}]})
    )
    assert "write '@every 2 weeks from 2030-01-01T09:00'" in ontick("check", "jobs.json", cwd=tmp_path).stdout


def test_an_rrule_of_one_word_is_not_taken_for_a_file():
    assert "it has no DTSTART" in ontick("check", "RRULE:FREQ=DAILY", code=1).stdout
