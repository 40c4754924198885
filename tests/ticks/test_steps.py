"""A list as a tick: its steps run in order, and the first failure ends the run."""

import asyncio
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ontick import CronError, CronJob, current_run
from ontick.testing import VirtualClock, running
from ontick.ticks.base import is_awaitable
from ontick.ticks.function import label, to_callable, uses_window, waits_for_completion
from tests.support import cancel_run

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX programs")


def steps(*items):
    return to_callable(list(items), "on_tick")


def carry_out(tick):
    result = tick()
    return asyncio.run(result) if is_awaitable(result) else result


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=5))
def test_steps_of_any_kind_run_in_order_until_one_fails(plan):
    seen = []

    def make(number, is_async, fails):
        def work():
            seen.append((number, current_run().job))
            if fails:
                raise KeyError(number)
            return number

        async def awork():
            return work()

        return awork if is_async else work

    tick = steps(*[make(number, *kind) for number, kind in enumerate(plan, 1)])
    failing = [number for number, (_, fails) in enumerate(plan, 1) if fails]
    last = min(failing, default=len(plan))
    with running(job="load") as run:
        if failing:
            with pytest.raises(KeyError) as caught:
                carry_out(tick)
            (note,) = caught.value.__notes__
            assert note.startswith(f"in step {last} of {len(plan)} (")
        else:
            assert carry_out(tick) == last
    assert seen == [(number, "load") for number in range(1, last + 1)]
    assert len(run.output.splitlines()) == last


@posix
def test_the_output_says_which_step_wrote_what(tmp_path):
    tick = steps("echo one", {"sql": "SELECT 1", "database": "sqlite://"}, "echo two")
    with running() as run:
        tick()
    assert run.output.splitlines() == [
        "--- step 1 of 3 (echo)",
        "one",
        "--- step 2 of 3 (SELECT 1)",
        "--- step 3 of 3 (echo)",
        "two",
    ]


def test_each_function_is_given_the_context_that_it_asks_for():
    seen = []

    async def second(context, on_complete):
        seen.append(context + 1)

    with VirtualClock() as clock:
        job = CronJob("@every 1s", [seen.append, second], start=True, context=1)
        job.add_callback([lambda: seen.append(3), lambda context: seen.append(context + 3)])
        clock.advance("1s")
    assert seen == [1, 2, 3, 4]


def test_no_step_begins_once_the_run_is_cancelled():
    seen = []
    with running() as run, pytest.raises(InterruptedError):
        steps(lambda: cancel_run(run), lambda: seen.append(2))()
    assert seen == []


def test_a_cancelled_task_lasts_as_long_as_the_function_that_it_waits_for():
    began, may_end, seen = threading.Event(), threading.Event(), []

    async def first():
        pass

    def slow():
        began.set()
        may_end.wait(20)

    async def main():
        task = asyncio.create_task(steps(first, slow, lambda: seen.append(3))())
        await asyncio.to_thread(began.wait, 20)
        task.cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        assert not task.done()
        may_end.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert seen == []


def test_a_step_that_returns_a_generator_fails():
    with pytest.raises(CronError, match="returned a generator"):
        steps(lambda: (each for each in "ab"), print)()


def test_a_list_has_the_defaults_of_any_of_its_steps():
    window = {"sql": "SELECT :previous_scheduled_at", "database": "sqlite://"}
    assert uses_window(steps(print, window))
    assert waits_for_completion(steps(print, window))
    assert not uses_window(steps(print, "echo a"))
    assert not waits_for_completion(steps(print, "echo a"))


def test_its_label_is_that_of_its_first_step():
    assert label(steps("pg_dump --password=x", print, print)) == "pg_dump and 2 more steps"
    assert label(steps({"command": "./extract"}, "./load")) == "extract and 1 more step"
    assert label(steps("pg_dump")) == "pg_dump"


@pytest.mark.parametrize(
    "words",
    [
        ["pg_dump", "shop"],
        ("sh", "-c", "echo a b"),
        ["/bin/sh", "./backup.sh"],
        ["docker compose", "-f", "a.yml"],
        ["sleep", 5],
        [Path("backup"), "all"],
        [["pg_dump", "shop"], print],
    ],
)
def test_the_words_of_one_command_are_not_taken_for_steps(words):
    with pytest.raises(CronError, match=r"looks like the words of one command.*'args'"):
        to_callable(words, "on_tick")


@pytest.mark.parametrize(
    ("items", "message"), [([], "needs at least one step"), ([print, None], "step 2 of on_tick must be a")]
)
def test_a_list_that_is_not_of_steps_is_refused(items, message):
    with pytest.raises(CronError, match=message):
        to_callable(items, "on_tick")
