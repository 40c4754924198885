"""`isolate=True`, through jobs and tasks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from ontick import CronError, JobConfig
from tests.contract import isolated_ticks
from tests.contract.support import NEVER, endings, ignore
from tests.support import wait_until


def test_each_kind_of_run_gets_a_process_and_brings_back_its_ending(place):
    scheduler = place.started()
    scheduler.add(NEVER, isolated_ticks.describe, name="declared", isolate=True)
    scheduler.task(isolated_ticks.describe, isolate=True)
    scheduler.task(isolated_ticks.fail)
    scheduler.task(isolated_ticks.segfault, isolate=True)
    scheduler.register(JobConfig(NEVER, name="registered", task="describe", payload={"text": "a job's"}))
    made = [scheduler.trigger("declared"), scheduler.trigger("registered")]
    made += [scheduler.enqueue("describe", {"text": "its own"})]
    made += [scheduler.enqueue("fail", isolate=True), scheduler.enqueue("segfault")]
    wait_until(lambda: len(scheduler.history()) == 5, 60)
    *described, failed, crashed = (scheduler.get_run(run.id) for run in made)
    assert [run.result[:2] for run in described] == [[run.job, run.id] for run in described]
    assert len({os.getpid(), *(run.result[2] for run in described)}) == 4
    assert [run.output for run in described] == ["got no payload\n", "got a job's\n", "got its own\n"]
    assert 'raise ValueError("boom")' in failed.traceback
    assert "SIGSEGV" in str(crashed.error)


def test_a_cancel_kills_the_process(place, tmp_path):
    scheduler, pid_file = place.started(), tmp_path / "pid"
    scheduler.task(isolated_ticks.hang, isolate=True, retries=2)
    run = scheduler.enqueue("hang", {"pid_file": str(pid_file)})
    pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text()))
    scheduler.cancel(run.id)
    wait_until(lambda: not scheduler.in_progress())
    assert (psutil.pid_exists(pid), endings(scheduler)) == (False, [(1, "cancelled", True)])


def test_a_time_limit_kills_the_process_and_the_run_is_retried(place, tmp_path):
    scheduler = place.started()
    scheduler.task(isolated_ticks.hang, isolate=True, time_limit="0.2s", retries=1, retry_delay="0s")
    run = scheduler.enqueue("hang", {"pid_file": str(tmp_path / "pid")})
    wait_until(lambda: scheduler.get_run(run.id).is_final and not scheduler.in_progress())
    assert endings(scheduler) == [(1, "timed_out", False), (2, "timed_out", True)]


def test_a_timeout_keeps_the_stack_of_the_function_and_not_of_the_scheduler(place, clock, tmp_path):
    scheduler, pid_file = place.started(), tmp_path / "pid"
    scheduler.task(isolated_ticks.hang, isolate=True, time_limit="1h", error_handler=ignore)
    run = scheduler.enqueue("hang", {"pid_file": str(pid_file)})
    with ThreadPoolExecutor() as pool:  # as the tick takes up the thread that advances the clock
        pool.submit(clock.advance, "1s")
        wait_until(pid_file.exists, 60)
        clock.advance("1h")
    run = scheduler.get_run(run.id)
    assert (run.outcome, run.is_final) == ("timed_out", True)
    assert "time_limit of 1h" in str(run.error)
    assert "in hang" in run.traceback


def test_what_cannot_be_sent_is_refused_when_it_is_declared(scheduler):
    scheduler.task("local")(lambda: None)
    for declare in (
        lambda: scheduler.add(NEVER, lambda: None, name="job", isolate=True),
        lambda: scheduler.task("task", isolate=True)(lambda: None),
        lambda: scheduler.enqueue("local", isolate=True),
        lambda: scheduler.register(JobConfig(NEVER, task="local", isolate=True)),
    ):
        with pytest.raises(CronError, match=r"the function <lambda [^>]*> cannot be isolated"):
            declare()
    assert (scheduler.jobs, scheduler.in_progress()) == ([], [])


def test_the_manuals_script_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "isolation.md").read_text()
    script = page.partition("```python\n")[2].partition("```")[0]
    (tmp_path / "main.py").write_text(script.replace("0 2 * * *", "* * * * * *"))
    with subprocess.Popen(
        [sys.executable, "-u", tmp_path / "main.py"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline().startswith("indexing up to 20")
        finally:
            process.kill()
