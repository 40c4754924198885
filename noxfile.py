"""The project's checks. Each runs against the installed package."""

from itertools import chain
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
PYPROJECT = nox.project.load_toml("pyproject.toml")
# Many tests wait for real processes, so more workers than cores pay off. A docs page must stay in one.
PYTEST = ["pytest", "-q", "--numprocesses=4", "--dist=loadfile"]


def install(session, package, group):
    session.install(package, *nox.project.dependency_groups(PYPROJECT, group))


@nox.session
def tests(session):
    """The tests, and the examples in the docs."""
    install(session, ".[all]", "test")
    session.run(*PYTEST, *session.posargs)


@nox.session
def oldest(session):
    """The tests with each dependency at the lowest version that pyproject.toml allows."""
    project = PYPROJECT["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    wanted = [*chain(*groups), *nox.project.dependency_groups(PYPROJECT, "test")]
    session.install(".[all]", *(each.replace(">=", "==") for each in wanted if not each.startswith("ontick")))
    # The upgrade's tests run ontick 0.1, which needs SQLAlchemy 2.1.
    session.run(*PYTEST, "--ignore=tests/store/test_upgrade.py", *session.posargs)


@nox.session
def bare(session):
    """The tests with no extras installed."""
    install(session, ".", "test-base")
    session.run(*PYTEST, *session.posargs, env={"ONTICK_NO_SKIPS": None})


@nox.session
def windows(session):
    """The tests of Windows, under Wine. Name other tests after `--` to run those there."""
    session.install("uv")
    session.run("python", "-m", "tests.wine", *session.posargs)


@nox.session
def lint(session):
    """Style, and the direction of imports."""
    install(session, ".", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")


@nox.session
def types(session):
    """Strict type checks of the source."""
    install(session, ".[all]", "types")
    session.run("mypy")


@nox.session
def docs(session):
    """Build the manual into site/. A broken link or an unknown name fails it."""
    install(session, ".", "docs")
    session.run("zensical", "build", "--strict", "--clean")
    # markdown-exec only logs an error in the code that it runs.
    if 'id="ontick-run"' not in Path("site/command-help/index.html").read_text("utf-8"):
        session.error("docs/command-help.md was not filled in")


@nox.session
def benchmarks(session):
    """Time ontick beside its peers. With no topics given, write the figures into docs/performance.md."""
    install(session, ".[all]", "benchmarks")
    session.run("python", "-m", "benchmarks", *session.posargs, env={"PYTHONDONTWRITEBYTECODE": None})
    if not session.posargs:
        session.run("python", "-m", "benchmarks.publish")


@nox.session
def search(session):
    """The random tests on fresh seeds. What fails is shrunk, and joins the scripts that the tests play."""
    install(session, ".[all]", "test")
    session.run("python", "-m", "tests.proof", *session.posargs)


@nox.session
def soak(session):
    """Twenty minutes of mixed work on three processes and PostgreSQL, with kills, a crash and a restore."""
    install(session, ".[all]", "test-base")
    session.run("python", "-m", "tests.soak", *session.posargs)
