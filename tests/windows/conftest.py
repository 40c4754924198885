"""These tests need Windows, or Wine: `nox -s windows`. Elsewhere they are not collected."""

import sys

if sys.platform != "win32":
    collect_ignore_glob = ["test_*.py"]
