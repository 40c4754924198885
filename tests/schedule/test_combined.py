"""Schedules with several rules or with clauses: as values, in English, at their limits, and when wrong."""

import pickle
from datetime import UTC, datetime
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ontick import CronError, CronTime, validate_cron_expression
from ontick.durations import to_seconds
from ontick.pgcron.schedules import checked
from ontick.schedule import find_faults, hints_for, moved_from, timeline_of, vixie_cron_time
from tests.support import run_python

RRULE = "DTSTART:20270105T090000 RRULE:FREQ="
DESCRIPTIONS = {
    "@never": "Never, unless it is triggered",
    "0 9 3B,L-2B * *": "At 09:00 on the third working day and the 3rd-to-last working day of the month",
    "@every 2 weeks from 2027-01-05T09:00": "At 09:00 every other Tuesday, from 5 January 2027",
    "@every 3 weeks from 2027-01-05T09:00": "At 09:00 on Tuesday every 3 weeks, from 5 January 2027",
    "@every 10 days from 2027-01-05": "At 00:00 every 10 days, from 5 January 2027",
    "@every 3 months from 2027-01-30T08:00": (
        "At 08:00 on the 30th of every third month (or the last day of a shorter month), from 30 January 2027"
    ),
    "@every 1 year from 2027-01-05T09:00": "At 09:00 on the 5th of January every year, from 5 January 2027",
    "@every 2w from 2027-01-05T09:00Z": "Every 14 days, from 5 January 2027 at 09:00 UTC",
    "0 9 * * mon and 30 17 * * fri": "At 09:00 on Monday; and at 17:30 on Friday",
    "0 9 * * mon and @monthly until 2027-06-30": (
        "At 09:00 on Monday; and at 00:00 on the 1st of the month; all until 30 June 2027"
    ),
    "*/5 * * * * except * 2-3 * * sun": "Every 5 minutes, except from 02:00 to 03:59 on Sunday",
    "* * * * * * except * * * 1-11 *": "Every second, except from January to November",
    "@hourly except 0 12 * * *": "Every hour, except at 12:00 every day",
    "@every 10s except 0 12 * * *": "Every 10 seconds, except for a minute at 12:00 every day",
    "0 9 * * * except 2027-12-24..2028-01-02, 2028-04-14": (
        "At 09:00 every day, except from 24 December 2027 to 2 January 2028 and on 14 April 2028"
    ),
    f"{RRULE}WEEKLY;INTERVAL=2": "At 09:00 on Tuesday every other week, from 5 January 2027",
    f"{RRULE}MONTHLY;BYDAY=-1FR;COUNT=6": (
        "At 09:00 on the last Friday of every month, from 5 January 2027, 6 times"
    ),
    f"{RRULE}MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1": (
        "At 09:00 on the last of these days every month: Monday to Friday, from 5 January 2027"
    ),
    f"{RRULE}DAILY;BYDAY=FR;BYMONTHDAY=13": (
        "At 09:00 on the 13th of the month, if it is Friday, from 5 January 2027"
    ),
    f"{RRULE}YEARLY;BYYEARDAY=100,-1": (
        "At 09:00 on the 100th and last day of every year, from 5 January 2027"
    ),
    f"{RRULE}MINUTELY;INTERVAL=20;BYHOUR=9,10;UNTIL=20270301": (
        "Every 20 minutes from 09:00 to 10:59, from 5 January 2027 at 09:00 until 1 March 2027"
    ),
    "DTSTART;TZID=Asia/Tokyo:20270105 RRULE:FREQ=DAILY EXDATE:20270107": (
        "At 00:00 every day, from 5 January 2027, except 7 January 2027, by the clock of Asia/Tokyo"
    ),
}


def listed(text, zone="UTC", start=datetime(2027, 1, 1), most=4):
    return ", ".join(f"{run:%m-%d %H:%M}" for run in islice(CronTime(text, zone).iter_from(start), most))


