"""Processes that share a store do not undo each other."""

import logging

import pytest

from ontick import JobConfig, current_run
from ontick.config.providers import MemoryConfigProvider
from tests.contract.support import (
    EVERY_10S,
    NEVER,
    Ticks,
    at,
    endings,
    fail,
    ignore,
    logged,
    nothing,
    on_stores,
    story,
)
from tests.support import wait_until

pytestmark = on_stores


def test_each_tick_runs_on_one_of_the_processes_that_declare_it(place, clock):
    ticks = Ticks()
    for _ in range(3):
        place.started().add(EVERY_10S, ticks, name="beat")
    clock.advance("31s")
    assert ticks == [10, 20, 30]


def test_namespaces_share_nothing(place, clock):
    ticks = {namespace: Ticks() for namespace in (None, "staging")}
    live, staging = (place.started(namespace=namespace) for namespace in ticks)
    live.add(EVERY_10S, ticks[None], name="cleanup", lock="db")
    staging.add("*/4 * * * * *", ticks["staging"], name="cleanup", lock="db")
    staging.task(nothing)
    staging.enqueue(nothing, at="1h", key="k")
    clock.advance("9s")
    assert (live.task_names, live.in_progress(), live.history(), len(live.processes())) == ([], [], [], 1)
    staging.remove("cleanup")
    clock.advance("3s")
    assert ticks == {None: [10], "staging": [4, 8]}


def test_the_newest_definition_holds_until_its_process_leaves(place, clock, caplog):
    old, new, old_ticks, new_ticks = place.started(), place.scheduler(), Ticks(), Ticks()
    old.add(EVERY_10S, old_ticks, name="cleanup")
    clock.advance("11s")
    new.add("*/3 * * * * *", new_ticks, name="cleanup")
    new.start()
    clock.advance("11s")
    assert [(each.kind, each.job) for each in old.problems()] == [("conflict", "cleanup")]
    warnings = logged(caplog, logging.WARNING)
    assert ["declared here" in each for each in warnings].count(True) == 1
    assert len(warnings) == 2
    assert all(EVERY_10S in each and "*/3 * * * * *" in each for each in warnings)
    new.stop()
    clock.advance("20s")
    assert (sorted(old_ticks + new_ticks), old.problems()) == ([10, 12, 15, 18, 21, 30, 40], [])


def test_a_tick_of_the_definition_in_force_is_run_by_any_process_that_has_the_job(place, clock):
    yearly, busy, ticks = place.started(), place.scheduler(queues=["other"]), Ticks()
    yearly.add(NEVER, ticks, name="cleanup")
    clock.advance("1s")
    busy.add("* * * * * *", nothing, name="cleanup")
    busy.start()
    clock.advance("5s")
    busy.stop()
    clock.advance("5s")
    assert (ticks, str(yearly.get("cleanup").cron_time.source)) == ([2, 3, 4, 5, 6], NEVER)


def test_a_job_that_one_hosts_provider_drops_runs_on_where_it_is_still_listed(place, clock):
    hosts = [(MemoryConfigProvider(), Ticks()) for _ in range(2)]
    for provider, ticks in hosts:
        provider.register_cron_job(JobConfig(EVERY_10S, name="sync", task="tick"))
        scheduler = place.scheduler(config_provider=provider)
        scheduler.task("tick")(ticks)
        scheduler.start()
        clock.advance("1s")
    hosts[1][0].unregister_cron_job("sync")
    clock.advance("20s")
    assert [ticks for _, ticks in hosts] == [[10, 20], []]
    hosts[0][0].unregister_cron_job("sync")
    clock.advance("1s")
    assert place.scheduler().jobs == []


def test_a_pause_holds_over_a_redeploy(place, clock):
    old, new, ticks = place.started(), place.scheduler(), Ticks()
    old.add(EVERY_10S, ticks, name="beat")
    old.pause("beat")
    new.add("*/5 * * * * *", ticks, name="beat")
    new.start()
    old.stop()
    clock.advance("11s")
    assert (ticks, new.get("beat").is_paused) == ([], True)


def test_a_lock_holds_across_hosts(place, clock):
    first, second, began = place.started(), place.started(), []
    first.task("long", lock="db")(lambda: clock.advance("5s"))
    second.add(at(1), lambda: began.append(clock.now()), name="short", lock="db")
    first.enqueue("long")
    clock.advance("9s")
    assert len(began) == 1
    assert began[0] >= at(5)


