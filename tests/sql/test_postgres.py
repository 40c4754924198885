import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ontick import CronError, SqlCommand
from ontick.database_url import connect
from tests.sql.cancelling import running
from tests.sql.conftest import SLEEPING
from tests.support import cancel_run, run_python, start_python, wait_until

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def run(postgres_url):
    def run(sql, params=None):
        return SqlCommand(sql, postgres_url, params)().rows

    run("CREATE TABLE t (a int)")
    return run


def test_a_procedure_breaks_the_transaction_only_if_it_commits(run):
    run("""
        CREATE PROCEDURE plain() BEGIN ATOMIC INSERT INTO t SELECT CASE WHEN true THEN 1 END; END;
        CREATE PROCEDURE commits() LANGUAGE plpgsql AS $b$ BEGIN INSERT INTO t VALUES (2); COMMIT; END $b$;
    """)
    with pytest.raises(psycopg.errors.DivisionByZero):
        run("INSERT INTO t VALUES (0); CALL plain(); DO $$ BEGIN CALL plain(); END $$; SELECT 1 / 0")
    assert run("SELECT a FROM t") == []
    run("CALL commits()")
    run("CALL plain(); CALL commits(); INSERT INTO t VALUES (3)")
    assert run("SELECT a FROM t ORDER BY a") == [(1,), (2,), (2,), (3,)]


PROCEDURES = """
    CREATE SEQUENCE calls; CREATE SCHEMA "My s";
    CREATE PROCEDURE "My s".work(n int) LANGUAGE plpgsql AS $$ BEGIN
        PERFORM nextval('calls');
        FOR i IN 1..n LOOP /* each */ commit and chain; END LOOP;
    END $$;
    CREATE PROCEDURE wrapper() LANGUAGE plpgsql AS 'BEGIN CALL "My s".WORK (1); END';
    CREATE PROCEDURE work(n int) LANGUAGE plpgsql AS $$ BEGIN -- ; COMMIT;
        IF n > 0 THEN CALL work(n - 1); RETURN; END IF;
        CREATE TEMP TABLE scratch ON COMMIT DROP AS SELECT nextval('calls'), '; COMMIT;' AS commit;
    END $$
"""


@pytest.mark.parametrize(
    ("call", "commits"),
    [
        ('CALL "My s".work(2)', True),
        ("call /* it */ Wrapper()", True),
        ("SET search_path = 'My s', public; CALL work(1)", True),
        ("DO $$ BEGIN PERFORM nextval('calls'); ROLLBACK; END $$", True),
        ("DO 'BEGIN PERFORM ''--''; CALL public.wrapper(); END' LANGUAGE plpgsql", True),
        ("DO LANGUAGE plpgsql $a$ BEGIN DO $$ BEGIN CALL wrapper(); END $$; END $a$", True),
        ("COMMIT; DO E'BEGIN PERFORM nextval(''calls'');\\nCOMMIT; END'; COMMIT", True),
        ("CALL work(2)", False),
        ("DO $$ BEGIN CALL public.work(0); END $$", False),
    ],
)
def test_a_procedure_in_a_script_runs_once(run, call, commits):
    run(PROCEDURES)
    with pytest.raises(psycopg.errors.DivisionByZero):
        run(f"INSERT INTO t VALUES (1); {call}; INSERT INTO t VALUES (2); SELECT 1 / 0")
    assert run("SELECT nextval('calls') - 1") == [(1,)]
    assert run("SELECT a FROM t") == ([(1,)] if commits else [])


def test_an_error_gives_the_scripts_own_line(run):
    with pytest.raises(psycopg.errors.UndefinedTable, match="LINE 3:"):
        run("SELECT 1; -- one\nSELECT 2; SELECT 3;\nSELECT * FROM nowhere -- three")


def test_a_function_may_be_allowed_only_one_connection(new_cluster):
    with new_cluster() as cluster:
        SqlCommand("CREATE ROLE lone LOGIN CONNECTION LIMIT 1", cluster.url())()
        command = SqlCommand("SELECT current_user", lambda: psycopg.connect(cluster.url(user="lone")))
        assert command().rows == [("lone",)]


def test_a_method_of_a_pool_or_engine_stands_for_it(postgres_url):
    pools, sqlalchemy = pytest.importorskip("psycopg_pool"), pytest.importorskip("sqlalchemy")
    engine = sqlalchemy.create_engine(postgres_url.replace("ql:", "ql+psycopg:", 1))
    with pools.ConnectionPool(postgres_url, min_size=1, open=True) as pool:
        for method in (pool.getconn, pool.connection, engine.connect, engine.raw_connection):
            command = SqlCommand("SELECT pg_backend_pid()", method)
            assert command() == command()
    engine.dispose()


