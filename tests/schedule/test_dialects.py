"""Other systems' schedules keep their meaning, or are refused with the cause."""

import json
import re
from datetime import datetime
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ontick import CronError, CronTime
from ontick.schedule import find_faults
from ontick.schedule.dialects import SYSTEMS
from tests.schedule.record_dialects import first_runs


@pytest.mark.parametrize(
    ("dialect", "text", "source", "options"),
    [
        ("quartz", "0 0 9 ? * 2-6", "0 9 * * mon-fri", {}),
        ("quartz", "\ufeff 30 0/15\t9 * * ? *\r\n", "30 0/15 9 * * *", {}),
        ("quartz", "0 0 9 ? * 6L", "0 9 * * friL", {}),
        ("quartz", "0 0 9 ? * L", "0 9 * * sat", {}),
        ("quartz", "0 0 9 ? * 1#2", "0 9 * * sun#2", {}),
        ("quartz", "0 /5 22-2 ? NOV-FEB FRI-MON", "*/5 22-23,0-2 * 11-12,1-2 fri-sat,sun-mon", {}),
        ("spring", "0 0 9 ? * 2-6", "0 9 * * tue-sat", {}),
        ("spring", "0 0 9 1-7 * MON", "0 9 1-7 * mon", {"days": "both"}),
        ("spring", "0 0 9 * * */2", "0 9 * * mon,wed,fri,sun", {}),
        ("spring", "0 0 9 * * 0/2", "0 9 * * sun,tue,thu,sat", {}),
        ("spring", "0 0 9 * * SUN-TUE,6-7", "0 9 * * sun-tue,sat,sun", {}),
        ("spring", "0 0 9 * * 7#1,THUL", "0 9 * * sun#1,thuL", {}),
        ("spring", "0 */90 * L-3,1W * *", "0 * L-3,1W * *", {}),
        ("spring", "@Weekly", "@weekly", {}),
        ("aws", "0 9 * * ? *", "0 9 * * *", {"time_zone": "UTC"}),
        ("aws", "cron(0/30 20-2 ? * 2-6 *)", "0/30 20-23,0-2 * * mon-fri", {"time_zone": "UTC"}),
        ("aws", "rate(1 day)", "@every 1d", {"time_zone": "UTC"}),
        ("aws", "rate(90 minutes)", "@every 90m", {"time_zone": "UTC"}),
        ("aws", "at(2030-01-02T09:00:00)", "2030-01-02T09:00:00", {"time_zone": "UTC"}),
        ("kubernetes", "CRON_TZ=Asia/Tokyo 0 9 * * 1-5", "0 9 * * mon-fri", {"time_zone": "Asia/Tokyo"}),
        ("kubernetes", "TZ=Asia/Tokyo @daily", "@daily", {"time_zone": "Asia/Tokyo"}),
        ("kubernetes", "0 9 1-31 * 4", "0 9 * * *", {"time_zone": "UTC"}),
        ("kubernetes", "0 9 */2 * 1", "0 9 */2 * mon", {"time_zone": "UTC"}),
        ("kubernetes", "? 9 * * 1/2", "* 9 * * mon,wed,fri", {"time_zone": "UTC"}),
        ("kubernetes", "@every 90.5s", "@every 1m30s", {"time_zone": "UTC"}),
        ("kubernetes", "0 0 31 2 *", "@never", {"time_zone": "UTC"}),
        ("quartz", "0 0 9 30 2 ?", "@never", {}),
        ("quartz", "0 0 9 29 2 ? 2029-2031", "@never", {}),
        ("spring", "-", "@never", {}),
        ("quartz", "0 0 9 1 1 ? 2030", "0 9 1 1 * from 2030-01-01 until 2030-12-31", {}),
        ("quartz", "0 0 9 * * ? 2030/1", "0 9 * * * from 2030-01-01", {}),
        ("aws", "cron(0 9 * * ? 1970-2030)", "0 9 * * * until 2030-12-31", {"time_zone": "UTC"}),
        (
            "quartz",
            "0 0 9 1 * ? 2030,2033-2034",
            "0 9 1 * * from 2030-01-01 until 2034-12-31 except 2031-01-01..2032-12-31",
            {},
        ),
        ("systemd", "OnCalendar=Mon..Fri 09:30", "30 9 * * mon-fri", {}),
        (
            "systemd",
            "Sat *-*-1..7 18:00 Asia/Tokyo",
            "0 18 1-7 * sat",
            {"time_zone": "Asia/Tokyo", "days": "both"},
        ),
        ("systemd", "*-02~03", "0 0 L-2 2 *", {}),
        ("systemd", "Weekly", "0 0 * * mon", {}),
        (
            "systemd",
            "OnCalendar=hourly\r\nOnCalendar=\r\nOnCalendar=9:00\r\nSun 1:30",
            "0 9 * * * and 30 1 * * sun",
            {},
        ),
        (
            "jenkins",
            "TZ=Asia/Tokyo\n# the first Monday\n0 9 1-7 * 1",
            "0 9 1-7 * mon",
            {"time_zone": "Asia/Tokyo", "days": "both"},
        ),
        ("croniter", "0 12 * * 1 30", "30 0 12 * * mon", {}),
        ("croniter", "0 12 * * L5", "0 12 * * friL", {}),
        ("croniter", "0 12 * * sun-sun", "0 12 * * *", {}),
    ],
)
def test_the_ontick_spelling(dialect, text, source, options):
    cron_time = CronTime.from_dialect(text, dialect)
    assert repr(cron_time) == repr(CronTime(source, **options))
    assert not [hint for hint in cron_time.hints() if "comes from there" in hint]


