"""Fixtures that the tests and the docs share, and the collection of the docs' examples."""

import contextlib
import os
import signal
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE

import pytest
from hypothesis import settings
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser, SkipParser
from sybil.sybil import SybilCollection

from tests.postgres import INSTALL_HINT, Cluster, Server, find_binaries, has_pg_cron

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell has its background jobs ignore SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def new_cluster():
    """The `Cluster` class, for a test that needs a server of its own."""
    pytest.importorskip("psycopg")
    if os.name != "posix":
        pytest.skip("a throwaway server needs Unix sockets")
    if not (find_binaries() and has_pg_cron()):
        pytest.skip(INSTALL_HINT)
    return Cluster


@pytest.fixture(scope="session")
def cluster(request):
    """The shared server. pg_cron is preloaded, and can be created in the database `postgres`."""
    if "ONTICK_TEST_SERVER" in os.environ:  # under Wine, it runs outside
        yield Server(os.environ["ONTICK_TEST_SERVER"])
        return
    new_cluster = request.getfixturevalue("new_cluster")
    with new_cluster(pg_cron=True) as cluster:
        yield cluster


@pytest.fixture
def postgres_url(cluster):
    """The URL of an empty database."""
    return cluster.new_database()


@pytest.fixture(scope="module")
def page_directory(tmp_path_factory):
    """Run a page's examples in an empty directory."""
    with contextlib.chdir(tmp_path_factory.mktemp("page")) as directory:
        yield directory


@pytest.fixture(scope="module")
def page_cluster(new_cluster):
    """Give a page's examples a bare server of their own, in DATABASE_URL."""
    for module in ("duckdb", "sqlalchemy", "sqlglot"):
        pytest.importorskip(module)
    with new_cluster(pg_cron=True) as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DATABASE_URL", cluster.url())
        yield cluster


@pytest.fixture(scope="module")
def page_celery():
    pytest.importorskip("celery")


@pytest.fixture(scope="module")
def page_holidays():
    pytest.importorskip("holidays")


@pytest.fixture(scope="module")
def page_pydantic():
    pytest.importorskip("pydantic")


@pytest.fixture(scope="module")
def page_monitoring():
    for module in ("apprise", "opentelemetry.sdk", "prometheus_client", "sentry_sdk"):
        pytest.importorskip(module)


@pytest.fixture(scope="module")
def page_dashboard():
    for module in ("a2wsgi", "fastapi", "flask", "sqlalchemy"):
        pytest.importorskip(module)


def pages(*fixtures, **selection):
    parsers = [PythonCodeBlockParser(doctest_optionflags=ELLIPSIS | NORMALIZE_WHITESPACE), SkipParser()]
    return Sybil(parsers, fixtures=["page_directory", *fixtures], **selection)


DATABASE_PAGES = ["sql.md", "duckdb.md", "pg-cron.md", "store.md"]
pytest_collect_file = SybilCollection(
    [
        pages(
            patterns=["*.md"],
            excludes=[
                *DATABASE_PAGES,
                "alerts.md",
                "calendars.md",
                "celery.md",
                "dashboard.md",
                "recipes.md",
            ],
        ),
        pages("page_cluster", patterns=DATABASE_PAGES),
        pages("page_monitoring", patterns=["alerts.md"]),
        pages("page_holidays", patterns=["calendars.md"]),
        pages("page_holidays", "page_pydantic", patterns=["recipes.md"]),
        pages("page_celery", patterns=["celery.md"]),
        pages("page_dashboard", patterns=["dashboard.md"]),
    ]
).pytest()


def pytest_sessionfinish(session):
    """In CI everything is installed, so a skipped test is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("ONTICK_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nONTICK_NO_SKIPS is set and tests were skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log lone surrogates on purpose, and xdist cannot send those to its controller."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