def test_its_own_quoting_and_syntax(run):
    rows = run(
        r"""
        CREATE RULE twice AS ON UPDATE TO t DO (SELECT 1; SELECT 2); /* a /* nested; */ %s */
        INSERT INTO t VALUES (1); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s;
        SELECT E'\';%s', '\', $a$ $$;%s $a$, '{"k": 1}'::jsonb ? 'k', 7 %% 4, %s::int[] AS ";%s", a FROM t
        """,
        [[1, 2]],
    )
    assert rows == [("';%s", "\\", " $$;%s ", True, 3, [1, 2], 1)]
    assert run("SELECT $1::int; SELECT $2::int", [5, 6]) == [(6,)]


def test_more_maintenance(run):
    run("CREATE INDEX i ON t (a); REINDEX (VERBOSE) INDEX CONCURRENTLY i; CLUSTER; DROP INDEX CONCURRENTLY i")
    assert run("SELECT to_regclass('i')") == [(None,)]


def test_a_value_that_python_lacks_does_not_fail_the_tick(run):
    assert run("SELECT 'infinity'::date, NULL") == [("infinity", None)]


def test_copy_through_the_client_is_refused_before_anything_runs(run):
    with pytest.raises(CronError, match="no STDIN or STDOUT"):
        run("INSERT INTO t VALUES (1); VACUUM; COPY (SELECT 1) TO STDOUT")
    assert run("SELECT a FROM t") == []


def test_a_huge_result_does_not_fill_memory(postgres_url):
    source = """
        import resource, sys
        from ontick import SqlCommand
        SqlCommand("SELECT 1", sys.argv[1])()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        result = SqlCommand("SELECT repeat('x', 2000) FROM generate_series(1, 200000)", sys.argv[1])()
        print(result.row_count, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.3 * before)
    """
    assert run_python(source, postgres_url).stdout == "200000 True\n"


def test_a_lent_connection_is_left_as_it_was(postgres_url, run):
    with psycopg.connect(postgres_url, row_factory=psycopg.rows.dict_row) as connection:
        connection.execute("INSERT INTO t VALUES (1)")
        command = SqlCommand("INSERT INTO t VALUES (2) RETURNING a", connection)
        with pytest.raises(CronError, match="transaction open"):
            command()
        assert connection.execute("SELECT a FROM t").fetchall() == [{"a": 1}]
        connection.rollback()
        assert command().rows == [(2,)]
        with pytest.raises(psycopg.errors.DivisionByZero):
            SqlCommand("BEGIN; DELETE FROM t; SELECT 1 / 0; COMMIT", connection)()
        assert (connection.info.transaction_status.name, connection.autocommit) == ("IDLE", False)
    assert run("SELECT a FROM t") == [(2,)]
    with pytest.raises(CronError, match="closed"):
        command()


def test_cancelling_a_waiting_tick_spares_the_users_statement(postgres_url, run):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        command = SqlCommand("INSERT INTO t VALUES (2)", connection)
        with psycopg.connect(postgres_url) as blocker:
            blocker.execute("LOCK t")
            user = threading.Thread(target=connection.execute, args=["INSERT INTO t VALUES (1)"])
            user.start()
            wait_until(lambda: connection.info.transaction_status.name == "ACTIVE")
            with running(command) as (tick, future):
                cancel_run(tick)
                assert isinstance(future.exception(20), CronError)
        user.join()
    assert run("SELECT a FROM t") == [(1,)]


def test_a_cancel_frees_the_tick_from_a_server_that_has_hung(new_cluster):
    with (
        new_cluster() as cluster,
        running(SqlCommand("SELECT pg_sleep(100)", cluster.url())) as (tick, future),
    ):
        wait_until(lambda: SqlCommand(SLEEPING, cluster.url())().rows)
        server = int((cluster.directory / "data" / "postmaster.pid").read_text().split()[0])
        os.kill(server, signal.SIGSTOP)
        try:
            cancel_run(tick)
            assert isinstance(future.exception(20), psycopg.OperationalError)
        finally:
            os.kill(server, signal.SIGCONT)


def test_ctrl_c_cancels_a_direct_call(postgres_url, run):
    source = "import sys, ontick; ontick.SqlCommand('SELECT pg_sleep(100)', sys.argv[1])()"
    with start_python(source, postgres_url) as process:
        wait_until(lambda: run(SLEEPING))
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=20)[1]
    wait_until(lambda: not run(SLEEPING))


