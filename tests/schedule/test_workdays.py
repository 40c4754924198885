"""Calendars of working days, from the `holidays` library."""

import json
from datetime import UTC, datetime
from itertools import islice

import pytest

from ontick import CronError, CronTime
from ontick.schedule import find_faults
from tests.cli.support import ontick
from tests.support import run_python

holidays = pytest.importorskip("holidays")


def days(text, start, most=3):
    runs = CronTime(text, "UTC").iter_from(datetime.fromisoformat(start))
    return " ".join(f"{run:%F}" for run in islice(runs, most))


@pytest.mark.parametrize(
    ("text", "start", "expected"),
    [
        ("0 9 * * * on DE-BY workdays", "2027-01-04", "2027-01-04 2027-01-05 2027-01-07"),
        ("0 9 * * * on de workdays", "2027-01-04", "2027-01-04 2027-01-05 2027-01-06"),
        ("0 9 * * * on SA workdays", "2027-01-07", "2027-01-07 2027-01-10 2027-01-11"),
        ("0 9 * * * on CN workdays", "2011-12-30", "2011-12-30 2011-12-31 2012-01-04"),
        ("0 9 * * * on XNYS + XLON workdays", "2027-03-25", "2027-03-25 2027-03-30 2027-03-31"),
        ("0 18 LW * * on XNYS workdays", "2024-02-01", "2024-02-29 2024-03-28 2024-04-30"),
        ("0 9 1B * * on US workdays", "2027-01-01", "2027-01-04 2027-02-01 2027-03-01"),
        ("0 9 11W 11 * on US workdays", "2026-01-01", "2026-11-10 2027-11-10 2028-11-09"),
        ("0 9 * * fri#3 on XNYS workdays else before", "2027-05-01", "2027-05-21 2027-06-17 2027-07-16"),
        ("0 9 1 1 * on US workdays else before", "2027-01-01", "2027-12-30 2028-12-29 2029-12-31"),
        ("0 9 31 12 * on US workdays else after", "2027-01-01", "2028-01-03 2029-01-02 2029-12-31"),
        ("@every 12h on US workdays", "2027-07-02T06:00", "2027-07-02 2027-07-06 2027-07-06"),
        ("0 9 * * * on XNYS workdays except * * LW * *", "2024-03-26", "2024-03-26 2024-03-27 2024-04-01"),
    ],
)
def test_days(text, start, expected):
    assert days(text, start) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0 9 * * * on DE-BY workdays", "At 09:00 on working days in DE-BY"),
        (
            "0 9 * * mon on XNYS+XLON workdays",
            "At 09:00 on Monday, only on working days in both XLON and XNYS",
        ),
        (
            "0 18 LW * * on XNYS workdays",
            "At 18:00 on the last working day of the month, counting the working days of XNYS",
        ),
        (
            "0 8 25 * * on US workdays else before",
            "At 08:00 on the 25th of the month, moved to the working day before if that is a day off in US",
        ),
    ],
)
def test_describe(text, words):
    assert CronTime(text).describe() == words


def test_fields_that_differ_only_under_a_calendar_are_not_equal_under_one():
    assert CronTime("0 9 2B * *") != CronTime("0 9 2W * *")
    assert CronTime("0 9 1B * *") == CronTime("0 9 1W * *")
    assert CronTime("0 9 L-22B * * on US workdays") != CronTime("0 9 23B * * on US workdays")


def test_a_year_with_no_data_is_an_error_and_never_a_year_with_no_holidays():
    daily = CronTime("0 9 * * * on DE workdays", "UTC")
    first, last = holidays.DE.start_year, holidays.DE.end_year
    assert daily.get_next_date_from(datetime(last, 12, 27)).year == last
    with pytest.raises(CronError, match=f"no data for DE in {last + 1}"):
        daily.get_next_date_from(datetime(last, 12, 31, 10))
    with pytest.raises(CronError, match=f"no data for DE in {first - 1}"):
        daily.get_previous_date_from(datetime(first, 1, 1))


