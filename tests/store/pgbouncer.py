"""PgBouncer in transaction mode, in front of a test cluster."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import is_listening, wait_until


@contextmanager
def pooling(cluster, port):
    """It listens on a Unix socket beside the cluster's, so a URL needs only the port."""
    if not (pgbouncer := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("install PgBouncer (on Debian: apt-get install pgbouncer)")
    directory = cluster.directory
    (settings := directory / f"pgbouncer-{port}.ini").write_text(
        f"[databases]\n* = host={directory} user=postgres\n[pgbouncer]\nunix_socket_dir = {directory}\n"
        f"listen_port = {port}\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
    )
    with subprocess.Popen([pgbouncer, "-q", settings], user=cluster.user) as pooler:
        try:
            wait_until(lambda: is_listening(directory / f".s.PGSQL.{port}"))
            yield
        finally:
            pooler.kill()
