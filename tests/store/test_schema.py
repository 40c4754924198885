"""The contract for the schema, and for the ways of naming a store."""

import json
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from ontick import CronError, JobConfig, Scheduler
from ontick.store import LATEST, StoreError, db_version, migrate
from ontick.store.db.sql import DATA_TABLES
from tests.store.formats import contents_of, load_dump, schema_of, tables_of
from tests.support import wait_until


def test_migrate_goes_up_and_down_to_nothing(store):
    store.sql("CREATE TABLE mine (x integer)")
    assert db_version(store.url) == 0
    migrate(store.url)
    migrate(store.engine, LATEST)
    assert db_version(store.engine) == LATEST == 3
    migrate(store.url, 0)
    assert (db_version(store.url), tables_of(store)) == (0, ["mine"])
    with pytest.raises(CronError, match="from 0 to 3"):
        migrate(store.url, 4)


def test_asking_for_the_version_creates_no_file(tmp_path):
    assert db_version(f"sqlite:///{tmp_path}/typo.db") == 0
    assert list(tmp_path.iterdir()) == []


def test_migrate_joins_the_applications_transaction(store):
    with store.engine.connect() as connection:
        migrate(connection)
        assert db_version(connection) == LATEST
        connection.rollback()
    assert tables_of(store) == []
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
    assert (tables_of(store), db_version(store.url)) == (["ontick_schema"], 99)


def test_every_table_has_a_primary_key_and_is_emptied_between_djangos_tests(store):
    migrate(store.url)
    tables, _ = schema_of(store)
    assert set(tables) == {f"ontick_{table}" for table in (*DATA_TABLES, "schema")}
    assert [table for table, (primary_key, _) in tables.items() if not primary_key] == []


def test_an_older_version_brings_a_store_up_to_date_but_never_back(store):
    migrate(store.url, 2)
    assert db_version(store.url) == LATEST
    with pytest.raises(CronError, match="cannot go back to 2"):
        migrate(store.url, 2)


@pytest.mark.parametrize("version", [1, 2])
def test_a_dump_is_upgraded_to_the_schema_of_a_new_store_or_not_at_all(store, version):
    migrate(store.url)
    new = schema_of(store)
    migrate(store.url, 0)
    load_dump(store, version)
    before = schema_of(store), contents_of(store)
    with store.engine.connect() as connection:
        migrate(connection)
        connection.rollback()
    assert (schema_of(store), contents_of(store)) == before
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: store.scheduler().history(), range(4)))
    assert schema_of(store) == new


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
@pytest.mark.parametrize("version", [0, 1, 2])
def test_a_store_works_under_a_publication_of_all_tables(store, version):
    if version:
        load_dump(store, version)
    store.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    with store.scheduler() as scheduler:
        scheduler.task("send")(lambda: None)
        run = scheduler.enqueue("send", key="k", lock="mail server")
        wait_until(lambda: scheduler.get_run(run.id).outcome == "succeeded")
        assert scheduler.status().trouble is None


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
def test_a_schemas_name_stays_text(store):
    name = "it's-{50%}:a"
    with store.engine.begin() as connection:
        connection.connection.cursor().execute(f'CREATE SCHEMA "{name}"')
    scheduler = store.scheduler(store=f"{store.url}&options=" + quote(f'-csearch_path="{name}"'))
    assert scheduler.get_run(scheduler.enqueue("send").id).job == "send"
    assert tables_of(store) == []


def test_a_format_2_database_opens_whole(store):
    load_dump(store, 2)
    scheduler = store.scheduler()
    assert [job.name for job in scheduler.jobs if job.is_paused] == ["backup"]
    assert [(run.id, run.job, run.outcome, run.is_final, run.result) for run in scheduler.history()] == [
        ("2", "flaky", "failed", False, None),
        ("1", "acme", "succeeded", True, "hello, acme"),
    ]
    assert {run.id: (run.job, run.reason, run.attempt, run.payload) for run in scheduler.in_progress()} == {
        "2": ("flaky", "trigger", 2, None),
        "3": ("greet", "enqueue", 1, {"tenant": "initech"}),
    }
    scheduler.task("greet")(lambda tenant: f"hello, {tenant}")
    assert scheduler.enqueue("greet", {"tenant": "other"}, key="welcome").id == "3"
    scheduler.add("0 0 29 2 *", print, name="flaky", retries=1)
    with scheduler:
        wait_until(lambda: all(scheduler.get_run(id).outcome == "succeeded" for id in "23"))


# What format 2 could hold for a moment, as changes to the dump's run 2: a retry that is due.
RARE_RUNS = {
    "cancelled": ("cancel = 'now'", ["failed", "cancelled"], 0),
    "cancelled while it ran": (
        "cancel = 'now', process = 'dead', claimed_at = 1",
        ["failed", "cancelled"],
        0,
    ),
    "stuck": ("recorded = true, process = 'dead'", ["failed"], 0),
    "owed to its handler": ("recorded = true", ["abandoned"], 1),
}


@pytest.mark.parametrize("kind", RARE_RUNS)
def test_a_run_that_was_all_but_over_in_format_2_is_not_run_again(store, kind):
    change, outcomes, handler_calls = RARE_RUNS[kind]
    load_dump(store, 2)
    store.sql(f"UPDATE ontick_queue SET {change} WHERE id = 2")
    store.sql("UPDATE ontick_runs SET outcome = :outcome WHERE run = 2", outcome=outcomes[0])
    scheduler, ticks, handled = store.scheduler(), [], []
    scheduler.add(
        "0 0 29 2 *", lambda: ticks.append(1), name="flaky", retries=1, error_handler=handled.append
    )
    with scheduler:
        wait_until(lambda: not store.sql("SELECT 1 FROM ontick_queue WHERE id = 2"))
    assert [run.outcome for run in scheduler.attempts("2")] == outcomes
    assert (ticks, len(handled)) == ([], handler_calls)


