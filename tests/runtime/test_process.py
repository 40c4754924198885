"""When the process lives and ends, what signals do, and forks. Each test is a script of its own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from ontick.runtime.threads import NEEDS_SPARES
from tests.support import run_python, start_python, wait_until

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")

PRELUDE = """
import asyncio, os, signal, sys, threading, time
from ontick import CronJob, Scheduler, current_run
NEVER = "0 0 29 2 *"

def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\\n".encode())

def thrice(job, count=[]):
    count.append(1)
    if len(count) == 3:
        say("third tick")
        job.stop()

def script_has_ended():
    frame = sys._current_frames()[threading.main_thread().ident]
    return frame.f_code.co_filename.endswith("process.py")
"""


def script(body):
    return PRELUDE + textwrap.dedent(body)


def run(body, **options):
    result = run_python(script(body), **options)
    return result.returncode, result.stdout.splitlines()


@pytest.fixture
def start():
    """Starts a script, and returns once it has printed a line."""
    processes = []

    def start(body, *args):
        processes.append(process := start_python(script(body), *args))
        assert process.stdout.readline(), process.stderr.read()
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def finish(process):
    process.wait(30)
    return process.returncode, process.stdout.read().splitlines()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_importing_starts_no_thread_and_loads_nothing_heavy():
    result = run_python("""
        import sys
        before = set(sys.modules)
        from ontick import CronJob
        import threading
        heavy = {"asyncio", "dateutil", "subprocess", "dataclasses", "inspect", "multiprocessing", "random"}
        print(threading.active_count(), heavy & set(sys.modules) - before)
    """)
    assert result.stdout == "1 set()\n"


def test_the_first_example_ends_by_itself(pytestconfig):
    result = run_python((pytestconfig.rootpath / "examples" / "hello.py").read_text())
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("Tokyo") >= 3


class TestAtTheLastLine:
    @pytest.mark.parametrize("how", [["app.py"], ["-m", "app"], ["-"]])
    def test_a_bare_job_holds_the_process_until_it_stops(self, tmp_path, how):
        source = script('CronJob("@every 20ms", thrice, lambda: say("complete"), True)')
        (tmp_path / "app.py").write_text(source)
        result = subprocess.run(
            [sys.executable, *how], cwd=tmp_path, input=source, capture_output=True, text=True, timeout=30
        )
        assert (result.returncode, result.stdout) == (0, "third tick\ncomplete\n")

    def test_a_one_off_holds_it_through_its_retries_and_its_handler(self):
        assert run("""
            from datetime import UTC, datetime
            async def handle(error):
                await asyncio.sleep(0.1)
                say(current_run().attempt)
            CronJob(datetime.now(UTC), lambda: 1 / 0, start=True, threshold=30_000, retries=1,
                    retry_delay="100ms", error_handler=handle)
        """) == (0, ["2"])

    @pytest.mark.parametrize(
        "body",
        [
            "CronJob(NEVER, print, start=True, unref_timeout=True)",
            "scheduler = Scheduler(); scheduler.add(NEVER, print); scheduler.start()",
            "asyncio.run(start())",
            "asyncio.new_event_loop().run_until_complete(start())",
        ],
    )
    def test_these_do_not_hold_it(self, body):
        assert run(f"async def start(): CronJob(NEVER, start, start=True)\n{body}") == (0, [])

    def test_an_interactive_interpreter_is_not_held(self):
        command = [sys.executable, "-i", "-c", script("CronJob(NEVER, print, start=True)")]
        assert subprocess.run(command, input=b"", capture_output=True, timeout=30).returncode == 0

    def test_ticks_can_still_use_threads_and_commands(self):
        assert run(f"""
            from ontick import ShellCommand
            async def tick(job):
                if script_has_ended():
                    job.stop()
                    ShellCommand("echo command")()
                    if not {NEEDS_SPARES}:
                        from concurrent.futures import ThreadPoolExecutor
                        ThreadPoolExecutor().submit(int).result()
                        await asyncio.to_thread(int)
                    say("threads")
            CronJob("@every 20ms", tick, start=True, wait_for_completion=True)
        """) == (0, ["command", "threads"])

    def test_a_scheduler_that_runs_in_a_thread_can_still_use_threads(self):
        assert run(f"""
            scheduler = Scheduler()
            @scheduler.job("@every 20ms")
            async def tick():
                if script_has_ended():
                    scheduler.stop()
                    say({NEEDS_SPARES} or await asyncio.to_thread(bool, 1))
            threading.Thread(target=scheduler.run).start()
            while not scheduler.history():
                time.sleep(0.01)
        """) == (0, ["True"])

    def test_jobs_go_on_while_the_programs_own_threads_do(self):
        assert run("""
            job = CronJob(NEVER, thrice, start=True, unref_timeout=True)
            def later():
                threading.main_thread().join()
                say(job.is_active)
                CronJob("@every 20ms", thrice, start=True)
            threading.Thread(target=later).start()
        """) == (0, ["True", "third tick"])

    def test_a_thread_may_start_the_first_job_afterwards(self):
        assert run("""
            def later():
                threading.main_thread().join()
                try:
                    CronJob("@every 20ms", thrice, start=True)
                except ValueError as error:
                    say(error)
            threading.Thread(target=later).start()
        """) == (
            0,
            ["no job can start, as Python can start no more threads" if NEEDS_SPARES else "third tick"],
        )


@posix
class TestEndingAtOnce:
    BUSY = """
        import atexit
        atexit.register(say, "atexit")
        unclosed = open(sys.argv[1], "w")
        unclosed.write("buffered")
        from ontick import ShellCommand
        CronJob("@every 20ms", ShellCommand("echo $$; exec sleep 60", shell=True), start=True,
                wait_for_completion=True)
        CronJob("@every 20ms", lambda: unclosed.name, start=True)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(3))
        signal.signal(signal.SIGUSR2, lambda *_: 1 / 0)
    """

    @pytest.mark.parametrize("held", [False, True])
    @pytest.mark.parametrize(
        ("name", "statuses"), [("SIGINT", {-2, 130}), ("SIGUSR1", {3}), ("SIGUSR2", {1})]
    )
    def test_ctrl_c_exit_and_errors_end_commands_and_leave_in_good_order(
        self, tmp_path, held, name, statuses
    ):
        ending = 'CronJob("@every 20ms", lambda job: script_has_ended() and (say(0), job.stop()), start=True)'
        body = textwrap.dedent(self.BUSY) + (ending if held else "say(0); time.sleep(60)")
        with start_python(script(body), tmp_path / "file") as process:
            try:
                said = set()
                while len(said) < 2:
                    said.add(int(process.stdout.readline()))
                process.send_signal(getattr(signal, name))
                status, lines = finish(process)
            finally:
                process.kill()
        assert status in statuses
        assert lines[-1] == "atexit"
        assert has_ended(max(said))
        assert (tmp_path / "file").read_text() == "buffered"

    def test_a_hung_thread_does_not_stop_sys_exit(self):
        assert run("""
            job = CronJob("@every 20ms", lambda: time.sleep(60), start=True)
            while not job.is_callback_running:
                time.sleep(0.01)
            sys.exit()
        """) == (0, [])


@posix
class TestSignals:
    @pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
    def test_one_lets_running_ticks_finish(self, start, name):
        process = start("""
            scheduler = Scheduler()
            @scheduler.job(NEVER, run_on_init=True)
            def tick():
                say("running")
                while scheduler.status().running:
                    time.sleep(0.01)
                time.sleep(0.3)
            scheduler.run()
            say(scheduler.history()[0].outcome, signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
        """)
        process.send_signal(getattr(signal, name))
        assert finish(process) == (0, ["succeeded True"])

    def test_a_second_cancels_them_and_leaves_no_child(self, start):
        process = start("""
            scheduler = Scheduler(grace="1h")
            scheduler.add(NEVER, "sh -c 'sleep 60 & echo running; wait'", run_on_init=True)
            scheduler.add(NEVER, print, on_complete=lambda: say("stopping"))
            scheduler.run()
            say(scheduler.history()[0].outcome)
        """)
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        assert process.stdout.readline() == "stopping\n"
        process.terminate()
        assert finish(process) == (0, ["cancelled"])
        assert [has_ended(child.pid) for child in children] == [True, True]

    @pytest.mark.parametrize("handler", ["lambda *_: stop()", "lambda number, frame: stop()"])
    @pytest.mark.parametrize("owner", ["job", "scheduler"])
    def test_stop_in_a_handler_returns_at_once(self, handler, owner):
        assert run(f"""
            gate, done = threading.Event(), threading.Event()
            scheduler = Scheduler(grace="1h")
            job = scheduler.add(NEVER, gate.wait, on_complete=done.set, run_on_init=True)
            scheduler.start()
            while not job.is_callback_running:
                time.sleep(0.01)
            stop = {owner}.stop
            signal.signal(signal.SIGUSR1, {handler})
            signal.raise_signal(signal.SIGUSR1)
            say(job.is_active, done.is_set())
            gate.set()
            say(done.wait(20))
        """) == (0, ["False False", "True"])

    def test_a_handler_may_interrupt_any_call(self):
        result = run_python(
            script("""
                scheduler, seen = Scheduler(), []
                scheduler.start()
                job = scheduler.add("@every 1ms", lambda: seen.append(current_run().scheduled_at))
                def handle(*_):
                    job.stop()
                    job.start()
                    signal.setitimer(signal.ITIMER_REAL, 0.0003)
                signal.signal(signal.SIGALRM, handle)
                handle()
                while len(seen) < 100:
                    job.set_time("@every 1ms")
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
                scheduler.stop()
                timetable = scheduler._roster.last_engine.timetable
                say(len(seen) - len(set(seen)), timetable._slots, timetable._open)
            """)
        )
        assert result.stdout == "0 {} {}\n"
        assert "Traceback" not in result.stderr

    def test_a_process_that_is_stopped_and_continued_accounts_for_every_tick(self, start):
        process = start("""
            import json
            scheduler = Scheduler()
            for missed in ("skip", "run_once", "run_all"):
                scheduler.add("@every 20ms", int, name=missed, missed=missed, threshold=50)
            scheduler.add(NEVER, lambda: say("running"), run_on_init=True)
            signal.signal(signal.SIGCONT, lambda *_: threading.Timer(0.2, scheduler.stop).start())
            scheduler.run()
            for name in ("skip", "run_once", "run_all"):
                runs = scheduler.history(name, 1000)
                spans = [(run.scheduled_at.timestamp(), run.last_scheduled_at.timestamp()) for run in runs]
                slots = sorted(n for a, b in spans for n in range(round(a * 50), round(b * 50) + 1))
                say(json.dumps([slots, any(run.outcome == "missed" for run in runs)]))
        """)
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(0.3)
        process.send_signal(signal.SIGCONT)
        jobs = [json.loads(line) for line in finish(process)[1]]
        assert [missed for _, missed in jobs] == [True, True, False]
        for slots, _ in jobs:
            assert slots == list(range(slots[0], slots[-1] + 1))


@posix
class TestFork:
    def test_nothing_runs_in_the_child_until_it_is_started_there(self):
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

    def test_a_tick_may_fork_and_return_in_both(self):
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

    def test_a_tick_can_terminate_its_children_under_run(self):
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
    def test_a_multiprocessing_child_ends_when_its_target_returns(self, method):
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
