"""Finding runs by what they carry, and steering many at once."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from ontick import CronError, current_run
from ontick.json_data import json_text
from ontick.model.matching import Matching
from tests.contract.support import at, fail, ignore, logged, nothing


@pytest.fixture
def send(scheduler):
    """A task that fails for odd orders, unless it is a rerun."""

    @scheduler.task(error_handler=ignore)
    def send(order, **_):
        if order % 2 and current_run().original_id is None:
            fail()

    return send


def orders(runs):
    return [run.payload["order"] for run in runs]


def test_meta_travels_with_a_run_and_is_not_given_to_its_task(scheduler, onlooker, clock):
    seen, meta = [], {"tenant": "acme", "trace": {"id": 7}}

    @scheduler.task(retries=1, retry_delay="1s", error_handler=ignore)
    def work():
        seen.append(current_run().meta)
        fail()

    run = scheduler.enqueue(work, meta=meta)
    assert run.meta == onlooker.get_run(run.id).meta == meta
    clock.advance("2s")
    onlooker.rerun(run.id)
    clock.advance("2s")
    assert seen == [run.meta for run in onlooker.history()] == [meta] * 4


@pytest.mark.parametrize(
    ("matching", "found"),
    [
        ({"order": 2}, [2]),
        ({"order": "2"}, []),
        ({"tenant": "acme"}, [2, 20]),
        ({"tenant": "acme", "order": 20}, [20]),
        ({"note": 'é "%_\\'}, [4]),
        ({"note": None}, [6]),
        ({"flag": 1}, []),
        ({"flag": True}, [6]),
        ("20", [20]),
    ],
)
def test_matching_looks_in_payload_and_meta(scheduler, onlooker, clock, send, matching, found):
    scheduler.enqueue(send, {"order": 2}, meta={"tenant": "acme"})
    scheduler.enqueue(send, {"order": 20, "tenant": "acme"})
    scheduler.enqueue(send, {"order": 4, "note": 'é "%_\\', "parent": {"order": 2}})
    scheduler.enqueue(send, {"order": 6, "note": None, "flag": True})
    assert sorted(orders(onlooker.in_progress(matching=matching))) == found
    assert onlooker.count_in_progress("send", matching=matching) == (0, len(found))
    clock.advance()
    assert sorted(orders(onlooker.history(matching=matching))) == found


def test_runs_in_progress_are_paged(scheduler, onlooker, send):
    for order in range(7):
        scheduler.enqueue(send, {"order": order}, at=at(100 - 10 * (order // 2)))
    pages = [onlooker.in_progress(limit=3)]
    while pages[-1]:
        pages.append(onlooker.in_progress(limit=3, after=pages[-1][-1]))
    assert [orders(page) for page in pages] == [[6, 4, 5], [2, 3, 0], [1], []]


def test_cancel_all_ends_the_waiting_runs_that_match_in_one_log_line(
    scheduler, onlooker, clock, send, caplog
):
    caplog.set_level(logging.INFO, "ontick")
    scheduler.task(nothing)
    scheduler.enqueue(nothing, at="1m", meta={"tenant": "acme"})
    for tenant in ("acme", "other"):
        scheduler.enqueue_many(send, [{"order": 0}] * 30, at="1m", meta={"tenant": tenant})
    caplog.clear()
    assert onlooker.cancel_all("send", matching={"tenant": "acme"}) == 30
    clock.advance("1s")
    assert len(caplog.records) == 1
    clock.advance("1m")
    ends = {(run.job, run.meta["tenant"], run.outcome) for run in onlooker.history()}
    assert ends == {
        ("send", "acme", "cancelled"),
        ("send", "other", "succeeded"),
        ("nothing", "acme", "succeeded"),
    }
    assert logged(caplog) == []


def test_rerun_all_repeats_each_run_that_was_given_up_once(scheduler, onlooker, clock, send):
    scheduler.enqueue_many(send, [{"order": order} for order in range(6)])
    clock.advance("1m")
    scheduler.enqueue(send, {"order": 7})
    clock.advance("1s")
    assert (sorted(orders(onlooker.given_up())), onlooker.count_given_up("send")) == ([1, 3, 5, 7], 4)
    assert onlooker.rerun_all("send", since="30s") == 1
    assert onlooker.rerun_all("send", matching={"order": 3}) == 1
    assert (onlooker.rerun_all("send"), onlooker.rerun_all("send"), onlooker.given_up()) == (2, 0, [])
    clock.advance("1s")
    assert sorted(orders(onlooker.history(outcome="succeeded"))) == [0, 1, 2, 3, 4, 5, 7]
    assert onlooker.problems() == []


def test_callers_of_rerun_all_never_repeat_a_run(place, scheduler, clock, send):
    scheduler.enqueue_many(send, [{"order": 2 * half + 1} for half in range(60)])
    clock.advance("1s")
    callers = [place.scheduler() if place.url else scheduler for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        counts = list(threads.map(lambda caller: caller.rerun_all("send"), callers))
    assert sum(counts) == len(set(orders(scheduler.in_progress()))) == len(scheduler.in_progress()) == 60


def test_rerun_once_refuses_a_second_rerun(scheduler, clock, send):
    run = scheduler.enqueue(send, {"order": 1})
    clock.advance()
    assert scheduler.rerun(run.id, once=True).original_id == run.id
    with pytest.raises(CronError, match="rerun"):
        scheduler.rerun(run.id, once=True)


def test_every_run_that_is_given_up_is_counted_whatever_succeeds(scheduler, onlooker, clock, send):
    for order in range(7):
        scheduler.enqueue(send, {"order": order})
        clock.advance("1s")
    assert [(each.kind, each.job, each.count) for each in onlooker.problems()] == [("failing", "send", 3)]
    clock.advance("14m")
    assert len(onlooker.problems()) == 1
    clock.advance("1m")
    assert onlooker.problems() == []


@pytest.mark.parametrize(
    ("matching", "found"),
    [
        ({"order": 2}, [2, 2.0]),
        ({"order": 2.0}, [2, 2.0]),
        ({"order": 2.05}, [2.05]),
        ({"order": [2.0, 1]}, [[2, 1.0]]),
        ({"order": 1}, []),
        ("2", [2, 2.0, "2", [2, 1.0]]),
    ],
)
def test_equal_numbers_match_however_they_are_written(scheduler, clock, matching, found):
    scheduler.task("ship")(lambda order: None)
    scheduler.enqueue_many("ship", [{"order": n} for n in (2, 2.0, 20, 2.05, "2", True, [2, 1.0])], at="1s")
    assert [run.payload["order"] for run in scheduler.in_progress(matching=matching)] == found
    clock.advance("1s")
    assert [run.payload["order"] for run in scheduler.history(matching=matching)] == found[::-1]


@pytest.mark.parametrize(("waiting", "price"), [(None, 30), (40, 40)])
def test_reruns_with_one_key_merge_and_keep_the_newest_payload(scheduler, clock, waiting, price):
    published, is_down = [], True

    @scheduler.task(error_handler=ignore)
    def publish(price):
        if is_down:
            raise ConnectionError
        published.append((price, current_run().meta["price"]))

    for each in (10, 20, 30):
        scheduler.enqueue(publish, {"price": each}, key="item", meta={"price": each})
        clock.advance("1s")
    if waiting:
        scheduler.enqueue(publish, {"price": waiting}, key="item", meta={"price": waiting}, at="1s")
    is_down = False
    assert scheduler.rerun_all("publish") == 3
    clock.advance("1s")
    assert (published, scheduler.given_up()) == ([(price, price)], [])


@pytest.mark.parametrize(
    "call", ["in_progress", "count_in_progress", "history", "given_up", "count_given_up"]
)
def test_a_function_in_place_of_a_name_is_refused_rather_than_finding_nothing(scheduler, call):
    with pytest.raises(CronError, match="name must be text, not function"):
        getattr(scheduler, call)(ignore)


@pytest.mark.parametrize(("text", "candidates"), [("7", 4), ("order", 1), ("true", 1)])
def test_text_leaves_a_database_few_runs_to_check(text, candidates):
    """A key, or a part of a longer number, would make nearly every run one."""
    values = [7, 7.0, "7", [1, 7], 17, 71, 717, "order", True, "untrue"]
    payloads = [json_text({"order": value}, "payload") for value in values]
    matching = Matching(text)
    found = [
        each for each in payloads if all(any(clue in each for clue in group) for group in matching.clues)
    ]
    assert len(found) == candidates
    assert found == [each for each in payloads if matching.fits(each, None)]
