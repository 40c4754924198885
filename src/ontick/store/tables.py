"""The store's tables. Times are microseconds since the epoch."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, Table, Text, false

metadata = MetaData()

_ID = BigInteger().with_variant(Integer, "sqlite")
_KEY = Text().with_variant(Text(collation="C"), "postgresql")  # compared as bytes, which is much faster

schema = Table("ontick_schema", metadata, Column("version", Integer, nullable=False))

# A tick is handed out by moving `next_due` past it under the row's lock. That it ran is not remembered
# anywhere else, so nothing that is done to history can make it run again.
jobs = Table(
    "ontick_jobs",
    metadata,
    Column("name", _KEY, primary_key=True),
    Column("need", _KEY, nullable=False),  # what a process must be able to do to run it; see needs.py
    Column("queue", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("timing", Text, nullable=False),  # JSON: the schedule, its zone and the run policy
    Column("config", Text),  # JSON: the JobConfig; NULL for a job declared in code
    Column("paused", Boolean, nullable=False),
    Column("next_due", BigInteger),  # NULL while paused, and when no tick is left
    Column("last_due", BigInteger),
    Index("ontick_jobs_due", "next_due", "priority"),
)

# The ticks that are waiting or running. A retry keeps its row, and so its place among those of its job.
claims = Table(
    "ontick_claims",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("job", _KEY, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("scheduled_at", BigInteger, nullable=False),
    Column("run_at", BigInteger, nullable=False),  # from when it may be taken; never set to a past time
    Column("late", Boolean, nullable=False, server_default=false()),
    Column("in_turn", Boolean, nullable=False, server_default=false()),  # waits for its job's earlier rows
    Column("attempt", Integer, nullable=False, server_default="1"),
    Column("crashes", Integer, nullable=False, server_default="0"),
    Column("process", _KEY),  # NULL while it waits
    Column("claimed_at", BigInteger),
    Column("again", Boolean),  # set when its outcome is in history though the tick is still going
    Index("ontick_claims_job", "job", "id"),
    # No index names `process`, and pages have room, so that PostgreSQL can take a claim within its page.
    Index("ontick_claims_urgency", "priority", "run_at", "id"),
    postgresql_with={"fillfactor": 45},
    sqlite_autoincrement=True,
)

runs = Table(
    "ontick_runs",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("job", _KEY, nullable=False),
    Column("scheduled_at", BigInteger, nullable=False),
    Column("last_scheduled_at", BigInteger, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("started_at", BigInteger),
    Column("finished_at", BigInteger, nullable=False),
    Column("host", Text, nullable=False),
    Column("error", Text),
    Column("result", Text),  # JSON
    Index("ontick_runs_job", "job", "id"),
)

# One lease covers all of a process's claims, so renewing costs the same for one tick or a thousand.
processes = Table(
    "ontick_processes",
    metadata,
    Column("id", _KEY, primary_key=True),
    Column("host", Text, nullable=False),
    Column("queues", Text, nullable=False),  # JSON: a list, or null for all
    Column("since", BigInteger, nullable=False),  # it has been in touch with the database from then
    Column("seen_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
)

abilities = Table(
    "ontick_abilities",
    metadata,
    Column("need", _KEY, primary_key=True),
    Column("process", _KEY, primary_key=True),
    Column("since", BigInteger, nullable=False),
)
