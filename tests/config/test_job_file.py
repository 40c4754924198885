"""TOML and JSON job files."""

import json
import sys
import tomllib

import pytest

from ontick import CronError, JobConfig
from ontick.ticks.sql import databases

SOUND = """\
[defaults]
timeZone = "Europe/Paris"
retries = 2

[[jobs]]
name = "a"
cron_time = "0 3 * * *"
on_tick = "backup --all"
start_at = 2030-01-01

[[jobs]]
name = "b"
cronTime = 2030-01-01T09:00:00
utc_offset = 60
retries = 0
task = "report"
payload = { tenant = "acme" }
"""
FAULTY = """\
[defaults]
jitter = 5

[[jobs]]
name = "a"
cron_time = "61 25 * * *"
on_tick = "echo"
retrys = 1
missed = "never"

[[jobs]]
cron_time = "@daily"
"""


def as_json(text):
    return json.dumps(tomllib.loads(text), indent=1, default=str)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("jobs.toml", SOUND),
        ("JOBS.TOML", SOUND.replace("\n", "\r\n").encode("utf-8-sig")),
        ("jobs.json", as_json(SOUND).replace("01 09", "01T09").encode("utf-8-sig")),
    ],
)
def test_jobs_take_the_defaults_that_they_do_not_overrule(job_file, name, content):
    assert job_file(content, name).get_configs() == [
        JobConfig(
            "0 3 * * *", "backup --all", name="a", time_zone="Europe/Paris", retries=2, start_at="2030-01-01"
        ),
        JobConfig(
            "2030-01-01T09:00:00",
            name="b",
            utc_offset=60,
            retries=0,
            task="report",
            payload={"tenant": "acme"},
        ),
    ]


def test_json_may_be_a_bare_list_and_a_job_may_have_no_name(job_file):
    jobs = [{"cron_time": "@daily", "on_tick": tick} for tick in ("/bin/backup", {"function": "os:getcwd"})]
    configs = job_file(json.dumps(jobs), "jobs.json").get_configs()
    assert [config.name.split("-")[0] for config in configs] == ["backup", "getcwd"]


@pytest.mark.parametrize(
    ("name", "text", "last"), [("jobs.toml", FAULTY, "[[jobs]]"), ("jobs.json", as_json(FAULTY), "{")]
)
def test_every_error_is_found_at_once_with_its_line(job_file, name, text, last):
    errors = job_file(text, name).read().errors
    expected = [
        ("jitter", "defaults: jitter must be"),
        ("cron_time", "job 'a': invalid minute field"),
        ("cron_time", "job 'a': invalid hour field"),
        ("retrys", "did you mean 'retries'"),
        ("missed", "missed must be one of"),
        (last, "job 2: a job needs either task or on_tick"),
    ]
    for error, (on_line, message) in zip(errors, expected, strict=True):
        assert on_line in text.splitlines()[error.line - 1]
        assert message in error.message
    assert (errors[2].excerpt, errors[2].span) == ("61 25 * * *", (3, 5))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("jobs.toml", "\n[[jobs]\n", r"toml:2: not valid TOML"),
        ("jobs.toml", "[jobs]\nname = 'a'", r"begin each with \[\[jobs\]\]"),
        ("jobs.toml", "[[job]]\nname = 'a'", "toml:1: .*did you mean 'jobs'"),
        ("jobs.toml", "time_zone = 'UTC'", "put it under defaults"),
        ("jobs.toml", "jobs = ['@daily']", "job 1: it must be a table"),
        ("jobs.toml", SOUND.replace('"b"', '"a"'), "already a job named 'a' on line 7"),
        ("jobs.toml", SOUND.encode("utf-16"), "not UTF-8"),
        ("jobs.json", '{"jobs": [], "jobs": []}', "'jobs' is given twice"),
        ("jobs.json", '{"defaults": {"payload": {"jobs": [1]}}, "jobs": [{}, {}]}', "needs cron_time"),
        ("jobs.json", "[" * 5000, "not valid JSON"),
        ("jobs.json", "3", "jobs must be a list"),
        (
            "jobs.json",
            '[{"cron_time": "@daily", "on_tick": {"function": "os:nothing"}}]',
            "cannot be imported",
        ),
        (
            "jobs.json",
            '[{"cron_time": "@daily", "on_tick": {"function": "json:load"}, "payload": {"a": 1}}]',
            "does not fit",
        ),
        (
            "jobs.json",
            '[{"cron_time": "@daily", "on_tick": {"function": "json:load"}}]',
            "missing a required argument: 'fp'",
        ),
        ("jobs.toml", "[[jobs]]\non_tick.sql = 'db/Load.SQL'", "toml:2: .*not SQL; write sql_file"),
        ("jobs.toml", "[[jobs]]\non_tick.sql_file = 'a.sql'", "sql_file 'a.sql' cannot be read"),
        ("jobs.toml", "[[jobs]]\non_tick.sql_file = 1", "must be the path of a file"),
        ("jobs.toml", "[[jobs]]\non_tick = { sql = 'a', sql_file = 'b' }", "not both"),
        ("jobs.yaml", "", "ends in .toml or .json"),
    ],
)
def test_errors_name_their_cause(job_file, name, content, cause):
    with pytest.raises(CronError, match=cause):
        job_file(content, name).get_configs()


