"""A store goes back to an earlier state, as it does in a restore or a failover."""

import pytest

from ontick.store.db.sql import DATA_TABLES
from ontick.testing import VirtualClock
from tests.contract.support import EVERY_10S, START, Ticks, nothing


def back_up(store):
    """Returns the call that restores the rows and the counters as they are now."""
    for table in DATA_TABLES:
        store.sql(f"CREATE TABLE saved_{table} AS SELECT * FROM ontick_{table}")

    def restore():
        for table in DATA_TABLES:
            store.sql(f"DELETE FROM ontick_{table}")
            store.sql(f"INSERT INTO ontick_{table} SELECT * FROM saved_{table}")
        if store.is_postgres:
            store.sql("SELECT setval('ontick_queue_id_seq', 1)")
        else:
            store.sql("UPDATE sqlite_sequence SET seq = 0")

    return restore


@pytest.mark.parametrize("was_running", [False, True])
def test_a_job_that_a_live_process_declares_comes_back(store, was_running):
    with VirtualClock(START) as clock:
        scheduler, ticks = store.scheduler(lease="30s"), Ticks()
        scheduler.start()
        if not was_running:
            scheduler.stop()
        restore = back_up(store)
        scheduler.start()
        scheduler.add(EVERY_10S, ticks, name="report")
        clock.advance("11s")
        restore()
        clock.advance("50s")
        assert (ticks[:1], ticks[-3:], len(set(ticks))) == ([10], [40, 50, 60], len(ticks))


def test_no_id_is_used_twice(store):
    scheduler = store.scheduler()
    scheduler.task(nothing)
    scheduler.enqueue(nothing)
    restore = back_up(store)
    lost = scheduler.enqueue_many(nothing, [None] * 3000)
    restore()
    assert set(lost).isdisjoint(scheduler.enqueue_many(nothing, [None] * 3000))
