"""Functions in real processes of their own: what comes back, every way of dying, and what is refused."""

import logging
import os
import signal
import subprocess
import sys
import textwrap
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from ontick import CronError
from ontick.testing import running
from ontick.ticks import isolated
from ontick.ticks.base import TickTerminatedError
from ontick.ticks.function import to_callable
from ontick.ticks.isolated import IsolatedError, check_sendable, run_isolated
from ontick.ticks.process import family
from ontick.ticks.shell import output_to
from tests.support import cancel_run, run_python, wait_until
from tests.ticks.test_shell import is_gone

pytest.importorskip("resource", reason="uses POSIX programs and signals")

from tests.ticks import isolated_functions as functions


def failure_of(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        run_isolated(call)
    return "".join(traceback.format_exception(caught.value))


def start_script(directory, source):
    (directory / "script.py").write_text(textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "script.py"], cwd=directory, text=True, **pipes)


def run_script(directory, source):
    with start_script(directory, source) as script:
        try:
            return script.communicate(timeout=60)
        finally:
            script.kill()


def test_a_function_gets_its_run_and_arguments_and_gives_its_result():
    big = "x" * 1_000_000
    with running(job="report") as run:
        job, run_id, scheduled_at, pid, args = run_isolated(partial(functions.describe_run, big))
    assert (job, run_id, scheduled_at, args) == ("report", run.id, run.scheduled_at, (big,))
    assert not psutil.pid_exists(pid)


def test_a_coroutine_is_awaited():
    with running(job="report"):
        assert run_isolated(functions.job_name) == "report"


def test_an_error_keeps_its_type_and_its_chained_traceback():
    text = failure_of(functions.fail, ValueError, "^outer$")
    assert '{}["inner"]' in text
    assert 'raise ValueError("outer") from error' in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (functions.raise_unloadable, "NeedsTwo: 1 and 2"),
        (functions.raise_unpicklable, "ValueError: <unlocked"),
    ],
)
def test_an_error_that_does_not_pickle_is_still_told(call, message):
    assert f"in {call.__name__}" in failure_of(call, IsolatedError, message)


def test_a_result_that_does_not_pickle_is_still_a_success():
    assert "lock object" in run_isolated(functions.return_unpicklable)


def test_returning_a_generator_fails():
    failure_of(functions.return_generator, CronError, "returned a generator")


def test_prints_and_log_records_are_kept_in_order_and_passed_on(capfd, caplog):
    with caplog.at_level(logging.INFO, "shop"), running() as run:
        run_isolated(functions.talk)
    assert run.output == "one\ntwo é\nINFO shop: three args\nfour\nfive"
    assert capfd.readouterr() == ("one\nfour\nfive", "two é\n")
    assert caplog.record_tuples == [("shop", logging.INFO, "three args")]


def test_a_segfault_is_named_with_its_stack_and_output():
    with running() as run:
        text = failure_of(functions.segfault, IsolatedError, "the process of segfault was killed by SIGSEGV")
    assert "in segfault" in text
    assert run.output == "last words\n"


def test_a_killed_process_takes_its_children_along():
    with running() as run:
        failure_of(functions.be_killed, IsolatedError, "killed by SIGKILL, as happens when memory runs out")
    assert is_gone(run.output)


def test_leaving_without_an_outcome_is_a_failure():
    failure_of(partial(os._exit, 0), IsolatedError, "exited with code 0")


@pytest.mark.parametrize(("ignore_term", "ending"), [(False, "SIGTERM"), (True, "SIGKILL")])
def test_cancelling_kills_a_function_that_holds_the_gil(monkeypatch, ignore_term, ending):
    monkeypatch.setattr(family, "KILL_AFTER", 0.3)
    pids = []

    def cancel(_, line):
        pids.extend(line.split())
        cancel_run(run)

    with running() as run, output_to(cancel):
        call = partial(functions.hold_the_gil, ignore_term)
        text = failure_of(call, IsolatedError, f"was cancelled and was killed by {ending}")
    assert [is_gone(pid) for pid in pids] == [True, True]
    assert ("in hold_the_gil" in text) is not ignore_term


def test_a_thread_left_behind_does_not_hold_the_result(monkeypatch):
    monkeypatch.setattr(isolated, "EXIT_WITHIN", 0.1)
    pid = run_isolated(functions.leave_a_thread)
    wait_until(lambda: is_gone(pid))


def test_a_thread_left_behind_does_not_count_against_the_time_limit(monkeypatch):
    monkeypatch.setattr(isolated, "EXIT_WITHIN", 600)
    process = psutil.Process(run_isolated(functions.leave_a_thread))
    assert process.status() != psutil.STATUS_ZOMBIE
    process.kill()
    wait_until(lambda: not process.is_running())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_death_by_a_signal_to_stop_is_told_apart(number):
    failure_of(partial(functions.die_of, number), TickTerminatedError, number.name)


def test_each_function_among_steps_has_a_process_of_its_own(capfd):
    steps = to_callable([functions.print_pid, "echo between", functions.print_pid], "on_tick")
    check_sendable(steps, "on_tick")
    run_isolated(steps)
    first, between, last = capfd.readouterr().out.split()
    assert between == "between"
    assert len({int(first), int(last), os.getpid()}) == 3
    with pytest.raises(CronError, match="it is a lambda"):
        check_sendable(to_callable(["echo a", lambda: None], "on_tick"), "on_tick")


def test_a_function_can_have_processes_of_its_own():
    assert run_isolated(functions.use_a_pool) == [1, 2]


