"""Stopping jobs and schedulers while their ticks run, on real threads."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext

import pytest

from ontick import CronError, CronJob, Scheduler, current_run
from ontick.testing import VirtualClock
from tests.runtime.support import NEVER, fail, nothing, outcomes
from tests.support import wait_until


def run_and_hang(scheduler, tick, **options):
    job = scheduler.add(NEVER, tick, run_on_init=True, **options)
    wait_until(lambda: job.is_callback_running)
    return job


class TestJob:
    @pytest.mark.parametrize(("wait", "order"), [(True, ["tick", "complete"]), (False, ["complete"])])
    def test_stop_waits_only_with_wait_for_completion(self, live, gate, wait, order):
        seen = []
        job = run_and_hang(
            live(),
            lambda: gate.wait() and seen.append("tick"),
            on_complete=lambda: seen.append("complete"),
            wait_for_completion=wait,
        )
        if wait:
            threading.Timer(0.05, gate.set).start()
        job.stop()
        assert seen == order

    @pytest.mark.parametrize("place", ["tick", "listener", "loop"])
    def test_stop_returns_at_once_where_waiting_could_deadlock(self, live, gate, place):
        scheduler, seen = live(), []
        job = run_and_hang(scheduler, gate.wait, on_complete=lambda: seen.append("complete"))

        def stop():
            job.stop()
            seen.append("returned")

        async def stop_in_loop():
            stop()

        if place == "loop":
            asyncio.run(stop_in_loop())
        elif place == "tick":
            scheduler.add(NEVER, stop, run_on_init=True)
        else:
            scheduler.add_listener(lambda run: run.job == "nothing" and stop())
            scheduler.add(NEVER, nothing, run_on_init=True)
        assert wait_until(lambda: seen) == ["returned"]
        gate.set()
        wait_until(lambda: seen == ["returned", "complete"])

    def test_a_run_that_had_not_begun_is_cancelled(self, live, gate):
        scheduler = live(worker_count=1)
        run_and_hang(scheduler, gate.wait)
        job = scheduler.add(NEVER, pytest.fail, run_on_init=True)
        job.stop()
        gate.set()
        scheduler.stop()
        assert outcomes(scheduler) == ["cancelled", "succeeded"]


class TestScheduler:
    def test_running_ticks_finish_and_everyone_has_heard_when_stop_returns(self, live, gate):
        scheduler, seen = live(), []
        scheduler.add_listener(lambda run: seen.append(run.outcome))
        run_and_hang(scheduler, gate.wait, on_complete=lambda: seen.append("complete"))
        threading.Timer(0.05, gate.set).start()
        scheduler.stop()
        assert sorted(seen) == ["complete", "succeeded"]

    @pytest.mark.parametrize("told", ["handler", "log"])
    def test_stop_waits_until_the_ticks_that_it_ends_are_told_of(self, live, gate, monkeypatch, told):
        scheduler, seen = live(), []

        def hear_slowly(what):
            threading.Timer(0.1, gate.set).start()
            gate.wait()
            seen.append(what)

        def tick():
            wait_until(lambda: current_run().is_cancelled)

        if told == "log":
            monkeypatch.setattr(logging.getLogger("ontick"), "filters", [hear_slowly])
        run_and_hang(scheduler, tick, error_handler=hear_slowly if told == "handler" else None)
        scheduler.stop("0s")
        assert len(seen) == 1

    def test_the_end_of_the_grace_cancels_every_kind_of_tick(self, live):
        scheduler = live(grace="20ms")
        ticks = [
            lambda: wait_until(lambda: current_run().is_cancelled),
            lambda: asyncio.sleep(60),
            "sleep 60",
        ]
        jobs = [run_and_hang(scheduler, tick, retries=3) for tick in ticks]
        scheduler.stop()
        assert outcomes(scheduler) == ["cancelled"] * 3
        wait_until(lambda: not any(job.is_callback_running for job in jobs))

    def test_a_tick_can_end_run(self):
        scheduler = Scheduler()
        scheduler.add(NEVER, scheduler.stop, run_on_init=True)
        scheduler.run()
        assert outcomes(scheduler) == ["succeeded"]

    def test_a_restart_does_not_overlap_a_hung_run_nor_wait_for_it_again(self, live, gate):
        scheduler = live(grace="1h")
        job = run_and_hang(scheduler, gate.wait, on_complete=nothing)
        scheduler.stop(grace="0s")
        with scheduler:
            scheduler.trigger(job.name)
        gate.set()
        wait_until(lambda: not job.is_callback_running)
        with scheduler:
            scheduler.trigger(job.name)
            wait_until(lambda: len(scheduler.history()) == 3)
        assert outcomes(scheduler) == ["cancelled", "overlapped", "succeeded"]

    def test_an_unfinished_shutdown_leaves_the_runs_of_a_restart_alone(self, live, gate):
        scheduler = live()
        old = run_and_hang(scheduler, gate.wait)
        job = scheduler.add(NEVER, gate.wait, name="new")
        first = scheduler._jobs.running
        with ThreadPoolExecutor() as threads:
            stopping = threads.submit(scheduler.stop)
            wait_until(lambda: not job.is_active)
            scheduler.start()
            scheduler.trigger("new")
            wait_until(lambda: job.is_callback_running)
            first.begin_shutdown(0)
            stopping.result()
        assert (old.last_run.outcome, job.last_run) == ("cancelled", None)

    def test_an_error_handler_may_stop_the_scheduler_on_a_virtual_clock(self, scheduler, clock):
        seen = []

        def stop(error):
            scheduler.stop("1h")
            seen.append("returned")

        scheduler.add("* * * * * *", fail, error_handler=stop)
        clock.advance("3s")
        assert (seen, scheduler.status().running, outcomes(scheduler)) == (["returned"], False, ["failed"])

    @pytest.mark.parametrize("virtual", [False, True])
    def test_on_complete_may_stop_the_scheduler(self, virtual):
        with VirtualClock() if virtual else nullcontext(), Scheduler() as scheduler:
            job = scheduler.add(NEVER, nothing, on_complete=lambda: scheduler.stop("1h"))
            stopper = threading.Thread(target=job.stop, daemon=True)
            stopper.start()
            stopper.join(20)
            assert not stopper.is_alive()
            assert not scheduler.status().running


class TestEventLoops:
    def test_coroutines_run_on_the_loop_of_start_and_astop_awaits_them(self):
        seen = []

        async def main():
            begun = asyncio.Event()

            async def tick():
                begun.set()
                await asyncio.sleep(0.03)
                seen.append((asyncio.get_running_loop(), job.is_callback_running, current_run().job))

            async def complete():
                seen.append("complete")

            job = CronJob("@every 10ms", lambda: tick(), complete, True, wait_for_completion=True, name="job")
            await begun.wait()
            await job.astop()
            assert seen[-2:] == [(asyncio.get_running_loop(), True, "job"), "complete"]

        asyncio.run(main())

    def test_coroutines_hold_no_thread_while_they_await(self, live):
        meeting, scheduler = asyncio.Barrier(600), live()  # more than the pool can have
        for _ in range(600):
            scheduler.add(NEVER, meeting.wait, run_on_init=True, concurrency=600)
        wait_until(lambda: outcomes(scheduler) == ["succeeded"] * 600)

    def test_a_job_stops_when_its_loop_closes(self, caplog):
        scheduler = Scheduler()
        job = scheduler.add("@every 10ms", lambda: asyncio.sleep(60), name="async")
        threaded = scheduler.add(NEVER, nothing)

        async def main():
            scheduler.start()
            while not job.is_callback_running:
                await asyncio.sleep(0.005)

        asyncio.run(main())
        wait_until(lambda: "'async' has stopped, as the event loop" in caplog.text)
        assert (job.is_active, job.is_callback_running, threaded.is_active) == (False, False, True)
        scheduler.stop()
        assert "cancelled" in outcomes(scheduler)

    def test_stop_does_not_wait_for_a_loop_that_nobody_runs(self):
        scheduler, loop = Scheduler(grace="1h"), asyncio.new_event_loop()
        job = scheduler.add(NEVER, lambda: asyncio.sleep(60), run_on_init=True)

        async def main():
            scheduler.start()
            while not job.is_callback_running:
                await asyncio.sleep(0.005)

        loop.run_until_complete(main())
        job.stop()
        scheduler.stop()
        loop.run_until_complete(asyncio.sleep(0.05))
        loop.close()
        assert outcomes(scheduler) == ["cancelled"]

    def test_run_refuses_to_block_a_loop(self):
        async def main():
            Scheduler().run()

        with pytest.raises(CronError, match="async with"):
            asyncio.run(main())

    def test_a_fastapi_lifespan(self):
        fastapi, uvicorn = pytest.importorskip("fastapi"), pytest.importorskip("uvicorn")
        scheduler = Scheduler()

        @scheduler.job(NEVER, run_on_init=True)
        async def outlive_the_server():
            # Told to exit while it starts, uvicorn 0.30 skips the end of the lifespan.
            while not server.started:
                await asyncio.sleep(0.01)
            server.should_exit = True
            while scheduler.status().running:
                await asyncio.sleep(0.01)

        @asynccontextmanager
        async def lifespan(app):
            async with scheduler:
                yield

        config = uvicorn.Config(fastapi.FastAPI(lifespan=lifespan), port=0, log_config=None)
        server = uvicorn.Server(config)
        server.run()
        assert outcomes(scheduler) == ["succeeded"]