def test_a_year_with_only_some_of_its_data_is_an_error_too():
    with pytest.raises(CronError, match="no data for IN in 2090"):
        CronTime("0 9 * * * on IN workdays").get_next_date_from(datetime(2090, 6, 1))


def test_a_year_that_is_not_needed_is_not_missed():
    last = holidays.DE.end_year
    assert days(f"0 9 * * * on DE workdays until {last}-12-31", f"{last}-12-31T10:00") == ""
    two_rules = CronTime("0 9 2 1 * and 0 9 * * * on DE workdays", "UTC")
    assert two_rules.get_next_date_from(datetime(last, 7, 1)) < datetime(last, 7, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("0 9 * * * on Germany workdays", "did you mean 'DE'?"),
        ("0 9 * * * on XLON + XNYZ workdays", "'XNYS'"),
        ("0 9 * * * on DE-Bayern workdays", "did you mean 'DE-BY'?"),
        ("0 9 * * * on DE-XX workdays", "it has BB, BE"),
        ("0 9 * * * on XNYS-NY workdays", "no subdivisions"),
        ("0 9 * * * on US+CA+MX+DE+FR+IT workdays", "at most 5"),
        ("0 9 * * * on US", "'workdays'"),
        ("0 9 * * * on US business days", "did you mean '0 9 * * * on US workdays'?"),
        ("0 9 * * * on US workdays else", "'else before' or 'else after'"),
        ("0 9 25 12 * on US workdays", "would never run"),
        ("@every 1h on US workdays else after", "elapsed interval"),
        ("DTSTART:20270105 RRULE:FREQ=DAILY;BYHOUR=9,17 on US workdays else after", "one time of day"),
    ],
)
def test_what_is_refused(text, advice):
    (fault,) = find_faults(text)
    assert advice in str(fault)


def test_without_the_extra_the_error_says_how_to_get_it():
    result = run_python("""
        import sys
        sys.modules["holidays"] = None
        from ontick import validate_cron_expression
        print(validate_cron_expression("0 9 * * * on US workdays").error)
    """)
    assert 'pip install "ontick[holidays]"' in result.stdout


def next_runs(text, after, *options):
    return ontick("next", text, "-z", "UTC", "--after", after, "-n", "3", *options).stdout


def test_the_command_names_the_holiday_that_leaves_a_run_out():
    lines = [line.split() for line in next_runs("0 9 * * * on DE-BY workdays", "2027-01-02").splitlines()[1:]]
    assert [line[1] for line in lines] == ["2027-01-04", "2027-01-05", "2027-01-06", "2027-01-07"]
    assert lines[2][2:] == ["no", "run:", "Epiphany"]
    assert "no run: Good Friday" in next_runs("0 18 LW * * on XNYS workdays", "2024-02-01")
    assert "no run" not in next_runs("0 9 * * * on DE-BY workdays except 2027-01-06", "2027-01-02")


def test_the_command_names_the_holiday_that_moves_a_run():
    text = "0 8 25 * * on US workdays else before"
    assert "moved from Thu 2027-11-25 (Thanksgiving Day)" in next_runs(text, "2027-09-01")
    assert json.loads(next_runs(text, "2027-09-01", "--json"))["days_off"] == [
        {"date": "2027-09-25", "holiday": None, "moved_to": "2027-09-24"},
        {"date": "2027-11-25", "holiday": "Thanksgiving Day", "moved_to": "2027-11-24"},
    ]


@pytest.mark.parametrize(
    ("start", "move", "hints"), [("01-31", "before", 1), ("01-31", "after", 0), ("03-31", "before", 0)]
)
def test_a_first_run_that_moves_to_before_the_start_gets_a_hint(start, move, hints):
    found = CronTime(f"@every 1 month from 2027-{start}T08:00 on US workdays else {move}", "UTC").hints()
    assert ["first run is left out" in hint for hint in found] == [True] * hints
