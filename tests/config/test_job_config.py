import json
import pickle
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ontick import CronError, CronTime, JobConfig, ShellCommand
from ontick.job import OPTIONS


def test_it_takes_every_key_of_from_config():
    assert set(JobConfig.__dataclass_fields__) - OPTIONS == {"task", "payload"}
    assert set(JobConfig.__dataclass_fields__) >= OPTIONS


def test_what_it_is_given_becomes_plain_data():
    config = JobConfig(
        CronTime("0 9 13 * fri", ZoneInfo("Asia/Tokyo"), days="both"),
        task="t",
        name="n",
        payload={"ids": (1, 2)},
        jitter=timedelta(seconds=90),
        end_at=datetime(2040, 1, 1, tzinfo=UTC),
    )
    assert config.to_dict() == {
        "cron_time": "0 9 13 * fri",
        "name": "n",
        "task": "t",
        "payload": {"ids": [1, 2]},
        "time_zone": "Asia/Tokyo",
        "days": "both",
        "jitter": "1m30s",
        "end_at": "2040-01-01T00:00:00+00:00",
    }
    for copy in (
        JobConfig.from_dict(json.loads(json.dumps(config.to_dict()))),
        pickle.loads(pickle.dumps(config)),
    ):
        assert (copy, hash(copy)) == (config, hash(config))


def test_a_one_off_keeps_its_instant():
    date = datetime(2040, 11, 4, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))
    assert JobConfig(date, task="t").next_dates(1)[0].timestamp() == date.timestamp()


def test_it_keeps_its_own_copy_of_the_payload():
    payload = {"ids": [1]}
    config = JobConfig("@daily", task="t", payload=payload)
    payload["ids"].append(2)
    assert config.payload == {"ids": [1]}


@pytest.mark.parametrize(
    ("options", "name"),
    [({"start_at": "2030-01-01"}, "t-a8339465e2b66de7"), ({"end_at": "2030-01-01"}, "t-cc79214284e5be31")],
)
def test_an_unnamed_config_has_the_name_under_which_the_first_release_stored_it(options, name):
    assert JobConfig("0 9 * * *", task="t", **options).name == name


def test_an_unnamed_config_is_named_by_its_content():
    config = JobConfig("@daily", task="t", payload={"a": 1, "b": 2})
    same = JobConfig.from_dict({"payload": {"b": 2, "a": 1}, "task": "t", "cronTime": "@daily", "retries": 0})
    # Stored jobs are found by this name, so it may never change.
    assert config.name == same.name == "t-6f66c8fa2694d4f8"
    assert JobConfig("@daily", task="t", payload={"a": 1, "b": 3}).name != config.name
    assert config.replace(retries=2).name == config.name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": None}, "either task or on_tick"),
        ({"on_tick": "ls"}, "not both"),
        ({"cron_time": "61 * * * *"}, "minute"),
        ({"time_zone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"retrys": 1}, "did you mean 'retries'"),
        ({"command": "ls"}, "goes in on_tick"),
        ({"time_limit": 30}, "time_limit must be a timedelta or text"),
        ({"start_at": "soon"}, "start_at must be a date"),
        ({"run_on_init": "yes"}, "True or False"),
        ({"name": "two\nlines"}, "printable"),
        ({"name": 0}, "name must be text"),
        ({"payload": [1]}, "mapping of keyword arguments"),
        ({"payload": {"at": datetime(2030, 1, 1)}}, "holds a datetime"),
        ({"payload": {"x": float("nan")}}, "plain JSON"),
        ({"payload": {"x": {1: 2}}}, "keys must be text"),
        ({"payload": {"x": "y" * 1_000_000}}, "larger than"),
        ({"task": None, "on_tick": print}, "@scheduler.task"),
        ({"task": None, "on_tick": ShellCommand("ls")}, "holds a ShellCommand"),
        ({"task": None, "on_tick": "ls | wc"}, "shell"),
        ({"task": None, "on_tick": "ls", "payload": {"a": 1}}, "a command takes args"),
        ({"task": None, "on_tick": {"function": "os.getpid"}}, "package.module:name"),
        ({"error_handler": "ls"}, "error_handler must be"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(CronError, match=message):
        JobConfig.from_dict({"cron_time": "@daily", "task": "t"} | options)
