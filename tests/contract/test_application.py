"""Options are declared alike everywhere, and the application is left alone."""

import dataclasses
import gc
import inspect
import subprocess
import sys
import traceback
import weakref
from pathlib import Path

import pytest

import ontick
from ontick import CronJob, JobConfig
from ontick.config.job_config import ConfigOptions
from ontick.model.options import JobOptions, RunOptions, TaskOptions
from ontick.model.policy import Policy
from tests.contract.support import NEVER, at, fail, nothing
from tests.support import wait_until

PROGRAM = """
from ontick import JobConfig, Scheduler

scheduler = Scheduler()
def tick() -> None: ...

scheduler.add("@daily", tick, retries=2, time_limit="10m", missed="run_all")
scheduler.task(retries=2)(tick)
scheduler.enqueue(tick, at="5m", lock="db")
config = JobConfig("@daily", task="tick").replace(retries=2, cron_time="@hourly", payload={"id": 7})
"""
CALLS = ['scheduler.add("@daily", tick, %s)', 'scheduler.job("@daily", %s)', "config.replace(%s)"]
CALLS += ["scheduler.task(%s)", "scheduler.enqueue(tick, %s)"]


def test_a_type_checker_refuses_mistaken_options(tmp_path):
    pytest.importorskip("mypy")
    mistakes = [
        call % option for call in CALLS for option in ("retrys=2", "time_limit=600", 'missed="runall"')
    ]
    (tmp_path / "program.py").write_text(PROGRAM + "\n".join(mistakes))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--no-site-packages"]
    (tmp_path / "ontick").symlink_to(Path(ontick.__file__).parent)
    done = subprocess.run([*command, "program.py"], cwd=tmp_path, capture_output=True, text=True)
    lines = (PROGRAM + "\n".join(mistakes)).splitlines()
    refused = {lines[int(line.split(":")[1]) - 1] for line in done.stdout.splitlines() if ": error:" in line}
    assert refused == set(mistakes), done.stdout


def test_every_form_of_a_job_takes_the_same_options():
    parameters = inspect.signature(CronJob).parameters.keys() - {"cron_time", "on_tick"}
    fields = {field.name for field in dataclasses.fields(JobConfig)} - {
        "cron_time",
        "on_tick",
        "task",
        "payload",
    }
    assert parameters == fields == JobOptions.__annotations__.keys()
    assert ConfigOptions.__annotations__.keys() == inspect.signature(JobConfig).parameters.keys()
    assert RunOptions.__annotations__.keys() < set(Policy._fields) & parameters
    assert TaskOptions.__annotations__.keys() - parameters == {"rate"}
    assert [name for name in parameters if f"{name}:" not in CronJob.__doc__] == []


def test_each_option_has_the_same_effect_in_code_and_as_data(scheduler, onlooker):
    options = {"wait_for_completion": False, "threshold": 5, "missed": "run_all", "time_limit": "1m"}
    options |= {"retries": 2, "retry_delay": "5s", "jitter": "3s", "priority": 7, "queue": "mail"}
    options |= {"start_at": at(60).isoformat(), "end_at": at(days=9).isoformat(), "on_crash": "skip"}
    options |= {"concurrency": 3, "lock": "db", "isolate": True}
    left_out = {"ping_url", "every_host", "rate", "skips_none", "starts_paused"}  # They have their own tests.
    assert options.keys() == {*Policy._fields, "start_at", "end_at"} - left_out
    scheduler.task(nothing)
    scheduler.add(NEVER, nothing, name="code", **options)
    scheduler.register(JobConfig(NEVER, name="data", task="nothing", **options))
    assert onlooker.get("code").options == onlooker.get("data").options == options
    assert CronJob(NEVER, nothing, time_zone="UTC", **options).options == options


def test_an_exception_that_the_application_holds_keeps_its_traceback(scheduler, clock):
    held = []
    scheduler.add_listener(lambda run: held.append(run.error))
    scheduler.add(at(1), fail, error_handler=held.append)
    clock.advance("5s")
    scheduler.stop()
    assert [traceback.extract_tb(error.__traceback__)[-1].name for error in held] == ["fail", "fail"]
    assert gc.isenabled()


class Big:
    pass


def test_history_keeps_no_variable_of_a_failed_tick_alive(scheduler, clock, caplog):
    made = []

    def tick():
        big = Big()
        made.append(weakref.ref(big))
        fail()

    caplog.set_level("CRITICAL", "ontick")  # pytest keeps log records, and they keep their exceptions
    scheduler.add(at(1), tick, error_handler=lambda error: None)
    clock.advance("2s")
    gc.collect()
    assert (made[0](), scheduler.history()[0].outcome) == (None, "failed")


def test_stopping_keeps_no_variable_of_the_caller_alive(place):
    def use():
        big, scheduler = Big(), place.started()
        scheduler.add(NEVER, nothing).stop()
        scheduler.task(nothing)
        scheduler.enqueue(nothing)
        wait_until(scheduler.history)
        scheduler.stop()
        return weakref.ref(big)

    gc.disable()  # so that a cycle through the caller's frame shows
    try:
        assert use()() is None
    finally:
        gc.enable()
