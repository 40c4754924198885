"""RRULEs, working days and exclusions: what a query costs, and what text from a public form can cost."""

from datetime import datetime
from itertools import count

from dateutil.rrule import rrulestr

from benchmarks.bench_schedule import STARTS, ZONE, cpu_time, race
from benchmarks.report import Result, detail
from ontick import CronTime, validate_cron_expression

RRULES = {
    "every other week": "FREQ=WEEKLY;INTERVAL=2",
    "the month's last weekday": "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
    "every third day": "FREQ=DAILY;INTERVAL=3",
}
QUERIES = [
    "@every 2 weeks from 2016-01-05T09:00",
    "30 9-15/3 * * mon-fri and 0 11,14 * * mon-fri",
    "0 18 LW * * on XNYS workdays",
    "0 8 25 * * on US workdays else before",
    "*/5 * * * * except * 2-3 * * sun",
]
# Each has a place for a number, so that no text comes twice.
NEVER_RUNNING = {
    "an exclusion": "0 9 * * * except * 0-11 * * * except {}-01-01",
    "an RRULE": "DTSTART:{}0105T090000 RRULE:FREQ=WEEKLY;BYDAY=MO,TU;BYSETPOS=3",
    "a calendar": "0 9 25 12 * on US workdays except {}-01-01",
}


def ours(text, start):
    return CronTime(text).get_next_date_from(start)


def rrule_text(rule, year):
    return f"DTSTART;TZID={ZONE.key}:{year}0105T090000\nRRULE:{rule}"


def against_dateutil(name, rule):
    text = rrule_text(rule, 2016)
    parsed = rrulestr(text)
    contenders = {"ontick": ours, "dateutil": lambda _, start: parsed.after(start)}
    assert all(ours(text, start) == parsed.after(start) for start in STARTS[::20])
    times = race(contenders, [[(text, start) for start in STARTS[::5]]] * 3, at_least=0.005)
    mine = times.pop("ontick")
    work = f"next run of a ten-year-old RRULE, {name}"
    return Result(work, "µs", mine, times, "10x dateutil", mine * 10 <= times["dateutil"])


def by_age():
    new, old = (rrule_text("FREQ=DAILY;INTERVAL=3", year) for year in (2025, 1026))
    contenders = {"old": lambda _, start: ours(old, start), "new": lambda _, start: ours(new, start)}
    times = race(contenders, [[(None, start) for start in STARTS]] * 5, at_least=0.005)
    work = "next run of an RRULE that is 1,000 years old"
    met = times["old"] <= 1.2 * times["new"]
    return Result(work, "µs", times["old"], {"one year old": times["new"]}, "within 20%", met)


def new_text_each_time(work, template):
    """The least time for a call, over rounds whose texts have never been parsed."""
    numbers = count(2030)
    rounds = [[(template.format(next(numbers)), start) for start in STARTS[:10]] for _ in range(5)]
    return min(cpu_time(work, calls) for calls in rounds)


def measure():
    for name, rule in RRULES.items():
        yield against_dateutil(name, rule)
    yield detail(by_age())
    for text in QUERIES:
        times = race({"ontick": ours}, [[(text, start) for start in STARTS]] * 3, at_least=0.005)
        yield detail(Result(f"next run of `{text}`", "µs", times["ontick"], {}))
    leap = "* * * * * * except * * * 1-11 *"
    assert ours(leap, STARTS[0]) == datetime(2026, 12, 1, tzinfo=ZONE)
    time = new_text_each_time(ours, leap + " until {}-01-01")
    yield detail(
        Result(f"parse + next of `{leap}`, never seen before", "µs", time, {}, "under 1 ms", time < 1000)
    )
    for cause, template in NEVER_RUNNING.items():
        assert not validate_cron_expression(template.format(2029))
        time = new_text_each_time(lambda text, _: validate_cron_expression(text), template)
        work = f"refusing a schedule that {cause} keeps from ever running"
        yield detail(Result(work, "µs", time, {}, "under 5 ms", time < 5000))
