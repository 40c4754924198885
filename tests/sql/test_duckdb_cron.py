import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from ontick import CronError, SqlCommand
from tests.sql.conftest import SLOW
from tests.support import run_python, wait_until

duckdb = pytest.importorskip("duckdb")
install = pytest.importorskip("ontick.duckdb").install
from ontick.testing import VirtualClock  # noqa: E402

EACH_SECOND = "* * * * * *"


@pytest.fixture
def clock():
    with VirtualClock(datetime(2024, 11, 1, 20, 44, 5, tzinfo=UTC)) as clock:  # a Friday
        yield clock


@pytest.fixture
def connection():
    with duckdb.connect() as connection:
        yield connection


@pytest.fixture
def ask(connection):
    return lambda sql, *params: connection.execute(sql, params).fetchall()


def test_the_extensions_own_statements(clock, connection, ask):
    install(connection)
    assert ask("SELECT * FROM cron_jobs()") == []
    assert ask("SELECT cron('SELECT now()', '*/15 * 1-4 * * *');") == [("task_0",)]
    assert ask("SELECT cron('SELECT version()', '0 0 */2 1-4 * *');") == [("task_1",)]
    assert ask("SELECT cron('SELECT cleanup()', '0 0 7 ? * MON-FRI');") == [("task_2",)]
    clock.advance(hours=2)
    assert ask("SELECT * FROM cron_jobs();") == [
        ("task_0", "SELECT now()", "*/15 * 1-4 * * *", "Sat Nov  2 01:00:00 2024", "Active", None, None),
        ("task_1", "SELECT version()", "0 0 */2 1-4 * *", "Sat Nov  2 00:00:00 2024", "Active",
         "Fri Nov  1 22:00:00 2024", "Success"),
        ("task_2", "SELECT cleanup()", "0 0 7 ? * MON-FRI", "Mon Nov  4 07:00:00 2024", "Active", None, None),
    ]  # fmt: skip
    names = ["job_id", "query", "schedule", "next_run", "status", "last_run", "last_result"]
    assert [column[:2] for column in ask("DESCRIBE FROM cron_jobs()")] == [
        (name, "VARCHAR") for name in names
    ]
    assert ask("SELECT cron_delete('task_0');") == [(True,)]
    assert ask("SELECT cron('SELECT 1', '@daily')") == [("task_3",)]
    clock.advance(hours=5)
    assert ask("SELECT DISTINCT job_id FROM cron_runs() ORDER BY 1") == [("task_1",), ("task_3",)]


@pytest.mark.parametrize(
    ("schedule", "zone", "next_run"),
    [
        ("0 0 0 1 * ?", "UTC", "Sun Dec  1 00:00:00 2024"),
        ("0 0 0 13 * FRI", "UTC", "Fri Dec 13 00:00:00 2024"),
        ("30 9 L * *", "UTC", "Sat Nov 30 09:30:00 2024"),
        ("0 0 21 * * MON-SUN", "UTC", "Fri Nov  1 21:00:00 2024"),
        ("0 0 21 * * MON-SUN", "Asia/Tokyo", "Sat Nov  2 21:00:00 2024"),
    ],
)
def test_schedules(clock, connection, ask, schedule, zone, next_run):
    install(connection, time_zone=zone)
    ask("SELECT cron('SELECT 1', ?)", schedule)
    assert ask("SELECT next_run FROM cron_jobs()") == [(next_run,)]


def test_a_failing_job_is_reported_and_stays_scheduled(clock, connection, ask):
    install(connection)
    ask("CREATE TEMP TABLE t (a int); SELECT cron('INSERT INTO t VALUES (1), (2)', '@hourly')")
    with pytest.raises(duckdb.CatalogException):
        clock.advance(hours=1)
    [(result,)] = ask("SELECT last_result FROM cron_jobs()")
    assert re.match(r"(?s)Error: Catalog Error: Table with name t .* TEMP tables", result)
    ask("CREATE TABLE memory.t (a int)")
    clock.advance(hours=1)
    assert ask("SELECT scheduled_at, outcome, row_count, error FROM cron_runs() ORDER BY 1") == [
        (datetime(2024, 11, 1, 21, tzinfo=UTC), "failed", None, result.removeprefix("Error: ")),
        (datetime(2024, 11, 1, 22, tzinfo=UTC), "succeeded", 2, None),
    ]


