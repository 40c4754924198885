import os
import subprocess
import sys
from zoneinfo import ZoneInfo

import pytest
from freezegun import freeze_time

from ontick import CronError
from ontick.cli.dates import read_date
from tests.cli.support import COMMAND, data, environment, ontick

SPRING = ("next", "30 2 * * *", "--time-zone", "America/New_York", "--after", "13 March 2027", "--count", 2)


def test_it_describes_a_schedule_and_marks_a_moved_run():
    assert ontick(*SPRING).stdout.splitlines() == [
        "At 02:30 every day (America/New_York)",
        "Sat  2027-03-13 02:30:00-05:00  EST",
        "Sun  2027-03-14 03:00:00-04:00  EDT  moved from 02:30, which the clocks skip",
    ]
    assert data(*SPRING)["runs"][1] == {
        "at": "2027-03-14T03:00:00-04:00",
        "moved_from": "2027-03-14T02:30:00",
        "is_repeated_time": False,
    }


def test_it_reads_a_dialect_and_shows_the_ontick_spelling():
    arguments = ("next", "cron(0 9 ? * 2-6 *)", "--dialect", "aws", "--after", "2027-01-02", "-n", 1)
    assert ontick(*arguments).stdout.splitlines() == [
        "At 09:00 on Monday to Friday (UTC)",
        "In ontick, write '0 9 * * mon-fri' with time_zone='UTC'",
        "Mon  2027-01-04 09:00:00+00:00  UTC",
    ]
    assert data(*arguments)["translation"] == {
        "cron_time": "0 9 * * mon-fri",
        "time_zone": "UTC",
        "days": "either",
    }


def test_a_seed_chooses_the_values_of_h():
    arguments = ("H 17 * * *", "--dialect", "jenkins")
    assert data("next", *arguments, "--seed", "stuff")["translation"]["cron_time"] == "56 17 * * *"
    assert data("check", *arguments, "--seed", "stuff")["translations"][0]["cron_time"] == "56 17 * * *"
    assert "give that as the seed" in ontick("next", *arguments, code=2).stderr


def test_check_translates_each_expression_of_a_dialect():
    arguments = ("check", "at(2099-01-01T09:00:00)", "0 9 L-3W 1 ? 2030", "--dialect", "aws")
    lines = ontick(*arguments, code=1).stdout.splitlines()
    assert lines[1] == "In ontick, write '2099-01-01T09:00:00' with time_zone='UTC'"
    assert "no equivalent" in lines[2]
    assert data("check", "0 0 9 1-7 * MON", "--dialect", "spring")["translations"] == [
        {"cron_time": "0 9 1-7 * mon", "time_zone": None, "days": "both"}
    ]
    assert "is a file" in ontick("check", __file__, "--dialect", "aws", code=2).stderr


def test_it_marks_both_passes_of_a_repeated_hour():
    lines = ontick("next", "@hourly", "-z", "Europe/Paris", "--after", "2027-10-31 01:30").stdout.splitlines()
    assert "+02:00  CEST  the first 02:00" in lines[1]
    assert "+01:00  CET   the second 02:00" in lines[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["0 25 * * *"], "invalid hour field '25'"),
        (["0", "9", "a", "b", "c"], "in quotes"),
        (["0 9 * * ? *"], "from AWS EventBridge; write '0 9 * * *' with time_zone='UTC'"),
        (["0 0 9 L-3W 1 ?", "--dialect", "quartz"], "no equivalent"),
        (["0 0 9 1 * 1", "--dialect", "spring", "--days", "either"], "leave --days out"),
        (["@daily", "-z", "Paris"], "did you mean 'Europe/Paris'"),
        (["@daily", "--after", "03/04/2027"], "2027-03-04 or 2027-04-03"),
    ],
)
def test_errors_go_to_stderr(arguments, cause):
    result = ontick("next", *arguments, code=2)
    assert cause in result.stderr
    assert not result.stdout


@freeze_time("2027-01-31 12:00")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2027-03-04", "2027-03-04 00:00:00+01:00"),
        ("2027/03/04 9pm", "2027-03-04 21:00:00+01:00"),
        ("4 March 2027", "2027-03-04 00:00:00+01:00"),
        ("Mar 4, 2027 10:30", "2027-03-04 10:30:00+01:00"),
        ("13/04/2027", "2027-04-13 00:00:00+02:00"),
        ("04/04/2027", "2027-04-04 00:00:00+02:00"),
        ("June 2028", "2028-06-01 00:00:00+02:00"),
        ("9:15", "2027-01-31 09:15:00+01:00"),
        ("tuesday", "2027-02-02 00:00:00+01:00"),
        ("2027-03-04 09:00 UTC", "2027-03-04 10:00:00+01:00"),
        ("2027-03-04 09:00 UTC+3", "2027-03-04 07:00:00+01:00"),
    ],
)
def test_dates_as_people_type_them(text, expected):
    assert str(read_date(text, ZoneInfo("Europe/Paris"))) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "ambiguous") for text in ("03/04/2027", "3.4.2027 10:00", "03-04-27", "3/4", "25/12/27")),
        ("2027-03-04 09:00 IST", "several zones"),
        ("9999-12-31", "before the year 9999"),
        *((text, "cannot be read") for text in ("soon", "", "2027-02-30", "2027-13-01", "9" * 30)),
    ],
)
def test_doubtful_dates_are_refused(text, cause):
    with pytest.raises(CronError, match=cause):
        read_date(text, ZoneInfo("UTC"))


def test_it_loads_nothing_heavy():
    imports = ontick("next", "@daily", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "ontick.schedule" in loaded
    assert not loaded & {"asyncio", "dateutil", "ontick.config", "ontick.runtime", "sqlalchemy", "subprocess"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour(no_color, is_coloured):
    ours, theirs = os.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as terminal:
        subprocess.run(
            [*COMMAND, "next", "@daily"], stdout=terminal, env=environment(NO_COLOR=no_color), check=True
        )
        assert (b"\x1b[" in screen.read(4096)) is is_coloured


def test_the_shell_can_complete_commands_and_options():
    def complete(words):
        env = {"_ONTICK_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return ontick(env=env).stdout.split()

    assert complete("ontick ag") == ["plain,agenda"]
    assert complete("ontick run --worker-p") == ["plain,--worker-priorities"]


@pytest.mark.parametrize("command", ["", "next", "check", "agenda", "run", "jobs", "history", "migrate"])
def test_help_has_examples(command):
    assert f"  ontick {command}" in ontick(*command.split(), "--help").stdout.partition("Examples:")[2]
