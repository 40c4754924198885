"""A server with pg_cron, and definition files."""

import subprocess
import sys
from pathlib import Path

from ontick.cli import main
from tests.cli.support import cli_runner
from tests.support import wait_until


class Server:
    def __init__(self, cluster):
        self.cluster = cluster
        self.url = cluster.url()
        self.app_url = cluster.url(user="cron_app")

    def __enter__(self):
        self.execute(
            "CREATE EXTENSION pg_cron; CREATE ROLE cron_app LOGIN; GRANT USAGE ON SCHEMA cron TO cron_app"
        )
        # Dropping the extension under pg_cron's launcher can end it, and it is restarted a second later.
        launcher = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'pg_cron scheduler'"
        wait_until(lambda: self.execute(launcher))
        return self

    def __exit__(self, *_):
        self.execute("DROP EXTENSION IF EXISTS pg_cron; DROP OWNED BY cron_app; DROP ROLE cron_app")

    def execute(self, sql, params=None):
        return execute(self.url, sql, params)

    def jobs(self):
        return self.execute("SELECT jobname, schedule, command FROM cron.job ORDER BY jobname")

    def psql(self, script, url=None):
        command = [self.cluster.binaries / "psql", "-X", "-v", "ON_ERROR_STOP=1", url or self.url]
        return subprocess.run(command, input=script, capture_output=True, encoding="utf-8")


def execute(url, sql, params=None):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, params)
        return cursor.fetchall() if cursor.description else None


def definition(name="purge", schedule="0 3 * * *", command="SELECT 1"):
    return f"SELECT cron.schedule(\n    '{name}',\n    '{schedule}',\n    $test${command}$test$\n);\n"


def in_database(database, *more):
    arguments = ", ".join([f"'{database}'", *more])
    return f"SELECT cron.schedule_in_database('purge', '0 3 * * *', 'SELECT 1', {arguments});"


def write(name="purge", version=1, schedule="0 3 * * *", command="SELECT 1"):
    path = Path(f"db/cron/{name}_v{version:02}.sql")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(definition(name, schedule, command), encoding="utf-8")
    return path


def python(*args, **options):
    return subprocess.run([sys.executable, *args], capture_output=True, encoding="utf-8", **options)


def pgcron(*args, code=0, **environment):
    """Run `ontick pgcron` in this process."""
    result = cli_runner().invoke(main, ["pgcron", *args], env=environment, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


# Each part is rewritten by some layer between a migration and the server, if it is given the chance.
AWKWARD = "SELECT\t'100%', '%s %(a)s', ':name', 1::int, '\\n', 'é', $job$it's$job$, $ontick$ $ontick$ -- $job"
