"""Whatever URL or engine an application already has can name its store."""

import asyncio
import socket
import subprocess
import threading
from contextlib import closing, contextmanager

import pytest

from ontick import CronError, JobConfig, Scheduler, SqlCommand
from ontick.store.db.database import Database
from ontick.store.db.sources import pool_for

sqlalchemy = pytest.importorskip("sqlalchemy")

PASSWORD = "hun ter+2 %41@/?&#"


@pytest.fixture(scope="module")
def port(new_cluster):
    """A server with TLS, on which the role `me` needs its password and has a schema `app`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with new_cluster(listen_addresses="127.0.0.1", port=port) as cluster:
        setup = f"CREATE ROLE me LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA app AUTHORIZATION me"
        SqlCommand(f"{setup}; ALTER SYSTEM SET ssl = on", f"{cluster.url()}&port={port}")()
        data = cluster.directory / "data"
        request = (
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout server.key -out server.crt"
        )
        subprocess.run(request.split(), cwd=data, user=cluster.user, check=True, capture_output=True)
        (data / "pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")
        cluster.restart()
        yield port


def url_of(port, driver, **query):
    host = {} if "host" in query else {"host": "127.0.0.1", "port": port}
    return sqlalchemy.URL.create(
        f"postgresql+{driver}", "me", PASSWORD, **host, database="postgres", query=query
    )


def ask(source, sql):
    with closing(Database(source)) as database, database.transaction("single") as tx:
        return tx.value(sql)


def async_engine(url):
    for module in ("greenlet", url.get_driver_name()):
        pytest.importorskip(module)
    engine = pytest.importorskip("sqlalchemy.ext.asyncio").create_async_engine(url)

    async def use():
        async with engine.connect() as connection:
            await connection.exec_driver_sql("SELECT 1")
        await engine.dispose()

    asyncio.run(use())  # the URL is one that really works for the application
    return engine


@pytest.mark.parametrize(("ssl", "is_encrypted"), [("require", True), ("disable", False)])
def test_an_asyncpg_engine_or_its_url(port, ssl, is_encrypted):
    engine = async_engine(url_of(port, "asyncpg", ssl=ssl, prepared_statement_cache_size="0"))
    query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    assert [ask(source, query) for source in (engine, engine.url, engine.sync_engine)] == [is_encrypted] * 3
    assert SqlCommand(query, engine.url)().rows == [(is_encrypted,)]
    with pytest.raises(CronError, match="not AsyncConnection"):
        Database(engine.connect())


def test_options_choose_the_schema(port, monkeypatch):
    monkeypatch.setenv("PASSWORD", PASSWORD)
    url = url_of(port, "psycopg", options="-c search_path=app,a+b")
    start = f"postgresql://me:${{PASSWORD}}@127.0.0.1:{port}/postgres?options="
    for source in (url, f"{start}-c+search_path%3Dapp%2Ca%2Bb", f"{start}-c%20search_path=app,a+b"):
        assert ask(source, "SHOW search_path") == "app,a+b"
    Scheduler(store=url).register(JobConfig("@daily", name="acme", task="bill"))
    assert ask(url, "SELECT count(*) FROM app.ontick_jobs") == 1


def test_several_hosts_are_tried_in_turn(port):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))  # never listening, so it refuses
        hosts = [f"127.0.0.1:{dead.getsockname()[1]}", f"127.0.0.1:{port}"]
        for each in (hosts, hosts[::-1], hosts[1]):
            assert ask(url_of(port, "asyncpg", host=each), "SELECT inet_server_port()") == port


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_text_is_text_in_any_encoding(cluster, encoding):
    name = f"urls_{encoding.lower()}"
    SqlCommand(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'", cluster.url())()
    assert ask(cluster.url(name), "SELECT current_setting('client_encoding') || ' é'") == "UTF8 é"
    Scheduler(store=cluster.url(name)).register(JobConfig("@daily", name="acme", task="bill"))
    assert [job.name for job in Scheduler(store=cluster.url(name)).jobs] == ["acme"]


@contextmanager
def silent_server(greeting):
    """A port that answers a login with `greeting`, and then says nothing more."""

    def serve():
        with server.accept()[0] as client:
            client.recv(10_000)
            client.sendall(greeting)
            while client.recv(10_000):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield server.getsockname()[1]


LOGGED_IN = b"R\0\0\0\x08\0\0\0\0S\0\0\0\x19client_encoding\0UTF8\0Z\0\0\0\x05I"


@pytest.mark.parametrize(
    ("greeting", "message"),
    [(b"", "timeout"), (LOGGED_IN, "no answer within 2s")],
    ids=["at once", "after login"],
)
def test_connecting_to_a_silent_server_gives_up(greeting, message):
    pytest.importorskip("psycopg")
    with silent_server(greeting) as port, pytest.raises(Exception, match=message):
        ask(f"postgresql://me@127.0.0.1:{port}/app?sslmode=disable&gssencmode=disable&connect_timeout=2", "")


def test_the_connect_timeout_is_ten_seconds_unless_the_url_has_one(postgres_url):
    for option, seconds in [("", "10"), ("&connect_timeout=45", "45")]:
        with closing(pool_for(postgres_url + option).open_private()) as link:
            assert link.connection.info.get_parameters()["connect_timeout"] == seconds


@pytest.mark.parametrize(
    "url",
    [
        "sqlite:///file:my jobs.db?uri=true",
        "sqlite:///file:{here}/my%20jobs.db?mode=rwc&uri=true",
        "sqlite:///file://{here}/my jobs.db?uri=True",
        "sqlite+aiosqlite:///my jobs.db?check_same_thread=False",
    ],
)
def test_a_sqlite_url_names_the_file_that_it_does_for_sqlalchemy(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scheduler = Scheduler(store=url.format(here=tmp_path))
    scheduler.register(JobConfig("@daily", name="acme", task="bill"))
    assert {file.name.partition("-")[0] for file in tmp_path.iterdir()} == {"my jobs.db"}
    engine = async_engine(sqlalchemy.URL.create("sqlite+aiosqlite", database="my jobs.db"))
    assert [job.name for job in Scheduler(store=engine).jobs] == ["acme"]


def test_a_sqlite_urls_options_apply(tmp_path):
    url = f"sqlite:///file:{tmp_path}/jobs.db?uri=true"
    assert ask(f"{url}&timeout=1.5", "CREATE TABLE made (a)") is None
    with pytest.raises(Exception, match="readonly"):
        ask(f"{url}&mode=ro", "CREATE TABLE t (a)")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("sqlite:///file::memory:?uri=true", "needs a file"),
        ("sqlite:///file:jobs?mode=memory&uri=true", "needs a file"),
        ("sqlite:///jobs.db?timout=5", "did you mean 'timeout'"),
    ],
)
def test_a_sqlite_url_that_cannot_be_a_store_is_refused(url, message):
    with pytest.raises(CronError, match=message):
        Database(url)


def test_an_unknown_option_is_named_unless_it_may_be_part_of_a_password(postgres_url):
    with pytest.raises(CronError, match="libpq has no option 'pgbouncer'"):
        Scheduler(store=f"{postgres_url}&pgbouncer=true").history()
    with pytest.raises(CronError, match="an unknown option") as caught:
        Scheduler(store=f"{postgres_url}&password=hun&ter2=x").history()
    assert "ter2" not in str(caught.value)
