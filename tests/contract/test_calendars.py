"""Jobs on schedules with several rules, clauses or an RRULE. The clock starts on Tuesday 1 January 2030."""

import pytest

from ontick import current_run
from ontick.schedule import parser, workdays
from ontick.store import timing
from ontick.summary import summary_of
from tests.contract.support import Ticks, at, endings, fail, ignore, logged, nothing, on_stores, story


@pytest.fixture(autouse=True)
def own_holidays():
    """Some tests alter a calendar."""
    forget_holidays()
    yield
    forget_holidays()


def forget_holidays():
    """Drop what a process keeps for as long as it lives."""
    for kept in (workdays._holidays, workdays._workdays, parser.parse, timing.read_timing, timing.read_run):
        kept.cache_clear()


def day_of(moment):
    return (moment - at()).days + 1


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("@every 2 weeks from 2030-01-08T09:00", [-6, 8, 22]),
        ("0 9 10 * * and 0 9 L-2B * *", [-4, 10, 29]),
        ("0 9 * * wed except 2030-01-09..2030-01-23", [-5, 2, 30]),
        ("@every 1w from 2030-01-03T09:00 until 2030-01-10", [-4, 3, 10]),
        ("DTSTART;TZID=Asia/Tokyo:20300104T180000\nRRULE:FREQ=WEEKLY;COUNT=3\nEXDATE:20300111", [-3, 4, 18]),
        ("0 9 2,21 * * on US workdays else after", [-10, 2, 22]),
    ],
)
def test_runs_windows_and_backfill_follow_the_schedule(scheduler, clock, text, days):
    """The first of `days` is where the first window begins, and may be in December."""
    if "workdays" in text:
        pytest.importorskip("holidays")
    windows = []

    def note_window():
        windows.append((day_of(current_run().previous_scheduled_at), day_of(current_run().scheduled_at)))

    scheduler.add(text, note_window, name="job")
    clock.advance("31d")
    assert windows == [(days[0], days[1]), (days[1], days[2])]
    assert [day_of(run.previous_scheduled_at) for run in scheduler.history("job")] == [days[1], days[0]]
    assert (
        list(map(day_of, scheduler.backfill("job", at(), at(days=30), dry_run=True, rerun=True))) == days[1:]
    )


def test_a_job_that_never_comes_due_can_be_triggered(scheduler, clock):
    job = scheduler.add("@never", nothing, name="job")
    scheduler.trigger("job")
    clock.advance("1d")
    assert [(run.outcome, run.previous_scheduled_at) for run in scheduler.history()] == [("succeeded", None)]
    assert job.next_date() is None


@on_stores
def test_a_stored_job_follows_new_holidays_from_its_very_next_tick(place, clock, monkeypatch):
    holidays = pytest.importorskip("holidays")
    text = "0 9 10 * * on LU workdays else before"
    old = place.started()
    old.add(text, nothing, name="job")
    clock.advance("1d")
    old.stop()

    calendar = holidays.LU.get_entity()
    monkeypatch.setattr(calendar, "_populate_public_holidays", lambda self: self._add_holiday("New", 1, 10))
    monkeypatch.setattr("ontick.store.backend.data_version", lambda: "newer")
    forget_holidays()
    new = place.scheduler()
    new.add(text, nothing, name="job")
    new.start()
    clock.advance("12d")
    assert story(new) == [(8 * 86400 + 9 * 3600, "succeeded")]


def test_a_job_whose_calendar_runs_out_is_a_problem_and_harms_no_other(scheduler, clock, caplog, monkeypatch):
    holidays = pytest.importorskip("holidays")
    monkeypatch.setattr(holidays.LI.get_entity(), "end_year", 2030)
    ticks, other_ticks = Ticks(), Ticks()
    job = scheduler.add("0 9 LW 6,12 * on LI workdays", ticks, name="job")
    scheduler.add("0 9 1 2 *", other_ticks, name="other")
    clock.advance("400d")
    assert (len(ticks), len(other_ticks)) == (2, 2)
    assert [problem[:2] for problem in scheduler.problems()] == [("invalid", "job")]
    assert "no data for LI in 2031" in logged(caplog)[0]
    assert summary_of(job).next_run is None


def test_a_job_whose_calendar_has_run_out_still_has_its_retries_and_triggers(scheduler, clock, monkeypatch):
    holidays = pytest.importorskip("holidays")
    monkeypatch.setattr(holidays.LI.get_entity(), "end_year", 2030)
    scheduler.add("0 9 LW 1 * on LI workdays", fail, retries=1, retry_delay="1h", error_handler=ignore)
    clock.advance("32d")
    assert endings(scheduler) == [(1, "failed", False), (2, "failed", True)]
    run = scheduler.trigger("fail")
    clock.advance("1s")
    assert scheduler.attempts(run.id)[0].outcome == "failed"


@pytest.mark.parametrize(("missed", "days"), [("run_once", [31]), ("run_all", [27, 30, 31]), ("skip", [])])
def test_late_ticks_before_a_calendar_runs_out_follow_missed(scheduler, clock, monkeypatch, missed, days):
    holidays = pytest.importorskip("holidays")
    monkeypatch.setattr(holidays.NO.get_entity(), "end_year", 2030)
    scheduler.add("0 9 * * * on NO workdays from 2030-12-27", nothing, name="job", missed=missed)
    clock.advance("1s")
    clock.jump(days=380)
    clock.advance("1h")
    assert [run.scheduled_at.day for run in scheduler.history(outcome="succeeded")] == days[::-1]
    assert len(scheduler.history(outcome="missed")) == (missed != "run_all")
    [problem] = scheduler.problems()
    assert (problem.kind, "no data for NO in 2031" in problem.message) == ("invalid", True)
