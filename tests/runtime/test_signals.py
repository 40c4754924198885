"""Signals, sent to real processes."""

import json
import signal
import time

import psutil
import pytest

from tests.runtime.scripts import finish, has_ended, posix, run, script
from tests.support import run_python, start_python, wait_until

pytestmark = posix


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


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_one_lets_running_ticks_finish(start, name):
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


@pytest.mark.parametrize(
    "tick", ['ShellCommand("sh", ["-c", SCRIPT])', 'lambda: subprocess.run(["sh", "-c", SCRIPT], check=True)']
)
@pytest.mark.parametrize(
    ("trap", "first", "outcome"),
    [("-", "SIGTERM", "cancelled"), ("exit 1", "SIGTERM", "cancelled"), ("exit 1", "SIGINT", "failed")],
)
def test_a_program_that_is_stopped_with_the_whole_service_has_not_failed(start, tick, trap, first, outcome):
    """Ctrl-C reaches no command, so one that exits with an error after it has failed."""
    process = start(f"""
        import subprocess
        from ontick import ShellCommand
        SCRIPT = "trap '{trap}' TERM; sleep 0.2; echo running; while true; do sleep 0.01; done"
        scheduler = Scheduler()
        scheduler.add(NEVER, {tick}, run_on_init=True)
        scheduler.run()
        say(scheduler.history()[0].outcome)
    """)
    [shell] = psutil.Process(process.pid).children()
    process.send_signal(getattr(signal, first))
    shell.terminate()
    assert finish(process) == (0, [outcome])


def test_a_second_cancels_them_and_leaves_no_child(start):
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
def test_stop_in_a_handler_returns_at_once(handler, owner):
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


def test_a_handler_may_interrupt_any_call():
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
            timetable = scheduler._jobs.started.backend.timetable
            say(len(seen) - len(set(seen)), timetable._slots, timetable._open)
        """)
    )
    assert result.stdout == "0 {} {}\n"
    assert "Traceback" not in result.stderr


def test_a_process_that_is_stopped_and_continued_accounts_for_every_tick(start):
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


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_one_that_kills_a_held_script_ends_its_commands_first(start, name):
    process = start("""
        from ontick import ShellCommand
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be under nohup
        def tick():
            if script_has_ended() and callable(signal.getsignal(signal.SIGTERM)):
                say("held")
                ShellCommand("echo $$; exec sleep 60", shell=True)()
        CronJob("@every 20ms", tick, start=True, wait_for_completion=True)
        threading.Thread(target=time.sleep, args=[60]).start()
    """)
    command = int(process.stdout.readline())
    process.send_signal(getattr(signal, name))
    assert finish(process)[0] == -getattr(signal, name)
    assert has_ended(command)


def test_a_held_script_keeps_its_own_handler_and_what_it_ignores():
    assert run("""
        def tick():
            if script_has_ended():
                os.kill(os.getpid(), signal.SIGHUP)
                os.kill(os.getpid(), signal.SIGTERM)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: job.stop())
        job = CronJob("@every 20ms", tick, lambda: say("complete"), True, wait_for_completion=True)
    """) == (0, ["complete"])


def test_an_unhandled_hangup_shuts_a_scheduler_down():
    assert run("""
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        scheduler = Scheduler()
        scheduler.add(NEVER, lambda: os.kill(os.getpid(), signal.SIGHUP), run_on_init=True)
        scheduler.run()
        say(scheduler.history()[0].outcome)
    """) == (0, ["succeeded"])
