"""Running a command as a named user, the way cron does."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

USER_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Account(NamedTuple):
    """What a user's commands start with. `credentials` are the arguments with which `Popen` becomes them."""

    directory: str
    environment: dict[str, str]
    credentials: dict[str, Any]


def look_up(name: str) -> Account:
    """The user's account as it is now. Raises `OSError` if this process cannot run commands as them."""
    if sys.platform == "win32":
        raise OSError("a command cannot be given a user on Windows")
    import pwd

    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise OSError(f"there is no user {name!r} on this host") from None
    credentials = {}
    if os.geteuid() == 0:
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        credentials = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
    elif os.geteuid() != user.pw_uid:
        raise OSError(f"only root can run a command as {name!r}, and this process has uid {os.geteuid()}")
    environment = {"HOME": user.pw_dir, "USER": name, "LOGNAME": name, "SHELL": "/bin/sh", "PATH": USER_PATH}
    # Service accounts such as nobody have a home that does not exist.
    return Account(user.pw_dir if Path(user.pw_dir).is_dir() else "/", environment, credentials)
