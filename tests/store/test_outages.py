"""Whatever keeps ticks from starting is logged, shows in `status()`, and is followed by `missed`."""

import logging
import os
import select
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from ontick import JobConfig, current_run
from ontick.store import job_rows
from ontick.store.worker.round import Rounds
from ontick.testing import VirtualClock
from tests.contract.support import EVERY_10S, START, Place, Ticks, at, endings, fail, ignore, logged, nothing
from tests.store.pgbouncer import pooling
from tests.support import run_python, wait_until

psycopg = pytest.importorskip("psycopg")
pytest.importorskip("sqlalchemy")


@pytest.fixture
def place(postgres_url):
    place = Place(postgres_url)
    yield place
    place.close()


@pytest.fixture
def clock(place):
    with VirtualClock(START) as place.clock:
        yield place.clock


def test_a_read_only_server_is_reported_and_followed_by_missed(cluster, place, clock, caplog):
    def set_read_only(value):
        with psycopg.connect(cluster.url(), autocommit=True) as admin:
            name = psycopg.conninfo.conninfo_to_dict(place.url)["dbname"]
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
            admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name]
            )

    scheduler = place.started()
    for missed, ticks in (policies := {"skip": Ticks(), "run_once": Ticks()}).items():
        scheduler.add("* * * * * *", ticks, name=missed, missed=missed)
    clock.advance("1.3s")
    set_read_only("on")
    clock.advance("8s")
    assert (scheduler.status().healthy, len(logged(caplog))) == (False, 1)
    assert "read-only" in scheduler.status().trouble
    set_read_only("off")
    clock.advance("1s")
    assert (policies, scheduler.status().healthy) == ({"skip": [1, 10], "run_once": [1, 9, 10]}, True)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_is_reported_and_followed_by_missed(tmp_path):
    script = """
        import resource, sys
        from ontick.testing import VirtualClock
        from tests.contract.support import START, Place, Ticks

        place = Place(sys.argv[1])
        with VirtualClock(START) as place.clock:
            scheduler = place.started()
            scheduler.add("* * * * * *", ticks := Ticks(), name="beat", missed="skip")
            place.clock.advance("1.3s")
            _, most = before = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, most))
            place.clock.advance("8s")
            print(scheduler.status().healthy)
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
            place.clock.advance("1s")
            print(scheduler.status().healthy, ticks)
    """
    done = run_python(script, f"sqlite:///{tmp_path}/jobs.db", cwd=Path(__file__).parents[2])
    assert done.stdout.splitlines() == ["False", "True [1.0, 10.0]"], done.stderr
    assert "No tick will start until the store works again" in done.stderr


def test_a_locked_job_is_reported_holds_up_no_other_and_is_followed_by_missed(place, clock, caplog):
    scheduler, locked, free = place.started(), Ticks(), Ticks()
    scheduler.add("* * * * * *", locked, name="locked", missed="skip")
    scheduler.add("* * * * * *", free, name="free", missed="skip")
    clock.advance("1.5s")
    with psycopg.connect(place.url) as prompt:
        prompt.execute("SELECT FROM ontick_jobs WHERE name = 'locked' FOR UPDATE")
        clock.advance("8s")
        assert not scheduler.status().healthy
        assert logged(caplog) == [
            "Ticks are held up: the row of job 'locked' is locked by another transaction"
        ]
    clock.advance("1s")
    assert (locked, free, scheduler.status().healthy) == ([1, 10], list(range(1, 11)), True)


def test_a_locked_run_is_reported_and_holds_up_no_other(place, clock, caplog):
    scheduler = place.started()
    scheduler.task(nothing)
    first, second = scheduler.enqueue_many(nothing, [None, None])
    with psycopg.connect(place.url) as prompt:
        prompt.execute("SELECT FROM ontick_queue WHERE id = %s FOR UPDATE", [first])
        clock.advance("8s")
        assert [run.id for run in scheduler.history()] == [second]
        assert f"run {first} is locked" in scheduler.status().trouble
    clock.advance("1s")
    assert (len(scheduler.history()), scheduler.status().healthy, len(logged(caplog))) == (2, True, 1)


