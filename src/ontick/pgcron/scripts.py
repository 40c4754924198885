"""SQL to be run later: dumps, and migrations that are printed instead of applied."""

from ontick.pgcron import messages
from ontick.pgcron.adapter import CANNOT_LOG_IN, Job, own_jobs
from ontick.pgcron.change import Change
from ontick.pgcron.definition import Definition
from ontick.pgcron.files import DIRECTORY, StrPath
from ontick.pgcron.quoting import dollar_quoted, literal


def schedule_call(job: Job | Definition) -> str:
    name = [] if job.name is None else [literal(job.name)]
    arguments = ",\n    ".join([*name, literal(job.schedule), dollar_quoted(job.command)])
    return f"cron.schedule(\n    {arguments}\n)"


def dump(jobs: list[Job]) -> str:
    statements = []
    for job in jobs:
        settings = [] if job.active else ["active := false"]
        if job.database is not None:
            settings.append(f"database := {literal(job.database)}")
        call = schedule_call(job)
        if settings:  # schedule_in_database would ignore both for a job that exists, and needs a name
            call = f"cron.alter_job({call}, {', '.join(settings)})"
        statements.append(f"SELECT {call};\n")
    return "\n".join(statements)


def migration(
    change: Change,
    dialect: str,
    directory: StrPath = DIRECTORY,
    required: bool = False,
    adapter: object = None,
) -> str:
    """One statement that makes the change, and leaves to the server the checks that only it can make.

    The options are `PgCron`'s. With no server to ask, the adapter has no part.
    """
    definition = change.load(directory)
    if dialect != "postgresql":
        messages.report_absent(str(change), required=required)
        return f"-- {change} does nothing, as pg_cron needs PostgreSQL"
    job = own_jobs(change.name)

    def report(level: str, condition: str, message: str) -> str:
        return f"IF {condition} THEN\n    RAISE {level} USING MESSAGE = {literal(message)};\nEND IF;"

    def about_job(level: str, condition: str, template: str) -> str:
        return report(level, condition, template.format(name=change.name))

    steps = [
        "SELECT regexp_split_to_array(extversion, '[.-]')::int[] INTO installed\n"
        "FROM pg_extension WHERE extname = 'pg_cron';",
        report(
            "EXCEPTION" if required else "WARNING",
            "installed IS NULL",
            f"{change} did nothing: {messages.ABSENT}",
        ),
        "IF installed IS NULL THEN RETURN; END IF;",
    ]
    if definition is None:
        steps += [
            f"PERFORM cron.unschedule(jobid) {job};",
            about_job("WARNING", "NOT FOUND", messages.NOTHING_TO_DROP),
        ]
    else:
        for need in definition.requirements():
            steps.append(report("EXCEPTION", f"installed < ARRAY{list(need.version)}", f"{change}: {need}"))
        if change.action == "update":
            steps.append(about_job("EXCEPTION", f"NOT EXISTS (SELECT {job})", messages.NOT_SCHEDULED))
        steps += [
            report("EXCEPTION", f"EXISTS (SELECT {CANNOT_LOG_IN})", messages.NO_LOGIN),
            about_job(
                "EXCEPTION", f"EXISTS (SELECT {job} AND database <> current_database())", messages.ELSEWHERE
            ),
            about_job("WARNING", f"EXISTS (SELECT {job} AND NOT active)", messages.STILL_INACTIVE),
            f"PERFORM {schedule_call(definition)};",
        ]
    body = "\n".join(["", "DECLARE installed int[];", "BEGIN", *steps, "END", ""])
    return f"DO {dollar_quoted(body, 'ontick')};"
