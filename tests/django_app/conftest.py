"""A copy of the example project, with the app in probe/ added, and each test's own database."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

HERE = Path(__file__).parent


class Project:
    def __init__(self, directory):
        self.directory, self.settings = directory, {}
        self.env = os.environ | {"DJANGO_SETTINGS_MODULE": "probe.settings"}
        junk = shutil.ignore_patterns("db.sqlite3*", "__pycache__")
        shutil.copytree(HERE.parents[1] / "examples" / "django_site", directory, ignore=junk)
        shutil.copytree(HERE / "probe", directory / "probe", ignore=junk)
        self.configure()

    def configure(self, **settings):
        self.settings |= settings
        (self.directory / "settings.json").write_text(json.dumps(self.settings))

    def python(self, *arguments, code=0):
        """What it prints: on success to stdout, and otherwise to stderr."""
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.directory,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    def manage(self, *arguments, code=0):
        return self.python("manage.py", *arguments, code=code)

    def script(self, source, code=0):
        prelude = "import django; django.setup()\nfrom ontick.django import scheduler\n"
        return self.python("-c", prelude + dedent(source), code=code)


@pytest.fixture
def project(tmp_path):
    """On SQLite."""
    for module in ("django", "starlette"):
        pytest.importorskip(module)
    return Project(tmp_path / "site")


@pytest.fixture
def postgres_settings(postgres_url):
    from psycopg.conninfo import conninfo_to_dict

    parts = conninfo_to_dict(postgres_url)
    where = {"NAME": parts["dbname"], "USER": parts["user"], "HOST": parts["host"]}
    return {"ENGINE": "django.db.backends.postgresql", **where}


@pytest.fixture(params=["sqlite", "postgresql"])
def any_project(request, project):
    if request.param == "postgresql":
        project.configure(DATABASES={"default": request.getfixturevalue("postgres_settings")})
    return project
