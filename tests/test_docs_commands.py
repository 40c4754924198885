"""The docs' examples that are not Python. Those of pg-cron.md run in tests/pgcron/test_walkthrough.py."""

import os
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.cli.support import data, environment, ontick

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)
    assert found, f"{page} has no {language} block"
    return found


def exchanges(page):
    """Each command that the page types, with the output that it shows."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)


@pytest.mark.parametrize(("line", "shown"), exchanges("docs/command-line.md"), ids=lambda text: text[:20])
def test_a_command_prints_what_the_page_shows(line, shown):
    program, *arguments = shlex.split(line)
    assert program == "ontick"
    assert ontick(*arguments, cwd=ROOT, code=1 if shown.startswith("error:") else 0).stdout == shown


@pytest.mark.parametrize("page", ["docs/calendars.md", "README.md"])
def test_a_calendars_runs_are_printed_as_the_page_shows(page):
    pytest.importorskip("holidays")
    [(line, shown)] = exchanges(page)
    assert ontick(*shlex.split(line)[1:]).stdout == shown


def test_the_store_commands_add_and_run_a_job(tmp_path):
    [script] = [block for block in blocks("docs/command-line.md", "sh") if "ONTICK_STORE" in block]
    env = environment(PATH=sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"])
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=env, text=True)
    assert re.search(r"hello +\| hello\n", printed)
    assert re.search(r"^\d+ +hello .* succeeded", printed, re.M)


def test_the_job_file_is_sound(tmp_path):
    [text] = blocks("docs/job-files.md", "toml")
    (tmp_path / "jobs.toml").write_text(text)
    (tmp_path / "reports.py").write_text("def send(to): ...\n")
    report = data("check", "jobs.toml", cwd=tmp_path, env={"DATABASE_URL": "sqlite://"})
    assert report == {"valid": True, "remarks": []}


def test_the_crontab_is_sound(tmp_path):
    [text] = blocks("docs/job-files.md", "crontab")
    (tmp_path / "crontab").write_text(text)
    assert ontick("check", "crontab", cwd=tmp_path).stdout == "crontab: valid, 3 jobs\n"


def test_the_readme_gives_the_commands_that_are_tested():
    """tests/cli/test_run.py runs the first, and CI the second."""
    demo, tests = blocks("README.md", "sh")
    assert demo.endswith("/ontick run examples/jobs.toml --for 5s\n")
    assert tests in (ROOT / ".ci" / "run").read_text()