def test_a_job_can_name_its_times(clock, connection, ask):
    cron = install(connection)
    ask("CREATE TABLE loads (since timestamptz, until timestamptz)")
    ask("SELECT cron('INSERT INTO loads VALUES ($previous_scheduled_at, $scheduled_at)', '@hourly')")
    clock.advance(hours=2)
    runs = [(run.previous_scheduled_at, run.scheduled_at) for run in cron.scheduler.history()]
    assert [until.hour for _, until in runs] == [22, 21]
    assert ask("FROM loads ORDER BY until DESC") == runs


def test_only_real_calls_schedule_and_each_row_is_its_own_job(clock, connection, ask):
    install(connection)
    ask("EXPLAIN SELECT cron('SELECT 1', '@daily')")
    ask("SELECT cron('SELECT 1', '@daily') WHERE false")
    assert ask("SELECT cron(NULL, '@daily')") == [(None,)]
    ask("SELECT cron('SELECT 1', s) FROM (VALUES ('@daily'), ('@daily'), ('@hourly')) v(s)")
    assert ask("SELECT schedule FROM cron_jobs()") == [("@daily",), ("@daily",), ("@hourly",)]
    assert ask("SELECT cron_delete(job_id) FROM cron_jobs()") == [(True,)] * 3


def test_results_need_not_be_fetched(clock, connection, ask):
    connection.execute("FROM range(10)").fetchone()
    install(connection)
    connection.execute("SELECT cron('SELECT 1', '@daily')")
    assert SqlCommand("SELECT 1", connection)().rows == [(1,)]
    assert connection.fetchall() == [("task_0",)]
    connection.execute("SELECT cron('SELECT 2', '@daily')")
    assert ask("SELECT query FROM cron_jobs()") == [("SELECT 1",), ("SELECT 2",)]


def test_mistakes_are_named(connection, ask):
    with pytest.raises(CronError, match="Mars"):
        install(connection, time_zone="Mars/Base")
    with pytest.raises(CronError, match="not str"):
        install("app.duckdb")
    ask("BEGIN")
    with pytest.raises(CronError, match="transaction open"):
        install(connection)
    ask("COMMIT")
    install(connection)
    with pytest.raises(CronError, match="already has"):
        install(connection.cursor())
    with pytest.raises(duckdb.InvalidInputException, match=r"Invalid cron expression: .*61"):
        ask("SELECT cron('SELECT 1', '61 * * * *')")
    with pytest.raises(duckdb.InvalidInputException, match="Task with ID 'task_0' does not exist"):
        ask("SELECT cron_delete('task_0')")


def test_jobs_keep_the_settings_of_their_call(clock, connection, ask):
    cron = install(connection)
    job = """SELECT cron('INSERT INTO memory.main.seen
        SELECT current_database(), current_schema(), current_setting(''TimeZone'')', '@hourly')"""
    ask("CREATE TABLE seen (a text, b text, c text); ATTACH ':memory:' AS other; CREATE SCHEMA other.s")
    ask(f"USE other.s; SET TimeZone = 'Asia/Tokyo'; {job}")
    cron.share(connection.cursor()).execute(f"SET TimeZone = 'Europe/Paris'; {job}")
    ask("USE memory; SET TimeZone = 'UTC'")
    clock.advance(hours=1)
    assert ask("FROM seen ORDER BY a") == [("memory", "main", "Europe/Paris"), ("other", "s", "Asia/Tokyo")]


def test_a_job_can_call_the_functions_and_delete_itself(connection, ask):
    install(connection)
    ask(
        "CREATE TABLE many AS SELECT range AS n FROM range(1000000)"
    )  # so that DuckDB's threads make the call
    script = """
        CREATE TABLE seen AS SELECT job_id FROM cron_jobs() ANTI JOIN cron_runs() USING (job_id);
        SELECT cron('SELECT 1', '@yearly');
        CREATE TABLE gone AS SELECT cron_delete('task_' || (n - 999999)) FROM many WHERE n = 999999
    """
    ask("SELECT cron(?, ?)", script, EACH_SECOND)
    wait_until(lambda: ask("FROM cron_runs() WHERE started_at NOTNULL"))
    assert ask("SELECT error FROM cron_runs() WHERE started_at NOTNULL") == [(None,)]
    assert ask("FROM seen") == [("task_0",)]
    assert ask("SELECT job_id FROM cron_jobs()") == [("task_1",)]


