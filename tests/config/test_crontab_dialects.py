"""Where cron and supercronic read a crontab differently."""

from datetime import UTC, datetime

import pytest

from ontick import CronError
from ontick.config.job_config import checked_timing
from tests.config.support import output_of, posix


@posix
@pytest.mark.parametrize(
    ("text", "cron", "supercronic", "difference"),
    [
        ("@daily echo /a%20b", "/a", "/a%20b", "ends the command at its first %"),
        (r"@daily echo '5\%'", "5%", r"5\%", "keeps the backslash"),
        (r'@daily echo "$(echo 5)\%"', "5%", r"5\%", "keeps the backslash"),
        (r"""@daily echo "$(echo '5\%')" """, "5%", r"5\%", "keeps the backslash"),
        ("A=1\n@daily echo ${A}\nA=2", "1", "2", "without the A of line 3"),
        ("@daily echo $0\nSHELL=/bin/bash", "/bin/sh", "/bin/bash", "without the SHELL of line 2"),
    ],
)
def test_a_command_with_two_readings_needs_a_dialect(crontab, text, cron, supercronic, difference):
    with pytest.raises(CronError, match=f"{difference}.*choose with --dialect"):
        crontab(text).get_configs()
    for dialect, output in {"cron": cron, "supercronic": supercronic}.items():
        (config,) = crontab(text, dialect=dialect).get_configs()
        assert output_of(config) == [output]
        assert crontab(f"{text}\n# ontick: dialect={dialect}").get_configs() == [config]


@posix
@pytest.mark.parametrize(
    "command",
    [r"echo 5\%", r'echo "$(echo 5\%)"', r'echo "`echo 5\%`"', r"""echo ""''5\% "$(: '(\')" | tr -d ' '"""],
)
def test_a_backslash_that_the_shell_drops_needs_none(crontab, command):
    for dialect in (None, "cron", "supercronic"):
        (config,) = crontab(f"@daily {command}", dialect=dialect).get_configs()
        assert output_of(config) == ["5%"]


def test_a_zone_with_two_readings_needs_a_dialect(crontab):
    text = "@daily echo\nCRON_TZ=Asia/Tokyo\n"
    with pytest.raises(CronError, match=r"in the default zone, where supercronic .* Asia/Tokyo, .* line 2"):
        crontab(text).get_configs()
    assert crontab(text, dialect="cron").get_configs()[0].time_zone is None
    assert crontab(text, dialect="supercronic").get_configs()[0].time_zone == "Asia/Tokyo"
    assert crontab(f"# ontick: time_zone=UTC\n{text}").get_configs()[0].time_zone == "UTC"


@posix
def test_a_variable_that_is_set_again_between_jobs_is_read_as_by_cron(crontab):
    provider = crontab("A=1\nCRON_TZ=UTC\n@daily echo $A\nA=2\nCRON_TZ=Asia/Tokyo\n@hourly echo $A\n")
    assert provider.check().remarks == []
    read = [(config.time_zone, output_of(config)) for config in provider.get_configs()]
    assert read == [("UTC", ["1"]), ("Asia/Tokyo", ["2"])]


def test_settings_that_change_no_command_draw_no_remark(crontab):
    assert crontab("CRON_TZ=UTC\n@daily echo a\nCRON_TZ=UTC\nMAILTO=\n@daily echo b\n").check().remarks == []


@pytest.mark.parametrize(
    ("schedule", "cron", "supercronic"),
    [
        ("0 9 */2 * 1", [11, 25, 1], [3, 4, 5]),
        ("0 9 4 * */3", [4, 4, 4], [2, 3, 4]),
        ("0 9 */1 * 1", [4, 11, 18], [2, 3, 4]),
        ("0 9 */2 * *", [3, 5, 7], [3, 5, 7]),
        ("0 9 13 * 5", [8, 13, 15], [8, 13, 15]),
    ],
)
def test_each_dialect_has_its_day_rule(crontab, schedule, cron, supercronic):
    for dialect, dates in {None: cron, "cron": cron, "supercronic": supercronic}.items():
        (config,) = crontab(f"{schedule} echo", dialect=dialect).get_configs()
        runs = checked_timing(config, "UTC").cron_time.iter_from(datetime(2027, 1, 2, tzinfo=UTC))
        assert [next(runs).day for _ in dates] == dates


def test_to_supercronic_a_sixth_field_is_the_year_and_settings_are_only_variables(crontab):
    text = 'HOME=/\nRANDOM_DELAY=5\nA="b" c\n*/5 * * * * * echo\n*/5 * * * * * * echo\n'
    minutes, seconds = crontab(text, dialect="supercronic").get_configs()
    assert (minutes.cron_time, seconds.cron_time, minutes.jitter) == ("*/5 * * * *", "*/5 * * * * *", None)
    assert minutes.on_tick["options"] == {
        "shell": True,
        "env": {"HOME": "/", "RANDOM_DELAY": "5", "A": '"b" c'},
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 9 * * 1 echo", "the sixth of six fields is the year"),
        ("0 9 * * * 2030 echo", "the sixth of six fields is the year"),
        ("0 9 * * 0-7 echo", "Sunday alone"),
        ("0~30 * * * * echo", "~"),
        ("@daily -n echo", "the flag -n"),
        ("# ontick: dialect=cron", "given as cron here, and already as supercronic"),
        ("# ontick: dialect=cronie", "did you mean 'cron'"),
    ],
)
def test_what_supercronic_would_not_run_as_written(crontab, text, cause):
    with pytest.raises(CronError, match=cause):
        crontab(text, dialect="supercronic").get_configs()
