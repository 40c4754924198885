"""What an edit of a file does to a provider, and to the scheduler that follows it."""

import os
from types import SimpleNamespace

import pytest

from ontick import CronError, Scheduler
from ontick.config import file_provider
from ontick.config.crontab import CrontabProvider
from ontick.config.job_file import JobFileProvider

TEXT = "# name: a\n0 3 1 1 * echo a\n# name: b\n0 4 1 1 * echo b/cache\n"


@pytest.fixture(autouse=True)
def no_wait(monkeypatch):
    monkeypatch.setattr(file_provider, "SETTLE_FOR", 0)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "crontab").write_text(TEXT)
    return tmp_path / "crontab"


def test_only_the_edited_job_is_replaced(path):
    with Scheduler(config_provider=CrontabProvider(path)) as scheduler:
        unchanged, before = scheduler.get("a"), path.stat()
        path.write_text(TEXT.replace("0 4", "0 5"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size, and the same time
        scheduler.reload()
        assert scheduler.get("a") is unchanged
        assert scheduler.get("b").next_date().hour == 5


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda path: path.write_text(""), "is empty"),
        (lambda path: path.write_text(TEXT.removesuffix("/cache\n")), "stops in mid-line"),
        (lambda path: path.write_text(TEXT.replace("0 4", "0 44")), "crontab:4: invalid hour"),
        (lambda path: path.unlink(), "cannot be read"),
    ],
)
def test_a_broken_edit_keeps_the_old_jobs_until_it_is_mended(path, caplog, edit, cause):
    with Scheduler(config_provider=CrontabProvider(path)) as scheduler:
        jobs = scheduler.jobs
        edit(path)
        scheduler.reload()
        scheduler.reload()
        assert scheduler.jobs == jobs
        assert caplog.text.count(cause) == 1
        path.write_text("# nothing to run\n")
        scheduler.reload()
        assert scheduler.jobs == []


def test_a_file_that_is_still_being_written_is_not_believed(path, monkeypatch):
    provider = CrontabProvider(path)
    provider.get_configs()
    path.write_text(TEXT.partition("# name: b")[0])
    writer = SimpleNamespace(sleep=lambda _: path.write_text(f"{TEXT}# name: c\n@daily c\n"))
    monkeypatch.setattr(file_provider, "time", writer)
    assert [config.name for config in provider.get_configs()] == ["a", "b"]
    assert [config.name for config in provider.get_configs()] == ["a", "b", "c"]


def test_an_edit_of_a_sql_file_counts_unless_it_is_half_done(tmp_path):
    tick = "on_tick = { sql_file = 'a.sql', database = 'sqlite://' }"
    (tmp_path / "jobs.toml").write_text(f"[[jobs]]\ncron_time = '@daily'\n{tick}")
    provider = JobFileProvider(tmp_path / "jobs.toml")
    with pytest.raises(CronError, match="cannot be read"):
        provider.get_configs()
    for sql in ("DELETE FROM a WHERE b\n", "DELETE FROM a WHERE c\n"):
        (tmp_path / "a.sql").write_text(sql)
        assert provider.get_configs()[0].on_tick["sql"] == sql
    (tmp_path / "a.sql").write_text("DELETE FROM a")
    with pytest.raises(CronError, match=r"a\.sql stops in mid-line"):
        provider.get_configs()


def test_reboot_jobs_run_only_at_the_start(path):
    path.write_text("@reboot first\n")
    provider = CrontabProvider(path)
    (first,) = provider.get_configs()
    path.write_text("@reboot first\n@reboot second\n")
    kept, added = provider.get_configs()
    assert kept is first
    assert (first.run_on_init, added.run_on_init) == (True, False)


def test_a_file_is_changed_only_by_editing_it(path):
    scheduler = Scheduler(config_provider=CrontabProvider(path))
    with pytest.raises(CronError, match=r"edit .*crontab"):
        scheduler.register({"cron_time": "@daily", "on_tick": "echo"})
    with pytest.raises(CronError, match=r"edit .*crontab"):
        scheduler.remove("a")
    assert [job.name for job in scheduler.jobs] == ["a", "b"]
