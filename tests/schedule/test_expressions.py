"""The expression language: what text means, and what is said of text that means nothing."""

import pickle
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ontick import CronError, CronTime, validate_cron_expression
from ontick.schedule import ExpressionError, find_faults, vixie_cron_time


def dates(cron_time, count=3):
    return " ".join(f"{run:%F}" for run in islice(cron_time.iter_from(datetime(2026, 1, 1)), count))


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("5/20 * * * *", "0 5,25,45 * * * *"),
        ("*/60 */24 ? * ?", "0 0 0 * * *"),
        ("0 0 * JANUARY-Mar Friday", "0 0 0 * 1,2,3 5"),
        ("0 0 * * MON-SUN", "0 0 0 * * *"),
        ("0 0 * * sat-sun", "0 0 0 * * 0,6"),
        ("0 0 * * sun-sun", "0 0 0 * * 0"),
        ("0 0 * * 5/2", "0 0 0 * * 0,5"),
        ("0 0 * * 0-5", "0 0 0 * * 0,1,2,3,4,5"),
        ("0 0 $,l-03,1,lw,15w * *", "0 0 0 1,15W,L,L-3,LW * *"),
        ("0 0 * * friL,7#2,wed", "0 0 0 * * 3,0#2,5L"),
        ("0 0 1-30,L * mon", "0 0 0 * * 1"),
        ("\ufeff 0\t9 *\u00a0* *\r\n", "0 0 9 * * *"),
        (" @Annually\n", "0 0 0 1 1 *"),
        ("@midnight", "0 0 0 * * *"),
        ("@EVERY 1H30M", "@every 1h30m"),
        ("@every 1d 2h 3m 4s", "@every 1d2h3m4s"),
        ("@every 1d 2h 3m 4s 5ms", "@every 1d2h3m4s5ms"),
        ("@every 0.25s", "@every 250ms"),
        ("10 seconds", "@every 10s"),
        ("1Second", "@every 1s"),
        ("2030-01-02 09:30z", "2030-01-02T09:30:00+00:00"),
    ],
)
def test_meaning(text, written):
    assert str(CronTime(text)) == written
    assert CronTime(text) == CronTime(written)


@pytest.mark.parametrize(
    ("text", "days", "expected"),
    [
        ("0 9 L-3 * *", "either", "2026-01-28 2026-02-25 2026-03-28"),
        ("0 9 LW * *", "either", "2026-01-30 2026-02-27 2026-03-31"),
        ("0 9 1W 2,8,9 *", "either", "2026-02-02 2026-08-03 2026-09-01"),
        ("0 9 31W * *", "either", "2026-01-30 2026-03-31 2026-05-29"),
        ("0 9 * * fri#5", "either", "2026-01-30 2026-05-29 2026-07-31"),
        ("0 9 13 * fri", "either", "2026-01-02 2026-01-09 2026-01-13"),
        ("0 9 13 * fri", "both", "2026-02-13 2026-03-13 2026-11-13"),
        ("0 9 29 2 mon", "both", "2044-02-29 2072-02-29 2112-02-29"),
    ],
)
def test_days(text, days, expected):
    assert dates(CronTime(text, "UTC", days=days)) == expected