def test_the_runs_are_those_that_quartz_and_the_parser_of_kubernetes_gave():
    """Recorded from Quartz 2.3.2 and robfig/cron 3.0.1: the first runs of 2026 in UTC, in epoch seconds."""
    lines = Path(__file__).with_name("dialect_vectors.jsonl").read_text().splitlines()
    assert len(lines) == 200
    for dialect, text, expected in map(json.loads, lines):
        runs = CronTime.from_dialect(text, dialect, "UTC").iter_from(datetime(2026, 1, 1))
        assert [run.timestamp() for run in islice(runs, len(expected))] == expected, text


@pytest.mark.parametrize(
    ("dialect", "text", "cause"),
    [
        ("quartz", "0 0 9 1 1 ? 1969", "in the year field, '1969' is not a number from 1970"),
        ("quartz", "0 0 9 ? * MONDAY-FRIDAY", "as MONDAY alone; write 'MON-FRI'"),
        ("aws", "0 9 1 JANUARY-MARCH ? *", "as JANUARY alone"),
        ("quartz", "0 9 * * ?", "it has 5 fields, and needs second, minute"),
        ("quartz", "0 0 9 * * 2", "must be '?'"),
        ("quartz", "0 0 9 ? * 0", "'0' is not a weekday name or a number from 1 to 7"),
        ("quartz", "0 0 9 L-3W * ?", "no equivalent of 'L-3W'"),
        ("quartz", "0 0 9 31W * ?", "no equivalent of '31W'"),
        ("quartz", "0 0 9 ? * MON/2", "a step after a name"),
        ("quartz", "0 0 9 ? * 2#1,6#3", "cannot be one of a list"),
        ("quartz", "0 0 9 1W,15 * ?", "cannot be one of a list"),
        ("quartz", "0 0/0 9 * * ?", "above zero"),
        ("spring", "0 0 22-2 * * *", "runs backwards"),
        ("spring", "0 0 9 28W * *", "no equivalent of '28W'"),
        ("spring", "@weekdays", "no such preset"),
        ("aws", "cron(0 9 * * ? 2030-2027)", "runs backwards"),
        ("aws", "cron(0 9 * * *)", "it has 5 fields"),
        ("aws", "rate(30 seconds)", "minutes, hours or days"),
        ("aws", "at(2030-01-01)", "a date is written as in"),
        ("kubernetes", "0 9 * * 7", "from 0 to 6"),
        ("kubernetes", "0 9 L * *", "in the date field"),
        ("kubernetes", "CRON_TZ=Mars/Base 0 9 * * *", "unknown time zone"),
        ("kubernetes", "0," * 1000 + "0 * * * *", "2,000 characters"),
        ("kubernetes", None, "must be text"),
        ("airflow", "0 * * * *", "one of quartz, spring, aws, kubernetes"),
        ("jenkins", "H * * * *", "give that as the seed"),
        ("jenkins", "@daily", "give that as the seed"),
        ("jenkins", "0 9 * * MON", "'mon' is not a number, a range, '*' or 'H'"),
        ("jenkins", "# only a comment", "no line with a schedule"),
        ("croniter", "H * * * *", "give that as the seed"),
        ("croniter", "R(0-29) * * * *", "write 'H'"),
        ("croniter", "0 9 * * 1,5#2", "both plain weekdays and"),
        ("croniter", "0 9 31W * *", "no equivalent of '31W'"),
        ("systemd", "*:0/90", "would never repeat"),
        ("systemd", "*:*:0/0.5", "no fractions of a second"),
        ("systemd", "Fri..Mon", "runs backwards"),
        ("systemd", "09:00 Europe/Pariss", "unknown time zone"),
        ("systemd", "09:00 UTC\n10:00", "differ in their years or their zone"),
        ("systemd", "OnCalendar=", "no calendar event"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_refusal_names_its_cause(dialect, text, cause):
    with pytest.raises(CronError, match=re.escape(cause)) as caught:
        CronTime.from_dialect(text, dialect)
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize("dialect", ["systemd", "croniter"])
def test_the_runs_are_those_that_the_system_itself_gave(dialect):
    """See record_dialects.py. A system that refused the text has None for its runs."""
    lines = Path(__file__).with_name(f"{dialect}_vectors.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) >= 300
    for text, seed, expected in map(json.loads, lines):
        assert first_runs(text, dialect, seed) == expected, text


@pytest.mark.parametrize(
    ("text", "seed", "same"),
    [
        ("H 17 * * *", "stuff", "56 17 * * *"),
        ("@hourly", "junk", "20 * * * *"),
        ("H H(12-13) * * *", "stuff", "56 13 * * *"),
        ("H/15 * * * *", "stuff", "11,26,41,56 * * * *"),
        ("H(0-3)/4 * * * *", "junk", "2 * * * *"),
        ("H * * * *\nH * * * *", "seed", "35,56 * * * *"),
    ],
)
def test_h_has_the_values_that_jenkinss_own_tests_expect(text, seed, same):
    assert first_runs(text, "jenkins", seed) == first_runs(same, "jenkins", None) is not None


@given(st.text(max_size=9))
def test_jenkins_chooses_a_date_that_every_month_has(seed):
    date = CronTime.from_dialect("@monthly", "jenkins", seed=seed).source.split()[2]
    assert 1 <= int(date) <= 28


@pytest.mark.parametrize(
    ("dialect", "text", "remark"),
    [
        ("kubernetes", "*/90 * * * *", "only its first value runs; to run that often, write '@every 90m'"),
        ("spring", "0 0 */36 * * *", "'@every 36h'"),
        ("croniter", "0 0 1 */18 *", "a step of 18 is longer than the month field"),
        ("kubernetes", "0 0 31 2 *", "never runs"),
        ("quartz", "0 0 9 1 1 ? 2030/2", "it ends with 2168"),
    ],
)
def test_a_translation_that_may_surprise_has_a_hint(dialect, text, remark):
    (hint,) = CronTime.from_dialect(text, dialect).hints()
    assert remark in hint


@pytest.mark.parametrize("dialect", SYSTEMS)
@pytest.mark.parametrize("text", ["0 9 * * * mysql -phunter2", "09:00 xhunterpw2", "TZ=UTC curl hunter2"])
def test_a_pasted_command_is_never_quoted(dialect, text):
    with pytest.raises(CronError) as caught:
        CronTime.from_dialect(text, dialect)
    assert "hunter" not in str(caught.value)


def test_a_given_zone_replaces_the_default_but_must_agree_with_the_text():
    assert CronTime.from_dialect("0 9 * * ? *", "aws", "Asia/Tokyo") == CronTime("0 9 * * *", "Asia/Tokyo")
    text = "CRON_TZ=Asia/Tokyo 0 9 * * *"
    assert CronTime.from_dialect(text, "kubernetes", "asia/tokyo") == CronTime("0 9 * * *", "Asia/Tokyo")
    with pytest.raises(CronError, match="names the zone 'Asia/Tokyo', and time_zone is 'UTC'"):
        CronTime.from_dialect(text, "kubernetes", "UTC")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("0 9 * * ? *", "AWS EventBridge; write '0 9 * * *' with time_zone='UTC'"),
        ("0 9 ? * 2-6 *", "AWS EventBridge; write '0 9 * * mon-fri'"),
        ("cron(0 9 1 1 ? 2030)", "AWS EventBridge; write '0 9 1 1 * from 2030-01-01 until 2030-12-31'"),
        ("rate(5 minutes)", "write '@every 5m', with the time of one of its runs as start_at"),
        ("0 0 9 ? * 2-6 *", "Quartz; write '0 9 * * mon-fri'"),
        ("0 0 9 ? * 6-2", "Quartz; write '0 9 * * fri-sat,sun-mon'"),
        ("0 0 9 ? * L", "Quartz; write '0 9 * * sat'"),
        ("0 0 9 L-3W * ?", "Quartz, but in the date field, ontick has no equivalent"),
        ("0 0 25 * * ?", "invalid hour field '25'"),
        ("CRON_TZ=Asia/Tokyo 0 9 1-31 * 4", "Kubernetes; write '0 9 * * *' with time_zone='Asia/Tokyo'"),
        ("0 9 * * * Europe/Paris", "give the zone as time_zone"),
        *((text, "Jenkins") for text in ("H/15 * * * *", "H H(0-7) * * *", "0 H * * 1-5")),
        *((text, "systemd") for text in ("*-*-* 09:00:00", "Mon..Fri 09:00", "*:0/15", "OnCalendar=daily")),
        *((text, "systemd") for text in ("Mon *-*-01..07 00:00:00 UTC", "*-*-01", "quarterly")),
        ("Mon..Fri 09:30", "systemd; write '30 9 * * mon-fri'"),
        ("0 12 * * mon 30", "croniter, whose seconds come last; write '30 0 12 * * mon'"),
        ("weekly", "'0 0 * * mon' for systemd's weekly"),
    ],
)
def test_without_a_dialect_an_error_names_the_system(text, advice):
    (fault,) = find_faults(text)
    assert advice in str(fault)


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("0 0 9 ? * 2-6", "on Monday to Friday; if it comes from there, write '0 9 * * mon-fri'"),
        ("0 0 9 ? * 6#3", "Quartz counts weekdays from 1 for Sunday"),
        ("0 0 9 * * */2", "Spring reads these weekdays otherwise"),
        ("0 0 9 ? * */2", "Spring reads these weekdays otherwise"),
        ("0 12 * * 1 0", "croniter has the seconds last, and would run it at 12:00 on Monday"),
    ],
)
def test_valid_text_that_another_system_reads_otherwise_gets_a_hint(text, remark):
    (hint,) = CronTime(text).hints()
    assert remark in hint


