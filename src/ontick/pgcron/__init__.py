"""pg_cron jobs under version control.

The migration operations are in `ontick.pgcron.alembic` and `ontick.pgcron.django`.
"""

from ontick.pgcron.adapter import Adapter, PostgresAdapter
from ontick.pgcron.change import Change
from ontick.pgcron.definition import Definition, parse_definition
from ontick.pgcron.doctor import Check
from ontick.pgcron.drift import Drift
from ontick.pgcron.files import latest_definitions, read_definition
from ontick.pgcron.generator import generate
from ontick.pgcron.importer import Imported, import_jobs, import_sql
from ontick.pgcron.local import local_job
from ontick.pgcron.manager import PgCron
from ontick.pgcron.records import Job, JobRun

__all__ = [
    "Adapter",
    "Change",
    "Check",
    "Definition",
    "Drift",
    "Imported",
    "Job",
    "JobRun",
    "PgCron",
    "PostgresAdapter",
    "generate",
    "import_jobs",
    "import_sql",
    "latest_definitions",
    "local_job",
    "parse_definition",
    "read_definition",
]
