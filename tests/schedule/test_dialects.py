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
        ("quartz", "0 0 9 1 1 ? 2030", "no year field for '2030'"),
        ("quartz", "0 9 * * ?", "it has 5 fields, and needs second, minute"),
        ("quartz", "0 0 9 * * 2", "must be '?'"),
        ("quartz", "0 0 9 ? * 0", "'0' is not a weekday name or a number from 1 to 7"),
        ("quartz", "0 0 9 L-3W * ?", "no equivalent of 'L-3W'"),
        ("quartz", "0 0 9 31W * ?", "no equivalent of '31W'"),
        ("quartz", "0 0 9 ? * MON/2", "a step after a name"),
        ("quartz", "0 0 9 ? * 2#1,6#3", "cannot be one of a list"),
        ("quartz", "0 0 9 1W,15 * ?", "cannot be one of a list"),
        ("quartz", "0 0 9 30 2 ?", "would never run"),
        ("quartz", "0 0/0 9 * * ?", "above zero"),
        ("spring", "0 0 22-2 * * *", "runs backwards"),
        ("spring", "0 0 9 28W * *", "no equivalent of '28W'"),
        ("spring", "-", "turns a Spring job off"),
        ("spring", "@weekdays", "no such preset"),
        ("aws", "cron(0 9 * * ? 2027-2030)", "no year field"),
        ("aws", "cron(0 9 * * *)", "it has 5 fields"),
        ("aws", "rate(30 seconds)", "minutes, hours or days"),
        ("aws", "at(2030-01-01)", "a date is written as in"),
        ("kubernetes", "0 9 * * 7", "from 0 to 6"),
        ("kubernetes", "0 9 L * *", "in the date field"),
        ("kubernetes", "CRON_TZ=Mars/Base 0 9 * * *", "unknown time zone"),
        ("kubernetes", "0," * 1000 + "0 * * * *", "2,000 characters"),
        ("kubernetes", None, "must be text"),
        ("jenkins", "H * * * *", "one of quartz, spring, aws, kubernetes"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_refusal_names_its_cause(dialect, text, cause):
    with pytest.raises(CronError, match=re.escape(cause)) as caught:
        CronTime.from_dialect(text, dialect)
    assert len(str(caught.value)) < 400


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
        ("cron(0 9 1 1 ? 2030)", "AWS EventBridge, but ontick has no year field"),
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
    ],
)
def test_valid_text_that_another_system_reads_otherwise_gets_a_hint(text, remark):
    (hint,) = CronTime(text).hints()
    assert remark in hint


@pytest.mark.parametrize("text", ["0 0 9 ? * MON-FRI", "0 0 9 * * ?", "0 0 9 * * 2-6", "0 9 ? * 2-6"])
def test_text_that_is_read_alike_gets_none(text):
    assert CronTime(text).hints() == []


ITEMS = ["*", "?", "0", "1", "7", "31", "99", "L", "W", "#", "-", "/", ",", "MON", "sun", "DEC", "\u00b2"]
WORDS = st.sampled_from("*?1") | st.lists(st.sampled_from(ITEMS), min_size=1, max_size=3).map("".join)


@settings(max_examples=500)
@given(st.lists(WORDS, min_size=5, max_size=7), st.sampled_from(["quartz", "spring", "aws", "kubernetes"]))
def test_any_text_is_refused_clearly_or_runs(words, dialect):
    try:
        cron_time = CronTime.from_dialect(" ".join(words), dialect, "UTC")
    except CronError as error:
        refusal = str(error)
    else:
        assert cron_time.matches(cron_time.get_next_date_from(datetime(2026, 1, 1)))
        return
    assert "is not a schedule to take from" in refusal
