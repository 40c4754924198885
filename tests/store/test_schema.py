"""The contract for the schema, and for the ways of naming a store."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ontick import CronError, JobConfig, Scheduler
from tests.support import wait_until

sqlalchemy = pytest.importorskip("sqlalchemy")

from ontick.store import LATEST, StoreError, db_version, migrate  # noqa: E402


def tables(store):
    return sorted(sqlalchemy.inspect(store.engine).get_table_names())


def test_migrate_goes_up_and_down_to_nothing(store):
    store.sql("CREATE TABLE mine (x integer)")
    assert db_version(store.url) == 0
    migrate(store.url)
    migrate(store.engine, LATEST)
    assert db_version(store.engine) == LATEST == 2
    migrate(store.url, 0)
    assert (db_version(store.url), tables(store)) == (0, ["mine"])
    with pytest.raises(CronError, match="from 0 to 2"):
        migrate(store.url, 3)


def test_asking_for_the_version_creates_no_file(tmp_path):
    assert db_version(f"sqlite:///{tmp_path}/typo.db") == 0
    assert list(tmp_path.iterdir()) == []


def test_migrate_joins_the_applications_transaction(store):
    with store.engine.connect() as connection:
        migrate(connection)
        assert db_version(connection) == LATEST
        connection.rollback()
    assert tables(store) == []
    with store.engine.begin() as connection:
        migrate(connection)
    assert db_version(store.url) == LATEST


def test_many_schedulers_can_create_the_schema_at_once(store):
    def start(_):
        scheduler = store.scheduler()
        for number in range(20):
            scheduler.add("@yearly", print, name=f"job-{number}")
        scheduler.start()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(start, range(6)))
    assert (store.count("schema"), store.count("jobs"), store.count("workers")) == (1, 20, 6)


def test_a_newer_schema_is_refused_untouched(store):
    store.sql("CREATE TABLE ontick_schema (version integer)")
    store.sql("INSERT INTO ontick_schema VALUES (99)")
    for attempt in (store.scheduler().start, store.scheduler().history, lambda: migrate(store.url, 0)):
        with pytest.raises(StoreError, match=r"version 99.*upgrade ontick"):
            attempt()
    assert (tables(store), db_version(store.url)) == (["ontick_schema"], 99)


def load_format_1(store):
    dialect = store.engine.dialect.name
    with store.engine.begin() as connection:
        for statement in (Path(__file__).parent / f"format-1.{dialect}.sql").read_text().split(";\n")[:-1]:
            connection.exec_driver_sql(statement.replace("%", "%%") if store.is_postgres else statement)


def test_a_format_1_database_opens_whole(store):
    load_format_1(store)
    scheduler = store.scheduler()
    jobs = {job.name: job for job in scheduler.jobs}
    assert {name: job.is_paused for name, job in jobs.items()} == {
        "acme": False,
        "backup": True,
        "flaky": False,
    }
    assert jobs["acme"].config == JobConfig(
        "0 9 13 * fri",
        name="acme",
        task="greet",
        payload={"tenant": "acme"},
        time_zone="Asia/Tokyo",
        days="both",
    )
    assert (jobs["backup"].queue, jobs["backup"].priority, jobs["backup"].threshold) == ("slow", 5, 1000)
    assert [(run.job, run.outcome, run.result, str(run.error)) for run in scheduler.history()] == [
        ("flaky", "failed", None, "ZeroDivisionError: division by zero"),
        ("acme", "succeeded", "hello, acme", "None"),
    ]
    assert [problem for problem in scheduler.problems() if problem.kind == "failing"] == []  # a retry waits
    assert scheduler.rerun(scheduler.history("acme")[0].id).payload == {"tenant": "acme"}
    scheduler.add("0 0 29 2 *", print, name="flaky", retries=1)
    with scheduler:
        wait_until(lambda: [run.attempt for run in scheduler.history("flaky")][-2:] == [2, 1])


def test_a_job_that_was_failing_in_format_1_is_failing_after_the_upgrade(store):
    load_format_1(store)
    store.sql("DELETE FROM ontick_claims")
    assert [each.job for each in store.scheduler().problems() if each.kind == "failing"] == ["flaky"]


def test_a_process_for_another_queue_does_not_set_the_retention_of_a_job_from_format_1(store):
    load_format_1(store)
    kept_whole = "SELECT job FROM ontick_retention WHERE job = 'acme' AND keep_for IS NULL"
    for queues, expected in ((["mail"], [("acme",)]), (["default"], [])):
        scheduler = store.scheduler(queues=queues)
        scheduler.task("greet")(lambda tenant: None)
        with scheduler:
            assert store.sql(kept_whole) == expected


@pytest.mark.parametrize(
    ("store_", "message"),
    [
        ("sqlite://", "needs a file"),
        ("sqlite:///:memory:", "needs a file"),
        ("jobs.db", "malformed"),
        ("mysql://me:hunter2@localhost/db", "must be postgresql"),
        ("postgresql://me:hunter2@[::1/db", "malformed"),
        (42, "URL or a SQLAlchemy engine"),
    ],
)
def test_a_store_that_cannot_be_one_is_refused(store_, message):
    with pytest.raises(CronError, match=message) as caught:
        Scheduler(store=store_)
    assert "hunter2" not in str(caught.value)


def test_a_store_that_cannot_be_reached_says_why_and_keeps_its_password(tmp_path, monkeypatch):
    pytest.importorskip("psycopg")
    monkeypatch.setenv("SECRET", "hunter2")
    for url, cause in (
        (f"postgresql://me:${{SECRET}}@/db?host={tmp_path}", "No such file"),
        (f"sqlite:///{tmp_path}/absent/jobs.db", "absent/jobs.db.*unable to open"),
    ):
        scheduler = Scheduler(store=url)
        with pytest.raises(StoreError, match=cause) as caught:
            scheduler.start()
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
        assert not isinstance(caught.value, ValueError)  # which handlers blame on their input
        assert not scheduler.status().running


def test_a_failed_statement_does_not_quote_a_stored_password(store):
    scheduler = store.scheduler(allow_stored_commands=True)
    scheduler.history()
    store.sql("ALTER TABLE ontick_jobs ADD COLUMN extra integer CHECK (extra IS NOT NULL)")
    tick = {"sql": "SELECT 1", "database": "postgresql://me:hunter2@localhost/db"}
    config = JobConfig("@daily", tick)
    with pytest.raises(StoreError) as caught:
        scheduler.register(config)
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    assert "hunter2" not in str(caught.value) + repr(config)


def test_an_alembic_revision_can_migrate_only_on_a_live_connection(store):
    context = pytest.importorskip("alembic.migration").MigrationContext
    offline = context.configure(dialect_name=store.engine.dialect.name, opts={"as_sql": True})
    with pytest.raises(CronError, match="--sql mode"):
        migrate(offline.bind)
    with store.engine.begin() as connection:
        migrate(context.configure(connection).bind)
    assert db_version(store.url) == LATEST
