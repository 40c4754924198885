"""A throwaway PostgreSQL cluster, started from the installed binaries."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

INSTALL_HINT = "install PostgreSQL and pg_cron (on Debian 12: apt-get install postgresql postgresql-15-cron)"


def find_binaries():
    """The directory with initdb, or None. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: int(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def has_pg_cron():
    binaries = find_binaries()
    return any(
        any(directory.glob("pg_cron.*"))
        for directory in (binaries.parent / "lib", binaries.parent / "lib" / "postgresql")
    )


class Server:
    """A server that is running already, and that trusts whoever connects."""

    def __init__(self, address):
        self._address = address
        self._numbers = itertools.count()

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@{self._address}/{database}"

    def new_database(self):
        """Create an empty database and return its URL."""
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Cluster(Server):
    """Listens on a Unix socket only. `settings` are lines of postgresql.conf."""

    def __init__(self, *, pg_cron=False, **settings):
        self.binaries = find_binaries()
        self.directory = Path(tempfile.mkdtemp(prefix="pg"))  # short, as a socket's path must be
        super().__init__(self.directory)
        self.user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self.settings = {"listen_addresses": "", "unix_socket_directories": self.directory, "fsync": "off"}
        if pg_cron:
            self.settings |= {"shared_preload_libraries": "pg_cron", "cron.host": self.directory}
        self.settings |= settings

    def __enter__(self):
        if self.user:
            shutil.chown(self.directory, self.user)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        with (self.directory / "data" / "postgresql.conf").open("a") as conf:
            conf.writelines(f"{name} = '{value}'\n" for name, value in self.settings.items())
        self.start()
        return self

    def __exit__(self, *_):
        if (self.directory / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.directory)

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@/{database}?host={self.directory}"

    def start(self):
        self._run("pg_ctl", "-w", "-l", self.directory / "log", "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-w", "-m", mode, "stop")

    def restart(self):
        self.stop()
        self.start()

    def _run(self, program, *args):
        command = [self.binaries / program, "-D", self.directory / "data", *args]
        subprocess.run(command, user=self.user, cwd=self.directory, check=True, stdout=subprocess.DEVNULL)
