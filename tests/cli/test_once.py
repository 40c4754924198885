"""`ontick run FILE --once NAME`."""

import sys

import pytest

from tests.cli.support import ontick

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")

CRONTAB = """
GREETING=Hello
RANDOM_DELAY=600
# name: other
@reboot echo other
# ontick: name=greet retries=3 start_at=2999-01-01 start=false
* * * * * * * echo $GREETING; exit 7
# ontick: name=slow time_limit=100ms
@daily sleep 30
# name: killed
@daily kill -9 $$
"""


@pytest.mark.parametrize(
    ("name", "code", "output"),
    [("other", 0, ["other"]), ("greet", 7, ["Hello"]), ("slow", 124, []), ("killed", 137, [])],
)
def test_one_job_runs_once_and_gives_its_exit_code(tmp_path, name, code, output):
    (tmp_path / "crontab").write_text(CRONTAB)
    store = {"ONTICK_STORE": "sqlite:///jobs.db"}
    result = ontick("run", "crontab", "--once", name, cwd=tmp_path, code=code, env=store)
    assert [line.partition("| ")[2] for line in result.stdout.splitlines()] == output
    assert not (tmp_path / "jobs.db").exists()


def test_sql_from_a_file_runs_or_exits_with_1(tmp_path):
    (tmp_path / "load.sql").write_text("CREATE TABLE a (b int)")
    (tmp_path / "jobs.toml").write_text("""
        [[jobs]]
        name = "load"
        cron_time = 2999-01-01T09:00:00
        on_tick = { sql_file = "load.sql", database = "sqlite:///app.db" }
    """)
    ontick("run", "jobs.toml", "--once", "load", cwd=tmp_path)
    assert "already exists" in ontick("run", "jobs.toml", "--once", "load", cwd=tmp_path, code=1).stderr


@pytest.mark.parametrize(
    ("target", "cause"), [("crontab", "did you mean 'greet'"), ("app:scheduler", "needs a file")]
)
def test_a_job_that_is_not_there(tmp_path, target, cause):
    (tmp_path / "crontab").write_text(CRONTAB)
    assert cause in ontick("run", target, "--once", "gret", cwd=tmp_path, code=2).stderr


def test_a_postponed_job_exits_with_the_code_for_trying_later(tmp_path):
    (tmp_path / "work.py").write_text("import ontick\ndef poll(): raise ontick.RetryLater('1h')\n")
    job = '[[jobs]]\nname = "poll"\ncron_time = "@daily"\non_tick = { function = "work:poll" }\n'
    (tmp_path / "jobs.toml").write_text(job)
    assert "postponed" in ontick("run", "jobs.toml", "--once", "poll", cwd=tmp_path, code=75).stderr
