"""`Scheduler.activity`: finished runs in outline."""

import pytest

from ontick import CronError, current_run
from tests.contract.support import EVERY_10S, NEVER, at, fail, ignore, nothing, seconds


def outline(scheduler, name, *limit, **options):
    found = scheduler.activity([name], *limit, **options)[name]
    return [(each.outcome, each.runs, seconds(each.start), seconds(each.end)) for each in found]


def test_it_gives_each_names_latest_runs_oldest_first(scheduler, onlooker, clock):
    scheduler.add(EVERY_10S, nothing, name="often")
    scheduler.add("* * * * *", nothing, name="rarely")
    clock.advance("65s")
    found = onlooker.activity(["often", "rarely", "unknown"], 2)
    starts = {name: [seconds(each.start) for each in runs] for name, runs in found.items()}
    assert starts == {"often": [50, 60], "rarely": [60], "unknown": []}
    assert [onlooker.get_run(each.run_id) for each in found["often"]] == onlooker.history("often", 2)[::-1]
    assert outline(onlooker, "often", since="10s") == [("succeeded", 1, 60, 60)]
    assert len(outline(onlooker, "often", since=at(20))) == 5


def test_a_step_groups_runs_and_keeps_outcomes_apart(scheduler, clock):
    def fail_at_30():
        if current_run().scheduled_at == at(30):
            fail()

    scheduler.add(EVERY_10S, fail_at_30, name="job", error_handler=ignore)
    clock.advance("75s")
    expected = [("succeeded", 4, 10, 50), ("failed", 1, 30, 30), ("succeeded", 2, 60, 70)]
    assert outline(scheduler, "job", step="1m") == expected


def test_a_run_spans_the_time_that_it_took(scheduler, clock):
    scheduler.add(NEVER, lambda: clock.advance("7s"), name="job")
    scheduler.trigger("job", at(-100))
    clock.advance()
    assert outline(scheduler, "job") == [("succeeded", 1, 0, 7)]


def test_missed_ticks_span_the_time_for_which_they_were_due(scheduler, clock):
    scheduler.add(EVERY_10S, nothing, name="job", missed="skip")
    clock.jump("45s")
    clock.advance("1s")
    assert outline(scheduler, "job") == [("missed", 1, 10, 40)]
    assert scheduler.get_run(scheduler.activity(["job"])["job"][0].run_id).outcome == "missed"


def test_one_name_is_not_taken_for_a_list_of_letters(scheduler):
    with pytest.raises(CronError, match="a list of names"):
        scheduler.activity("job")
