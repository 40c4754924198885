"""Registered jobs with no store: the default provider, and a user's own."""

from contextlib import nullcontext
from datetime import timedelta

import pytest

from ontick import CronError, JobConfig, MemoryConfigProvider, Scheduler
from ontick.testing import VirtualClock
from tests.support import wait_until


class Table:
    """A user's provider: the three methods and no more."""

    def __init__(self):
        self.rows, self.error = {}, None

    def register_cron_job(self, config):
        self.rows[config.name] = config.to_dict()
        return config.name

    def unregister_cron_job(self, name):
        del self.rows[name]

    def get_configs(self):
        if self.error:
            raise self.error
        return self.rows.values()


@pytest.fixture
def clock():
    with VirtualClock("2030-01-01T00:00Z") as clock:
        yield clock


def make(provider=None, **options):
    calls = []
    scheduler = Scheduler(config_provider=provider, time_zone="UTC", **options)
    scheduler.task("greet")(lambda tenant: calls.append(tenant))
    return scheduler, calls


def greeting(tenant, cron_time="@hourly", **options):
    return JobConfig(cron_time, **{"name": tenant, "task": "greet", "payload": {"tenant": tenant}} | options)


@pytest.mark.parametrize("provider", [lambda: None, MemoryConfigProvider, Table])
def test_register_replaces_by_name_and_keeps_the_pause(clock, provider):
    scheduler, calls = make(provider())
    assert scheduler.register(greeting("acme")) == "acme"
    scheduler.start()
    clock.advance("1h")
    scheduler.pause("acme")
    scheduler.register(changed := greeting("acme", "*/30 * * * *"))
    clock.advance("1h")
    assert (calls, scheduler.get("acme").config, scheduler.get("acme").is_paused) == (["acme"], changed, True)
    scheduler.resume("acme")
    clock.advance("1h")
    scheduler.unregister("acme")
    clock.advance("1h")
    assert (len(calls), scheduler.jobs, list(scheduler.config_provider.get_configs())) == (3, [], [])


def test_changes_made_elsewhere_leave_unchanged_jobs_alone(clock):
    table = Table()
    scheduler, calls = make(table)
    for tenant in ("same", "changed", "gone"):
        table.register_cron_job(greeting(tenant))
    scheduler.start()
    same = scheduler.get("same")
    table.rows["changed"]["payload"]["tenant"] = "edited in place"
    table.unregister_cron_job("gone")
    table.register_cron_job(greeting("new"))
    clock.advance("1h")
    assert sorted(calls) == ["edited in place", "new", "same"]
    assert scheduler.get("same") is same


def test_a_running_scheduler_polls_its_provider():
    table = Table()
    scheduler, calls = make(table)
    with scheduler:
        table.register_cron_job(greeting("acme", "@every 20ms"))
        assert wait_until(lambda: calls)[0] == "acme"


def test_a_replaced_job_does_not_overlap_its_predecessors_run(clock):
    scheduler = Scheduler()

    @scheduler.task("slow")
    def slow(version):
        if version == 1:
            scheduler.register(JobConfig("@hourly", name="job", task="slow", payload={"version": 2}))
            clock.advance("1h")

    scheduler.register(JobConfig("@hourly", name="job", task="slow", payload={"version": 1}))
    scheduler.start()
    clock.advance("3h")
    assert [run.outcome for run in scheduler.history()] == ["succeeded", "succeeded", "overlapped"]


def test_a_config_that_cannot_be_loaded_is_reported_once_and_left(clock, caplog):
    table = Table()
    scheduler, calls = make(table)
    for tenant in ("good", "spoilt"):
        scheduler.register(greeting(tenant))
    scheduler.start()
    table.rows["spoilt"]["cron_time"] = "61 * * * *"
    table.rows["unknown"] = greeting("unknown", task="gret").to_dict()
    table.rows["junk"] = 42
    clock.advance("1h")
    clock.advance("1h")
    assert sorted(calls) == ["good", "good", "spoilt", "spoilt"]
    assert len(caplog.messages) == 3
    assert "did you mean 'greet'" in caplog.text
    assert len(table.rows) == 4
    scheduler.unregister("unknown")
    assert "unknown" not in table.rows