def test_a_function_with_a_context_needs_no_payload(job_file):
    job = {"cron_time": "@daily", "on_tick": {"function": "json:dumps"}, "context": [1]}
    assert job_file(json.dumps([job]), "jobs.json").check().remarks == []


def test_sql_that_could_not_run_is_found_before_its_first_tick(job_file, monkeypatch):
    provider = job_file("[[jobs]]\ncron_time = '@daily'\non_tick = { sql = 'SELECT 1', database = '${DB}' }")
    monkeypatch.delenv("DB", raising=False)
    (hint,) = provider.check().remarks
    assert (hint.is_error, hint.line) == (False, 2)
    assert "${DB}, which is not set" in hint.message

    monkeypatch.setenv("DB", "sqlite://")
    assert provider.check().remarks == []

    monkeypatch.setenv("DB", "duckdb://")
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.delitem(sys.modules, "ontick.ticks.sql.duckdb", raising=False)
    databases._module.cache_clear()
    with pytest.raises(CronError, match=r"toml:2: .*ontick\[duckdb\]"):
        provider.get_configs()


def test_sql_file_is_found_beside_the_job_file(job_file, tmp_path):
    (tmp_path / "load.sql").write_bytes("SELECT 1;\r\n".encode("utf-8-sig"))
    text = "[[jobs]]\ncron_time = '@daily'\non_tick = { sql_file = 'load.sql', database = 'sqlite://' }"
    (config,) = job_file(text).get_configs()
    assert config.on_tick == {"sql": "SELECT 1;\n", "database": "sqlite://"}


def test_a_toml_date_is_passed_on_as_a_date_alone(job_file, monkeypatch):
    given, from_dict = [], JobConfig.from_dict
    monkeypatch.setattr(JobConfig, "from_dict", lambda options: given.append(options) or from_dict(options))
    job_file("[[jobs]]\ncron_time = '0 12 * * *'\ntask = 'a'\nend_at = 2030-12-17").get_configs()
    assert [options["end_at"] for options in given] == ["2030-12-17"]


@pytest.mark.parametrize(
    "job",
    [
        {"cron_time": "0 3 * * * mysqldump -phunter2 shop", "on_tick": "echo"},
        {"cron_time": "mysqldump -phunter2", "on_tick": "0 3 * * *"},
        {"cron_time": "@daily", "on_tick": "mysqldump -phunter2 | gzip"},
        {"cron_time": "@daily", "on_tick": ["mysqldump", "-phunter2"]},
        {"cron_time": "@daily", "command": "mysqldump -phunter2"},
        {"cron_time": "@daily", "on_tick": "echo", "queue": ["postgresql://app:hunter2@db/shop"]},
        "0 3 * * * mysqldump -phunter2",
    ],
)
def test_errors_show_no_password(job_file, job):
    errors = job_file(json.dumps([job]), "jobs.json").check().errors
    assert errors
    assert "hunter2" not in repr(errors)


def test_tasks_can_be_refused(job_file):
    with pytest.raises(CronError, match="only a Scheduler in your code has tasks"):
        job_file(SOUND, tasks=False).get_configs()
