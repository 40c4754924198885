"""RRULEs: the examples of RFC 5545, a comparison with dateutil, and the forms that are refused."""

from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ontick import CronError, CronTime, validate_cron_expression
from ontick.schedule import timeline_of

WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]

# From section 3.8.5.3: the day of DTSTART, the rule, and the days of its first runs. A full stop ends them.
RFC_DAYS = """
19970902 DAILY;COUNT=10  19970902 0903 0904 0905 0906 0907 0908 0909 0910 0911 .
19970902 DAILY;INTERVAL=2  19970902 0904 0906
19970902 DAILY;INTERVAL=10;COUNT=5  19970902 0912 0922 1002 1012 .
19970902 WEEKLY;COUNT=10  19970902 0909 0916 0923 0930 1007 1014 1021 1028 1104 .
19970902 WEEKLY;INTERVAL=2;WKST=SU  19970902 0916 0930 1014 1028 1111 1125 1209 1223 19980106 0120
19970902 WEEKLY;UNTIL=19971007T000000Z;WKST=SU;BYDAY=TU,TH  19970902 0904 0909 0911 0916 0918 0923 0925
    0930 1002 .
19970901 WEEKLY;INTERVAL=2;UNTIL=19971224T000000Z;WKST=SU;BYDAY=MO,WE,FR  19970901 0903 0905 0915 0917 0919
    0929 1001 1003 1013 1015 1017 1027 1029 1031 1110 1112 1114 1124 1126 1128 1208 1210 1212 1222 .
19970902 WEEKLY;INTERVAL=2;COUNT=8;WKST=SU;BYDAY=TU,TH  19970902 0904 0916 0918 0930 1002 1014 1016 .
19970905 MONTHLY;COUNT=10;BYDAY=1FR  19970905 1003 1107 1205 19980102 0206 0306 0403 0501 0605 .
19970905 MONTHLY;UNTIL=19971224T000000Z;BYDAY=1FR  19970905 1003 1107 1205 .
19970907 MONTHLY;INTERVAL=2;COUNT=10;BYDAY=1SU,-1SU  19970907 0928 1102 1130 19980104 0125 0301 0329 0503
    0531 .
19970922 MONTHLY;COUNT=6;BYDAY=-2MO  19970922 1020 1117 1222 19980119 0216 .
19970928 MONTHLY;BYMONTHDAY=-3  19970928 1029 1128 1229 19980129 0226
19970902 MONTHLY;COUNT=10;BYMONTHDAY=2,15  19970902 0915 1002 1015 1102 1115 1202 1215 19980102 0115 .
19970930 MONTHLY;COUNT=10;BYMONTHDAY=1,-1  19970930 1001 1031 1101 1130 1201 1231 19980101 0131 0201 .
19970910 MONTHLY;INTERVAL=18;COUNT=10;BYMONTHDAY=10,11,12,13,14,15  19970910 0911 0912 0913 0914 0915
    19990310 0311 0312 0313 .
19970902 MONTHLY;INTERVAL=2;BYDAY=TU  19970902 0909 0916 0923 0930 1104 1111 1118 1125 19980106
19970610 YEARLY;COUNT=10;BYMONTH=6,7  19970610 0710 19980610 0710 19990610 0710 20000610 0710 20010610 0710 .
19970310 YEARLY;INTERVAL=2;COUNT=10;BYMONTH=1,2,3  19970310 19990110 0210 0310 20010110 0210 0310 20030110
    0210 0310 .
19970101 YEARLY;INTERVAL=3;COUNT=10;BYYEARDAY=1,100,200  19970101 0410 0719 20000101 0409 0718 20030101 0410
    0719 20060101 .
19970519 YEARLY;BYDAY=20MO  19970519 19980518 19990517
19970512 YEARLY;BYWEEKNO=20;BYDAY=MO  19970512 19980511 19990517
19970313 YEARLY;BYMONTH=3;BYDAY=TH  19970313 0320 0327 19980305 0312 0319 0326 19990304
19970605 YEARLY;BYDAY=TH;BYMONTH=6,7,8  19970605 0612 0619 0626 0703 0710 0717 0724 0731 0807 0814 0821 0828
    19980604
19970902 MONTHLY;BYDAY=FR;BYMONTHDAY=13  19980213 0313 1113 19990813 20001013
19970913 MONTHLY;BYDAY=SA;BYMONTHDAY=7,8,9,10,11,12,13  19970913 1011 1108 1213 19980110 0207 0307
19961105 YEARLY;INTERVAL=4;BYMONTH=11;BYDAY=TU;BYMONTHDAY=2,3,4,5,6,7,8  19961105 20001107 20041102
19970904 MONTHLY;COUNT=3;BYDAY=TU,WE,TH;BYSETPOS=3  19970904 1007 1106 .
19970929 MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-2  19970929 1030 1127 1230 19980129 0226 0330
19970805 WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=MO  19970805 0810 0819 0824 .
19970805 WEEKLY;INTERVAL=2;COUNT=4;BYDAY=TU,SU;WKST=SU  19970805 0817 0819 0831 .
20070115 MONTHLY;BYMONTHDAY=15,30;COUNT=5  20070115 0130 0215 0315 0330 .
"""