def instant(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize("text", DESCRIPTIONS)
def test_each_form_is_a_value_with_words_of_its_own(text):
    cron_time = CronTime(text, "UTC")
    assert cron_time.describe() == DESCRIPTIONS[text]
    assert validate_cron_expression(text)
    assert {pickle.loads(pickle.dumps(cron_time)), CronTime(str(cron_time), "UTC")} == {cron_time}
    assert [CronTime(other, "UTC") for other in DESCRIPTIONS].count(cron_time) == 1


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("@daily and 0 9 * * MON", "0 9 * * 1 AND 0 0 * * *"),
        ("@daily from 2027-01-01 until 2027-02-01", "@daily\n\tUNTIL 2027-02-01 From 2027-01-01 00:00"),
        ("@daily except 2027-01-01..2027-01-03", "@daily except 2027-01-03, 2027-01-01 except 2027-01-02"),
        ("@hourly except * 2 * * *", "@hourly except * * 2 * * *"),
        ("@every 1 week from 2027-01-01", "@every 1weeks from 2027-01-01"),
    ],
)
def test_order_and_spelling_do_not_matter(text, same):
    assert len({CronTime(text), CronTime(same)}) == 1


def test_days_applies_to_rules_and_exclusions():
    both = CronTime("0 9 1-7 * fri except * * 1 * fri", "UTC", days="both")
    assert both.get_next_date_from(datetime(2026, 12, 31)) == datetime(2027, 2, 5, 9, tzinfo=UTC)


def test_an_interval_on_the_wall_clock_keeps_its_time_and_an_elapsed_one_does_not():
    assert (
        listed("@every 2 weeks from 2027-03-16T09:00", "Europe/Paris", most=2) == "03-16 09:00, 03-30 09:00"
    )
    assert listed("@every 2w from 2027-03-16T09:00", "Europe/Paris", most=2) == "03-16 09:00, 03-30 10:00"


def test_an_elapsed_interval_counts_from_its_clause_or_else_from_start_at():
    start_at = instant("2027-01-01T00:10")
    assert timeline_of(CronTime("@every 1h until 2028-01-01", "UTC"), start_at).after(0) == start_at
    own_start = timeline_of(CronTime("@every 1h from 2026-06-01T00:25", "UTC"), start_at)
    assert own_start.after(0) == instant("2027-01-01T00:25")


def test_a_date_as_a_bound_holds_all_of_its_day_and_no_more():
    # Santiago repeats the last hour of 3 April 2027, and Nuuk skips that of 27 March.
    late = datetime(2027, 4, 3, 22, 30)
    assert listed("@hourly until 2027-04-03", "America/Santiago", late) == "04-03 23:00, 04-03 23:00"
    assert listed("30 23 * * * from 2027-03-27 until 2027-03-27", "America/Nuuk") == "03-28 00:00"
    assert listed("0 0 * * * from 2027-03-27 until 2027-03-27", "America/Nuuk") == "03-27 00:00"


def test_a_bound_may_have_an_offset():
    text = "@hourly from 2027-01-05T23:00-11:00 until 2027-01-06T11:00Z"
    assert listed(text, "Pacific/Kiritimati") == "01-07 00:00, 01-07 01:00"


@pytest.mark.parametrize(
    ("text", "before"),
    [
        ("0 9 * * * from 2027-01-05", "2027-01-04T09:00"),
        ("0 9 * * * from 2027-01-05 except 2027-01-04", "2027-01-03T09:00"),
        ("@every 2 weeks from 2027-01-05T09:00", "2026-12-22T09:00"),
        ("@every 50m from 2027-01-05T09:00", "2027-01-05T08:10"),
        (f"{RRULE}MONTHLY;COUNT=2", "2026-12-05T09:00"),
        (f"{RRULE}DAILY and DTSTART:20270101T090000 RRULE:FREQ=DAILY;COUNT=1", "2027-01-01T09:00"),
    ],
)
def test_the_first_run_has_a_window(text, before):
    assert timeline_of(CronTime(text, "UTC")).window_start(instant("2027-01-05T09:00")) == instant(before)


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        ("@every 1 week from 2027-03-21T02:30", datetime(2027, 3, 28, 2, 30)),
        ("30 2 * * * and 15 2 * * * and 0 9 * * *", datetime(2027, 3, 28, 2, 15)),
        ("30 2 * * * except * 3 * * *", datetime(2027, 3, 28, 2, 30)),
        ("30 2 * * * and 0 3 * * *", None),
        ("30 2 * * * and @every 1h", None),
    ],
)
def test_a_moved_run_tells_the_time_it_was_due(text, skipped):
    cron_time = CronTime(text, "Europe/Paris")
    run = cron_time.get_next_date_from(datetime(2027, 3, 28, 1, 59))
    assert (f"{run:%H:%M}", moved_from(cron_time, run)) == ("03:00", skipped)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/New_York"])