@pytest.mark.parametrize("table", ["queue", "failures"])
def test_an_outcome_whose_row_is_locked_holds_up_no_other(place, clock, caplog, table):
    scheduler = place.started()
    with psycopg.connect(place.url) as prompt:

        @scheduler.job(EVERY_10S, end_at=at(20), error_handler=ignore)
        def failing():
            if current_run().scheduled_at == at(20):
                prompt.execute(f"SELECT FROM ontick_{table} WHERE job = 'failing' FOR UPDATE")
            fail()

        scheduler.add("* * * * * *", nothing, start_at=at(21))
        clock.advance("23.5s")
        assert (len(scheduler.history("nothing", outcome="succeeded")), logged(caplog)[2:]) == (3, [])
    clock.advance("3s")
    assert endings(scheduler, "failing") == [(1, "failed", True)] * 2


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_text_that_the_databases_encoding_lacks_holds_up_nothing(cluster, place, clock, encoding):
    with psycopg.connect(cluster.url(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {encoding} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    place.url = cluster.url(encoding.lower())
    scheduler = place.started()

    @scheduler.task(error_handler=ignore)
    def pay(price):
        logging.getLogger("shop").warning("charging %s", price)
        clock.advance("3s")
        raise ValueError(f"cannot charge {price}")

    scheduler.register(JobConfig(at(1), name="café", task="pay", payload={"price": "5 €"}))
    scheduler.add(EVERY_10S, lambda: "5 €", name="beat")
    clock.advance("11s")
    beat, paid = scheduler.history()
    assert (beat.result, paid.job, paid.payload, scheduler.status().healthy) == (
        "5 €",
        "café",
        {"price": "5 €"},
        True,
    )
    assert (str(paid.error), paid.output) == (
        r"ValueError: cannot charge 5 \u20ac",
        "WARNING shop: charging 5 \\u20ac\n",
    )


class Proxy(ExitStack):
    """Forwards a Unix socket to PostgreSQL's. `fall_silent` stops only the connections that are open."""

    def __init__(self, directory):
        super().__init__()
        self.directory = self.enter_context(tempfile.TemporaryDirectory(prefix="px"))
        self._server, self._generation = f"{directory}/.s.PGSQL.5432", 0
        self._listener = self._socket()
        self._listener.bind(f"{self.directory}/.s.PGSQL.5432")
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def fall_silent(self):
        self._generation += 1

    def _socket(self, made=None):
        made = self.enter_context(made or socket.socket(socket.AF_UNIX))
        self.callback(self._shut, made)
        return made

    def _shut(self, each):
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._socket(self._listener.accept()[0]), self._socket()
                server.connect(self._server)
                threading.Thread(
                    target=self._forward, args=(client, server, self._generation), daemon=True
                ).start()

    def _forward(self, client, server, generation):
        other = {client: server, server: client}
        with suppress(OSError, ValueError):
            while (ready := select.select(other, [], [])[0]) and generation == self._generation:
                if not (data := ready[0].recv(65536)):
                    self._shut(other[ready[0]])
                    return
                other[ready[0]].sendall(data)


def test_a_silent_connection_is_reported_and_replaced(cluster, place, caplog, monkeypatch):
    from ontick.store import StoreError
    from ontick.store.db import database

    monkeypatch.setattr("ontick.store.worker.round.LONGEST_PATIENCE", 0.5)
    with Proxy(cluster.directory) as proxy:
        place.url = place.url.replace(str(cluster.directory), proxy.directory)
        scheduler = place.started()
        scheduler.task(nothing)
        scheduler.enqueue(nothing)
        wait_until(scheduler.history)
        other = database.Database(place.url)
        with other.transaction("read") as tx:
            assert tx.value("SELECT 1") == 1
        proxy.fall_silent()
        with pytest.raises(StoreError, match="gave no answer"), other.transaction("read", patience=0.1) as tx:
            tx.run("SELECT 1")
        wait_until(lambda: logged(caplog))
        assert "gave no answer" in logged(caplog)[0]
        run = scheduler.enqueue(nothing)
        wait_until(lambda: scheduler.get_run(run.id).is_final and scheduler.status().healthy)
        scheduler.stop()


def test_polling_finds_work_behind_pgbouncer(cluster, place, caplog):
    with pooling(cluster, 6433):
        place.url += "&port=6433"
        worker, web = place.started(), place.scheduler()
        worker.task(nothing)
        for _ in range(10):  # often enough for psycopg to prepare the statement, if it were allowed to
            web.enqueue("nothing")
        wait_until(lambda: len(web.history()) == 10)
        worker.stop()
    assert logged(caplog) == []


@pytest.mark.parametrize("options", [{}, {"lock": "db"}, {"retries": 1}])
def test_a_key_that_some_open_transaction_always_has_is_still_run(place, clock, options):
    scheduler, covered = place.started(), []

    @scheduler.task(**options)
    def reindex():
        if current_run().attempt <= options.get("retries", 0):
            fail()
        covered.append(current_run().id)

    first = scheduler.enqueue(reindex, key="all", at="1s")
    if "retries" in options:
        clock.advance("1s")
    with psycopg.connect(place.url) as one, psycopg.connect(place.url) as other:
        assert scheduler.enqueue(reindex, key="all", connection=one).id == first.id
        clock.advance("2s")
        second = scheduler.enqueue(reindex, key="all", connection=other)
        assert covered == []
        one.commit()
        clock.advance("1s")
        assert covered == [first.id]
    clock.advance("2s")
    assert covered == [first.id, second.id]


def test_a_sealed_run_takes_in_its_key_again_while_it_waits_for_a_retry(place, clock):
    scheduler = place.started()
    scheduler.task(fail, retries=1, retry_delay="1h")
    first = scheduler.enqueue(fail, key="all", at="1s")
    with psycopg.connect(place.url) as caller:
        scheduler.enqueue(fail, key="all", connection=caller)
        clock.advance("2s")
    clock.advance("1s")
    merged = scheduler.enqueue(fail, key="all")
    assert (merged.id, merged.attempt) == (first.id, 2)


def test_a_shutdown_waits_to_record_a_success_whose_row_is_locked(place, monkeypatch):
    scheduler, tries, leave = place.started(), [], Rounds.leave
    monkeypatch.setattr("ontick.store.worker.poller.LAST_WAIT", 600)
    with psycopg.connect(place.url) as caller:

        def leave_and_unlock(rounds):
            tries.append(leave(rounds))
            caller.rollback()
            return tries[-1]

        @scheduler.task
        def send():
            caller.execute("SELECT FROM ontick_queue FOR UPDATE")
            has_locked.set()

        monkeypatch.setattr(Rounds, "leave", leave_and_unlock)
        has_locked = threading.Event()
        scheduler.enqueue(send)
        assert has_locked.wait(20)
        scheduler.stop()
    assert (tries, endings(scheduler, "send")) == ([False, True], [(1, "succeeded", True)])


@pytest.mark.parametrize("shuts_down", [False, True])
def test_firing_a_job_whose_row_is_locked_holds_up_no_other(place, shuts_down):
    scheduler = place.started()
    scheduler.task(nothing)
    job = scheduler.add("@never", threading.get_ident, name="report")
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with psycopg.connect(place.url, autocommit=True) as admin, psycopg.connect(place.url) as prompt:
        prompt.execute("SELECT FROM ontick_jobs FOR UPDATE")
        firing = threading.Thread(target=job.fire_on_tick)
        firing.start()
        wait_until(lambda: admin.execute(waiting).fetchall())
        assert scheduler.wait_for(scheduler.enqueue(nothing).id, "20s").outcome == "succeeded"
        if shuts_down:
            scheduler.stop()
    firing.join()
    if shuts_down:  # Its run is left to the next process.
        assert [run.state for run in scheduler.in_progress()] == ["waiting"]
    else:
        assert [run.result for run in wait_until(lambda: scheduler.history("report"))] == [firing.ident]


def test_a_job_that_is_unregistered_as_it_is_registered_is_added_anew(place, monkeypatch):
    scheduler, add = place.started(), job_rows.add
    scheduler.task(nothing)
    config = JobConfig("@daily", name="report", task="nothing")
    scheduler.register(config)

    def add_and_lose(tx, new):
        monkeypatch.undo()
        added = add(tx, new)
        with ThreadPoolExecutor() as other:
            other.submit(scheduler.unregister, "report").result()
        return added

    monkeypatch.setattr(job_rows, "add", add_and_lose)
    scheduler.register(config.replace(cron_time="@hourly"))
    assert scheduler.get("report").cron_time.source == "@hourly"
