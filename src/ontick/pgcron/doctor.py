"""The server's set-up: what is wrong with it, how to fix that, and the extension itself."""

from dataclasses import dataclass
from textwrap import indent
from typing import Literal

from ontick.errors import CronError
from ontick.pgcron.database import Database
from ontick.pgcron.quoting import identifier
from ontick.pgcron.schedules import parse_version

_UTC = {"gmt", "utc", "etc/utc", "etc/gmt"}


@dataclass(frozen=True)
class Check:
    """One finding. Jobs cannot run as written while any has failed."""

    name: str
    status: Literal["ok", "warning", "unknown", "failed"]
    detail: str
    fix: str | None = None

    def __str__(self) -> str:
        line = f"{self.status:<9}{self.name:<13}{self.detail}"
        return f"{line}\n{indent(self.fix, ' ' * 22)}" if self.fix else line


@dataclass(frozen=True)
class Server:
    """What any role can learn without risking an error. Settings that it may not read are None."""

    database: str
    role: str
    major: int
    can_log_in: bool
    available: str | None
    installed: str | None
    can_use: bool | None
    launcher_database: str | None
    preload: str | None
    cron_database: str | None
    time_zone: str | None
    launching: str | None


def _setting(name: str, default: str) -> str:
    readable = "pg_has_role('pg_read_all_settings', 'USAGE')"
    value = f"coalesce(current_setting('{name}', true), '{default}')"
    return f"CASE WHEN {readable} THEN {value} END AS {identifier(name)}"


# Every role may see a process's name and database, which stands in for the settings that are hidden.
_SURVEY = f"""
SELECT current_database(), current_user, current_setting('server_version_num')::int / 10000,
    (SELECT rolcanlogin FROM pg_roles WHERE rolname = current_user),
    (SELECT default_version FROM pg_available_extensions WHERE name = 'pg_cron'),
    (SELECT extversion FROM pg_extension WHERE extname = 'pg_cron'),
    (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = 'cron'),
    (SELECT min(datname::text) FROM pg_stat_activity WHERE application_name = 'pg_cron scheduler'),
    {_setting("shared_preload_libraries", "")}, {_setting("cron.database_name", "postgres")},
    {_setting("cron.timezone", "GMT")}, {_setting("cron.launch_active_jobs", "on")}
"""


def examine(database: Database) -> list[Check]:
    server = _survey(database)
    checks = diagnose(server)
    if server.installed and server.can_use and parse_version(server.installed) >= (1, 3):
        checks.append(_last_run(database, server))
    return checks


def diagnose(server: Server) -> list[Check]:
    return [check(server) for check in (_package, _preload, _database, _extension, _grants, _version, _zone)]


def enable(database: Database) -> bool:
    server = _survey(database)
    if server.installed:
        return False
    if faults := [
        check for rule in (_package, _preload, _database) if (check := rule(server)).status == "failed"
    ]:
        raise CronError("\n".join(["the server is not ready for pg_cron:", *map(str, faults)]))
    database.execute("CREATE EXTENSION IF NOT EXISTS pg_cron")
    return True


def disable(database: Database, *, force: bool) -> bool:
    if not _survey(database).installed:
        return False
    if not force and (count := database.execute("SELECT count(*) FROM cron.job")[0][0]):
        raise CronError(
            f"dropping pg_cron would delete every role's jobs ({count} now) and their history;"
            " dump them first, then pass force=True (--force)"
        )
    database.execute("DROP EXTENSION IF EXISTS pg_cron")
    return True


def _survey(database: Database) -> Server:
    if not database.is_postgres:
        raise CronError(
            "pg_cron needs PostgreSQL; elsewhere, run the definitions with local_job or `ontick run`"
        )
    return Server(*database.execute(_SURVEY)[0])


def _configure(setting: str, value: str) -> str:
    quoted = value.replace("\\", "\\\\").replace("'", "''")
    return f"In postgresql.conf, set this and restart the server:\n  {setting} = '{quoted}'"


def _as_superuser(sql: str) -> str:
    return f"As a superuser, run:\n  {sql};"


def _package(server: Server) -> Check:
    if server.available:
        return Check("package", "ok", f"pg_cron {server.available} is on the server")
    fix = f"Install it; on Debian and Ubuntu:\n  apt-get install postgresql-{server.major}-cron"
    return Check("package", "failed", "pg_cron is not on the server", fix)


