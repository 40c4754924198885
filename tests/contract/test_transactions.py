"""`connection=` joins the caller's transaction, on every kind of connection."""

import asyncio
import sqlite3
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import pytest

from ontick import CronError, JobConfig, current_run
from tests.contract.support import (
    EVERY_10S,
    NEVER,
    Ticks,
    at,
    endings,
    fail,
    ignore,
    on_postgres,
    on_sqlite,
    on_stores,
)
from tests.support import run_python, wait_until

sqlalchemy = pytest.importorskip("sqlalchemy")


class Caller(NamedTuple):
    connection: object
    commit: object
    rollback: object


def with_driver(url, driver):
    return sqlalchemy.make_url(url).set(drivername=f"{url.partition(':')[0]}+{driver}")


@contextmanager
def psycopg_caller(url):
    import psycopg

    with psycopg.connect(url, row_factory=psycopg.rows.dict_row, cursor_factory=psycopg.ClientCursor) as own:
        own.execute("SET search_path = pg_catalog")
        own.commit()
        yield Caller(own, own.commit, own.rollback)


@contextmanager
def psycopg2_caller(url):
    psycopg2, extras = (pytest.importorskip(name) for name in ("psycopg2", "psycopg2.extras"))
    with closing(psycopg2.connect(url, cursor_factory=extras.RealDictCursor)) as own:
        yield Caller(own, own.commit, own.rollback)