def test_a_decorated_function_and_the_one_inside_it_are_told_apart():
    assert [run_isolated(functions.one), run_isolated(functions.one.__wrapped__)] == [2, 1]


def test_threads_run_side_by_side_and_kept_errors_hold_no_descriptor():
    run_isolated(int)  # opens the pipes that stay
    before = psutil.Process().num_fds()
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(run_isolated, partial(os._exit, code)) for code in range(4)]
    assert [str(future.exception())[-6:] for future in futures] == [f"code {code}" for code in range(4)]
    assert psutil.Process().num_fds() <= before


def nested():
    def inner(): ...

    return inner


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: None, "it is a lambda; define it with def"),
        (partial(nested()), "inner cannot be isolated: it is defined inside a function"),
        (partial(print, threading.Lock()), "its arguments cannot be pickled .*lock.*; pass plain data"),
        (threading.Event().set, "its object cannot be pickled"),
        (functions.doubled(functions.fail), "apply the decorator with @"),
    ],
)
def test_what_cannot_be_sent_is_refused_with_what_to_write(function, message):
    with pytest.raises(CronError, match=f"^on_tick .*{message}"):
        check_sendable(function, "on_tick")


def test_a_function_typed_at_the_prompt_is_refused():
    source = "from ontick.ticks.isolated import *\ndef work(): ...\ncheck_sendable(work, 'on_tick')"
    assert "cannot import its module, __main__" in run_python(source).stderr


SCRIPT = """
    import logging, os, sys, time
    from functools import partial
    from ontick import CronJob
    from ontick.ticks.isolated import check_sendable, run_isolated

    logging.basicConfig(level="WARNING", format="%(message)s", stream=sys.stdout)
    logging.getLogger("ontick").setLevel("ERROR")  # a process that is slow to start makes the job overlap

    class Total(int): ...

    def declare(function):
        check_sendable(function, "on_tick")
        return function

    @declare
    def work():
        logging.warning("logged once")
        return Total(42)

    def tick():
        try:
            print(type(result := run_isolated(work)) is Total, result)
        finally:
            job.stop()
"""


@pytest.mark.parametrize("last_line", ["tick()", "job.start()"], ids=["in the script", "past its last line"])
def test_a_function_in_the_main_script(tmp_path, last_line):
    source = f"""{SCRIPT}
    if __name__ == "__main__":
        job = CronJob("* * * * * *", tick, wait_for_completion=True)
        {last_line}
    """
    stdout, stderr = run_script(tmp_path, source)
    assert stdout.splitlines()[:2] == ["logged once", "True 42"], stderr


@pytest.mark.parametrize(
    "last_line", ["scheduler.start()", "CronJob('@daily', work, isolate=True)", "run_isolated(work)"]
)
def test_a_script_without_a_guard_can_enqueue_but_not_run(tmp_path, last_line):
    source = f"""{SCRIPT}
    from ontick import Scheduler
    scheduler = Scheduler()
    print(scheduler.enqueue(scheduler.task(isolate=True)(work)).state)
    {last_line}
    """
    stdout, stderr = run_script(tmp_path, source)
    assert stdout == "waiting\n"
    assert "imports script.py, and so would run all of it again" in stderr


def test_a_call_outside_the_guard_makes_no_chain_of_processes(tmp_path):
    _, stderr = run_script(tmp_path, f"{SCRIPT}\n    if __name__ == '__main__': pass\n    run_isolated(work)")
    assert stderr.count("CronError: an isolated function's process imports") == 1
    assert "exited with code 1 while importing the main script" in stderr


def test_a_module_that_starts_jobs_on_import_fails_the_run(tmp_path):
    (tmp_path / "jobs.py").write_text(
        "from ontick import CronJob\ndef work(): print('ran')\njob = CronJob('@yearly', work, start=True)"
    )
    source = "import jobs; from ontick.ticks.isolated import *; run_isolated(jobs.work)"
    result = run_python(source, cwd=tmp_path)
    assert result.stdout == ""
    assert "starts jobs when imported" in result.stderr


def test_the_process_and_its_children_die_with_a_killed_parent(tmp_path):
    source = f"""
        import sys
        sys.path[:] = {sys.path!r}
        from ontick.ticks.isolated import run_isolated
        from tests.ticks.isolated_functions import hold_the_gil
        if __name__ == "__main__":
            run_isolated(hold_the_gil)
    """
    with start_script(tmp_path, source) as script:
        pids = script.stdout.readline().split()
        script.kill()
    assert len(pids) == 2
    wait_until(lambda: all(map(is_gone, pids)))


def test_django_is_set_up_on_the_database_that_the_parent_uses(tmp_path):
    pytest.importorskip("django")
    (tmp_path / "settings.py").write_text(
        "INSTALLED_APPS = ['django.contrib.contenttypes']\n"
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'real.db'}}"
    )
    (tmp_path / "jobs.py").write_text(
        "from django.contrib.contenttypes.models import ContentType\nfrom django.db import connection\n"
        "def work(): return connection.settings_dict['NAME']"
    )
    source = """
        import django, django.db
        from ontick.ticks.isolated import run_isolated
        django.setup()
        django.db.connection.settings_dict["NAME"] = "test.db"
        import jobs
        print(run_isolated(jobs.work))
    """
    result = run_python(source, cwd=tmp_path, env=os.environ | {"DJANGO_SETTINGS_MODULE": "settings"})
    assert (result.stdout, result.stderr) == ("test.db\n", "")