def test_a_failing_provider_leaves_the_jobs_running(clock, caplog):
    table = Table()
    scheduler, calls = make(table)
    scheduler.register(greeting("acme"))
    scheduler.start()
    table.error = ConnectionError("the database is away")
    clock.advance("1h")
    clock.advance("1h")
    assert calls == ["acme", "acme"]
    assert len(caplog.messages) == 1
    assert "the database is away" in caplog.text


def test_a_users_provider_supplies_commands_only_when_allowed(clock, caplog):
    table = Table()
    table.register_cron_job(JobConfig("@hourly", {"function": "time:time"}, name="risky"))
    assert make(table)[0].jobs == []
    assert "allow_stored_commands" in caplog.text
    with make(table, allow_stored_commands=True)[0] as scheduler:
        clock.advance("1h")
    assert scheduler.history()[0].outcome == "succeeded"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (greeting("acme", payload={"tennant": 1}), "payload does not fit task 'greet'"),
        (greeting("acme", task="gret"), "did you mean 'greet'"),
        (greeting("acme", "2020-01-01T00:00"), "in the past"),
        (greeting("in-code"), "declared in code"),
        (JobConfig("@daily", {"function": "no.such:thing"}), "cannot be imported"),
    ],
)
def test_a_config_that_is_refused_is_not_saved(config, message):
    scheduler, _ = make()
    scheduler.add("@daily", print, name="in-code")
    with pytest.raises(CronError, match=message):
        scheduler.register(config)
    assert scheduler.config_provider.get_configs() == []


def test_each_run_gets_its_own_payload(clock):
    scheduler = Scheduler()
    scheduler.task("pop")(lambda items: items.pop())
    scheduler.register({"cronTime": "@hourly", "task": "pop", "payload": {"items": [1, 2]}})
    with scheduler:
        clock.advance("2h")
    assert [run.result for run in scheduler.history()] == [2, 2]


def test_a_provider_needs_the_three_methods():
    with pytest.raises(CronError, match="get_configs"):
        Scheduler(config_provider=object())


def test_configure_lays_settings_over_those_from_the_code():
    entered = []

    def wrapper(name):
        return lambda run: entered.append((name, run.job)) or nullcontext()

    scheduler = Scheduler(queues=["mail"], around=[wrapper("inner")])
    for queue in ("mail", "night"):
        scheduler.register(JobConfig("@hourly", {"function": "time:time"}, name=queue, queue=queue))
    with pytest.raises(CronError, match="queues must be a list"):
        scheduler.configure(queues="night")
    scheduler.configure(queues=["night"], around=[wrapper("outer")])
    with VirtualClock() as clock, scheduler:
        clock.advance("1h")
        with pytest.raises(CronError, match="already running"):
            scheduler.configure(grace="1s")
    assert entered == [("outer", "night"), ("inner", "night")]


def test_a_date_that_passed_within_a_minute_runs_at_once(clock):
    scheduler, _ = make()
    with scheduler:
        scheduler.register(greeting("acme", clock.now() - timedelta(seconds=60)))
        for seconds, options in ((61, {}), (1, {"missed": "skip"}), (2, {"threshold": 1000})):
            with pytest.raises(CronError, match="in the past"):
                scheduler.register(greeting("late", clock.now() - timedelta(seconds=seconds), **options))
        clock.advance()
    assert [(run.job, run.outcome) for run in scheduler.history()] == [("acme", "succeeded")]


def test_a_registered_jobs_name_is_never_suggested():
    scheduler, _ = make()
    scheduler.register(greeting("acme"))
    for call in (scheduler.pause, scheduler.trigger, scheduler.remove, scheduler.unregister):
        with pytest.raises(CronError, match=r"no job named 'acne'$"):
            call("acne")


def test_a_new_date_before_the_jobs_last_tick_is_refused_rather_than_lost(clock):
    scheduler, _ = make()
    with scheduler:
        scheduler.register(greeting("acme", clock.now()))
        clock.advance()
        scheduler.register(greeting("acme", clock.now(), retries=1))
        with pytest.raises(CronError, match="in the past"):
            scheduler.register(greeting("acme", clock.now() - timedelta(seconds=1)))
        clock.advance()
    assert len(scheduler.history()) == 1
