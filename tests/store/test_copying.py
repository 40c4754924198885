"""A store that is copied from SQLite carries on in PostgreSQL."""

import sqlite3
from contextlib import closing

import pytest

from ontick import CronError, JobConfig, Scheduler
from ontick.run import record_of
from ontick.store import StoreError, copy_to_postgres, db_version
from ontick.testing import VirtualClock
from tests.cli.support import ontick


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'jobs.db'}"


def app(url, sent, **settings):
    scheduler = Scheduler(store=url, time_zone="UTC", **settings)
    scheduler.add("@hourly", lambda: 1 / 0, name="broken", error_handler=lambda error: None)

    @scheduler.task
    def send(text):
        sent.append(text)
        return {"text": text}

    return scheduler


def everything(scheduler):
    return (
        [
            record_of(run)._replace(error=str(run.error), previous=None)
            for run in scheduler.history(limit=999)
        ],
        [(run.id, run.payload, run.meta, run.starts_at) for run in scheduler.in_progress()],
        [(job.name, job.is_paused, job.config) for job in scheduler.jobs],
        scheduler.problems(),
    )


@pytest.mark.parametrize("namespace", [None, "shop"])
def test_the_copy_has_everything_and_carries_on(sqlite_url, postgres_url, namespace):
    sent, odd = [], 'it\'s {"50%"}, \\ NULL \N{SNOWMAN}'
    with VirtualClock("2030-01-01T00:00Z") as clock:
        with app(sqlite_url, sent, namespace=namespace) as old:
            old.register(JobConfig("@hourly", name=odd, task="send", payload={"text": "paused"}))
            old.pause(odd)
            old.enqueue_many("send", [{"text": odd}] * 250)
            later = old.enqueue("send", {"text": "later"}, at="2h", key="k", lock="l", meta={"tenant": 7})
            clock.advance("90m")
        before = everything(old)
        assert list(map(len, before)) == [251, 1, 2, 1]

        copy_to_postgres(sqlite_url, postgres_url, namespace=namespace)

        new = app(postgres_url, sent, namespace=namespace)
        assert everything(new) == before == everything(old)
        sent.clear()
        with new:
            assert new.enqueue("send", {"text": "twin"}, key="k").id == later.id
            new.add("@hourly", lambda: 1 / 0, name="also broken", error_handler=lambda error: None)
            clock.advance("1h")
            assert sent == ["later"]
            assert [run.scheduled_at.hour for run in new.history("broken")] == [2, 1]
            assert [problem.job for problem in new.problems()] == ["broken", "also broken"]


def test_a_store_that_is_running_is_not_copied(sqlite_url, postgres_url):
    with VirtualClock(), app(sqlite_url, []), pytest.raises(StoreError, match="stop it first"):
        copy_to_postgres(sqlite_url, postgres_url)
    assert db_version(postgres_url) == 0


def test_a_store_that_is_in_use_is_not_filled(sqlite_url, postgres_url):
    Scheduler(store=sqlite_url).enqueue("send")
    own = Scheduler(store=postgres_url).enqueue("send")
    with pytest.raises(CronError, match="already in use"):
        copy_to_postgres(sqlite_url, postgres_url)
    assert Scheduler(store=postgres_url).in_progress() == [own]


def test_a_copy_that_fails_leaves_nothing(sqlite_url, postgres_url, tmp_path):
    Scheduler(store=sqlite_url).enqueue("send")
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
        connection.execute("DROP TABLE ontick_notes")
    with pytest.raises(StoreError, match="ontick_notes"):
        copy_to_postgres(sqlite_url, postgres_url)
    assert Scheduler(store=postgres_url).in_progress() == []


def test_the_command_names_a_wrong_source(sqlite_url, postgres_url, tmp_path):
    missing = ontick("migrate", "--store", postgres_url, "--copy-from", sqlite_url, code=2)
    assert "has no ontick store in it" in missing.stderr
    assert list(tmp_path.iterdir()) == []
    backwards = ontick("migrate", "--store", sqlite_url, "--copy-from", postgres_url, code=2)
    assert "only from SQLite to PostgreSQL" in backwards.stderr