def runs_of(text, most, zone=None):
    return list(islice(CronTime(text, zone).iter_from(datetime(1900, 1, 1, tzinfo=UTC)), most))


@pytest.mark.parametrize("row", RFC_DAYS.replace("\n   ", "").strip().splitlines(), ids=lambda row: row[9:60])
def test_the_examples_of_the_rfc(row):
    start, rule, *days = row.split()
    expected = []
    for day in days[:-1] if days[-1] == "." else days:
        whole = day if len(day) == 8 else f"{expected[-1].year}{day}"
        expected.append(datetime.fromisoformat(f"{whole}T09").replace(tzinfo=ZoneInfo("America/New_York")))
    assert (
        runs_of(f"DTSTART;TZID=America/New_York:{start}T090000\r\nRRULE:FREQ={rule}\r\n", len(days))
        == expected
    )


@pytest.mark.parametrize(
    ("rule", "times"),
    [
        ("HOURLY;INTERVAL=3;UNTIL=19970902T210000Z", "09:00 12:00 15:00"),
        ("MINUTELY;INTERVAL=15;COUNT=6", "09:00 09:15 09:30 09:45 10:00 10:15"),
        ("MINUTELY;INTERVAL=90;COUNT=4", "09:00 10:30 12:00 13:30"),
    ],
)
def test_the_examples_of_the_rfc_within_a_day(rule, times):
    """The RFC writes the first one's UNTIL as 17:00 UTC, though its runs go on to 17:00 in New York."""
    runs = runs_of(f"DTSTART;TZID=America/New_York:19970902T090000 RRULE:FREQ={rule}", 9)
    assert " ".join(f"{run:%H:%M}" for run in runs) == times


@pytest.mark.parametrize(
    "rule",
    [
        "YEARLY;UNTIL=20000131T140000Z;\r\n BYMONTH=1;BYDAY=SU,MO,TU,WE,TH,FR,SA",
        "DAILY;UNTIL=20000131T140000Z;BYMONTH=1",
    ],
)
def test_the_rfcs_two_ways_to_say_every_day_in_january(rule):
    runs = runs_of(f"DTSTART;TZID=America/New_York:19980101T090000\r\nRRULE:FREQ={rule}", 100)
    assert [f"{run:%Y%m%d %H}" for run in runs] == [
        f"{year}01{day:02} 09" for year in (1998, 1999, 2000) for day in range(1, 32)
    ]


@pytest.mark.parametrize(
    "rule",
    [
        "DAILY;BYHOUR=9,10,11,12,13,14,15,16;BYMINUTE=0,20,40",
        "MINUTELY;INTERVAL=20;BYHOUR=9,10,11,12,13,14,15,16",
    ],
)
def test_the_rfcs_two_ways_to_say_every_twenty_minutes(rule):
    runs = runs_of(f"DTSTART;TZID=America/New_York:19970902T090000 RRULE:FREQ={rule}", 48)
    assert [(run.day, run.hour, run.minute) for run in runs] == [
        (day, hour, minute) for day in (2, 3) for hour in range(9, 17) for minute in (0, 20, 40)
    ]


def some(name, values, most=3):
    lists = st.lists(values, min_size=1, max_size=most).map(lambda items: ",".join(map(str, items)))
    return st.just("") | lists.map(f";{name}={{}}".format)


def signed(most):
    return st.builds(int.__mul__, st.integers(1, most) | st.sampled_from([1, most]), st.sampled_from([1, -1]))