@pytest.mark.parametrize(
    "text", ["0 0 9 ? * MON-FRI", "0 0 9 * * ?", "0 0 9 * * 2-6", "0 9 ? * 2-6", "0 0 * * * 1", "0 0 9 * * 0"]
)
def test_text_that_is_read_alike_gets_none(text):
    assert CronTime(text).hints() == []


ITEMS = [
    "*",
    "?",
    "0",
    "1",
    "7",
    "31",
    "99",
    "L",
    "W",
    "H",
    "#",
    "-",
    "/",
    ",",
    "MON",
    "sun",
    "DEC",
    "\u00b2",
]
WORDS = st.sampled_from("*?1") | st.lists(st.sampled_from(ITEMS), min_size=1, max_size=3).map("".join)


@settings(max_examples=500)
@given(st.lists(WORDS, min_size=5, max_size=7), st.sampled_from(list(SYSTEMS)))
def test_any_text_is_refused_clearly_or_runs(words, dialect):
    try:
        cron_time = CronTime.from_dialect(" ".join(words), dialect, "UTC", seed="job")
    except CronError as error:
        refusal = str(error)
    else:
        assert cron_time.source == "@never" or cron_time.matches(
            next(cron_time.iter_from(datetime(1969, 1, 1)))
        )
        return
    assert "is not a schedule to take from" in refusal
