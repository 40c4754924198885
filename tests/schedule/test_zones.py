"""Naming a zone, and which zone answers a question."""

import os
import sys
from datetime import UTC, datetime, timedelta, timezone
from importlib.resources import files
from io import BytesIO
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
import pytz
from dateutil import tz

from ontick import CronError, CronTime, ExclusiveParametersError
from ontick.schedule import timeline_of
from ontick.schedule.zones import resolve_zone, to_timestamp, zone_name
from tests.support import run_python

NEW_YORK = ZoneInfo("America/New_York")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sets the system's zone through TZ")


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (" america/NEW_YORK ", "America/New_York"),
        ("utc", "UTC"),
        (UTC, "UTC"),
        ("UTC+05:30", "UTC+05:30"),
        ("utc-3", "UTC-03:00"),
        ("UTC-0030", "UTC-00:30"),
        (timezone(timedelta(hours=-9.5)), "UTC-09:30"),
        (tz.gettz("Europe/Dublin"), "Europe/Dublin"),
        (tz.tzoffset("x", 3600), "UTC+01:00"),
        (tz.UTC, "UTC"),
        (pytz.timezone("Asia/Tokyo"), "Asia/Tokyo"),
        (pytz.FixedOffset(-90), "UTC-01:30"),
    ],
)
def test_a_zone_has_a_name_that_reads_back(given, name):
    assert zone_name(resolve_zone(given)) == name
    summer = datetime(2040, 7, 1)
    assert to_timestamp(summer, resolve_zone(name)) == to_timestamp(summer, resolve_zone(given))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["America/NewYork"], "did you mean 'America/New_York'"),
        (["new york"], "did you mean 'America/New_York'"),
        (["GMT+2"], r"did you mean 'UTC\+2'"),
        (["Europe/Pariss"], "did you mean 'Europe/Paris'"),
        *(([name], "give an IANA name") for name in ("PST", "AEST", "Z", "Asia/Mumbai", "Asia/Beijing")),
        (["UTC+24"], "a day or more"),
        ([""], "unknown time zone"),
        (["America"], "unknown time zone"),
        (["x" * 100_000], "unknown time zone"),
        ([5], "must be a name"),
        ([["UTC"]], "must be a name"),
        *(([None, offset], "whole minutes") for offset in (1440, 5.5, "60", True, float("nan"))),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_zone(arguments, message):
    with pytest.raises(CronError, match=message):
        CronTime("@daily", *arguments)


def test_the_label_of_one_fixed_offset_does_not_leak_into_another():
    CronTime("@daily", timezone(timedelta(minutes=77), "Mine"))
    assert CronTime("@daily", utc_offset=77).send_at().tzname() == "UTC+01:17"


def test_a_zone_and_an_offset_rule_each_other_out():
    with pytest.raises(ExclusiveParametersError):
        CronTime("@daily", "UTC", 0)


def test_which_zone_answers():
    start = datetime(2026, 1, 1, 12, tzinfo=NEW_YORK)
    own = CronTime("@daily", utc_offset=-30)
    assert str(own.get_next_date_from(start, "Asia/Tokyo")) == "2026-01-03 00:00:00+09:00"
    assert str(own.get_next_date_from(start)) == "2026-01-02 00:00:00-00:30"
    assert str(CronTime("@daily").get_next_date_from(start)) == "2026-01-02 00:00:00-05:00"


@pytest.mark.parametrize(
    ("naive", "expected"),
    [
        (datetime(2026, 3, 8, 1, 59, 59, 5), "2026-03-08T01:59:59.000005-05:00"),
        (datetime(2026, 3, 8, 2), "2026-03-08T03:00-04:00"),
        (datetime(2026, 3, 8, 2, 59, 59, 5), "2026-03-08T03:00-04:00"),
        (datetime(2026, 3, 8, 3, 0, 1), "2026-03-08T03:00:01-04:00"),
        (datetime(2026, 11, 1, 1, 30), "2026-11-01T01:30-04:00"),
        (datetime(2026, 11, 1, 1, 30, fold=1), "2026-11-01T01:30-05:00"),
        (datetime(2026, 11, 1, 2, fold=1), "2026-11-01T02:00-05:00"),
    ],
)
def test_a_naive_datetime_is_wall_time(naive, expected):
    assert to_timestamp(naive, NEW_YORK) == datetime.fromisoformat(expected).timestamp()