def test_a_tasks_lock_holds_for_runs_from_a_process_that_has_not_seen_it(place, clock, monkeypatch):
    monkeypatch.setattr("ontick.store.tasks._BELIEVED_FOR", 3600)
    web, worker, began = place.scheduler(), place.scheduler(), []
    worker.task("long", lock="db")(lambda: began.append(clock.now()) or clock.advance("2s"))
    web.enqueue("long")
    worker.start()
    web.enqueue_many("long", [None, None])
    clock.advance("9s")
    assert began == [at(0), at(2), at(4)]


@pytest.mark.parametrize("kind", ["declared", "registered", "enqueued"])
def test_history_is_kept_by_the_retention_of_its_owner(place, clock, kind):
    app = place.started(keep_for="3650d")
    if kind == "declared":
        app.add(NEVER, nothing)
    else:
        app.task("file")(nothing)
    if kind == "registered":
        app.register(JobConfig(NEVER, name="nothing", task="file"))
    for _ in range(3):
        app.enqueue("file") if kind == "enqueued" else app.trigger("nothing")
        clock.advance("1s")
    app.stop()
    clock.jump("40d")
    place.started(queues=["mail"], keep_for="1h", keep_runs=1)
    clock.advance("5s")
    assert len(app.history()) == 3


def test_the_latest_success_and_failure_outlive_keep_for_while_the_job_can_tick(place, clock):
    scheduler = place.started(keep_for="1h")
    job = scheduler.add(NEVER, lambda: clock.now() < at(2) or fail(), name="yearly", error_handler=ignore)
    for _ in range(4):
        scheduler.trigger("yearly")
        clock.advance("1s")
    clock.jump("2h")
    clock.advance("3s")
    assert story(scheduler) == [(1, "succeeded"), (3, "failed")]
    scheduler.remove(job.name)
    clock.jump("2h")
    clock.advance("3s")
    assert scheduler.history() == []


def test_deploys_use_up_nothing(place, caplog):
    began, told = [], []

    def long():
        began.append(current_run().attempt)
        if len(began) <= 5:
            wait_until(lambda: current_run().is_cancelled)

    place.scheduler().enqueue("long")
    for deploy in range(1, 7):
        scheduler = place.scheduler()
        scheduler.task(long, error_handler=told.append)
        scheduler.start()
        wait_until(lambda: len(began) == deploy)  # noqa: B023
        scheduler.stop("0s" if deploy <= 5 else "20s")
    assert endings(scheduler) == [
        *((number, "abandoned", False) for number in range(1, 6)),
        (6, "succeeded", True),
    ]
    assert (told, logged(caplog)) == ([], [])


def test_a_tick_that_may_not_be_repeated_is_given_up_aloud_at_a_shutdown(place, gate, caplog):
    scheduler, told = place.started(), []

    @scheduler.task(on_crash="skip", error_handler=told.append)
    def charge():
        gate.set()
        wait_until(lambda: current_run().is_cancelled)

    scheduler.enqueue(charge)
    assert gate.wait(20)
    scheduler.stop("0s")
    assert (endings(scheduler), len(told), len(logged(caplog))) == ([(1, "abandoned", True)], 1, 1)
    assert scheduler.in_progress() == []


def test_a_job_with_an_option_from_a_later_version_hides_no_other(place, clock, caplog):
    import sqlalchemy

    scheduler = place.scheduler()
    scheduler.task("tick")(ticks := Ticks())
    for name in ("a", "b"):
        scheduler.register(JobConfig(EVERY_10S, name=name, task="tick"))
    scheduler.enqueue("tick", at="3s", priority=5)
    scheduler.enqueue("tick", at="4s")
    engine = sqlalchemy.create_engine(place.url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        for table, where in [("jobs", "name = 'a'"), ("queue", "timing <> '{}'")]:
            timing = """'{"colour":"red",' || substr(timing, 2)"""
            connection.exec_driver_sql(f"UPDATE ontick_{table} SET timing = {timing} WHERE {where}")
    engine.dispose()
    scheduler.start()
    clock.advance("11s")
    assert ([job.name for job in scheduler.jobs], ticks, len(scheduler.in_progress())) == (["b"], [4, 10], 1)
    assert all("'colour'" in each for each in logged(caplog))
    assert logged(caplog)
