"""When the process lives, and how it ends."""

import signal
import subprocess
import sys
import textwrap

import pytest

from ontick.interpreter.threads import NEEDS_SPARES
from tests.runtime.scripts import finish, has_ended, posix, run, script
from tests.support import run_python, start_python


def test_importing_starts_no_thread_and_loads_nothing_heavy():
    result = run_python("""
        import logging, sys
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


@pytest.mark.parametrize("store", [None, "sqlite:///jobs.db"])
def test_a_file_that_is_left_open_is_flushed_after_a_shutdown(tmp_path, store):
    body = f"""
        unclosed = open("file", "w")
        with Scheduler(store={store!r}) as scheduler:
            scheduler.task("write")(lambda: unclosed.write("buffered"))
            scheduler.wait_for(scheduler.enqueue("write").id)
    """
    assert run(body, cwd=tmp_path) == (0, [])
    assert (tmp_path / "file").read_text() == "buffered"


def test_a_garbage_collection_as_a_time_limit_passes_does_not_freeze_the_process():
    body = """
        import gc, threading
        gc.callbacks.append(lambda *_: threading.local())  # Freeing one locks the list of threads.
        gc.set_threshold(1)
        ended = threading.Event()
        with Scheduler() as scheduler:
            scheduler.task("hang", time_limit="50ms")(lambda: ended.wait())
            run = scheduler.enqueue("hang")
            print(scheduler.wait_for(run.id).outcome, gc.isenabled())
            ended.set()
    """
    assert run(body) == (0, ["timed_out True"])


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
            from ontick.runtime.engine import _hold_the_process  # which `run` calls once it has started
            while not (_hold_the_process.cache_info().currsize and scheduler.history()):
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
        body = textwrap.dedent(self.BUSY) + (ending if held else "say(0)\nwhile True: time.sleep(0.05)")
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

    def test_a_tick_that_stops_its_job_during_the_exit_leaves_no_thread_behind(self):
        assert run("""
            import atexit
            @atexit.register
            def count_threads():
                deadline = time.monotonic() + 10
                while threading.active_count() > 1 and time.monotonic() < deadline:
                    time.sleep(0.01)
                say(threading.active_count())
            def tick(job):
                while not current_run().is_cancelled:
                    time.sleep(0.01)
                job.stop()
            job = CronJob("@every 20ms", tick, start=True, wait_for_completion=True)
            while not job.is_callback_running:
                time.sleep(0.01)
            sys.exit()
        """) == (0, ["2" if NEEDS_SPARES else "1"])  # the spare event loop never ends

    def test_a_hung_thread_does_not_stop_sys_exit(self):
        assert run("""
            job = CronJob("@every 20ms", lambda: time.sleep(60), start=True)
            while not job.is_callback_running:
                time.sleep(0.01)
            sys.exit()
        """) == (0, [])
