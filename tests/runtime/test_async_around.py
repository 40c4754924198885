"""An `around` that is only asynchronous, with ticks that are plain functions."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import pytest

from ontick import Scheduler

TENANT = ContextVar("tenant", default=None)


def test_it_wraps_a_plain_function_in_its_place_among_the_others(clock):
    seen = []

    @asynccontextmanager
    async def session(run):
        TENANT.set(run.job)
        seen.append("open")
        try:
            yield
        except KeyError:
            seen.append("roll back")
            raise

    @contextmanager
    def inner():
        seen.append(threading.get_ident())
        yield

    def tick():
        seen.extend([threading.get_ident(), TENANT.get()])
        raise KeyError

    with Scheduler(around=[session, inner]) as scheduler:
        scheduler.add("@every 1s", tick, name="acme", error_handler=lambda error: seen.append(type(error)))
        clock.advance("1s")
    assert seen == ["open", seen[1], seen[1], "acme", "roll back", KeyError]


@pytest.mark.parametrize("when", ["entering", "leaving"])
def test_one_that_raises_fails_the_attempt(clock, when):
    ticks = []

    @asynccontextmanager
    async def broken():
        if when == "leaving":
            yield
        raise OSError

    with Scheduler(around=[broken]) as scheduler:
        scheduler.add("@every 1s", lambda: ticks.append(1), error_handler=lambda error: None)
        clock.advance("1s")
        assert [type(run.error) for run in scheduler.history()] == [OSError]
    assert len(ticks) == (when == "leaving")


def test_it_is_entered_on_the_applications_loop_which_survives_an_exit():
    loops = []

    @asynccontextmanager
    async def session():
        loops.append(asyncio.get_running_loop())
        yield

    def leave():
        raise SystemExit(3)

    async def main():
        async with Scheduler(around=[session]) as scheduler:
            scheduler.task("answer")(lambda: 42)
            scheduler.task(leave)
            runs = [
                await scheduler.await_for(scheduler.enqueue(name).id, "20s") for name in ("leave", "answer")
            ]
        assert [(run.outcome, run.result) for run in runs] == [("failed", None), ("succeeded", 42)]
        assert loops == [asyncio.get_running_loop()] * 2

    asyncio.run(main())