def test_a_start_whose_class_subtracts_instants_as_those_of_pandas_and_pendulum_do():
    class Timestamp(datetime):
        def __sub__(self, other):
            return timedelta(seconds=self.timestamp() - other.timestamp())

    start = Timestamp(2026, 7, 1, 8, 30, tzinfo=NEW_YORK)
    assert str(CronTime("@hourly").get_next_date_from(start)) == "2026-07-01 09:00:00-04:00"


def test_a_pytz_start_follows_its_zone_through_a_change():
    start = pytz.timezone("America/New_York").localize(datetime(2026, 11, 1, 1, 30), is_dst=False)
    assert str(CronTime("0 9 1 6 *").get_next_date_from(start)) == "2027-06-01 09:00:00-04:00"


@pytest.mark.parametrize(
    "zone",
    [
        tz.tzstr("EST5EDT,M3.2.0,M11.1.0"),
        ZoneInfo.from_file(BytesIO(files("tzdata").joinpath("zoneinfo/America/New_York").read_bytes())),
    ],
    ids=["dateutil", "zoneinfo"],
)
@pytest.mark.parametrize("text", ["30 1,2 * * *", "30 * * * *"])
def test_a_zone_with_no_name_works_but_cannot_be_stored(zone, text):
    def runs(zone):
        return [str(run) for run in islice(CronTime(text, zone).iter_from(datetime(2026, 3, 1)), 6000)]

    assert runs(zone) == runs(NEW_YORK)
    assert len({timeline_of(CronTime(text, zone)), timeline_of(CronTime(text, zone))}) == 1
    with pytest.raises(CronError, match="has no name"):
        zone_name(zone)


@posix_only
@pytest.mark.parametrize("setting", ["America/New_York", ":America/New_York", "EST5EDT,M3.2.0,M11.1.0"])
def test_the_default_is_the_zone_of_the_system(setting):
    script = """
        import os, time
        from datetime import datetime
        from ontick import CronTime
        both = CronTime("30 2 * * *"), CronTime("30 2 * * *", "local")
        print(*[each.get_next_date_from(datetime(2026, 3, 8)) for each in both])
        os.environ["TZ"] = "Asia/Tokyo"
        time.tzset()
        print(both[0].get_next_date_from(datetime(2026, 3, 8)))
    """
    result = run_python(script, env={**os.environ, "TZ": setting})
    assert result.stderr == ""
    assert result.stdout == "2026-03-08 03:00:00-04:00 2026-03-08 03:00:00-04:00\n2026-03-08 02:30:00+09:00\n"


def test_a_zone_is_asked_about_a_year_once_and_not_about_the_years_that_a_search_leaps():
    asked = []

    class Counted(ZoneInfo):
        def fromutc(self, moment):
            asked.append(moment.year)
            return super().fromutc(moment)

    timeline = timeline_of(CronTime("0 9 29 2 mon", Counted("America/New_York"), days="both"))
    start = datetime(2026, 6, 1, tzinfo=UTC).timestamp()
    assert timeline.after(start) == datetime(2044, 2, 29, 9, tzinfo=NEW_YORK).timestamp()
    assert set(asked) <= {2025, 2026, 2027, 2043, 2044, 2045}
    asked.clear()
    assert timeline.after(start + 86400) == timeline.after(start)
    assert asked == []


def test_heavy_modules_load_only_when_needed():
    result = run_python("""
        import sys
        from ontick import send_at
        send_at("@daily", "Europe/Paris")
        print({"dateutil", "tzlocal", "difflib", "ontick.schedule.describe"} & set(sys.modules))
    """)
    assert result.stdout == "set()\n"