@pytest.mark.parametrize(
    ("text", "culprit", "field", "advice"),
    [
        ("60 * * * *", "60", "minute", "60 is outside 0-59"),
        ("60 * * * * *", "60", "second", "outside 0-59"),
        ("  */90 * * * *", "*/90", "minute", "'@every 90m'"),
        ("0 0 */45 * *", "*/45", "date", "'@every 45d'"),
        ("*/0 * * * *", "*/0", "minute", "above zero"),
        ("*15 * * * *", "*15", "minute", "'*/15'"),
        ("0 22-2 * * *", "22-2", "hour", "'22-23,0-2'"),
        ("0 0 * * FRI-MON", "FRI-MON", "weekday", "'5-6,0-1'"),
        ("0 0 * * 7-2", "7-2", "weekday", "'0-2'"),
        ("0 22-4/3 * * *", "22-4/3", "hour", "'22,1,4'"),
        ("0 0 * dec-feb *", "dec-feb", "month", "'12,1-2'"),
        ("/5 * * * *", "/5", "minute", "'*/5'"),
        ("0 0 1 1 * 2030", "2030", "weekday", "no year field"),
        ("0 9 * * mon, tue", "mon,", "month", "'0 9 * * mon,tue'"),
        ("0 0 * * 1-0", "1-0", "weekday", "'1-6,0'"),
        ("0 0 * * 1,", "1,", "weekday", "a value is missing"),
        ("0 0 * * thurs", "thurs", "weekday", "did you mean 'thursday'?"),
        ("0 0 * mon *", "mon", "month", "'mon' is a weekday"),
        ("0 0 * * jan", "jan", "weekday", "'jan' is a month"),
        ("? 0 * * *", "?", "minute", "for the date and the weekday"),
        ("0 \u0663x * * *", "\u0663x", "hour", "not a number"),
        ("0 0 * * L", "L", "weekday", "'5L'"),
        ("0 0 * * 5#6", "5#6", "weekday", "1 to 5"),
        ("0 0 L-31 * *", "L-31", "date", "'L-30'"),
        ("0 0 32W * *", "32W", "date", "outside 1-31"),
        ("0 0 30 2 *", "30", "date", "would never run"),
        ("", "", None, "needs 5 or 6 fields and has 0"),
        (" * * * ", "* * *", None, "has 3"),
        ("* * * * * * 2030", "* * * * * * 2030", None, "no year field"),
        ("@dayly", "@dayly", None, "did you mean '@daily'?"),
        ("hourly", "hourly", None, "did you mean '@hourly'?"),
        ("every 5 minutes", "every 5 minutes", None, "'@every 5m'"),
        ("@every 5", "@every 5", None, "needs a unit"),
        ("@every 0s", "@every 0s", None, "from 1ms"),
        ("@every 1.5ms", "@every 1.5ms", None, "whole number of milliseconds"),
        ("@reboot", "@reboot", None, "run_on_init"),
        ("0 0 * * * UTC", "0 0 * * * UTC", None, "time_zone"),
        ("2030-02-30T09:00", "2030-02-30T09:00", None, "day"),
        ("0," * 1000 + "0 * * * *", "0," * 1000 + "0 * * * *", None, "at most 2,000 characters"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_error_points_at_the_fault_and_gives_advice(text, culprit, field, advice):
    with pytest.raises(ExpressionError) as caught:
        CronTime(text)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (text[slice(*error.span)], error.field) == (culprit, field)
    assert advice in str(error)
    assert [fault.args for fault in find_faults(text)] == [error.args]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("0 9 * * MON\u2013FRI", "0 9 * * MON-FRI"),
        ("0 9 * * 1 - 5", "0 9 * * 1-5"),
        ("0, 30 9 * * *", "0,30 9 * * *"),
        ("\uff15 \u0663 * * *\u200b", "5 3 * * *"),
        ("'0 0 * * *'", "0 0 * * *"),
        ("*/5* * * *", "*/5 * * * *"),
        ("*****", "* * * * *"),
        ("0 0 12 * * 1-5 *", "0 0 12 * * 1-5"),
        ("09:05", "5 9 * * *"),
        ("0 9:30 * * *", "30 9 * * *"),
        ("@every 5 minutes", "@every 5m"),
        ("2030-01-01", "2030-01-01T00:00"),
        ("0 9 * * * or 0 10 * * *", "0 9 * * * and 0 10 * * *"),
    ],
)
def test_a_typo_is_refused_with_what_was_meant(text, meant):
    [fault] = find_faults(text)
    assert str(fault).endswith(f": did you mean {meant!r}?")


@pytest.mark.parametrize("text", ["25:00", "5 months", "0 9 * * 1 - 9", "'" * 2000, "\ufdfa" * 2000], ids=len)
def test_a_guess_that_is_no_schedule_is_not_offered(text):
    assert "did you mean" not in str(find_faults(text)[0])


@pytest.mark.parametrize("year", [2, 1600, 1900, 1969, 1970, 2000, 2072, 2097, 2100, 2304, 9998])
def test_searches_across_new_year(year):
    days = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(n) for n in range(-4, 5)]
    nearly_daily = CronTime("0 0 1-10,20-31 * *", "UTC")
    assert list(islice(nearly_daily.iter_from(days[0]), 8)) == days[1:]
    for earlier, later in pairwise(days):
        assert nearly_daily.get_next_date_from(earlier) == later
        assert next(nearly_daily.iter_from(later, reverse=True)) == earlier