@contextmanager
def sqlite3_caller(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as own:
        own.row_factory = lambda cursor, row: {"row": row}
        yield Caller(own, own.commit, own.rollback)


@contextmanager
def connection_caller(url):
    engine = sqlalchemy.create_engine(with_driver(url, "pysqlite" if url.startswith("sqlite") else "psycopg"))
    with ExitStack() as stack:
        stack.callback(engine.dispose)
        own = stack.enter_context(engine.connect())
        yield Caller(own, own.commit, own.rollback)


@contextmanager
def session_caller(url):
    from sqlalchemy.orm import Session

    with connection_caller(url) as caller, Session(caller.connection.engine) as own:
        yield Caller(own, own.commit, own.rollback)


CALLERS = [("postgresql", psycopg_caller), ("postgresql", psycopg2_caller), ("sqlite", sqlite3_caller)]
CALLERS += [(url, kind) for url in ("sqlite", "postgresql") for kind in (connection_caller, session_caller)]


@pytest.fixture
def sent(scheduler, clock):
    sent = []
    scheduler.task("send")(lambda text: sent.append(text))
    clock.advance()
    return sent


@pytest.mark.parametrize(("place", "connect"), CALLERS, indirect=["place"])
def test_work_is_added_if_and_when_the_transaction_commits(place, scheduler, clock, sent, connect):
    def add_work(text):
        first = scheduler.enqueue("send", {"text": f"{text} 100%"}, key="k", connection=caller.connection)
        assert scheduler.enqueue("send", {"text": "twin"}, key="k", connection=caller.connection) == first
        scheduler.enqueue_many("send", [{"text": f"{text} :many"}], connection=caller.connection)
        config = JobConfig(at(5), name=text, task="send", payload={"text": f"{text} job"})
        scheduler.register(config, connection=caller.connection)
        scheduler.unregister("old", connection=caller.connection)
        assert (scheduler.in_progress(), [job.name for job in scheduler.jobs]) == ([], ["old"])

    scheduler.register(JobConfig(NEVER, name="old", task="send", payload={"text": "old"}))
    with connect(place.url) as caller:
        add_work("undone")
        caller.rollback()
        add_work("kept")
        caller.commit()
    clock.advance("6s")
    assert (sent, [job.name for job in scheduler.jobs]) == (["kept 100%", "kept :many", "kept job"], ["kept"])


@pytest.mark.parametrize(("place", "connect"), CALLERS, indirect=["place"])
def test_a_refusal_leaves_the_callers_transaction_usable(place, scheduler, clock, sent, connect):
    with connect(place.url) as caller:
        scheduler.enqueue("send", {"text": "kept"}, connection=caller.connection)
        with pytest.raises(CronError, match="no job named"):
            scheduler.unregister("unknown", connection=caller.connection)
        caller.commit()
    clock.advance("3s")
    assert sent == ["kept"]


@asynccontextmanager
async def async_caller(url, driver, kind):
    if kind == "own":
        module = pytest.importorskip(driver)
        is_psycopg = driver == "psycopg"
        opening = (
            module.AsyncConnection.connect(url) if is_psycopg else module.connect(url[len("sqlite:///") :])
        )
        own = await opening
        own.row_factory = module.rows.dict_row if is_psycopg else lambda cursor, row: {"row": row}
        try:
            yield own
        finally:
            await own.close()
        return
    for module in (driver, "greenlet"):
        pytest.importorskip(module)
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

    engine = create_async_engine(with_driver(url, driver))
    async with engine.connect() if kind == "connection" else AsyncSession(engine) as own:
        yield own
    await engine.dispose()


@pytest.mark.parametrize(
    ("place", "driver", "kind"),
    [
        (url, driver, kind)
        for url, driver in [("postgresql", "psycopg"), ("postgresql", "asyncpg"), ("sqlite", "aiosqlite")]
        for kind in ("own", "connection", "session")
        if (driver, kind) != ("asyncpg", "own")
    ],
    indirect=["place"],
)
def test_aenqueue_joins_an_async_transaction(place, scheduler, clock, sent, driver, kind):
    async def request():
        async with async_caller(place.url, driver, kind) as own:
            for text, end in [("undone", own.rollback), ("kept", own.commit)]:
                run = await scheduler.aenqueue("send", {"text": text}, at="1s", key="k", connection=own)
                assert await scheduler.aenqueue("send", {"text": "twin"}, key="k", connection=own) == run
                assert scheduler.in_progress() == []
                await end()
            with pytest.raises(CronError, match="aenqueue"):
                scheduler.enqueue("send", {"text": "blocking"}, connection=own)

    asyncio.run(request())
    clock.advance("3s")
    assert sent == ["kept"]


@on_stores
def test_djangos_transactions_are_joined(place):
    pytest.importorskip("django")
    url = sqlalchemy.make_url(place.url)
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
    if url.query:
        database |= {
            "ENGINE": "django.db.backends.postgresql",
            "USER": url.username,
            "HOST": url.query["host"],
        }
    script = f"""
        import asyncio, sys, django
        from django.conf import settings
        from django.db import connection, transaction
        from ontick import Scheduler

        settings.configure(DATABASES={{"default": {database}}})
        django.setup()
        scheduler = Scheduler(store=sys.argv[1])

        def send(text):
            scheduler.enqueue("send", {{"text": text}}, connection=connection)

        with transaction.atomic():
            send("undone")
            transaction.set_rollback(True)
        with transaction.atomic():
            send("kept")
            with transaction.atomic():
                send("undone within")
                transaction.set_rollback(True)
        send("autocommit")
        asyncio.run(scheduler.aenqueue("send", {{"text": "async"}}, connection=connection))
    """
    assert run_python(script, place.url).stderr == ""
    assert [run.payload["text"] for run in place.scheduler().in_progress()] == ["kept", "autocommit", "async"]


@on_stores
def test_a_connection_in_autocommit_commits_at_once_and_stays_so(place, scheduler, clock, sent):
    if place.url.startswith("sqlite"):
        own = sqlite3.connect(place.url.removeprefix("sqlite:///"), isolation_level=None)
    else:
        own = pytest.importorskip("psycopg").connect(place.url, autocommit=True)
    with closing(own):
        scheduler.enqueue("send", {"text": "one"}, connection=own)
        scheduler.enqueue_many("send", [{"text": "many"}], connection=own)
        scheduler.register(JobConfig(at(1), task="send", payload={"text": "job"}), connection=own)
        own.execute("BEGIN")
        scheduler.enqueue_many("send", [{"text": "undone"}], connection=own)
        own.execute("ROLLBACK")
    clock.advance("3s")
    assert sent == ["one", "many", "job"]


@on_postgres
def test_the_callers_settings_are_not_changed(place, scheduler, sent):
    with psycopg_caller(place.url) as caller:
        own = caller.connection
        own.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")

        def settings():
            return own.execute("SHOW ALL").fetchall(), own.autocommit, own.row_factory, own.prepare_threshold

        before = settings()
        scheduler.enqueue("send", {"text": "one"}, connection=own)
        scheduler.register(JobConfig(NEVER, name="job", task="send", payload={"text": "job"}), connection=own)
        scheduler.unregister("job", connection=own)
        assert settings() == before


@on_postgres
def test_an_open_transaction_holds_up_nothing_and_its_late_commit_is_picked_up(place, scheduler, clock, sent):
    scheduler.add(EVERY_10S, ticks := Ticks(), name="beat", lock="db")
    with psycopg_caller(place.url) as caller:
        scheduler.enqueue("send", {"text": "late"}, key="k", lock="db", connection=caller.connection)
        scheduler.register(
            JobConfig(at(1), task="send", payload={"text": "job"}), connection=caller.connection
        )
        scheduler.enqueue("send", {"text": "other"}, lock="db")
        clock.advance("11s")
        assert (sent, ticks, scheduler.status().healthy) == (["other"], [10], True)
        clock.jump("10m")
        clock.advance("3s")
        caller.commit()
    clock.advance("3s")
    assert sorted(sent) == ["job", "late", "other"]


@on_postgres
@pytest.mark.parametrize("change", ["register", "unregister"])
def test_an_open_change_to_a_failing_job_holds_up_no_other(place, gate, change):
    scheduler = place.started()
    scheduler.task("fail", error_handler=ignore)(lambda: (scheduler.history("job") and gate.wait(), fail()))
    scheduler.task("other")(lambda: None)
    scheduler.register(config := JobConfig(NEVER, name="job", task="fail"))
    scheduler.trigger("job")
    wait_until(lambda: scheduler.history("job") and not scheduler.in_progress())
    scheduler.trigger("job")
    wait_until(lambda: scheduler.get("job").is_callback_running)
    with psycopg_caller(place.url) as caller:
        argument = config.replace(cron_time="@yearly") if change == "register" else "job"
        getattr(scheduler, change)(argument, connection=caller.connection)
        gate.set()
        for _ in range(3):
            run = scheduler.enqueue("other")
            wait_until(lambda: scheduler.get_run(run.id).is_final, 4)  # noqa: B023
    wait_until(lambda: not scheduler.in_progress())
    assert endings(scheduler, "job") == [(1, "failed", True)] * 2


@on_sqlite
def test_a_connection_to_another_database_is_refused(scheduler, sent, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        with pytest.raises(CronError, match=r"other\.db"):
            scheduler.enqueue("send", {"text": "lost"}, connection=other)
        assert not other.in_transaction


@on_postgres
@pytest.mark.parametrize("connect", [psycopg_caller, psycopg2_caller])
def test_a_connection_to_another_database_with_a_store_is_refused(scheduler, sent, cluster, connect):
    from ontick.store import migrate

    migrate(staging := cluster.new_database())
    with connect(staging) as other:
        for call in (
            lambda: scheduler.enqueue("send", {"text": "lost"}, connection=other.connection),
            lambda: scheduler.enqueue_many("send", [{"text": "lost"}], connection=other.connection),
            lambda: scheduler.register(
                JobConfig(NEVER, task="send", payload={"text": ""}), connection=other.connection
            ),
        ):
            with pytest.raises(CronError, match="but connection is to 'test_"):
                call()


@on_postgres
def test_a_notification_wakes_an_idle_process_for_each_kind_of_change(place, monkeypatch):
    worker, web, ran = place.scheduler(lease="10m"), place.scheduler(), []
    monkeypatch.setattr("ontick.store.worker.sleep.POLL_EVERY", 60)  # so that no poll can find the change

    @worker.task
    def note():
        ran.append(current_run().reason)
        wait_until(lambda: len(ran) != 1 or current_run().is_cancelled)

    web.register(JobConfig(NEVER, name="job", task="note"))
    worker.start()
    run = web.enqueue("note")
    wait_until(lambda: ran)
    web.cancel(run.id)
    wait_until(lambda: not web.in_progress())
    web.trigger("job")
    wait_until(lambda: web.history("job"))
    web.register(JobConfig(datetime.now(UTC), name="job", task="note"))
    wait_until(lambda: len(web.history("job")) == 2)
    with psycopg_caller(place.url) as caller:
        web.enqueue("note", connection=caller.connection)
    wait_until(lambda: len(ran) == 4)
    assert ran == ["enqueue", "trigger", "schedule", "enqueue"]


@on_postgres
def test_a_connection_in_pipeline_mode_is_refused(place):
    refused = pytest.raises(CronError, match="pipeline mode")
    with psycopg_caller(place.url) as caller, caller.connection.pipeline(), refused:
        place.scheduler().enqueue("send", connection=caller.connection)
