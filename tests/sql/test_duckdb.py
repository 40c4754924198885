import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ontick import CronError, SqlCommand, testing
from tests.sql.cancelling import running
from tests.support import cancel_run, run_python, start_python, wait_until

duckdb = pytest.importorskip("duckdb")


@pytest.fixture
def connection():
    with duckdb.connect() as connection:
        yield connection


def test_a_file_is_released_between_ticks(tmp_path):
    path = tmp_path / "data.duckdb"
    SqlCommand("CREATE TABLE t AS SELECT 1 AS a", f"duckdb:///{path}")()
    with pytest.raises(duckdb.Error, match="read-only") as failure:
        SqlCommand("DELETE FROM t", f"duckdb:///{path}?access_mode=read_only")()
    other = run_python(
        "import duckdb, sys; print(duckdb.connect(sys.argv[1]).sql('FROM t').fetchall())", path
    )
    assert other.stdout == "[(1,)]\n", failure


@pytest.fixture
def file(tmp_path):
    SqlCommand("CREATE TABLE t AS SELECT 0 AS a", f"duckdb:///{tmp_path}/data.duckdb")()
    return tmp_path / "data.duckdb"


def test_a_tick_waits_for_another_process_and_says_so(file, monkeypatch, caplog):
    monkeypatch.setattr("ontick.ticks.sql.session._PATIENCE", 0)
    command = SqlCommand("UPDATE t SET a = a + 1 RETURNING a", f"duckdb:///{file}")
    source = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(); input()"
    with start_python(source, file, stdin=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(duckdb.IOException, match="lock"):
            command()
        with running(command) as (run, cancelled), running(command) as (_, patient):
            wait_until(lambda: caplog.text.count("is waiting for its database: IO Error") == 2)
            cancel_run(run)
            assert isinstance(cancelled.exception(20), CronError)
            holder.communicate("\n")
            assert patient.result(20).rows == [(1,)]


@pytest.mark.parametrize("write", ["DELETE FROM t", "FROM t; DROP TABLE t", "BEGIN; DELETE FROM t; COMMIT"])
def test_a_read_only_tick_reads_beside_a_writer_and_cannot_write(file, write):
    url = f"duckdb:///{file}?access_mode=READ_ONLY"
    with duckdb.connect(file) as writer:
        writer.execute("BEGIN; INSERT INTO t VALUES (1)")
        assert SqlCommand("FROM t", url)().rows == [(0,)]
        with pytest.raises(duckdb.Error, match="read-only"):
            SqlCommand(write, url)()
        assert writer.execute("COMMIT; FROM t").fetchall() == [(0,), (1,)]


def test_a_burst_of_readers_and_writers_on_one_file_all_succeed(file):
    url = f"duckdb:///{file}"
    SqlCommand("CREATE TABLE totals (id int PRIMARY KEY, n int)", url)()
    commands = [
        SqlCommand("FROM t", f"{url}?access_mode=read_only"),
        SqlCommand("UPDATE t SET a = a + 1; CHECKPOINT", url),
        SqlCommand("INSERT INTO totals VALUES (1, 1) ON CONFLICT DO UPDATE SET n = n + 1; FROM t", url),
        SqlCommand("CREATE OR REPLACE TABLE copy AS FROM t", f"{url}?threads=1"),
    ]

    def tick(command):
        with testing.running():
            command()

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(tick, commands * 8))
    assert SqlCommand("SELECT a, n FROM t, totals", url)().rows == [(8, 8)]


