"""A migration that is printed as SQL, to be run later, and not applied."""

from ontick.pgcron import calls, guards, messages
from ontick.pgcron.change import Change
from ontick.pgcron.files import DIRECTORY, StrPath
from ontick.pgcron.quoting import dollar_quoted, literal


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
    job = calls.own_jobs(change.name)
    absent = f"{change} did nothing: {messages.ABSENT}"
    steps = [
        "SELECT regexp_split_to_array(extversion, '[.-]')::int[] INTO installed\n"
        "FROM pg_extension WHERE extname = 'pg_cron';",
        _raise("EXCEPTION" if required else "WARNING", "installed IS NULL", absent),
        "IF installed IS NULL THEN RETURN; END IF;",
    ]
    if definition is None:
        steps += [
            f"PERFORM cron.unschedule(jobid) {job};",
            _raise("WARNING", "NOT FOUND", messages.NOTHING_TO_DROP.format(name=change.name)),
        ]
    else:
        for need in definition.requirements():
            steps.append(_raise("EXCEPTION", f"installed < ARRAY{list(need.version)}", f"{change}: {need}"))
        steps.append(
            f"FOR finding IN {guards.query([definition])} LOOP\n"
            "    IF finding.refuses THEN RAISE EXCEPTION USING MESSAGE = finding.message; END IF;\n"
            "    RAISE WARNING USING MESSAGE = finding.message;\n"
            "END LOOP;"
        )
        if change.action == "update":
            missing = messages.NOT_SCHEDULED.format(name=change.name)
            steps.append(_raise("EXCEPTION", f"NOT EXISTS (SELECT {job})", missing))
        steps.append(f"PERFORM {calls.schedule(definition)};")
    body = "\n".join(["", "DECLARE installed int[]; finding record;", "BEGIN", *steps, "END", ""])
    return f"DO {dollar_quoted(body, 'ontick')};"


def _raise(level: str, condition: str, message: str) -> str:
    return f"IF {condition} THEN\n    RAISE {level} USING MESSAGE = {literal(message)};\nEND IF;"