def test_a_slow_query_delays_no_other_job_and_never_overlaps_itself(connection, ask):
    with install(connection) as cron:
        ask("SET threads = 1")
        ask("SELECT cron(?, ?), cron('SELECT 1', ?)", SLOW["duckdb"], EACH_SECOND, EACH_SECOND)
        outcomes = "SELECT DISTINCT job_id, outcome FROM cron_runs() WHERE outcome != 'missed' ORDER BY 1"
        wait_until(lambda: {("task_0", "overlapped"), ("task_1", "succeeded")} <= set(ask(outcomes)))
        assert ask("SELECT last_result FROM cron_jobs() WHERE job_id = 'task_0'") == [(None,)]
        assert ask("SELECT cron_delete('task_0')") == [(True,)]
    started = [run for run in cron.scheduler.history("task_0") if run.started_at]
    assert [run.outcome for run in started] == ["cancelled"]


def test_nothing_is_written_and_read_only_works(clock, tmp_path):
    path = tmp_path / "app.duckdb"
    duckdb.connect(path).execute("CREATE TABLE t AS SELECT 1").close()
    before = path.read_bytes()
    for read_only in (False, True):
        with duckdb.connect(path, read_only=read_only) as connection:
            install(connection)
            connection.execute("SELECT cron('FROM t', '@hourly')")
            clock.advance(hours=1)
            assert connection.execute("SELECT last_result FROM cron_jobs()").fetchall() == [("Success",)]
    assert [file.read_bytes() == before for file in tmp_path.iterdir()] == [True]


def test_closing_the_handle_leaves_the_connection_as_it_was(clock, connection, ask):
    ask("CREATE TABLE t (a int)")
    functions = ask("SELECT count(*) FROM duckdb_functions()")
    for _ in range(2):
        with install(connection) as cron:
            ask("SELECT cron('INSERT INTO t VALUES (1)', '@hourly')")
        cron.close()
        clock.advance(hours=1)
        assert ask("FROM t") == []
        assert ask("SELECT count(*) FROM duckdb_functions()") == functions


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "cron.close(); connection.close()",
        """
        connection.close()
        assert not cron.scheduler.status().running
        duckdb.connect(path, read_only=True)
        """,
        """
        other = cron.share(duckdb.connect(path))
        other.execute("PREPARE add AS SELECT cron('SELECT 1', '@daily')")
        connection.close()
        del cron, connection
        gc.collect()
        for sql in ["EXECUTE add", "FROM cron_jobs()", "SELECT cron_delete('task_0')"]:
            with contextlib.suppress(duckdb.Error):
                print(other.execute(sql).fetchall())
        """,
    ],
    ids=["exit", "handle first", "connection first", "a second connection"],
)
def test_ending_amid_a_query_never_crashes(tmp_path, ending):
    source = """
        import contextlib, gc, sys, textwrap, time, duckdb, ontick.duckdb
        path, slow, ending = sys.argv[1:]
        connection = duckdb.connect(path)
        cron = ontick.duckdb.install(connection)
        script = f"CREATE TABLE begun (a int); COMMIT; {slow} AND ontick_jobs() NOTNULL"
        connection.execute("SELECT cron(?, '* * * * * *')", [script])
        while not connection.execute("SHOW TABLES").fetchall():
            time.sleep(0.05)
        exec(textwrap.dedent(ending))
        print("ended")
    """
    result = run_python(source, tmp_path / "app.duckdb", SLOW["duckdb"], ending)
    assert (result.returncode, result.stdout) == (0, "ended\n"), result.stderr


def test_the_example():
    result = run_python((Path(__file__).parents[2] / "examples" / "duckdb_cron.py").read_text())
    assert (result.returncode, "succeeded" in result.stdout) == (0, True), result.stderr