def test_an_upsert_that_loses_the_race_for_a_new_key_runs_again(file):
    pytest.importorskip("numpy")
    url = f"duckdb:///{file}"
    with duckdb.connect(file) as other:
        other.execute("CREATE TABLE totals (id int PRIMARY KEY, n int UNIQUE); CREATE SEQUENCE tries")
        other.create_function(
            "race",
            lambda: len(other.execute("INSERT OR IGNORE INTO totals VALUES (1, 10)").fetchall()),
            [],
            duckdb.sqltype("INTEGER"),
            side_effects=True,
        )
        upsert = "INSERT INTO totals VALUES ({}) ON CONFLICT (id) DO UPDATE SET n = n + 1 RETURNING n"
        assert SqlCommand(f"FROM totals; SELECT race(); {upsert.format('1, 1')}", url)().rows == [(11,)]
        with pytest.raises(duckdb.ConstraintException):
            SqlCommand(f"SELECT nextval('tries'); {upsert.format('2, 11')}", url)()
        assert other.execute("SELECT nextval('tries') - 1").fetchall() == [(3,)]


def test_ticks_keep_the_settings_they_were_scheduled_with(connection):
    connection.execute("""
        ATTACH ':memory:' AS "it's.other"; CREATE SCHEMA "it's.other".s; CREATE TABLE t AS SELECT 7 AS a;
        USE "it's.other"; SET search_path = 's,memory.main'; SET TimeZone = 'Asia/Tokyo'
    """)
    query = "SELECT current_database(), current_schema(), hour(TIMESTAMPTZ '2030-01-01 00:00Z'), a FROM t"
    command = SqlCommand(query, connection)
    connection.execute("USE memory; SET TimeZone = 'UTC'")
    assert command().rows == command().rows == [("it's.other", "s", 9, 7)]


def test_a_tick_leaves_nothing_for_the_next(connection):
    command = SqlCommand("CREATE TEMP TABLE scratch AS SELECT 1; FROM scratch", connection)
    assert command().rows == command().rows == [(1,)]


def test_the_users_transaction_and_result_are_left_alone(connection):
    connection.execute("CREATE TABLE t (a int); BEGIN; INSERT INTO t VALUES (1)")
    command = SqlCommand("INSERT INTO t VALUES ($2), ($1)", connection, [2, 3])
    connection.execute("SELECT 'mine'")
    command()
    assert connection.fetchone() == ("mine",)
    assert SqlCommand("SELECT count(*) FROM t", connection)().rows == [(2,)]
    assert connection.execute("ROLLBACK; FROM t ORDER BY a").fetchall() == [(2,), (3,)]


@pytest.mark.parametrize("count", [1, 3, 100_000])
@pytest.mark.parametrize("taken", [0, 1])
def test_scheduling_amid_a_result_takes_none_of_its_rows(connection, count, taken):
    connection.execute('CREATE SCHEMA "é ""x"; USE "é ""x"')
    connection.execute("FROM range(?)", [count])
    rows = [connection.fetchone() for _ in range(taken)]
    assert SqlCommand("SELECT current_schema()", connection)().rows == [('é "x',)]
    assert rows + connection.fetchall() == [(number,) for number in range(count)]


@pytest.mark.parametrize("name", ["scratch", "frame"])
def test_a_missing_table_explains_what_is_out_of_sight(connection, name):
    numpy = pytest.importorskip("numpy")
    connection.execute("CREATE TEMP TABLE scratch (a int)")
    connection.register("frame", {"a": numpy.arange(3)})
    with pytest.raises(duckdb.CatalogException, match="TEMP tables, registered DataFrames"):
        SqlCommand(f"FROM {name}", connection)()


@pytest.mark.parametrize("name", ["statement", "result", "cursor", "self", "duckdb"])
def test_a_table_is_never_mistaken_for_one_of_our_variables(connection, name):
    with pytest.raises(duckdb.CatalogException, match="does not exist"):
        SqlCommand(f"FROM {name}", connection)()


def test_a_closed_connection_fails_the_tick(connection):
    command = SqlCommand("SELECT 1", connection)
    command()
    connection.close()
    for _ in range(2):
        with pytest.raises(duckdb.ConnectionException, match="closed"):
            command()


def test_a_function_that_hands_out_one_connection_neither_closes_it_nor_takes_its_rows(connection):
    command = SqlCommand("SELECT 1", lambda: connection)
    connection.execute("SELECT 'mine'")
    assert command().rows == [(1,)]
    assert connection.fetchall() == [("mine",)]