def test_every_faulty_field_is_found():
    faults = find_faults("61 * 32  * funday")
    assert [(f.field, f.span) for f in faults] == [
        ("minute", (0, 2)),
        ("date", (5, 7)),
        ("weekday", (11, 17)),
    ]
    assert find_faults("0 0 1 * fri#2") == []
    assert "both must match" in str(find_faults("0 0 1 * fri#2", days="both")[0])


@pytest.mark.parametrize(
    "text", [None, 5, b"* * * * *", ["*"], datetime(2030, 1, 1), "2030-01-01T00:00", "x"]
)
def test_validation_never_raises(text):
    result = CronTime.validate_cron_expression(text)
    assert (bool(result), result.valid, isinstance(result.error, CronError)) == (False, False, True)


PIECES = [*"*/-,?#$LW0179", "15", "31", "9" * 30, "sun", "FEB", "@every", "@", "s", "\u00b2", "\u0130", "\0"]
WORDS = st.just("*") | st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)
ONE_WORD_CHANGED = st.builds(lambda word, n: "* " * n + word + " *" * (5 - n), WORDS, st.integers(0, 5))


@settings(max_examples=1000)
@given(st.text() | st.lists(WORDS, max_size=7).map(" ".join) | ONE_WORD_CHANGED)
def test_any_text_is_a_schedule_that_runs_or_an_error_within_the_text(text):
    result = validate_cron_expression(text)
    if result:
        cron_time = CronTime(text, "UTC")
        assert cron_time.matches(cron_time.get_next_date_from(datetime(2026, 1, 1)))
        assert CronTime(str(cron_time), "UTC") == cron_time
    else:
        assert 0 <= result.error.span[0] <= result.error.span[1] <= len(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 9 */2 * 1", "2026-01-05 2026-01-19 2026-02-09"),
        ("0 9 1-31/2 * 1", "2026-01-01 2026-01-03 2026-01-05"),
        ("0 9 13 * */5", "2026-02-13 2026-03-13 2026-09-13"),
        ("0 9 1-31 * 4", "2026-01-01 2026-01-02 2026-01-03"),
        ("0 9 15 2 0-7", "2026-02-01 2026-02-02 2026-02-03"),
        ("0 9 1,* * 4", "2026-01-01 2026-01-02 2026-01-03"),
        ("0 9 * * 4", "2026-01-01 2026-01-08 2026-01-15"),
        ("0 9 31 2 0-6", "2026-02-01 2026-02-02 2026-02-03"),
        ("@monthly", "2026-02-01 2026-03-01 2026-04-01"),
    ],
)
def test_vixie_text_keeps_its_meaning_when_stored(text, expected):
    cron_time = vixie_cron_time(text, "UTC")
    assert dates(cron_time) == dates(CronTime(cron_time.source, "UTC", days=cron_time.days)) == expected


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("* */5 * * * *", "every second of each matching minute"),
        ("* 9 * * *", "every minute of each matching hour"),
        ("0 0 13 * fri", "either the date or the weekday"),
        ("*/45 * * * *", "one gap is 15 and not 45 minutes; for an even beat, write '@every 45m'"),
        ("0 0 31 * *", "fewer than 31 days"),
    ],
)
def test_a_suspect_schedule_gets_a_hint(text, remark):
    (hint,) = CronTime(text).hints()
    assert remark in hint


@pytest.mark.parametrize("text", ["*/45 9-17 * * *", "*/45 * * * mon", "0,30 */5 * * *"])
def test_an_interval_is_not_offered_where_it_would_drop_other_fields(text):
    (hint,) = CronTime(text).hints()
    assert "starts again at 0" in hint
    assert "@every" not in hint


@pytest.mark.parametrize(
    "text", ["* * * * * *", "*/15 9-17 * * 1-5", "0 0 31 12 *", "0 0 L * *", "@every 7m"]
)
def test_an_ordinary_schedule_gets_none(text):
    assert CronTime(text).hints() == []
