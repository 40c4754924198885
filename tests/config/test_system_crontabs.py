"""Crontabs with a user column, and directories of them."""

import os

import pytest

from ontick import CronError
from ontick.config import file_provider
from ontick.config.crontab import CrontabProvider
from tests.config.support import output_of

pwd = pytest.importorskip("pwd")

ME = pwd.getpwuid(os.geteuid()).pw_name
IS_ROOT = os.geteuid() == 0


@pytest.fixture
def directory(tmp_path, crontab, monkeypatch):
    monkeypatch.setattr(file_provider, "SETTLE_FOR", 0)
    crontab(f"A=1\n# name: a\n@daily {ME} echo a$A\n", "cron.d/a")
    return tmp_path / "cron.d"


def test_a_line_runs_as_its_user_without_our_environment(crontab, monkeypatch):
    monkeypatch.setenv("ONTICK_STORE", "secret")
    user = pwd.getpwnam("daemon" if IS_ROOT else ME)
    text = f"A=1\n-@daily {user.pw_name} -n echo $(id -un) $HOME $A$ONTICK_STORE '5\\%'"
    (config,) = crontab(text, user_column=True).get_configs()
    assert output_of(config) == [f"{user.pw_name} {user.pw_dir} 1 5%"]


def test_check_accepts_a_user_that_only_another_host_has(crontab):
    provider = crontab("@daily no-such-user echo", "cron.d/job")
    listing = provider.check()
    assert (len(listing.configs), listing.errors) == (1, [])
    with pytest.raises(CronError, match="job:1: there is no user 'no-such-user'"):
        provider.get_configs()


def test_only_root_runs_the_lines_of_others(crontab, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    provider = crontab("@daily root echo", user_column=True)
    assert provider.check().remarks == []
    with pytest.raises(CronError, match="only root can run a command as 'root'"):
        provider.get_configs()


def test_two_users_jobs_keep_their_names_apart(crontab):
    both = crontab("@daily a echo\n@daily b echo\n", user_column=True).read().configs
    assert list(crontab("@daily b echo\n", user_column=True).read().configs) == list(both)[1:]


def test_supercronic_has_no_user_column_wherever_its_file_is(crontab):
    (config,) = crontab("@daily echo a", "cron.d/job", dialect="supercronic").get_configs()
    assert config.on_tick == {"command": "echo a", "options": {"shell": True}}


def test_a_directory_is_its_files_each_with_its_own_settings(directory, crontab):
    for name in ("b", "b.dpkg-old", "b~", ".placeholder", "b.bak"):
        crontab(f"@daily {ME} echo b$A\n", f"cron.d/{name}")
    (directory / "nested").mkdir()
    provider = CrontabProvider(directory)
    assert [output_of(config) for config in provider.get_configs()] == [["a1"], ["b"]]
    (hint,) = provider.check().remarks
    assert str(hint).startswith(f"{directory / 'b.bak'}: it is left out")


def test_errors_in_a_directory_name_their_files(directory, crontab):
    crontab(f"# name: a\n@daily {ME} echo\n61 * * * * {ME} echo\n", "cron.d/b")
    twice, minute = CrontabProvider(directory).check().errors
    assert str(twice) == f"{directory / 'b'}:2: there is already a job named 'a' in {directory / 'a'}"
    assert minute.place == f"{directory / 'b'}:3"


def test_a_directory_is_followed(directory, crontab):
    provider = CrontabProvider(directory)
    (first,) = provider.get_configs()
    crontab(f"# name: b\n@daily {ME} echo b\n", "cron.d/b")
    assert provider.get_configs()[0] is first
    crontab(f"# name: c\n@daily {ME} echo b\n", "cron.d/b")
    assert [config.name for config in provider.get_configs()] == ["a", "c"]
    crontab(f"# name: c\n@daily {ME} ech", "cron.d/b")
    with pytest.raises(CronError, match="b stops in mid-line"):
        provider.get_configs()
    (directory / "b").unlink()
    assert provider.get_configs() == [first]


def test_root_runs_no_file_that_others_can_write(directory, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    (directory / "a").chmod(0o666)
    provider = CrontabProvider(directory)
    assert provider.check().errors == []
    with pytest.raises(CronError, match="users other than root can write to it"):
        provider.get_configs()
    if IS_ROOT:
        (directory / "a").chmod(0o644)
        assert len(provider.get_configs()) == 1
