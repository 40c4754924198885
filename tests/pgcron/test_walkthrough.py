"""The manual's path from a bare server to a job, with the settings, commands and output on the page."""

import doctest
import re
import shlex
import subprocess
from pathlib import Path

from click.testing import CliRunner

from ontick.cli import main
from tests.pgcron.support import execute

PAGE = Path(__file__).parents[2] / "docs" / "pg-cron.md"


def test_the_page_leads_to_a_scheduled_job(new_cluster, project, monkeypatch):
    usage, setup = PAGE.read_text(encoding="utf-8").split("## Setting up a server")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", setup + usage, re.MULTILINE | re.DOTALL)
    [settings] = [text for language, text in blocks if language == "ini"]
    with new_cluster(**dict(re.findall(r"(\S+) = '(.*)'", settings))) as cluster:
        monkeypatch.setenv("PGHOST", str(cluster.directory))
        execute(cluster.url(), "CREATE ROLE app LOGIN")
        execute(cluster.url(), "CREATE DATABASE shop")
        cluster.restart()  # pg_cron's scheduler gave up on a database that was not there yet

        def type_in(line):
            match shlex.split(line.replace("@localhost/", "@/")):
                case ["pip", "install", _]:
                    return ""
                case ["export", assignment]:
                    monkeypatch.setenv(*assignment.split("=", 1))
                    return ""
                case ["ontick", *args]:
                    return CliRunner().invoke(main, args, catch_exceptions=False).output
                case [program, *args]:
                    return subprocess.check_output([cluster.binaries / program, "-X", *args], text=True)

        for language, text in blocks:
            if language == "sql":
                Path("db/cron/purge_sessions_v01.sql").write_text(text, encoding="utf-8")
            elif language == "console":
                for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                    printed = type_in(line)
                    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed

        assert execute(cluster.url("shop"), "SELECT jobname, username, schedule FROM cron.job") == [
            ("purge_sessions", "app", "0 3 * * *"),
            ("vacuum", "app", "@daily"),
        ]