def test_ctrl_c_leaves_a_lent_connection_usable(postgres_url, run):
    source = """
        import sys, ontick, psycopg
        connection = psycopg.connect(sys.argv[1])
        try:
            ontick.SqlCommand("INSERT INTO t VALUES (1); SELECT pg_sleep(100)", connection)()
        except KeyboardInterrupt:
            print(connection.execute("SELECT count(*) FROM t").fetchall())
    """
    with start_python(source, postgres_url) as process:
        wait_until(lambda: run(SLEEPING))
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20) == ("[(0,)]\n", "")


def test_pg_cron_statements_and_the_tick_after_a_restart(new_cluster):
    pools, sqlalchemy = pytest.importorskip("psycopg_pool"), pytest.importorskip("sqlalchemy")
    pytest.importorskip("psycopg2")
    with new_cluster(pg_cron=True) as cluster:
        url = cluster.url()
        body = "DELETE FROM t WHERE b LIKE 'a%'; SELECT '?'"
        script = f"""CREATE EXTENSION pg_cron;
            SELECT cron.schedule(%s, '0 3 1 1 *', $${body}$$); SELECT jobname, command FROM cron.job"""
        assert SqlCommand(script, url, ["tidy"])().rows == [("tidy", body)]

        engine = sqlalchemy.create_engine(url.replace("ql:", "ql+psycopg:", 1))
        old_engine = sqlalchemy.create_engine(url.replace("ql:", "ql+psycopg2:", 1))
        with pools.ConnectionPool(url, min_size=3, open=True) as pool, psycopg.connect(url) as connection:
            pool.wait()
            with engine.connect(), engine.connect(), old_engine.connect(), old_engine.connect():
                lent = SqlCommand("SELECT 1", connection)
            ways = [url, pool, engine, old_engine, lambda: psycopg.connect(url)]
            commands = [SqlCommand("SELECT 1", way) for way in ways]
            for _ in range(2):
                cluster.restart()
                assert [command().rows for command in commands] == [[(1,)]] * len(ways)
                with pytest.raises(CronError, match="closed; give SqlCommand a URL or a pool"):
                    lent()
        engine.dispose()
        old_engine.dispose()


def test_a_forked_child_keeps_off_its_parents_connection(postgres_url):
    source = """
        import os, sys, psycopg, ontick
        connection = psycopg.connect(sys.argv[1])
        command = ontick.SqlCommand("SELECT pg_backend_pid() = %s", connection, [connection.info.backend_pid])
        if not os.fork():
            try:
                command()
            except ontick.CronError as error:
                print("fork" in str(error))
            os._exit(0)
        os.wait()
        print(command().rows)
    """
    assert run_python(source, postgres_url).stdout == "True\n[(True,)]\n"


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_an_engines_ticks_have_the_settings_of_its_connections(postgres_url, driver):
    sqlalchemy = pytest.importorskip("sqlalchemy")
    pytest.importorskip(driver)
    engine = sqlalchemy.create_engine(postgres_url.replace("ql:", f"ql+{driver}:", 1))
    with engine.begin() as connection:
        connection.exec_driver_sql("SET app.tenant = 'acme'")
    assert SqlCommand("SELECT current_setting('app.tenant')", engine)().rows == [("acme",)]
    with engine.connect() as connection:
        assert not connection.connection.driver_connection.autocommit
    engine.dispose()


def test_a_lent_connections_owner_still_gets_its_notifications(postgres_url):
    heard = []
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.add_notify_handler(lambda notification: heard.append(notification.payload))
        connection.execute("LISTEN news")
        SqlCommand("NOTIFY news, 'loaded'", connection)()
        assert heard == ["loaded"]


def test_a_parameter_larger_than_the_sockets_buffer(run):
    assert run("SELECT length(%s)", ["x" * 5_000_000]) == [(5_000_000,)]


def test_ticks_wait_for_a_place_on_a_full_server(new_cluster):
    with new_cluster(max_connections=4, superuser_reserved_connections=0) as cluster:
        SqlCommand("CREATE TABLE t (tenant int)", cluster.url())()
        sql = "INSERT INTO t SELECT %s FROM pg_sleep(0.02)"
        with ThreadPoolExecutor(20) as threads:
            counts = threads.map(lambda n: SqlCommand(sql, cluster.url(), [n])().row_count, range(40))
            assert list(counts) == [1] * 40
        assert SqlCommand("SELECT count(*), count(DISTINCT tenant) FROM t", cluster.url())().rows == [
            (40, 40)
        ]


def test_connections_have_keepalives_that_the_url_can_change(new_cluster):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with new_cluster(listen_addresses="127.0.0.1", port=port):
        for option, interval in [("", 5), ("?keepalives_interval=77", 77)]:
            with (
                connect(f"postgresql://postgres@127.0.0.1:{port}/postgres{option}") as connection,
                socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as line,
            ):
                assert line.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
                assert line.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == interval
                assert connection.info.get_parameters()["keepalives_idle"] == "10"