@st.composite
def rules(draw):
    frequency = draw(
        st.sampled_from(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"])
    )
    intervals = {"MINUTELY": [1, 20, 45, 90, 1440, 2880], "SECONDLY": [1, 10, 60]}.get(
        frequency, [1, 2, 3, 5, 7, 25]
    )
    week_start = draw(st.integers(0, 6))
    start = draw(st.datetimes(datetime(2020, 1, 1), datetime(2110, 1, 1))).replace(microsecond=0)
    text = f"FREQ={frequency};INTERVAL={draw(st.sampled_from(intervals))};WKST={WEEKDAYS[week_start]}"
    weekdays = st.sampled_from(WEEKDAYS)
    if frequency in ("MINUTELY", "SECONDLY"):  # dateutil would take seconds to reach a day that is far off
        text += draw(some("BYHOUR", st.just(start.hour))) + draw(some("BYDAY", weekdays))
        return start, text + draw(some("BYSECOND", st.integers(0, 59)))
    choices = [some("BYDAY", weekdays, 5)]
    if frequency != "WEEKLY":
        choices.append(some("BYMONTHDAY", signed(31)))
    if frequency in ("YEARLY", "MONTHLY"):
        choices.append(some("BYDAY", st.builds("{}{}".format, signed(5), weekdays)))
    if frequency == "YEARLY":
        choices += [some("BYYEARDAY", signed(366)), some("BYWEEKNO", signed(53))]
    text += draw(st.one_of(choices)) + draw(some("BYMONTH", st.sampled_from([1, 2, 6, 12])))
    if frequency in ("YEARLY", "MONTHLY", "WEEKLY") and draw(st.booleans()):
        # dateutil counts the first week's positions from DTSTART, as the RFC does not.
        if frequency == "WEEKLY":
            start -= timedelta((start.weekday() - week_start) % 7)
        return start, text + draw(some("BYSETPOS", signed(3)))
    return start, text + draw(some("BYHOUR", st.integers(0, 23))) + draw(some("BYMINUTE", st.integers(0, 59)))


@settings(max_examples=400)
@given(rules(), st.integers(1, 40), st.sampled_from(["COUNT", "UNTIL", None]))
def test_it_agrees_with_dateutil(rule, count, ending):
    start, parts = rule
    text = f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:{parts}"
    assume(validate_cron_expression(text))  # dateutil would search for thousands of years
    within_a_century = [run for run in runs_of(text, count, "UTC") if run.year < start.year + 100]
    assume(within_a_century)
    expected = list(islice(rrulestr(text), len(within_a_century)))
    if ending:
        text += f";COUNT={len(expected)}" if ending == "COUNT" else f";UNTIL={expected[-1]:%Y%m%dT%H%M%S}"
    assert [
        run.replace(tzinfo=None) for run in runs_of(text, len(expected) + bool(ending), "UTC")
    ] == expected
    cron_time = CronTime(text, "UTC")
    backwards = cron_time.iter_from(expected[-1] + timedelta(microseconds=1), reverse=True)
    assert [run.replace(tzinfo=None) for run in backwards] == expected[::-1]
    assert cron_time.describe().startswith(("At ", "Every "))


def test_plain_and_numbered_weekdays_add_up():
    runs = runs_of("DTSTART:20270101T090000Z RRULE:FREQ=MONTHLY;BYDAY=MO,2TU", 5)
    assert [run.day for run in runs] == [4, 11, 12, 18, 25]


def test_positions_count_from_the_start_of_the_first_week():
    runs = runs_of("DTSTART:20270106T090000Z RRULE:FREQ=WEEKLY;BYDAY=MO,WE,FR;BYSETPOS=2", 2)
    assert [run.day for run in runs] == [6, 13]


@pytest.mark.parametrize(
    "text",
    [
        "DTSTART;TZID=Europe/Paris:20270105T090000\r\nRRULE:FREQ=WEEKLY;INTER\r\n VAL=2;BYDAY=TU,\n\tTH",
        "DTSTART;TZID=Europe/Paris:20270105T090000RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU,TH",
        "\ufeff\n  rrule:byday=th,tu;interval=2;freq=weekly;\n  dtstart;tzid=europe/paris:20270105t090000\n",
        'DTSTART;VALUE=DATE-TIME;TZID="Europe/Paris":20270105T090000 FREQ=WEEKLY;INTERVAL=2;BYDAY=TU,TH',
        "DTSTART;TZID=Europe/Paris:20270105T090000 RRULE:INTERVAL=2; FREQ=WEEKLY; BYDAY=TU,TH; BYHOUR=9",
    ],
)
def test_it_is_read_however_it_is_laid_out(text):
    plain = CronTime("DTSTART;TZID=Europe/Paris:20270105T090000 RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=TU,TH")
    assert CronTime(text) == CronTime(str(CronTime(text))) == plain


def test_exdates_in_any_zone_use_up_the_count():
    text = """
        DTSTART;TZID=Europe/Paris:20270105T090000
        RRULE:FREQ=DAILY;COUNT=7
        EXDATE:20270106T080000Z,20270107T090000Z
        EXDATE;TZID=Asia/Tokyo:20270108T170000
        EXDATE;VALUE=DATE:20270109
        EXDATE:20270110T090000
    """
    assert [run.day for run in runs_of(text, 9)] == [5, 7, 11]


def test_its_own_zone_decides_when_and_time_zone_only_how_that_is_shown():
    text = "DTSTART;TZID=Europe/Paris:20270327T090000 RRULE:FREQ=DAILY"
    assert list(map(str, runs_of(text, 2))) == ["2027-03-27 09:00:00+01:00", "2027-03-28 09:00:00+02:00"]
    assert list(map(str, runs_of(text, 2, "UTC"))) == [
        "2027-03-27 08:00:00+00:00",
        "2027-03-28 07:00:00+00:00",
    ]
    assert timeline_of(CronTime(text)).zone == ZoneInfo("Europe/Paris")
    assert (CronTime(text).hints(), len(CronTime(text, "UTC").hints())) == ([], 1)


@pytest.mark.parametrize(
    ("start", "rule", "expected"),
    [
        ("20270327T023000", "DAILY;COUNT=2", "27 02:30 CET, 28 03:00 CEST"),
        ("20271030T023000", "DAILY;COUNT=3", "30 02:30 CEST, 31 02:30 CEST, 01 02:30 CET"),
        ("20271030T023000", "DAILY;UNTIL=20271031T011500Z", "30 02:30 CEST, 31 02:30 CEST"),
        ("20271031T020000", "HOURLY;UNTIL=20271031T010000Z", "31 02:00 CEST, 31 02:00 CET"),
        ("20271031T020000", "HOURLY;INTERVAL=5;COUNT=2", "31 02:00 CEST, 31 07:00 CET"),
    ],
)
def test_clock_changes(start, rule, expected):
    runs = runs_of(f"DTSTART;TZID=Europe/Paris:{start} RRULE:FREQ={rule}", 9)
    assert ", ".join(f"{run:%d %H:%M %Z}" for run in runs) == expected


@pytest.mark.parametrize(
    ("rest", "culprit", "advice"),
    [
        ("DAILY;BYEASTER=0", "BYEASTER", "is not read"),
        ("DAILY;RSCALE=HEBREW", "RSCALE", "is not read"),
        ("DAILY;INTERVALL=2", "INTERVALL", "did you mean 'INTERVAL'?"),
        ("DAILY RDATE:20270301T090000", "RDATE", "is not read"),
        ("DAILY EXRULE:FREQ=WEEKLY", "EXRULE", "is not read"),
        ("DAILY DTEND:20270105T100000", "DTEND", "is not read"),
        ("DAILY EXDATE;VALUE=PERIOD:20270105", "VALUE=PERIOD", "is not read"),
        ("DAILY EXDATE;TZID=Europe/Pari:20270105", "Europe/Pari", "'Europe/Paris'"),
        ("DAILY EXDATE:20270230", "20270230", "no such date"),
        ("DAILY EXDATE:2027-02-03", "2027-02-03", "is written 20270105"),
        ("FORTNIGHTLY", "FREQ=FORTNIGHTLY", "one of YEARLY"),
        ("DAILY;INTERVAL=0", "INTERVAL=0", "from 1 to"),
        ("DAILY;COUNT=2;UNTIL=20280101", "COUNT", "not both"),
        ("DAILY;COUNT=2;COUNT=3", "COUNT=3", "twice"),
        ("DAILY;UNTIL=20260101", "UNTIL=20260101", "before DTSTART"),
        ("DAILY;BYHOUR=24", "BYHOUR=24", "0 to 23"),
        ("MONTHLY;BYMONTHDAY=0", "BYMONTHDAY=0", "-1 to -31"),
        ("WEEKLY;BYDAY=2TU", "BYDAY=2TU", "needs FREQ=MONTHLY"),
        ("MONTHLY;BYDAY=6TU", "BYDAY=6TU", "1 to 5"),
        ("WEEKLY;BYDAY=TUE", "TUE", "one of MO"),
        ("MONTHLY;BYWEEKNO=2", "BYWEEKNO", "not read with FREQ=MONTHLY"),
        ("DAILY;BYSETPOS=1", "BYSETPOS", "not read with FREQ=DAILY"),
        ("MONTHLY;BYHOUR=9,17;BYSETPOS=1", "BYSETPOS", "one time of day"),
        ("DAILY;UNTIL=20280101T000000Z", None, "only if DTSTART has one"),
        ("DAILY RRULE:FREQ=WEEKLY", None, "more than one RRULE"),
        ("MINUTELY;INTERVAL=7", None, "'@every 7m'"),
        ("SECONDLY;INTERVAL=90", None, "'@every 90s'"),
        ("YEARLY;COUNT=500", None, "within 100 years"),
        ("YEARLY;BYMONTH=2;BYMONTHDAY=30", None, "never run"),
        ("YEARLY;INTERVAL=4;BYMONTH=2;BYMONTHDAY=29", None, "never run"),
        ("HOURLY;INTERVAL=2;BYHOUR=10", None, "never run"),
        ("WEEKLY;BYDAY=MO;BYSETPOS=2", None, "never run"),
    ],
)
def test_what_is_refused_is_named(rest, culprit, advice):
    text = f"DTSTART:20270105T090000\r\nRRULE:FREQ={rest}"
    with pytest.raises(CronError, match=advice.replace("?", r"\?")) as caught:
        CronTime(text)
    assert text[slice(*caught.value.span)] == (culprit or text)