def _preload(server: Server) -> Check:
    if server.launching == "off":
        fix = _configure("cron.launch_active_jobs", "on")
        return Check("preload", "failed", "pg_cron has been told to start no jobs", fix)
    if server.launcher_database or "pg_cron" in (server.preload or ""):
        return Check("preload", "ok", "pg_cron is loaded")
    if server.preload is None:
        fix = "In postgresql.conf, add pg_cron to shared_preload_libraries and restart the server."
        return Check("preload", "failed", "pg_cron's scheduler is not running", fix)
    libraries = f"{server.preload}, pg_cron" if server.preload else "pg_cron"
    return Check(
        "preload", "failed", "pg_cron is not loaded", _configure("shared_preload_libraries", libraries)
    )


def _database(server: Server) -> Check:
    home = server.cron_database or server.launcher_database
    fix = _configure("cron.database_name", server.database)
    if home is None:  # so the server is due a restart for the preload, and one may serve for both
        return Check("database", "unknown", f"{server.role} may not read cron.database_name", fix)
    if home == server.database:
        return Check("database", "ok", f"cron.database_name is {home}")
    detail = f"cron.database_name is {home}, but this database is {server.database}"
    return Check("database", "failed", detail, fix)


def _extension(server: Server) -> Check:
    if server.installed:
        return Check("extension", "ok", f"created in {server.database}")
    fix = _as_superuser("CREATE EXTENSION pg_cron")
    return Check("extension", "failed", f"not created in {server.database}", fix)


def _grants(server: Server) -> Check:
    role = identifier(server.role)
    if not server.can_log_in:
        fix = _as_superuser(f"ALTER ROLE {role} LOGIN")
        return Check("grants", "failed", f"{server.role} may not log in, so its jobs cannot connect", fix)
    if not server.installed:
        return Check("grants", "unknown", "needs the extension")
    if server.can_use:
        return Check("grants", "ok", f"{server.role} may schedule jobs")
    fix = _as_superuser(f"GRANT USAGE ON SCHEMA cron TO {role}")
    return Check("grants", "failed", f"{server.role} may not use the schema cron", fix)


def _version(server: Server) -> Check:
    if not server.installed:
        return Check("version", "unknown", "needs the extension")
    version = parse_version(server.installed)
    features = {(1, 3): "named jobs", (1, 5): "'N seconds', long names, cron.timezone", (1, 6): "'$'"}
    lacks = ", ".join(feature for since, feature in features.items() if version < since)
    detail = f"{server.installed}, which lacks {lacks}" if lacks else server.installed
    update = _as_superuser("ALTER EXTENSION pg_cron UPDATE")
    if version < (1, 3):
        return Check("version", "failed", detail, f"Install pg_cron 1.3 or later. {update}")
    if server.available and version < parse_version(server.available):
        return Check("version", "warning", f"{detail}; {server.available} is available", update)
    return Check("version", "ok", detail)


def _zone(server: Server) -> Check:
    zone, version = server.time_zone, server.available or server.installed  # the library keeps the time
    ignored = version is not None and parse_version(version) < (1, 5)
    if zone is None and not ignored:
        fix = _as_superuser(f"GRANT pg_read_all_settings TO {identifier(server.role)}")
        return Check("time zone", "unknown", f"{server.role} may not read cron.timezone", fix)
    if zone is None or zone.lower() in _UTC:
        return Check("time zone", "ok", "schedules are in UTC")
    if ignored:
        fix = "Upgrade pg_cron to 1.5, or remove cron.timezone and write schedules in UTC."
        return Check(
            "time zone", "failed", f"cron.timezone is {zone}, but {version} ignores it and uses UTC", fix
        )
    detail = f"schedules are in {zone}; if its clocks change, pg_cron skips or repeats runs"
    return Check("time zone", "warning", detail, _configure("cron.timezone", "UTC"))


def _last_run(database: Database, server: Server) -> Check:
    rows = database.execute(
        "SELECT return_message FROM cron.job_run_details"
        " WHERE username = current_user AND status IN ('succeeded', 'failed') ORDER BY runid DESC LIMIT 1"
    )
    if not rows:
        return Check("connection", "unknown", "no job has run yet")
    if rows[0][0] != "connection failed":
        return Check("connection", "ok", "the last run reached the database")
    fix = (
        f"Let {server.role} connect to cron.host unprompted (pg_hba.conf, or the server's .pgpass). Or:\n"
        + _configure("cron.use_background_workers", "on")
    )
    return Check("connection", "failed", "the last run could not connect", fix)