@pytest.mark.parametrize(
    "text",
    [
        "@daily except * * 5 * *",
        "@every 1d except * * 5 * *",
        "DTSTART:00010201 RRULE:FREQ=WEEKLY;BYSETPOS=1",
    ],
)
def test_the_ends_of_the_calendar(text, zone):
    cron_time = CronTime(text, zone)
    assert list(cron_time.iter_from(datetime(9999, 12, 1)))[-1].year == 9999
    assert list(cron_time.iter_from(datetime(1, 3, 1), reverse=True))[-1].year == 1
    assert cron_time.get_next_date_from(datetime.min).year == 1
    assert cron_time.get_previous_date_from(datetime.max).year == 9999


def test_a_long_range_of_dates_is_leapt_over():
    cron_time = CronTime("@daily except 2027-01-02..7000-01-01", "UTC")
    assert cron_time.get_next_date_from(datetime(2027, 1, 1)) == datetime(7000, 1, 2, tzinfo=UTC)
    assert cron_time.get_previous_date_from(datetime(7000, 1, 2)) == datetime(2027, 1, 1, tzinfo=UTC)


def test_a_schedule_whose_runs_are_over_is_valid():
    cron_time = CronTime("@daily until 2001-02-03", "UTC")
    assert cron_time.get_previous_date_from(datetime(2027, 1, 1)) == datetime(2001, 2, 3, tzinfo=UTC)
    with pytest.raises(CronError, match="no run to come"):
        cron_time.send_at()


def test_an_interval_that_only_meets_its_exclusions_is_an_error_and_not_an_end():
    with pytest.raises(CronError, match="400 excluded periods"):
        CronTime("@every 1d except * 0 * * *", "UTC").send_at()


