"""From format 2 (ontick 0.2) to format 3. No process of an older release is alive.

The tables that change are set aside and made anew, so that an upgraded store is just like a new one. Only on
PostgreSQL is history, which may be large, altered in place.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ontick.store.db.sql import Transaction, chunks
from ontick.store.schema import format_3
from ontick.store.schema.old_json import modern_timing, read_object, with_small_minutes, write_object

_AT_ONCE = 10_000
_SQL_COMMENT_OR_TEXT = re.compile(r"""--[^\r\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|(\$\w*\$).*?\1""", re.DOTALL)
_SQL_WINDOW = re.compile(r"(?:%\(|[$:@])previous_scheduled_at\b")
_NEW_IN_HISTORY = """
ALTER TABLE {runs} ADD COLUMN key text;
ALTER TABLE {runs} ADD COLUMN meta text;
ALTER TABLE {runs} ADD COLUMN original bigint
"""


def upgrade(tx: Transaction) -> None:
    # These hold only what belongs to live processes. The last three are format 1's.
    for table in ("schema", "workers", "declarations", "processes", "abilities", "claims"):
        tx.run(f"DROP TABLE IF EXISTS {{{table}}}")
    rebuilt = ["jobs", "queue", "tasks", "failures"]
    if tx.is_postgres:
        tx.run("DROP FUNCTION IF EXISTS {index refuse}()")
        format_3.run_script(tx, _NEW_IN_HISTORY)
        _set_aside(tx, rebuilt)
        format_3.create(tx, besides=("runs", "retention", "notes"))
    else:
        rebuilt.append("runs")
        _set_aside(tx, rebuilt)
        format_3.create(tx, besides=("retention", "notes"))
        tx.run("INSERT INTO {runs} SELECT *, NULL, NULL, NULL FROM {old_runs}")
    _copy_jobs(tx)
    _copy_tasks(tx)
    _copy_failures(tx)
    _record_cancelled_runs(tx)
    _copy_runs_in_progress(tx)
    for table in ("queue", "runs"):
        _modernise_timings(tx, table)
    _write_minutes_small(tx, "jobs", "timing", "config")
    _write_minutes_small(tx, "queue", "timing", "config")
    _write_minutes_small(tx, "runs", "timing")
    for table in rebuilt:
        tx.run(f"DROP TABLE {{old_{table}}}")


def _set_aside(tx: Transaction, tables: list[str]) -> None:
    """They are copied, since a table that is renamed keeps the names of its indexes and sequences."""
    kind = "UNLOGGED TABLE" if tx.is_postgres else "TABLE"  # An unlogged one is in no publication.
    for table in tables:
        tx.run(f"CREATE {kind} {{old_{table}}} AS SELECT * FROM {{{table}}}")
        tx.run(f"DROP TABLE {{{table}}}")
    tx.run("CREATE INDEX {name old_jobs_name} ON {old_jobs} (name)")
    tx.run("CREATE INDEX {name old_queue_id} ON {old_queue} (id)")


# Jobs and tasks.


def _copy_jobs(tx: Transaction) -> None:
    statement = """
        INSERT INTO {jobs} (
            name, folded, task, queue, timing,
            need, priority, config, paused, next_due, last_due, history_from
        )
        SELECT r.*, j.need, j.priority, j.config, j.paused, j.next_due, j.last_due, 0
        FROM {rows name:text folded:text task:text queue:text timing:text}
        CROSS JOIN {old_jobs} AS j WHERE j.name = r.name
    """
    for page in _pages(tx, "SELECT name, need, queue, timing, config FROM {old_jobs} WHERE true", "name", ""):
        tx.run(statement, rows=[_converted_job(*row) for row in page])


def _converted_job(
    name: str, need: str, queue: str | None, timing: str, config: str | None
) -> tuple[Any, ...]:
    timing = modern_timing(timing)
    options = read_object(timing)
    kind, _, rest = need.partition(":")
    task = None
    if kind.endswith("task"):
        task = rest
        if "queue" not in options:
            queue = None
    if options and _skips_no_tick(read_object(config)):
        timing = write_object(options | {"missed": "run_all", "skips_none": True})
    return name, name.casefold(), task, queue, timing


def _skips_no_tick(config: dict[str, Any]) -> bool:
    """That is now the default for SQL or a command that works on the time since the last tick."""
    if "missed" in config or "threshold" in config:
        return False
    tick = config.get("on_tick")
    if not (isinstance(tick, dict) and "sql" in tick):
        return "ONTICK_PREVIOUS_SCHEDULED_AT" in json.dumps(tick).upper()
    params = tick.get("params")
    if isinstance(params, dict) and "previous_scheduled_at" in params:
        return False
    return _SQL_WINDOW.search(_SQL_COMMENT_OR_TEXT.sub(" ", str(tick["sql"]))) is not None


def _copy_tasks(tx: Transaction) -> None:
    rows = [
        (name, options, read_object(options).get("queue", "default"))
        for name, options in tx.all("SELECT name, options FROM {old_tasks}")
    ]
    statement = """
        INSERT INTO {tasks} (name, options, queue) SELECT * FROM {rows name:text options:text queue:text}
    """
    tx.run(statement, rows=rows)


def _copy_failures(tx: Transaction) -> None:
    statement = """
        INSERT INTO {failures} (since, latest, given_up, rerun, is_task, job, error)
        SELECT since, since, 1, 0, NOT EXISTS (SELECT 1 FROM {jobs} WHERE name = f.job), job, error
        FROM {old_failures} AS f
    """
    tx.run(statement)


def _modernise_timings(tx: Transaction, table: str) -> None:
    found = f"SELECT id, timing FROM {{{table}}} WHERE timing LIKE '%\"zone_given\"%'"
    statement = f"""
        UPDATE {{{table}}} AS t SET timing = r.timing FROM {{rows id:bigint timing:text}} WHERE t.id = r.id
    """
    for page in _pages(tx, found, "id", 0):
        tx.run(statement, rows=[(id, modern_timing(timing)) for id, timing in page])


def _write_minutes_small(tx: Transaction, table: str, *columns: str) -> None:
    """Many rows share each text, so the few that change are found first."""
    for column in columns:
        texts = tx.column(
            f"SELECT DISTINCT {column} FROM {{{table}}} WHERE replace({column}, 'M', '') <> {column}"
        )
        rewritten = {text: with_small_minutes(text) for text in texts}
        changes = [(old, new) for old, new in rewritten.items() if new != old]
        statement = f"""
            UPDATE {{{table}}} AS t SET {column} = r.becomes FROM {{rows was:text becomes:text}}
            WHERE t.{column} = r.was
        """
        for chunk in chunks(changes, _AT_ONCE):
            tx.run(statement, rows=chunk)


def _pages(tx: Transaction, select: str, key: str, before_first: object) -> Iterator[list[Any]]:
    """The rows of a SELECT that ends in a condition, a batch at a time. Its first column is `key`."""
    last = before_first
    while page := tx.all(f"{select} AND {key} > :last ORDER BY {key} LIMIT {_AT_ONCE}", last=last):
        yield page
        last = page[-1][0]


# Runs in progress.


class _Old(NamedTuple):
    """What decides the state of a run in format 2's queue."""

    id: int
    job: str
    reason: str
    lane: str  # the priority, queue, need, group and limit, with tabs between
    turn: str | None  # "job:NAME" or "lock:NAME"
    key: str | None
    attempt: int
    is_held: bool
    is_ready: bool
    is_recorded: bool  # Its final outcome is in history.
    overlaps: bool  # Its job has wait_for_completion=False.
    has_known_task: bool


@dataclass(slots=True)
class _New:
    old: _Old
    state: str
    series: str | None = None
    lock: str | None = None
    leads: bool = False


# A recorded run is left out unless it was given up after a crash, when its `error_handler` is owed a call.
# Any other was waiting for a tick to stop, which it did with its process.
_IN_PROGRESS = """
    SELECT id, job, reason, lane, turn, key, attempt, process IS NOT NULL,
        stage = 0 AND run_at <= {clock} AND NOT (paused AND attempt > 1),
        recorded, timing LIKE '%"wait_for_completion"_false%',
        EXISTS (SELECT 1 FROM {tasks} WHERE name = q.job)
    FROM {old_queue} AS q
    WHERE CASE
        WHEN recorded
        THEN (SELECT outcome FROM {runs} WHERE run = q.id ORDER BY id DESC LIMIT 1) = 'abandoned'
        ELSE process IS NOT NULL OR cancel IS NULL
    END
    ORDER BY reason = 'backfill', run_at, id
"""


def _record_cancelled_runs(tx: Transaction) -> None:
    """A waiting run that is marked as cancelled had only to be moved to history."""
    statement = """
        INSERT INTO {runs} (
            run, job, reason, scheduled_at, last_scheduled_at, attempt, timing, payload,
            outcome, finished_at, host
        )
        SELECT id, job, reason, scheduled_at, scheduled_at, attempt, timing, payload, 'cancelled', {clock}, ''
        FROM {old_queue} WHERE cancel IS NOT NULL AND process IS NULL AND NOT recorded ORDER BY id
    """
    tx.run(statement)


def _copy_runs_in_progress(tx: Transaction) -> None:
    runs = [_converted_run(_Old(*row)) for row in tx.all(_IN_PROGRESS)]
    _give_out_series_and_locks(runs)
    statement = """
        INSERT INTO {queue} (
            id, state, lane, priority, series, lock, leads_since, process, cancel, key, size,
            scheduled_at, run_at, since, claimed_at, attempt, failures, crashes, late,
            job, reason, timing, config, payload, output
        )
        SELECT r.id, r.state, r.lane, r.priority, r.series, r.lock,
            CASE WHEN r.leads THEN q.run_at END,
            CASE WHEN r.state = 'running' THEN q.process END,
            CASE WHEN r.state = 'running' THEN q.cancel END,
            CASE WHEN q.reason = 'enqueue' AND r.series IS NOT NULL THEN q.key END,
            coalesce(length(q.payload), 0) + coalesce(length(q.config), 0),
            q.scheduled_at, q.run_at, q.run_at, q.claimed_at, q.attempt, q.failures, q.crashes, q.late,
            q.job, q.reason, q.timing, q.config, q.payload, q.output
        FROM {rows id:bigint state:text lane:text priority:integer series:text lock:text leads:boolean}
        CROSS JOIN {old_queue} AS q WHERE q.id = r.id
    """
    for chunk in chunks(runs, _AT_ONCE):
        rows = [
            (run.old.id, run.state, *_lane_and_priority(run), run.series, run.lock, run.leads)
            for run in chunk
        ]
        tx.run(statement, rows=rows)


def _converted_run(old: _Old) -> _New:
    """A run that was held stays running, and is recovered as any dead process's is."""
    if old.is_recorded:
        return _New(old, "notifying")
    lock = None
    if old.turn and old.turn.startswith("lock:"):
        lock = old.turn.removeprefix("lock:")
    series = _series_of(old, has_lock=lock is not None)
    if old.is_held:
        return _New(old, "running", series, lock)
    if old.reason == "enqueue" and old.attempt == 1 and not old.has_known_task:
        return _New(old, "unrouted", series)
    if old.is_ready:
        return _New(old, "ready", series, lock)
    # The first process to start takes it on, through its job's pause, its series and its lock.
    return _New(old, "scheduled", series, lock)


def _series_of(old: _Old, *, has_lock: bool) -> str | None:
    if old.reason == "enqueue":
        if old.key is None:
            return None
        return f"{old.job}\t{old.key}"
    if old.turn is None:
        return None
    # In format 2, a lock also did the work of keeping a job's runs apart.
    if has_lock and old.overlaps and old.reason != "backfill":
        return None
    return old.job


def _give_out_series_and_locks(runs: list[_New]) -> None:
    """Format 3 insists that one run leads a series and one holds a lock. Format 2 could have more."""
    led: set[str | None] = set()
    locked: set[str | None] = set()

    def admit(run: _New) -> None:
        if run.series is not None:
            run.leads = True
            led.add(run.series)
        if run.lock is not None and run.state != "scheduled":
            locked.add(run.lock)

    for run in runs:
        if run.state == "running":
            if run.series in led:
                run.series = None
            if run.lock in locked:
                run.lock = None
            admit(run)
    for run in runs:
        if run.state == "ready":
            if run.series in led or run.lock in locked:
                run.state = "scheduled"
            else:
                admit(run)
    for run in runs:
        if run.state == "scheduled" and run.old.attempt > 1 and run.series not in led:
            admit(run)


def _lane_and_priority(run: _New) -> tuple[str, int]:
    """Format 3's lane has the queue, need, group, limit, kind of run, whether it locks, and host."""
    priority, queue, need, group, limit = run.old.lane.split("\t")
    if run.state == "unrouted":
        queue, need, group, limit = "", f"task:{run.old.job}", "", "0"
    kind = "task" if run.old.reason == "enqueue" else "job"
    locking = "" if run.lock is None else "lock"
    return "\t".join([queue, need, group, limit, kind, locking, ""]), int(priority)
