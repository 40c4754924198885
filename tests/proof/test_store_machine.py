"""Several schedulers on one real store, driven a step at a time through whatever Hypothesis thinks up.

For a long run with a new seed:

    ONTICK_PROOF_EXAMPLES=500 pytest tests/proof

A failure prints its steps, which can be pasted into a test like those at the end of this file.
"""

import logging
import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

pytest.importorskip("sqlalchemy")

from ontick.store import migrate
from ontick.store.db.database import Database
from tests.proof.machine import StoreMachine
from tests.proof.process import LEASE

LONG_RUN = int(os.environ.get("ONTICK_PROOF_EXAMPLES", "0"))
EXAMPLES = {"sqlite": 40, "postgresql": 12}
TABLES = ("jobs", "queue", "runs", "workers", "declarations", "tasks", "retention", "failures", "notes")


@pytest.fixture(params=list(EXAMPLES))
def url(request, tmp_path, caplog):
    caplog.set_level(logging.CRITICAL, "ontick")
    is_sqlite = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/jobs.db" if is_sqlite else request.getfixturevalue("postgres_url")


@pytest.mark.timeout(0 if LONG_RUN else 600)
def test_every_tick_ends_once(url, request):
    migrate(url)
    database = Database(url)
    request.addfinalizer(database.close)

    def on_an_empty_store():
        with database.transaction() as tx:
            for table in TABLES:
                tx.run(f"DELETE FROM {{{table}}}")
            restart_ids = "ALTER SEQUENCE ontick_queue_id_seq RESTART"
            tx.run(restart_ids if tx.is_postgres else "DELETE FROM sqlite_sequence")
        return StoreMachine(url)

    run_state_machine_as_test(
        on_an_empty_store,
        settings=settings(
            max_examples=LONG_RUN or EXAMPLES[database.place.dialect],
            derandomize=not LONG_RUN,
            stateful_step_count=30,
            suppress_health_check=list(HealthCheck),
            phases=[Phase.generate],  # shrinking takes many minutes
            report_multiple_bugs=False,
        ),
    )


# Stories that the machine seldom comes up with. Its `teardown` checks each against every rule.


@pytest.fixture
def state(url):
    machine = StoreMachine(url)
    yield machine
    machine.close()


def give_up_a_run(state):
    """Leave its `error_handler` owed a call, which the next poll will claim."""
    state.launch(versions=[12])
    state.trigger(job="fragile")
    state.run(seconds=0, ending=None)
    state.kill(which=0)
    state.start(period=12)
    state.run(seconds=6, ending="return")
    state.stall(seconds=3)


def test_a_handler_is_told_although_its_process_dies_on_the_way(state):
    give_up_a_run(state)
    state.die_in_a_commit(which=0, seconds=0, fault="unanswered")
    state.teardown()


def test_a_handler_is_told_although_the_run_is_then_cancelled(state):
    give_up_a_run(state)
    state.poll(which=0, fault="unanswered")
    state.finish_shutdown(which=0, fault=None)
    state.cancel(which=0)
    state.teardown()


def test_a_run_of_a_schedule_that_has_left_does_not_block_its_job(state):
    state.launch(versions=[4, 6])
    state.run(seconds=6, ending=None)
    state.lose_touch(which=0, how="freeze", seconds=0)
    state.redeploy(crashes=False, versions=[4])
    state.finish_shutdown(which=0, fault=None)
    state.kill(which=1)
    state.teardown()


def test_a_suspect_that_ends_during_a_poll_is_not_caught_with_the_next(state):
    state.launch(versions=[12])
    state.enqueue(task="work", lock=None, delay=0, how_many=3)
    state.redeploy(crashes=True, versions=[12, 12])
    state.race(which=0, seconds=0, statements=0, rival="end", number=0)
    state.teardown()


def test_a_tick_that_fails_during_a_pause_is_not_retried_in_it(state):
    state.launch(versions=[12, 12])
    state.run(seconds=6, ending=None)
    state.pause_or_resume(job="report")
    state.run(seconds=6, ending="raise")
    state.teardown()


def test_a_process_that_thaws_begins_none_of_the_runs_that_it_had_claimed(state):
    state.launch(versions=[12, 12])
    state.enqueue(task="work", lock=None, delay=0, how_many=1)
    frozen = state.fleet.processes[0]
    state.poll(which=0, fault=None)
    assert list(state.fleet.holders.values()) == [frozen.id]
    state.lose_touch(which=0, how="freeze", seconds=2 * LEASE)
    assert state.fleet.begin(frozen) is None  # its worker wakes before its timer and its poller
    state.teardown()


@pytest.mark.parametrize("fault", [None, "unanswered"])
def test_a_process_that_was_taken_for_dead_says_so_once(state, caplog, fault):
    caplog.set_level(logging.ERROR, "ontick")
    state.launch(versions=[12, 12])
    state.poll(which=0, fault=fault)
    state.lose_touch(which=0, how="freeze", seconds=2 * LEASE)
    state.teardown()
    assert caplog.text.count("lost its claims") == 1


def test_a_task_that_is_known_to_crash_uses_up_no_crashes_of_its_neighbour(state):
    state.launch(versions=[12])
    for job in ("report", "shifting", "fragile"):
        state.pause_or_resume(job)
    state.enqueue(task="work", lock=None, delay=0, how_many=1)
    state.redeploy(crashes=True, versions=[12] * 4)
    state.enqueue(task="timed", lock=None, delay=0, how_many=1)
    for _ in range(2):
        state.enqueue(task="work", lock=None, delay=0, how_many=1)
        state.redeploy(crashes=True, versions=[12] * 2)
    [neighbour] = state.admin.in_progress("timed")
    assert neighbour.attempt == 5
    state.teardown()


def test_a_schedule_that_returns_after_a_crash_owes_the_ticks_since_then(state):
    state.launch(versions=[4, 12])
    state.kill(which=1)
    state.run(seconds=14, ending="return")
    history = state.admin.history("shifting")
    assert {run.scheduled_at.second for run in history} >= {4, 12}
    state.teardown()
