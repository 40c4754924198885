"""Forks, from the script and from its ticks."""

import pytest

from ontick.interpreter.threads import NEEDS_SPARES
from tests.runtime.scripts import posix, run

pytestmark = posix


def test_nothing_runs_in_the_child_until_it_is_started_there():
    assert run("""
        async def tick():
            return os.getpid()
        scheduler = Scheduler()
        added = scheduler.add("@every 20ms", tick)
        hung = CronJob("@every 20ms", lambda: time.sleep(60), start=True)
        scheduler.start()
        def await_own_run():
            while not any(run.result == os.getpid() and run.host.endswith(f":{os.getpid()}")
                          for run in scheduler.history()):
                time.sleep(0.01)
        await_own_run()
        if not os.fork():
            say(hung.is_active, hung.is_callback_running, added.is_active, scheduler.status().running)
            scheduler.start()
            await_own_run()
            CronJob("@every 20ms", thrice, start=True)
        else:
            say(os.wait()[1], hung.is_active, added.is_active)
            sys.exit()
    """) == (0, ["False False False False", "third tick", "0 True True"])


def test_a_tick_may_fork_and_return_in_both():
    assert run("""
        scheduler = Scheduler()
        @scheduler.job(NEVER, run_on_init=True, priority=1)
        def tick():
            if os.fork():
                say("child exited with", os.wait()[1])
            else:
                say("child is in", current_run())
        scheduler.add(NEVER, int, run_on_init=True)
        scheduler.add_listener(lambda run: run.job == "tick" and (say(run.outcome), scheduler.stop()))
        scheduler.run()
    """) == (0, ["child is in None", "child exited with 0", "succeeded"])


def test_a_tick_can_terminate_its_children_under_run():
    assert run("""
        import multiprocessing
        fork = multiprocessing.get_context("fork")
        scheduler, ready = Scheduler(), fork.Event()
        @scheduler.job(NEVER, run_on_init=True)
        def tick():
            child = fork.Process(target=lambda: (ready.set(), time.sleep(10)))
            child.start()
            ready.wait()
            child.terminate()
            child.join()
            say(child.exitcode)
            scheduler.stop()
        scheduler.run()
    """) == (0, ["-15"])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_multiprocessing_child_ends_when_its_target_returns(method):
    assert run(f"""
        import multiprocessing
        def tick(job):
            if script_has_ended() or {NEEDS_SPARES}:
                job.stop()
                context = multiprocessing.get_context("{method}")
                child = context.Process(target=CronJob, args=(NEVER, "true", None, True))
                child.start()
                child.join()
                say(child.exitcode)
                done.set()
        done = threading.Event()
        CronJob("@every 20ms", tick, start=True, wait_for_completion=True)
        if {NEEDS_SPARES}:
            done.wait()
    """) == (0, ["0"])