@pytest.mark.parametrize(
    ("text", "culprit", "advice"),
    [
        ("0 9 * * * and 0 25 * * *", "25", "invalid hour field"),
        ("0 9 * * * except * 25 * * *", "25", "invalid hour field"),
        ("0 9 * * * and 0 0 30 2 *", "30", "would never run"),
        ("@dayly until 2027-01-01", "@dayly", "did you mean '@daily'?"),
        ("0 9 * * * and", "and", "a rule is missing"),
        ("0 9 * * * except 2027-01-01 and 2027-01-02", "2027-01-02", "write 'except' again"),
        ("2027-01-05T09:00 and @daily", "2027-01-05T09:00", "stands alone"),
        ("0 9 * * * from tomorrow", "tomorrow", "'from' takes a date"),
        ("0 9 * * * until 2027-02-30", "2027-02-30", "no such date"),
        ("0 9 * * * until 2027-02-03T25:00", "2027-02-03T25:00", "time of day"),
        ("0 9 * * * from 2027-01-01 from 2028-01-01", "2028-01-01", "only one 'from'"),
        ("0 9 * * * from 2027-05-01 until 2027-01-01", "2027-01-01", "'until' is before 'from'"),
        ("0 9 * * * except 2027-03-01..2027-02-01", "2027-03-01..2027-02-01", "runs backwards"),
        ("0 9 * * * except 2027-03-01T09:00", "2027-03-01T09:00", "whole days"),
        ("0 9 * * * except @weekends", "@weekends", "'except * * * * sat,sun'"),
        ("0 9 * * * except holidays", "holidays", "'on US workdays'"),
        ("0 9 * * * on monday", "monday", "the weekday field"),
        ("0 9 * * * except * 9 * * *", "0 9 * * *", "would never run"),
        ("@secondly except * 0-11 * * * except * 12-23 * * *", "@secondly", "would never run"),
        ("@hourly and 0 9 1 1 * from 2027-02-01 until 2027-12-31", "0 9 1 1 *", "would never run"),
        ("0 9 * * * from 2027-05-01T10:00 until 2027-05-02T08:00", "0 9 * * *", "would never run"),
        ("@every 2 weeks from 2027-01-05 except * * * * tue", "@every 2 weeks", "would never run"),
        ("0 9 24B * *", "24B", "that many working days"),
        ("0 9 0B * *", "0B", "from '1B'"),
        ("@every 2 weeks", "@every 2 weeks", "needs its first run"),
        ("@every 0 days from 2027-01-05", "@every 0 days", "from 1 to"),
        ("@every 1 day from 2027-01-05T09:00Z", "@every 1 day", "no offset"),
        ("every 2 weeks from 2027-01-05", "every 2 weeks", "did you mean '@every 2 weeks from 2027-01-05'?"),
        ("@every 1M", "@every 1M", "minutes or months"),
        ("RRULE:FREQ=DAILY", "RRULE:FREQ=DAILY", "no DTSTART"),
        (
            "DTSTART;TZID=W. Europe Standard Time:20270105T090000 RRULE:FREQ=DAILY",
            "DTSTART;TZID=W. Europe Standard Time:20270105T090000 RRULE:FREQ=DAILY",
            "an IANA name",
        ),
        (
            "DTSTART:20270105T090000Z FREQ=DAILY and DTSTART;TZID=Japan:20270105 FREQ=DAILY",
            "DTSTART;TZID=Japan:20270105 FREQ=DAILY",
            "the same zone",
        ),
        ("@daily and " * 20 + "@hourly", "@hourly", "at most 20 rules"),
        (f"{RRULE}DAILY and " * 5 + f"{RRULE}YEARLY", f"{RRULE}YEARLY", "at most 5 RRULEs"),
        ("@daily" + " except * * 1 * *" * 10 + " except * * 2 * *", "* * 2 * *", "at most 10"),
        (
            "@secondly"
            + "".join(f" except */{n} */{n} */{n} * * *" for n in (2, 3, 5, 7, 11, 13, 17, 19, 23)),
            "@secondly",
            "more than 100 sets of times",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_an_error_points_at_the_fault_and_gives_advice(text, culprit, advice):
    (fault,) = find_faults(text)
    assert text[slice(*fault.span)] == culprit
    assert advice in str(fault)


def test_a_misspelt_keyword_is_corrected():
    assert "did you mean '@daily except 2027-01-01'?" in str(find_faults("@daily exept 2027-01-01")[0])


@pytest.mark.parametrize(
    "text",
    ["every day at 9", "Every Monday and Friday at 9am", "9am on weekdays", "twice a day", "daily at 09:00"],
)
def test_english_gets_an_example(text):
    (fault,) = find_faults(text)
    assert "'0 9 * * *'" in str(fault)
    assert "password" not in str(fault)


@pytest.mark.parametrize(
    "opening",
    ["", "0 3 * * ", "@daily except ", "@daily on ", "@daily from ", f"{RRULE}DAILY ", "@daily and "],
)
@pytest.mark.parametrize("command", ["mysql -p{}", "PGPASSWORD={} psql", "u:{}@db", "pg {}"])
@pytest.mark.parametrize("password", ["hunter2", "938271"])
def test_no_error_quotes_the_password_of_a_command(opening, command, password):
    faults = find_faults(opening + command.format(password))
    assert faults
    assert password not in repr(faults).lower()


def test_a_capital_m_alone_is_no_duration():
    assert (to_seconds("1H30M", "keep"), to_seconds("5M30S", "keep"), to_seconds("5MS", "keep")) == (
        5400,
        330,
        0.005,
    )
    for text in ("6M", "1M15d"):
        with pytest.raises(CronError, match="minutes or months"):
            to_seconds(text, "keep")


WORDS = [
    *(
        "0 9 * * *",
        "* * 30 2 *",
        "0 9 L-2B * *",
        "@every",
        "@daily",
        "@never",
        "2",
        "weeks",
        "1d",
        "10 seconds",
    ),
    *("and", "from", "until", "except", "on", "workdays", "else", "before", "US", ",", "..", "\n"),
    *("2027-01-05", "0001-01-01", "9999-12-31", "9999-12-31T23:59-23:00", "2027-01-05T09:00+01:00"),
    *(
        "DTSTART:20270105T090000Z",
        "DTSTART:99991220",
        "RRULE:FREQ=DAILY",
        "FREQ=YEARLY",
        ";COUNT=3",
        ";BYDAY=",
        "1",
    ),
    *(";UNTIL=99991231T235959Z", "EXDATE:00010101T000000Z", "EXDATE", ";TZID=", ":", "=", "\u0130", "\u00df"),
]
OPENINGS = ["", "0 9 * * * ", "@every 2 weeks from ", "DTSTART;TZID=Japan:20270105T090000 RRULE:FREQ=DAILY "]


@settings(max_examples=1000)
@given(st.sampled_from(OPENINGS), st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join))
def test_any_words_are_a_schedule_or_an_error_within_the_text(opening, words):
    text = opening + words
    faults = find_faults(text)
    for fault in faults:
        assert 0 <= fault.span[0] <= fault.span[1] <= len(text)
    if not faults:
        cron_time = CronTime(text, "Europe/Paris")
        assert CronTime(str(cron_time), "Europe/Paris") == cron_time
        assert cron_time.describe()
        assert all(cron_time.hints())
        assert all(map(cron_time.matches, islice(cron_time.iter_from(datetime(2027, 1, 1)), 2)))


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("@every 2w from 2027-01-05T09:00", "write '@every 2 weeks from 2027-01-05T09:00'"),
        ("@every 24h from 2027-01-05T08:00Z", "write '@every 1 day from 2027-01-05T09:00'"),
        ("0 9 * * * except 0 0 * * sun", "leaves nothing out"),
        ("@daily and * 9 * * *", "every minute of each matching hour"),
        (f"{RRULE}WEEKLY;BYDAY=MO", "nothing runs then"),
        ("DTSTART:20270131T090000 RRULE:FREQ=MONTHLY", "fewer than 31 days"),
    ],
)
def test_a_suspect_schedule_gets_a_hint(text, remark):
    (hint,) = CronTime(text, "Europe/Paris").hints()
    assert remark in hint


