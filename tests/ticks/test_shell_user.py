"""Commands that run as a named user."""

import os
import subprocess

import pytest

from ontick import CronError, ShellCommand
from ontick.ticks.shell import CommandError
from tests.support import run_python
from tests.ticks.test_shell_forms import printed

pwd = pytest.importorskip("pwd")

ME = pwd.getpwuid(os.geteuid())
# Root can become anyone. Any other account can only name itself, which takes the rest of the same path.
USER = pwd.getpwnam("daemon") if ME.pw_uid == 0 else ME


def test_the_command_has_the_users_ids_and_groups():
    theirs = subprocess.check_output(["id", "-G", USER.pw_name], text=True)
    command = {"command": "id -u; id -ru; id -G", "options": {"user": USER.pw_name, "shell": True}}
    uid, real_uid, groups = printed(command)
    assert (int(uid), int(real_uid), set(groups.split())) == (USER.pw_uid, USER.pw_uid, set(theirs.split()))


def test_the_environment_is_clean_but_for_env(monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "hunter2")
    command = ShellCommand("env", user=USER.pw_name, env={"PATH": "/usr/bin", "A": 1, "SHELL": None})
    assert dict(line.split("=") for line in printed(command)) == {
        "HOME": USER.pw_dir,
        "USER": USER.pw_name,
        "LOGNAME": USER.pw_name,
        "PATH": "/usr/bin",
        "A": "1",
    }


def test_it_starts_at_home_unless_given_a_directory():
    assert printed(ShellCommand("pwd", user=USER.pw_name)) == [os.path.realpath(USER.pw_dir)]
    assert printed(ShellCommand("pwd", user=USER.pw_name, cwd="/usr")) == ["/usr"]


def test_the_user_is_looked_up_when_the_command_runs():
    command = ShellCommand("true", user="no-such-user")
    with pytest.raises(CommandError, match="could not be started: there is no user 'no-such-user'"):
        command()


def test_without_root_a_command_can_only_name_its_own_user():
    result = run_python(
        """
        import os, pwd
        from ontick import ShellCommand
        ShellCommand("true")()
        if os.geteuid() == 0:
            os.setuid(pwd.getpwnam("nobody").pw_uid)
        ShellCommand("echo mine", user=pwd.getpwuid(os.geteuid()).pw_name)()
        try:
            ShellCommand("echo root", user="root")()
        except Exception as error:
            print(error)
        """
    )
    assert result.stdout.startswith("mine\necho could not be started: only root can run a command as 'root'")


@pytest.mark.parametrize("user", ["", 0, "a\0"])
def test_a_user_is_a_name(user):
    with pytest.raises(CronError, match=r"^user "):
        ShellCommand("true", user=user)
