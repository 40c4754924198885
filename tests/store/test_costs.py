"""What a round costs depends on the work that it does. These count rows and statements, and time nothing."""

import pytest

from ontick.store import queue
from tests.store.conftest import Store
from tests.support import wait_until


@pytest.fixture
def postgres(postgres_url):
    store = Store(postgres_url)
    yield store
    store.close()


def test_plans_that_were_made_for_a_small_queue_do_not_read_a_large_one(postgres):
    scheduler = postgres.scheduler()
    scheduler.task("work", rate="1000/s")(lambda: None)

    def run_one_of_each_kind():
        for options in ({}, {"lock": "ledger"}, {"key": "order"}):
            scheduler.wait_for(scheduler.enqueue("work", **options).id, "30s")

    scheduler.enqueue("work", at="1d")
    postgres.sql("ALTER TABLE ontick_queue SET (autovacuum_enabled = false)")
    postgres.sql("ANALYZE")
    with scheduler:
        run_one_of_each_kind()
        scheduler.enqueue_many("work", [None] * 5000, at="1d")
        run_one_of_each_kind()

    def counted():
        statement = """
            SELECT n_tup_del, idx_tup_fetch + seq_tup_read FROM pg_stat_user_tables
            WHERE relname = 'ontick_queue'
        """
        return postgres.sql(statement)[0]

    wait_until(lambda: counted()[0] == 6, 30)
    assert counted()[1] < 5000


def test_a_task_with_runs_in_many_queues_locks_few_more_than_it_claims(store, monkeypatch):
    scheduler, calls, asked = store.scheduler(), [], []
    scheduler.task("work", concurrency=2)(lambda: calls.append(None))
    for number in range(200):
        scheduler.enqueue("work", queue=f"queue-{number}")
    lock_candidates = queue.lock_candidates

    def lock_and_note(*args):
        asked.append(lock_candidates(*args))
        return asked[-1]

    monkeypatch.setattr(queue, "lock_candidates", lock_and_note)
    with scheduler:
        wait_until(lambda: len(calls) == 200, 60)
    assert len(asked[0].rows) <= 4