def test_runs_that_shared_a_lock_or_a_job_in_format_2_go_one_at_a_time(store):
    load_dump(store, 2)
    copy = """
        INSERT INTO ontick_queue (id, process, stage,
            scheduled_at, run_at, job, reason, lane, turn, timing, payload)
        SELECT id + :more, CAST(:process AS text), 0,
            scheduled_at, run_at, job, reason, lane, turn, timing, payload
        FROM ontick_queue WHERE id < 10
    """
    for more, process in [(10, None), (20, None), (30, "dead"), (40, "dead")]:
        store.sql(copy, more=more, process=process)
    scheduler = store.scheduler()
    scheduler.task("greet")(lambda tenant: None)
    scheduler.add("0 0 29 2 *", print, name="flaky", retries=1)
    with scheduler:
        wait_until(lambda: not scheduler.in_progress())
    assert len(scheduler.history(outcome="succeeded")) == 1 + 10


def test_a_damaged_job_does_not_stop_the_upgrade(store):
    load_dump(store, 1)
    store.sql("UPDATE ontick_jobs SET timing = 'damaged', config = '[' WHERE name = 'flaky'")
    assert [job.name for job in store.scheduler().jobs] == ["acme", "backup"]
    assert store.sql("SELECT timing, config FROM ontick_jobs WHERE name = 'flaky'") == [("damaged", "[")]


def sql_tick(sql, **more):
    return {"sql": sql, "database": "sqlite:///warehouse.db"} | more


@pytest.mark.parametrize(
    ("on_tick", "missed"),
    [
        ("load --since $ONTICK_PREVIOUS_SCHEDULED_AT", "run_all"),
        ("load --column previous_scheduled_at", None),
        (sql_tick("SELECT ':', :previous_scheduled_at -- it's the window"), "run_all"),
        (sql_tick("SELECT previous_scheduled_at, ':previous_scheduled_at' -- :previous_scheduled_at"), None),
        (sql_tick("SELECT :previous_scheduled_at", params={"previous_scheduled_at": 1}), None),
    ],
)
def test_whether_a_registered_job_uses_its_window_is_stored_as_it_would_be_today(store, on_tick, missed):
    options = {"cron_time": "@daily", "time_zone": "UTC"}
    config = options | {"name": "acme", "on_tick": on_tick}
    load_dump(store, 2)
    store.sql(
        "UPDATE ontick_jobs SET need = 'commands', timing = :timing, config = :config WHERE name = 'acme'",
        timing=json.dumps(options, separators=(",", ":")),
        config=json.dumps(config),
    )
    store.scheduler(allow_stored_commands=True).register(config | {"name": "today"})
    [(upgraded,), (today,)] = store.sql(
        "SELECT timing FROM ontick_jobs WHERE need = 'commands' ORDER BY name"
    )
    assert (upgraded, json.loads(today).get("missed")) == (today, missed)


@pytest.mark.parametrize("version", [1, 2])
def test_a_capital_m_that_an_older_format_read_as_minutes_is_still_minutes(store, version):
    timing = json.dumps({"cron_time": "@every 5M", "time_zone": "UTC"})
    command = {"command": "sleep 1M", "options": {"timeout": "2M", "env": {"SIZE": "5M"}}}
    config = {"name": "acme", "cron_time": "@every 5M", "task": "greet", "payload": {"tenant": "3M"}}
    config |= {"time_limit": "1D 10M", "retry_delay": "1.5M", "jitter": "1M", "on_complete": command}
    load_dump(store, version)
    store.sql("UPDATE ontick_jobs SET timing = :timing", timing=timing)
    store.sql("UPDATE ontick_jobs SET config = :config WHERE name = 'acme'", config=json.dumps(config))
    if version == 2:
        store.sql("UPDATE ontick_queue SET timing = :timing WHERE job = 'flaky'", timing=timing)
        store.sql("UPDATE ontick_runs SET timing = :timing", timing=timing)
    scheduler = store.scheduler(allow_stored_commands=True)
    assert [job.cron_time.source for job in scheduler.jobs] == ["@every 5m"] * 3
    assert scheduler.get("acme").config.to_dict() == config | {
        "cron_time": "@every 5m",
        "time_zone": "UTC",
        "time_limit": "1D 10m",
        "retry_delay": "1.5m",
        "jitter": "1m",
        "on_complete": {"command": "sleep 1M", "options": {"timeout": "2m", "env": {"SIZE": "5M"}}},
    }
    if version == 2:
        runs = [*scheduler.history(), *scheduler.in_progress("flaky")]
        assert [run.previous_scheduled_at.minute % 5 for run in runs] == [0, 0, 0]


def test_a_format_1_database_opens_whole(store):
    load_dump(store, 1)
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
    load_dump(store, 1)
    store.sql("DELETE FROM ontick_claims")
    assert [each.job for each in store.scheduler().problems() if each.kind == "failing"] == ["flaky"]


def test_a_process_for_another_queue_does_not_set_the_retention_of_a_job_from_format_1(store):
    load_dump(store, 1)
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