def test_whole_days_get_a_hint_only_with_a_start_in_a_zone_that_changes_its_clocks():
    start_at = instant("2027-01-05T08:00")
    assert (
        "'@every 1 day from 2027-01-05T09:00'"
        in hints_for(CronTime("@every 1d", "Europe/Paris"), start_at)[0]
    )
    assert hints_for(CronTime("@every 1d", "Europe/Paris"), None) == []
    assert hints_for(CronTime("@every 1d", "Asia/Tokyo"), start_at) == []
    assert hints_for(CronTime("@every 36h", "Europe/Paris"), start_at) == []


@pytest.mark.parametrize("read", [vixie_cron_time, checked])
@pytest.mark.parametrize(
    "text",
    [
        "0 9 * * * until 2030-01-01",
        "@daily and @hourly",
        "@daily except 2030-01-01 until 2031-01-01",
        f"{RRULE}DAILY",
    ],
)
def test_crontabs_and_pg_cron_keep_their_own_syntax(read, text):
    with pytest.raises(CronError):
        read(text)


def test_a_plain_expression_imports_none_of_this():
    result = run_python("""
        import sys
        from ontick import CronTime
        from ontick.schedule import data_version
        import ontick.cli.next
        pay_day = CronTime("0 9 LW * *", "UTC")
        pay_day.send_at(3), pay_day.describe(), pay_day.hints(), data_version()
        print({"ontick.schedule.combined", "dateutil.rrule", "holidays"} & set(sys.modules))
    """)
    assert result.stdout == "set()\n"
