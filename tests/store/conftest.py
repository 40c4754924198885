"""Every test that takes `store` runs against both databases."""

import time

import pytest

from ontick import Scheduler


class Store:
    def __init__(self, url):
        sqlalchemy = pytest.importorskip("sqlalchemy")
        self.url = url
        self.is_postgres = url.startswith("postgresql")
        self.engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        self._text = sqlalchemy.text
        self._schedulers = []

    def scheduler(self, **options):
        scheduler = Scheduler(**{"store": self.url, "time_zone": "UTC", "grace": "5s"} | options)
        self._schedulers.append(scheduler)
        return scheduler

    def sql(self, statement, **parameters):
        with self.engine.begin() as connection:
            result = connection.execute(self._text(statement), parameters)
            return [tuple(row) for row in result] if result.returns_rows else None

    def count(self, table):
        return self.sql(f"SELECT count(*) FROM ontick_{table}")[0][0]

    def next_due(self, name):
        [(due,)] = self.sql("SELECT next_due FROM ontick_jobs WHERE name = :name", name=name)
        return due and due / 1e6

    def set_due(self, name, timestamp):
        """Leave the job as it would be had nothing run it since then."""
        self.sql(
            "UPDATE ontick_jobs SET next_due = :due WHERE name = :name", due=int(timestamp * 1e6), name=name
        )

    def close(self):
        for scheduler in self._schedulers:
            scheduler.stop("0s")
        self.engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    url = (
        f"sqlite:///{tmp_path}/jobs.db"
        if request.param == "sqlite"
        else request.getfixturevalue("postgres_url")
    )
    store = Store(url)
    yield store
    store.close()


@pytest.fixture
def hourly():
    """An hourly schedule whose ticks are half an hour away on both sides, and the time of the last one."""
    last = (time.time() - 1800) // 60 * 60
    return f"{time.gmtime(last).tm_min} * * * *", last
