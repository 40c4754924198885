"""The connection layer: round trips, failures, clocks, and callers' transactions."""

import os
import select
import socket
import sqlite3
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from ontick import CronError, Scheduler
from ontick.store import StoreError, migrate
from ontick.store.access import open_transaction
from ontick.store.db.database import Database, PrivateLine
from ontick.store.db.wakeup import ready
from ontick.testing import VirtualClock
from tests.store.pgbouncer import pooling
from tests.support import run_python, wait_until


class Relay:
    """Stands between one client and the server, and counts the times that the client speaks anew."""

    def __init__(self, url, server, directory):
        self.url = url.replace(str(server), directory)
        self.round_trips = 0
        self.resets_next = False  # as a firewall does to a connection that it has forgotten
        self._server = f"{server}/.s.PGSQL.5432"

    def accept(self, listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._forward, args=[listener.accept()[0]], daemon=True).start()

    def _forward(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(self._server)
            previous = server
            while data := (speaker := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                if speaker is client and self.resets_next:
                    self.resets_next = False
                    return
                self.round_trips += speaker is client and previous is server
                previous = speaker
                (server if speaker is client else client).sendall(data)

    @contextmanager
    def expect(self, round_trips):
        before = self.round_trips
        yield
        assert self.round_trips - before == round_trips


@pytest.fixture
def relay(cluster, postgres_url):
    with tempfile.TemporaryDirectory(prefix="px") as directory, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{directory}/.s.PGSQL.5432")
        listener.listen()
        relay = Relay(postgres_url, cluster.directory, directory)
        threading.Thread(target=relay.accept, args=[listener], daemon=True).start()
        yield relay
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def opened():
    """Opens a `Database` that has a table of numbers."""

    def open_(source):
        database = stack.enter_context(closing(Database(source)))
        with database.transaction() as tx:
            tx.run("CREATE TABLE {numbers} (n integer PRIMARY KEY)")
        return database

    with ExitStack() as stack:
        yield open_


@pytest.fixture(params=["sqlite", "psycopg", "pgbouncer", "psycopg engine", "psycopg2 engine"])
def database(request, tmp_path, opened):
    if request.param == "sqlite":
        yield opened(f"sqlite:///{tmp_path}/jobs.db")
        return
    url = request.getfixturevalue("postgres_url")
    if request.param == "psycopg":
        yield opened(url)
    elif request.param == "pgbouncer":
        with pooling(request.getfixturevalue("cluster"), 6434):
            yield opened(f"{url}&port=6434")
    else:
        driver = pytest.importorskip(request.param.split()[0]).__name__
        engine = pytest.importorskip("sqlalchemy").create_engine(url.replace("ql:", f"ql+{driver}:", 1))
        yield opened(engine)
        engine.dispose()


@pytest.fixture
def connect():
    return pytest.importorskip("psycopg").connect


ADD = "INSERT INTO {numbers} VALUES (:n) RETURNING n"


def numbers(database):
    with database.transaction("read") as tx:
        return tx.column("SELECT n FROM {numbers} ORDER BY n")


def test_statements_take_effect_in_order_and_can_be_read_after_the_commit(database):
    with database.transaction() as tx:
        tx.run(ADD, n=1)
        before = tx.ask("SELECT {now}, count(*) FROM {numbers}")
        tx.run(ADD, n=2)
        assert before.rows == [(tx.now, 1)]
        after = tx.ask("SELECT {now}, count(*) FROM {numbers}")
    assert after.rows == [(tx.now, 2)]


@pytest.mark.parametrize("reads", [True, False])
def test_a_failed_statement_undoes_the_others_and_spoils_no_later_transaction(database, reads):
    def add_twice():
        with database.transaction() as tx:
            tx.run(ADD, n=1)
            tx.run(ADD, n=1)
            tx.run("DELETE FROM {numbers} WHERE n = 0")
            if reads:
                tx.value("SELECT 1")

    for _ in range(2):
        with pytest.raises(StoreError, match=r"(?i)unique"):
            add_twice()
    with database.transaction() as tx:
        tx.run(ADD, n=2)
        tx.run("DELETE FROM {numbers} WHERE n = 0")
    assert numbers(database) == [2]


def test_an_exception_undoes_what_was_sent_and_what_was_not(database):
    with suppress(ZeroDivisionError), database.transaction() as tx:
        tx.all(ADD, n=1)
        tx.run(ADD, n=2)
        raise ZeroDivisionError
    assert numbers(database) == []


def test_more_than_the_sockets_hold_goes_both_ways_at_once(database):
    text = "é%" * 500_000
    with database.transaction("read") as tx:
        echoes = [tx.ask("SELECT CAST(:text AS text)", text=text) for _ in range(5)]
    assert all(echo.rows == [(text,)] for echo in echoes)


def test_prepared_statements_do_not_pile_up(postgres_url, opened):
    database = opened(postgres_url)
    for number in range(700):
        with database.transaction("single") as tx:
            assert tx.value(f"SELECT {number}") == number
    with database.transaction("single") as tx:
        assert 0 < tx.value("SELECT count(*) FROM pg_prepared_statements") < 350


def test_round_trips(relay, opened):
    database = opened(relay.url)
    with relay.expect(1), database.transaction() as tx:
        for number in range(20):
            tx.run(ADD, n=number)
        tx.notify()
    with relay.expect(2), database.transaction() as tx:
        asked = [tx.ask(ADD, n=number) for number in (20, 21)]
        assert ([each.rows for each in asked], tx.now > 0) == ([[(20,)], [(21,)]], True)
        tx.run(ADD, n=22)
    with relay.expect(1), database.transaction("single") as tx:
        assert tx.value("INSERT INTO {numbers} VALUES (23) RETURNING {notify}, {now}") is None
        assert tx.now > 0
    assert numbers(database) == list(range(24))


def test_an_enqueue_is_one_round_trip_on_a_callers_connection_too(relay, postgres_url, connect):
    scheduler = Scheduler(store=postgres_url)
    scheduler.task("send")(print)
    with connect(relay.url, prepare_threshold=None) as connection:
        scheduler.enqueue("send", connection=connection)
        with relay.expect(1):
            scheduler.enqueue("send", connection=connection)


@pytest.mark.parametrize("mode", ["write", "single"])
def test_a_connection_that_the_server_closed_while_it_was_idle_is_replaced(
    postgres_url, opened, connect, mode
):
    database = opened(postgres_url)
    with database.transaction() as tx:
        pid = tx.value("SELECT pg_backend_pid()")
    with connect(postgres_url) as admin:
        admin.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
    with database.transaction(mode) as tx:
        tx.run(ADD, n=1)
    assert numbers(database) == [1]


def test_a_connection_that_is_reset_is_replaced_only_if_no_commit_was_sent(relay, opened):
    database = opened(relay.url)
    relay.resets_next = True
    with database.transaction() as tx:
        tx.all(ADD, n=1)
    relay.resets_next = True
    with pytest.raises(StoreError), database.transaction() as tx:
        tx.run(ADD, n=2)
    assert numbers(database) == [1]


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_a_keyed_enqueue_does_not_depend_on_the_default_isolation(postgres_url, connect, level):
    with connect(postgres_url, autocommit=True) as admin, ExitStack() as stack:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET default_transaction_isolation = '{level}'")
        scheduler, other = Scheduler(store=postgres_url), stack.enter_context(connect(postgres_url))
        first = scheduler.enqueue("send", key="order:8", connection=other)

        def commit_once_waited_for():
            wait_until(lambda: admin.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
            other.commit()

        committer = threading.Thread(target=commit_once_waited_for)
        committer.start()
        assert scheduler.enqueue("send", key="order:8").id == first.id
        committer.join()


def test_a_line_that_forgets_its_notices_hears_only_later_ones(postgres_url, opened):
    database, heard = opened(postgres_url), []
    with closing(PrivateLine(lambda: heard.append(True))) as line:

        def look():
            with database.transaction("read", 5, line) as tx:
                tx.run("SELECT 1")

        def notify():
            with database.transaction() as tx:
                tx.notify()
            assert ready([line.socket], 20)

        look()
        notify()
        line.forget_notices()
        look()
        assert heard == []
        notify()
        look()
        assert heard == [True]


@pytest.fixture
def patient_watcher(monkeypatch):
    monkeypatch.setattr("ontick.store.db.commits._WATCH_FOR", 60)


@pytest.mark.usefixtures("patient_watcher")
@pytest.mark.parametrize(
    "statement", ["SELECT {notify}", "INSERT INTO {numbers} SELECT 1, {notify} RETURNING n"]
)
def test_workers_hear_of_a_prepared_transaction_once_it_commits(new_cluster, connect, statement):
    with new_cluster(max_prepared_transactions=1) as cluster, ExitStack() as stack:
        database = stack.enter_context(closing(Database(cluster.url())))
        connection = stack.enter_context(connect(cluster.url()))
        seen, heard = threading.Event(), []
        database.on_commit_seen.append(seen.set)
        line = stack.enter_context(closing(PrivateLine(lambda: heard.append(True))))
        with open_transaction(database, "write") as tx:
            tx.run("CREATE TABLE {numbers} (n integer, nothing text)")

        def has_heard():
            with database.transaction("read", 5, line) as tx:
                tx.run("SELECT 1")
            return bool(heard)

        has_heard()
        connection.tpc_begin("order")
        with open_transaction(database, "single", connection) as tx:
            assert [len(row) for row in tx.all(statement)] == [1]
        connection.tpc_prepare()
        assert (has_heard(), seen.is_set()) == (False, False)
        connection.tpc_commit()
        wait_until(lambda: has_heard() and seen.is_set())


@pytest.mark.usefixtures("patient_watcher")
def test_the_commit_of_a_sqlite_connection_is_seen(tmp_path):
    database, seen = Database(f"sqlite:///{tmp_path}/jobs.db"), threading.Event()
    database.on_commit_seen.append(seen.set)
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
        with open_transaction(database, "write", connection) as tx:
            tx.notify()
        assert not seen.wait(0.02)
        connection.commit()
        assert seen.wait(20)


def test_a_database_of_the_same_name_on_another_server_is_refused(new_cluster, connect):
    with new_cluster() as ours, new_cluster() as theirs:
        migrate(theirs.url())
        scheduler = Scheduler(store=ours.url())
        with connect(theirs.url()) as connection:
            for _ in range(2):
                with pytest.raises(CronError, match="'postgres' on another server"):
                    scheduler.enqueue("send", connection=connection)
        assert Scheduler(store=theirs.url()).in_progress() == []
        ours.restart()
        with pooling(ours, 6435), connect(f"{ours.url()}&port=6435") as connection:
            scheduler.enqueue("send", connection=connection)
        assert len(scheduler.in_progress()) == 1


def test_a_closed_connection_is_refused(store):
    with store.engine.connect() as connection:
        driver = connection.connection.dbapi_connection
        connection.invalidate()
    for closed in (connection, driver):
        with pytest.raises(CronError, match="connection is closed"):
            store.scheduler().enqueue("send", connection=closed)


def test_a_store_follows_a_virtual_clock(store):
    with VirtualClock("2040-01-01T00:00Z") as clock, store.scheduler() as scheduler:
        scheduler.add("@daily", lambda: None, name="report")
        with store.engine.begin() as connection:
            assert scheduler.enqueue("send", at="1h", connection=connection).scheduled_at.year == 2040
        clock.advance(days=3, hours=1)
        assert [run.scheduled_at.day for run in scheduler.history("report")] == [4, 3, 2]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_its_parents_connection_alone_and_needs_no_sqlalchemy(store):
    script = """
        import os, sys
        sys.modules["sqlalchemy"] = None
        from ontick import Scheduler

        scheduler = Scheduler(store=sys.argv[1])
        scheduler.enqueue("before")
        child = os.fork()
        for _ in range(50):
            scheduler.enqueue("both")
        if child:
            os.wait()
            print(len(scheduler.in_progress(limit=1000)))
    """
    done = run_python(script, store.url)
    assert (done.stdout, done.stderr) == ("101\n", "")
