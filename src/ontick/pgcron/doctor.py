"""The server's set-up: what is wrong with it, how to fix that, and the extension itself."""

from dataclasses import dataclass
from textwrap import indent
from typing import Literal

from ontick.errors import CronError
from ontick.pgcron.database import Database
from ontick.pgcron.definition import begins_transaction
from ontick.pgcron.quoting import identifier, literal
from ontick.pgcron.schedules import parse_version

_UTC = {"gmt", "utc", "etc/utc", "etc/gmt"}


@dataclass(frozen=True)
class Check:
    """One finding of `doctor`. `str()` gives it as it is printed.

    Attributes:
        name: What was checked.
        status: Jobs cannot run as written while any check has "failed".
        detail: What was found.
        fix: What to do about it.
    """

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
    background_workers: str | None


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
    {_setting("cron.timezone", "GMT")}, {_setting("cron.launch_active_jobs", "on")},
    {_setting("cron.use_background_workers", "off")}
"""


def examine(database: Database) -> list[Check]:
    """Every check: those of the set-up and, where jobs can be read, those of the jobs."""
    server = _survey(database)
    checks = diagnose(server)
    if server.installed and server.can_use and parse_version(server.installed) >= (1, 3):
        checks += [check(database, server) for check in (_doubles, _commands, _connection)]
    return checks


def diagnose(server: Server) -> list[Check]:
    """The checks of the set-up."""
    return [check(server) for check in (_package, _preload, _database, _extension, _grants, _version, _zone)]


def enable(database: Database) -> bool:
    """Create the extension if the server is ready for it, and say whether it was missing."""
    server = _survey(database)
    if server.installed:
        return False
    checks = [_package(server), _preload(server), _database(server)]
    faults = [check for check in checks if check.status == "failed"]
    if faults:
        raise CronError("\n".join(["the server is not ready for pg_cron:", *map(str, faults)]))
    database.execute("CREATE EXTENSION IF NOT EXISTS pg_cron")
    return True


def disable(database: Database, *, force: bool) -> bool:
    """Drop the extension, and say whether it was there."""
    if not _survey(database).installed:
        return False
    if not force:
        [(count,)] = database.execute("SELECT count(*) FROM cron.job")
        if count:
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
    if home is None:  # The server must be restarted for the preload anyway, so this can be set with it.
        return Check("database", "unknown", f"{server.role} may not read cron.database_name", fix)
    if home == server.database:
        return Check("database", "ok", f"cron.database_name is {home}")
    detail = f"cron.database_name is {home}, but this database is {server.database}"
    if server.launcher_database:
        fix = (
            f"pg_cron is running in {home}, and changing that setting stops every job kept there.\n"
            f"To keep them, connect to {home} and define jobs with cron.schedule_in_database.\n"
            f"Only if a superuser finds cron.job in {home} empty or missing, move pg_cron here.\n{fix}"
        )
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
    zone = server.time_zone
    version = server.available or server.installed  # The loaded library keeps time, and not the extension.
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


def _doubles(database: Database, server: Server) -> Check:
    rows = database.execute(
        "SELECT jobname::text, string_agg(username, ' and ' ORDER BY username) AS roles,"
        " count(DISTINCT command) < count(*) AS same_command"
        " FROM cron.job WHERE jobname IS NOT NULL GROUP BY jobname, database HAVING count(*) > 1 ORDER BY 1"
    )
    if rows:
        detail = "; ".join(f"{name!r} is a job of {roles}" for name, roles, _ in rows)
        fix = "Each copy runs. Connect as the role that should not have it, and run:\n" + "\n".join(
            f"  SELECT cron.unschedule({literal(name)});" for name, *_ in rows
        )
        runs_twice = any(same_command for *_, same_command in rows)
        return Check("doubles", "failed" if runs_twice else "warning", detail, fix)
    [(sees_only_own,)] = database.execute("SELECT row_security_active('cron.job')")
    if sees_only_own:
        return Check("doubles", "unknown", f"{server.role} sees only its own jobs; a superuser sees all")
    return Check("doubles", "ok", "no job belongs to two roles")


def _commands(database: Database, server: Server) -> Check:
    jobs = database.execute(
        "SELECT coalesce(jobname::text, jobid::text), command FROM cron.job WHERE active ORDER BY 1"
    )
    names = ", ".join(repr(name) for name, command in jobs if begins_transaction(command))
    if not names or server.background_workers == "off":
        return Check("commands", "ok", "none fails for beginning a transaction")
    fix = "Remove BEGIN, COMMIT and any SAVEPOINT: several statements are one transaction already."
    detail = f"background workers cannot begin a transaction, as in {names}"
    if server.background_workers is None:
        hidden = f"{server.role} may not read cron.use_background_workers"
        return Check("commands", "warning", f"{detail}, and {hidden}", fix)
    return Check("commands", "failed", detail, fix)


def _connection(database: Database, server: Server) -> Check:
    """Whether runs get as far as their command, going by each job's last run among the latest thousand."""
    runs = database.execute(
        "SELECT DISTINCT ON (jobid) runid, username, status, return_message, active FROM ("
        " SELECT * FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')"
        " AND return_message IS DISTINCT FROM 'server restarted' ORDER BY runid DESC LIMIT 1000"
        ") run LEFT JOIN (SELECT jobid, active FROM cron.job) job USING (jobid) ORDER BY jobid, runid DESC"
    )
    if not runs:
        return Check("connection", "unknown", "no job has run yet")
    for later_runs, (_, role, status, message, active) in enumerate(sorted(runs, reverse=True)):
        cause = (message or "").partition(";")[0]
        fix = _fix_for_start(cause, role)
        if status == "failed" and fix:
            if not later_runs:
                return Check("connection", "failed", f"the last run did not start: {cause}", fix)
            if active:
                return Check("connection", "warning", f"one job's last run did not start: {cause}", fix)
    return Check("connection", "ok", "the last run reached the database")


def _fix_for_start(cause: str, role: str) -> str | None:
    """What to do about one of the messages with which pg_cron gives up before it has sent the command."""
    use_workers = _configure("cron.use_background_workers", "on")
    match cause:
        case "connection failed":
            allow = f"Let {role} connect to cron.host unprompted (pg_hba.conf, or the server's .pgpass)."
            return f"{allow} Or:\n{use_workers}"
        case "job startup timeout":
            look = "A connection to cron.host took over 10 seconds. Check that host, and the server's load."
            return f"{look} Or:\n{use_workers}"
        case "could not start background process":
            return (
                "No worker was free. In postgresql.conf, raise max_worker_processes to cover\n"
                "cron.max_running_jobs, parallel queries and other extensions, and restart the server."
            )
        case "unable to create a DSM segment":
            return "Shared memory segments ran out. Lower cron.max_running_jobs, and restart the server."
    return None
