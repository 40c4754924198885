"""A store on the application's own engine, in its own schema, and under a role with few rights."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from ontick import CronError, JobConfig, Scheduler
from tests.support import wait_until

sqlalchemy = pytest.importorskip("sqlalchemy")

from ontick.store import StoreError, db_version, migrate  # noqa: E402


def work(*sources):
    """Have a scheduler on each source register, enqueue and run at the same time as the others."""
    schedulers = [Scheduler(store=source) for source in sources]

    def add(scheduler):
        for number in range(10):
            scheduler.register(
                JobConfig(name=f"job {number}", cron_time="@yearly", task="same", payload={"text": ""})
            )
            scheduler.enqueue("same", {"text": "100% é"})

    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        for scheduler in schedulers:
            scheduler.task("same")(lambda text: text)
            stack.enter_context(scheduler)
        list(threads.map(add, schedulers))
        wait_until(lambda: not scheduler.in_progress())
    assert [run.result for run in scheduler.history()] == ["100% é"] * 10 * len(sources)


def test_a_sqlite_engine_that_emits_its_own_begin(tmp_path, caplog):
    engine = sqlalchemy.create_engine(url := f"sqlite:///{tmp_path}/jobs.db")
    sqlalchemy.event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
    sqlalchemy.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    work(engine, engine, url)
    scheduler = Scheduler(store=engine)
    with engine.connect() as connection:
        for end, waiting in ((connection.rollback, 0), (connection.commit, 1)):
            scheduler.enqueue("same", connection=connection)
            end()
            assert len(scheduler.in_progress()) == waiting
    assert caplog.messages == []
    engine.dispose()


def test_a_psycopg2_engine(postgres_url, caplog):
    pytest.importorskip("psycopg2")
    engine = sqlalchemy.create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg2:"))
    work(engine, engine)
    with engine.connect() as connection:  # the application gets its connections back as they were
        connection.exec_driver_sql("CREATE TABLE undone ()")
        connection.rollback()
        assert connection.exec_driver_sql("SELECT to_regclass('undone')").scalar() is None
    assert caplog.messages == []
    engine.dispose()


@pytest.fixture
def admin(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA jobs")
        yield connection


def with_path(url, path):
    return f"{url}&options=-csearch_path%3D{path}"


def test_the_first_schema_of_the_search_path_has_its_own_store(postgres_url, admin, caplog):
    Scheduler(store=postgres_url).enqueue("of public")
    assert Scheduler(store=with_path(postgres_url, "jobs,public")).in_progress() == []
    assert caplog.messages == ["A new store is made in the schema 'jobs', apart from the one in 'public'"]
    assert len(Scheduler(store=postgres_url).in_progress()) == 1


def test_an_old_store_further_on_the_path_is_not_left_behind_quietly(postgres_url, admin):
    admin.execute((Path(__file__).parent / "format-1.postgresql.sql").read_text())
    with pytest.raises(StoreError, match=r"'public' has a store from ontick 0\.1"):
        Scheduler(store=with_path(postgres_url, "jobs,public")).history()
    assert db_version(with_path(postgres_url, "jobs")) == 0


@pytest.fixture
def role(admin):
    admin.execute(f"CREATE ROLE {(name := f'worker_{admin.info.dbname}')} LOGIN")
    return name


def test_the_grants_that_a_role_needs(postgres_url, admin, role, caplog):
    url = with_path(postgres_url.replace("postgres@", f"{role}@"), "jobs")
    with pytest.raises(StoreError, match="grant USAGE"):
        Scheduler(store=url).history()
    admin.execute(f"GRANT USAGE ON SCHEMA jobs TO {role}")
    with pytest.raises(StoreError, match="permission denied for schema jobs"):
        Scheduler(store=url).history()
    admin.execute(f"""
        ALTER DEFAULT PRIVILEGES IN SCHEMA jobs GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role};
        ALTER DEFAULT PRIVILEGES IN SCHEMA jobs GRANT USAGE ON SEQUENCES TO {role}
    """)
    migrate(with_path(postgres_url, "jobs"))
    work(url, url)
    assert caplog.messages == []


def test_a_role_that_may_create_in_its_schema_needs_nothing_else(postgres_url, admin, role):
    admin.execute(f"GRANT USAGE, CREATE ON SCHEMA jobs TO {role}")
    work(with_path(postgres_url.replace("postgres@", f"{role}@"), "jobs"))


def test_an_engine_that_moves_the_default_schema_is_refused(store):
    with pytest.raises(CronError, match="schema_translate_map"):
        Scheduler(store=store.engine.execution_options(schema_translate_map={None: "acme"}))
