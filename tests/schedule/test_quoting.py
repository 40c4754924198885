"""A command that is pasted in with a schedule is never shown again."""

import json
import traceback

import pytest

from ontick import CronError, CronJob, CronTime, JobConfig, validate_cron_expression
from ontick.pgcron.schedules import checked
from ontick.schedule import find_faults, quotable, vixie_cron_time
from tests.cli.support import ontick

COMMANDS = [
    "mysqldump -pSECRET",
    "PW=SECRET psql",
    "curl https://u:SECRET@h/",
    "pg -p 424242",
    "monitor 424242",
]
SCHEDULES = [
    *("0 3 * * *", "0 0 3 * * mon", "0 3 * *", "0 3 *", "0 3", "", "61 3 * * *", "0 3 * * ? *", "H 3 * * *"),
    *("@daily", "@dayly", "@reboot", "@every 5m", "@every", "2030-01-01T09:00", "2030-01-01"),
    *("cron(0 3 * * ? *)", "CRON_TZ=UTC 0 3 * * *", "0 0 3 ? * 2 *", "Mon 09:00"),
    *("0 3 * * * and", "0 3 * * * from", "0 3 * * * except", "0 3 * * * on", "0 3 * * * on US workdays"),
    *("@daily until 2030-01-01", "DTSTART:20270105T090000 RRULE:FREQ=DAILY", "RRULE:", "every day at 3"),
]
READERS = [
    CronTime,
    vixie_cron_time,
    checked,
    lambda text: CronTime([text]),
    lambda text: CronJob(text, print),
    lambda text: JobConfig.from_dict({"name": "a", "cron_time": text, "on_tick": {"command": "true"}}),
    *(lambda text, d=d: CronTime.from_dialect(text, d) for d in ("quartz", "spring", "aws", "kubernetes")),
]


def leaks(text):
    return [secret for secret in ("secret", "424242", "mysqldump") if secret in text.lower()]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_no_error_quotes_the_command(schedule):
    for command in COMMANDS:
        text = f"{schedule} {command}"
        said = [quotable(text), repr(validate_cron_expression(text)), *map(repr, find_faults(text))]
        for read in READERS:
            with pytest.raises(CronError) as caught:
                read(text)
            said += traceback.format_exception(caught.value)
        assert not leaks("\n".join(said)), said


def test_a_word_that_ends_in_digits_is_not_shown():
    assert quotable("0 9 * * * hunter2") == "0 9 * * * ..."


def test_the_error_says_where_the_schedule_ends():
    text = "30 3 * * mon mysqldump -pSECRET"
    (fault,) = find_faults(text)
    assert str(fault).startswith("'30 3 * * mon' is followed by text that is no part of a schedule")
    assert text[slice(*fault.span)] == "mysqldump -pSECRET"
    assert quotable(text) == "30 3 * * mon ..."


@pytest.mark.parametrize(
    "text", ["0 9 * * funday", "0 9 * janury *", "@dayly", "every 5 minutes", "0 25 * * *"]
)
def test_a_mere_mistake_is_shown_whole(text):
    assert quotable(text) == text


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_the_command_line_does_not_show_it(tmp_path, options):
    text = "0 3 * * * mysqldump -pSECRET mysql://db/app"
    file = tmp_path / "jobs.json"
    file.write_text(json.dumps({"jobs": [{"name": "a", "cron_time": text, "on_tick": {"command": "true"}}]}))
    calls = [("next", text, 2), ("check", text, 1), ("check", file, 1), ("agenda", file, 2)]
    for *arguments, code in [*calls, ("check", text, "--dialect", "kubernetes", 1)]:
        result = ontick(*arguments, *options, code=code)
        assert "0 3 * * *" in result.stdout + result.stderr
        assert not leaks(result.stdout + result.stderr)
