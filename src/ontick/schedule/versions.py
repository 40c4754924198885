"""Which data the schedules are worked out from, so that a stored plan can follow an upgrade."""

import os
import sys
import zoneinfo
from functools import cache
from pathlib import Path


@cache
def data_version() -> str:
    """Text that changes when the zone rules or the `holidays` library are upgraded.

    Hosts with the same data give the same text. A process keeps the data that it has loaded, so it also keeps
    its first answer.
    """
    installed = _installed_versions()
    return (
        f"tzdata {installed.get('tzdata', 'none')}, system {_system_zones_version()}, "
        f"holidays {installed.get('holidays', 'none')}"
    )


def _installed_versions() -> dict[str, str]:
    """The version of each installed package. `importlib.metadata` takes far longer to import than this."""
    versions: dict[str, str] = {}
    for directory in sys.path:
        try:
            entries = os.listdir(directory)  # noqa: PTH208
        except OSError:
            continue
        for entry in entries:
            if entry.endswith(".dist-info"):
                name, _, version = entry.removesuffix(".dist-info").partition("-")
                versions.setdefault(name, version)
    return versions


def _system_zones_version() -> str:
    """`zoneinfo` prefers the system's zones to the package's. Linux and macOS note their release."""
    for directory in zoneinfo.TZPATH:
        for name in ("tzdata.zi", "+VERSION"):
            try:
                with Path(directory, name).open(encoding="utf-8") as file:
                    return file.readline().removeprefix("# version").strip()
            except OSError:
                continue
    return "none"
