import asyncio
import traceback

import pytest

from ontick import CronError
from ontick.pgcron import PgCron
from tests.pgcron.support import AWKWARD, write

psycopg = pytest.importorskip("psycopg")
psycopg_pool = pytest.importorskip("psycopg_pool")
sqlalchemy = pytest.importorskip("sqlalchemy")
orm = pytest.importorskip("sqlalchemy.orm")

JOB = ("purge", "0 3 * * *", AWKWARD)


@pytest.fixture(autouse=True)
def one_definition(project):
    write(command=AWKWARD)


@pytest.fixture
def engine(server):
    url = server.app_url.replace("postgresql:", "postgresql+psycopg:")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


@pytest.mark.parametrize("kind", ["psycopg", "dict rows", "sqlalchemy", "session"])
def test_the_applications_transaction_is_joined(server, engine, kind):
    connect = {
        "psycopg": lambda: psycopg.connect(server.app_url),
        "dict rows": lambda: psycopg.connect(server.app_url, row_factory=psycopg.rows.dict_row),
        "sqlalchemy": engine.connect,
        "session": lambda: orm.Session(engine),
    }[kind]
    with connect() as connection:
        cron = PgCron(connection)
        cron.schedule_all_jobs()
        assert (len(cron.jobs()), server.jobs()) == (1, [])
        connection.rollback()
        assert cron.jobs() == []
        cron.create_cron_job("purge")
        connection.commit()
        assert server.jobs() == [JOB]


def test_an_engine_commits(server, engine):
    PgCron(engine).create_cron_job("purge")
    assert server.jobs() == [JOB]


def test_a_pool_commits(server):
    with psycopg_pool.ConnectionPool(server.app_url, min_size=1, open=True) as pool:
        PgCron(pool).create_cron_job("purge")
    assert server.jobs() == [JOB]


def test_a_url_may_name_a_driver(server):
    PgCron(server.app_url.replace("postgresql:", "postgresql+psycopg2:")).create_cron_job("purge")
    assert server.jobs() == [JOB]


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz", "hunter2 x"])
def test_no_error_shows_the_password(project, password):
    url = f"postgresql://app:{password}@/db?host={project}"
    with pytest.raises((CronError, psycopg.OperationalError)) as caught:
        PgCron(url).jobs()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_what_is_not_a_database_is_not_taken_for_one_without_pg_cron(server):
    async def use_async_connection():
        async with await psycopg.AsyncConnection.connect(server.url) as connection:
            PgCron(connection).jobs()

    with pytest.raises(CronError, match="AsyncConnection"):
        asyncio.run(use_async_connection())
    for database in (None, "", "postgress:///db"):
        with pytest.raises(CronError):
            PgCron(database).jobs()
