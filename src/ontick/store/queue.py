"""The table of runs in progress. Only this file writes it, with changes of state that the model allows.

Whoever changes a row has locked it first. Times are microseconds. The conditions named below are those of
partial indexes, which a query must repeat word for word to use them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from ontick.model.runs import HOLDS_LOCK, Cancel, RunState, Tally, check_change
from ontick.store import ids
from ontick.store.change import Change
from ontick.store.db.sql import Query, Transaction

IS_READY = "process IS NULL AND (state = 'ready' OR state = 'notifying')"
IS_UNSERVED = "(state = 'unrouted' OR state = 'unserved')"
HAS_LOCK = "lock IS NOT NULL AND (state = 'ready' OR state = 'running' OR state = 'lingering')"
_HAS_KEY = "key IS NOT NULL AND claimed_at IS NULL AND NOT is_sealed"
OF_A_JOB = "reason <> 'enqueue'"
# A condition that rules out NULL would let PostgreSQL read the whole index of held runs.
IS_MINE = "coalesce(process, '') = :me"
_GATE_ORDER = "reason = 'backfill', run_at, id"  # This is `order_at_gate`.

MOST_BYTES = 16_000_000  # A batch of payloads ends once it is this large.
_ENQUEUED_AT_ONCE = 20_000


class Row(NamedTuple):
    """A run in progress, without its payload and its other long texts."""

    id: int
    state: RunState
    job: str  # For an enqueued run, this is its task.
    reason: str
    lane: str
    series: str | None
    lock: str | None
    priority: int
    scheduled_at: int
    run_at: int  # From this time it may start. It is also its place in every line.
    since: int  # At this time it entered its state.
    leads_since: int | None  # It is None unless it leads its series.
    claimed_at: int | None
    attempt: int
    failures: int
    crashes: int
    postponements: int
    process: str | None
    cancel: Cancel | None
    timing: str

    @property
    def tally(self) -> Tally:
        return Tally(self.failures, self.crashes, self.postponements)

    def in_state(self, state: RunState, now: int) -> "Row":
        if state == self.state:
            return self
        return self._replace(state=check_change(self.state, state), since=now)


class NewRun(NamedTuple):
    """A run on its way into the queue."""

    job: str
    state: RunState
    reason: str
    lane: str
    series: str | None
    lock: str | None
    priority: int
    scheduled_at: int
    run_at: int
    leads_since: int | None
    late: bool
    timing: str
    config: str | None
    payload: str | None
    size: int
    meta: str | None = None
    key: str | None = None
    original: int | None = None


class Enqueuing(NamedTuple):
    """What the runs of one call to `enqueue` have in common. The database's clock supplies their time."""

    job: str
    state: RunState
    lane: str
    series: str | None
    lock: str | None
    priority: int
    at: int | None
    delay: int
    timing: str
    key: str | None
    meta: str | None


class Head(NamedTuple):
    """The first run of a lane."""

    priority: int
    run_at: int
    id: int
    lane: str


class Candidate(NamedTuple):
    """A ready run that this transaction has locked, and may claim."""

    priority: int
    run_at: int
    id: int
    lane: str
    since: int
    size: int


class Claim(NamedTuple):
    """All that a process needs to know of a run that it has taken."""

    priority: int
    run_at: int
    id: int
    state: RunState
    job: str
    reason: str
    lane: str
    series: str | None
    lock: str | None
    scheduled_at: int
    attempt: int
    failures: int
    crashes: int
    postponements: int
    late: bool
    size: int
    original: int | None
    timing: str
    config: str | None
    payload: str | None
    meta: str | None


class Leaving(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def series(self) -> str | None: ...

    @property
    def lock(self) -> str | None: ...


SELECT = f"SELECT {', '.join(Row._fields)} FROM {{queue}} AS q"
_KEY_IS_TAKEN = f"ON CONFLICT (series) WHERE {_HAS_KEY} DO NOTHING"


def rows(found: Iterable[Sequence[object]]) -> list[Row]:
    return list(map(Row._make, found))


def size_of(*texts: str | None) -> int:
    return sum(len(text) for text in texts if text)


# Adding.


def add(change: Change, new: Sequence[NewRun]) -> list[tuple[int, int | None]]:
    """Returns the id and the original of each, in order. One whose key has just been taken is left out."""
    if not new:
        return []
    statement = f"""
        INSERT INTO {{queue}} ({", ".join(NewRun._fields)}, since)
        SELECT r.*, {{now}}
        FROM {{rows job:text state:text reason:text lane:text series:text lock:text priority:integer
            scheduled_at:bigint run_at:bigint leads_since:bigint late:boolean timing:text config:text
            payload:text size:integer meta:text key:text original:bigint}}
        WHERE true {_KEY_IS_TAKEN if any(run.key for run in new) else ""}
        RETURNING id, original, state
    """
    ids.reserve(change.tx, "queue", len(new))
    added = change.tx.all(statement, rows=new)
    change.has_moved_runs = True
    change.readied.update(id for id, _, state in added if state == "ready")
    for run in new:
        _note_arrival(change, run)
    return [(id, original) for id, original, _ in added]


def enqueue(tx: Transaction, runs: Enqueuing, payloads: Sequence[str | None]) -> list[tuple[int, int, int]]:
    """Add runs of a task. Returns the id, the time and the present time for each; none if the key is taken.

    It locks no row that a scheduler wants, so the caller's transaction may stay open.
    """
    statement = f"""
        INSERT INTO {{queue}} (
            job, state, reason, lane, series, lock, priority, scheduled_at, run_at, since,
            timing, key, meta, payload, size
        )
        SELECT :job, :state, 'enqueue', :lane, :series, :lock, :priority, t.at, t.at, {{now}},
            :timing, :key, :meta, r.payload, coalesce(length(r.payload), 0) + CAST(:size AS integer)
        FROM (
            SELECT CASE WHEN CAST(:at AS bigint) > {{now}} THEN CAST(:at AS bigint)
                ELSE {{now}} + CAST(:delay AS bigint) END AS at, {{notify}} LIMIT 1
        ) AS t, {{rows payload:text}}
        WHERE true {"" if runs.key is None else _KEY_IS_TAKEN}
        RETURNING id, run_at, since
    """
    ids.reserve(tx, "queue", len(payloads))
    added = []
    meta_size = size_of(runs.meta)
    for batch in _batches(payloads):
        added += tx.all(statement, rows=batch, size=meta_size, **runs._asdict())
    return added


def _batches(payloads: Sequence[str | None]) -> Iterable[list[tuple[str | None]]]:
    batch: list[tuple[str | None]] = []
    size = 0
    for payload in payloads:
        batch.append((payload,))
        size += len(payload or "")
        if size > MOST_BYTES or len(batch) == _ENQUEUED_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


# Changing.


def save(change: Change, moves: Sequence[tuple[Row, Row]]) -> None:
    """Write rows that the model has changed. Each comes as it was, and as it is to be."""
    changed = []
    for old, new in moves:
        if new == old:
            continue
        check_change(old.state, new.state)
        changed.append(new)
        if old.lock is not None and old.state in HOLDS_LOCK and new.state not in HOLDS_LOCK:
            change.opened_locks.add(old.lock)
        if old.series is not None and old.leads_since is not None and new.leads_since is None:
            change.opened_series.add(old.series)
        if new.state in ("ready", "notifying"):
            change.readied.add(new.id)
        _note_arrival(change, new)
    fixed = ("id", "job", "reason", "claimed_at", "timing")
    assignments = ", ".join(f"{name} = r.{name}" for name in Row._fields if name not in fixed)
    statement = f"""
        UPDATE {{queue}} AS q SET {assignments},
            output = CASE WHEN r.process IS NOT NULL THEN q.output END,
            late = q.late AND r.state <> 'notifying'
        FROM {{rows id:bigint state:text job:text reason:text lane:text series:text lock:text priority:integer
            scheduled_at:bigint run_at:bigint since:bigint leads_since:bigint claimed_at:bigint
            attempt:integer failures:integer crashes:integer postponements:integer process:text cancel:text
            timing:text}}
        WHERE q.id {{is r.id}}
    """
    change.tx.run(statement, rows=changed)
    change.has_moved_runs |= bool(changed)


def replace_contents(tx: Transaction, id: int, payload: str | None, meta: str | None) -> None:
    statement = "UPDATE {queue} SET payload = :payload, meta = :meta, size = :size WHERE id = :id"
    tx.run(statement, id=id, payload=payload, meta=meta, size=size_of(payload, meta))


def save_output(tx: Transaction, me: str, outputs: Mapping[int, str | None]) -> None:
    """Let other hosts see what ticks have written so far. A row that is locked is passed over."""
    statement = f"""
        UPDATE {{queue}} AS q SET output = r.output FROM {{rows id:bigint output:text}}
        WHERE q.id {{any}} (SELECT id FROM {{queue}} WHERE id = r.id AND {IS_MINE} {{skip_locked}}) {{end}}
    """
    tx.run(statement, rows=list(outputs.items()), me=me)


def claim(change: Change, me: str, chosen: Collection[int]) -> Query:
    """Take locked runs, as `after_claim` has it. The query's rows are `Claim`s."""
    statement = f"""
        UPDATE {{queue}} SET process = :me, claimed_at = {{now}}, since = {{now}}, is_sealed = false,
            state = CASE WHEN state = 'ready' THEN 'running' ELSE state END
        WHERE id {{in ids:bigint}} RETURNING {", ".join(Claim._fields)}
    """
    change.readied.difference_update(chosen)
    return change.tx.ask(statement, me=me, ids=chosen)


def seal_front(tx: Transaction, lane: str, limit: int, *, besides: Collection[int]) -> None:
    """Let no more runs be merged into the first ones of a lane, which could not be locked for a claim.

    A run cannot start while a transaction that has merged with it is open. In a busy application one always
    is, so later callers must add a new run behind it.
    """
    statement = f"""
        UPDATE {{queue}} SET is_sealed = true WHERE id {{any}} (
            SELECT id FROM {{queue}} WHERE id {{any}} (
                SELECT id FROM {{queue}} WHERE {IS_READY} AND lane = :lane
                ORDER BY priority, run_at, id LIMIT :limit
            ) {{end}}
            AND NOT id {{in besides:bigint}} AND key IS NOT NULL AND state || '' = 'ready' AND NOT is_sealed
            {{skip_changing}}
        ) {{end}}
    """
    tx.run(statement, lane=lane, limit=limit, besides=besides)


def delete(change: Change, leaving: Sequence[Leaving]) -> None:
    """Finish runs whose last attempt is in history."""
    if not leaving:
        return
    change.tx.run("DELETE FROM {queue} WHERE id {in ids:bigint}", ids=[run.id for run in leaving])
    change.opened_series.update(run.series for run in leaving if run.series is not None)
    change.opened_locks.update(run.lock for run in leaving if run.lock is not None)


def follow_correction(tx: Transaction, ahead: int) -> None:
    """After the clock was set far back, free the ticks that came due by the old time."""
    statement = f"UPDATE {{queue}} SET run_at = {{now}} WHERE {OF_A_JOB} AND scheduled_at > :ahead"
    tx.run(statement, ahead=ahead)


def _note_arrival(change: Change, run: Row | NewRun) -> None:
    if run.state in ("ready", "notifying"):
        place = run.priority, run.run_at
        change.readied_lanes[run.lane] = min(place, change.readied_lanes.get(run.lane, place))
    elif run.state == "scheduled":
        change.has_scheduled_runs = True
    elif run.state == "blocked" and run.series is not None:
        change.opened_series.add(run.series)
    elif run.state == "locked_out" and run.lock is not None:
        change.opened_locks.add(run.lock)


# Locking.


def lock(tx: Transaction, some: Collection[int], *, waits: bool) -> list[Row]:
    """Lock runs by id. Without `waits`, those that another transaction has locked are left out."""
    if not some:
        return []
    how = "{for_update}" if waits else "{skip_locked}"
    return rows(tx.all(f"{SELECT} WHERE id {{in ids:bigint}} ORDER BY id {how}", ids=some))


def lock_to_move(tx: Transaction, some: Collection[int]) -> list[Row]:
    """Lock runs by id, to move them from one waiting state to another. Those being changed are left out."""
    if not some:
        return []
    return rows(tx.all(f"{SELECT} WHERE id {{in ids:bigint}} ORDER BY id {{skip_changing}}", ids=some))


def lock_of_job(tx: Transaction, name: str) -> list[Row]:
    return rows(tx.all(f"{SELECT} WHERE {OF_A_JOB} AND job = :name ORDER BY id {{for_update}}", name=name))


def lock_mine(tx: Transaction, me: str, some: Collection[int], columns: str = "id") -> Query:
    """Lock those of these runs that a process still holds. One that is locked must not hold up the rest."""
    statement = f"""
        SELECT {columns} FROM {{queue}} WHERE id {{in ids:bigint}} AND {IS_MINE} {{skip_locked}}
    """
    return tx.ask(statement, ids=some, me=me)


def lock_held_by(tx: Transaction, process: str) -> list[Row]:
    """Lock the runs of a process that has no lease."""
    statement = f"""
        {SELECT} WHERE process = :process AND NOT EXISTS (SELECT 1 FROM {{workers}} WHERE id = :process)
        {{skip_locked}}
    """
    return rows(tx.all(statement, process=process))


def lock_come_due(tx: Transaction, limit: int) -> Query:
    statement = f"""
        {SELECT} WHERE state = 'scheduled' AND run_at <= {{now}}
        ORDER BY run_at, id LIMIT :limit {{skip_changing}}
    """
    return tx.ask(statement, limit=limit)


def lock_twins(tx: Transaction, series: Collection[str], *, to_change: bool) -> list[Row]:
    """Lock the waiting run of each of these keys, which is the one that has never begun or else a retry.

    The lock keeps it from starting until the transaction ends. So it sees what that transaction has written.
    """
    how = "{for_update}" if to_change else "{for_key_share}"
    statement = f"""
        {SELECT} WHERE id {{any}} (
            SELECT coalesce(
                (SELECT id FROM {{queue}} WHERE series = r.series AND {_HAS_KEY}),
                (SELECT id FROM {{queue}} WHERE series = r.series AND leads_since IS NOT NULL)
            ) FROM {{rows series:text}}
        ) {{end}} AND coalesce(process, '') = '' AND NOT is_sealed {how}
    """
    return rows(tx.all(statement, rows=list(zip(series))))


def next_in_series(tx: Transaction, series: Collection[str]) -> list[tuple[int, str]]:
    """For each of these series that has no leader, the id of the run that is next."""
    return _next_at(tx, series, "series", "state = 'blocked'", "leads_since IS NOT NULL")


def next_at_locks(tx: Transaction, locks: Collection[str]) -> list[tuple[int, str]]:
    """For each of these locks that nobody holds, the id of the run that is next."""
    return _next_at(tx, locks, "lock", "state = 'locked_out'", HAS_LOCK)


def fronts_at_locks(tx: Transaction, locks: Collection[str], limit: int) -> list[int]:
    """The ids of the first runs that wait for each of these locks."""
    statement = f"""
        SELECT q.id FROM {{rows gate:text}} CROSS JOIN {{queue}} AS q WHERE q.id {{any}} (
            SELECT id FROM {{queue}} WHERE state = 'locked_out' AND lock = r.gate
            ORDER BY {_GATE_ORDER} LIMIT :limit
        ) {{end}}
    """
    return tx.column(statement, rows=list(zip(locks)), limit=limit)


def _next_at(
    tx: Transaction, gates: Collection[str], column: str, waits: str, holds: str
) -> list[tuple[int, str]]:
    statement = f"""
        WITH firsts AS MATERIALIZED (
            SELECT r.gate, (
                SELECT id FROM {{queue}} WHERE {waits} AND {column} = r.gate ORDER BY {_GATE_ORDER} LIMIT 1
            ) AS id FROM {{rows gate:text}}
        )
        SELECT id, gate FROM firsts WHERE CASE
            WHEN id IS NOT NULL
            THEN (SELECT 1 FROM {{queue}} WHERE {holds} AND {column} = firsts.gate) IS NULL
        END
    """
    return tx.all(statement, rows=list(zip(gates))) if gates else []


# Lanes.

# Whether the process `me` may take the run `q`, which is in a lane that it serves.
_SUITS_ME = """
    priority <= :ceiling AND NOT timing {in unreadable:text} AND (
        NOT :is_declared
        OR (SELECT 1 FROM {declarations} AS d WHERE d.job = q.job AND d.process = :me) IS NOT NULL
    )
"""
_LANE_ORDER = "lane, priority, run_at, id"


class Taker(NamedTuple):
    """The parameters of `_SUITS_ME`."""

    me: str
    ceiling: int
    unreadable: Collection[str]
    is_declared: bool


def ask_heads(tx: Transaction, which: str, after: str, limit: int) -> Query:
    """The `Head` of each lane after this one, among the runs that are `IS_READY` or `IS_UNSERVED`.

    It hops from lane to lane along the index. `SELECT DISTINCT` would read every waiting run.
    """
    statement = f"""
        WITH RECURSIVE heads(priority, run_at, id, lane, number) AS (
            SELECT * FROM (
                SELECT priority, run_at, id, lane, 1 FROM {{queue}} WHERE {which} AND lane > :after
                ORDER BY {_LANE_ORDER} LIMIT 1
            ) AS first
            UNION ALL
            SELECT q.priority, q.run_at, q.id, q.lane, number + 1
            FROM heads JOIN {{queue}} AS q ON q.id {{any}} (
                SELECT id FROM {{queue}} WHERE {which} AND lane > heads.lane ORDER BY {_LANE_ORDER} LIMIT 1
            ) {{end}} WHERE number < :limit
        )
        SELECT priority, run_at, id, lane FROM heads
    """
    return tx.ask(statement, after=after, limit=limit)


def lock_candidates(tx: Transaction, heads: Sequence[Head], limit: int, taker: Taker) -> Query:
    """Lock the first runs of each of these lanes. SKIP LOCKED keeps two processes from taking the same.

    It starts at each head, as before that the index has only dead rows that vacuum has yet to remove.
    """
    firsts = f"""
        SELECT %s FROM {{queue}} AS q WHERE {IS_READY} AND lane = r.lane AND {_SUITS_ME}
            AND (priority, run_at, id) >= (r.priority, r.run_at, r.id)
        ORDER BY priority, run_at, id LIMIT :limit {{skip_locked}}
    """
    columns = ", ".join(f"q.{name}" for name in Candidate._fields)
    if tx.is_postgres:
        source = f"CROSS JOIN LATERAL ({firsts % columns}) AS q"
    else:
        source = f"CROSS JOIN {{queue}} AS q ON q.id IN ({firsts % 'id'})"
    statement = f"SELECT {columns} FROM {{rows priority:integer run_at:bigint id:bigint lane:text}} {source}"
    return tx.ask(statement, rows=heads, limit=limit, **taker._asdict())


def first_for_me(tx: Transaction, lane: str, taker: Taker, since: int) -> int | None:
    """A run that has been ready since before this time, and that `lock_candidates` would find if it could."""
    statement = f"""
        SELECT id FROM {{queue}} AS q WHERE {IS_READY} AND lane = :lane AND {_SUITS_ME} AND since < :since
        ORDER BY priority, run_at, id LIMIT 1
    """
    found: int | None = tx.value(statement, lane=lane, since=since, **taker._asdict())
    return found


def lock_unserved(tx: Transaction, lane: str, limit: int, taker: Taker) -> Query:
    statement = f"""
        {SELECT} WHERE {IS_UNSERVED} AND lane = :lane AND {_SUITS_ME}
        ORDER BY priority, run_at, id LIMIT :limit {{skip_changing}}
    """
    return tx.ask(statement, lane=lane, limit=limit, **taker._asdict())


def lock_front(tx: Transaction, which: str, lane: str, limit: int) -> Query:
    """Lock the first runs of a lane, whoever could take them."""
    statement = f"""
        {SELECT} WHERE {which} AND lane = :lane ORDER BY priority, run_at, id LIMIT :limit {{skip_changing}}
    """
    return tx.ask(statement, lane=lane, limit=limit)


# Reading.


def read(tx: Transaction, some: Collection[int]) -> list[Row]:
    return rows(tx.all(f"{SELECT} WHERE id {{in ids:bigint}}", ids=some)) if some else []


def of_jobs(tx: Transaction, names: Collection[str]) -> list[Row]:
    statement = f"{SELECT} WHERE {OF_A_JOB} AND job {{in names:text}} AND state <> 'notifying'"
    return rows(tx.all(statement, names=names)) if names else []


def held_by(tx: Transaction, process: str) -> list[Row]:
    return rows(tx.all(f"{SELECT} WHERE process = :process", process=process))


def holders(tx: Transaction) -> Query:
    """The processes that hold runs, found by hopping along the index."""
    statement = """
        WITH RECURSIVE holders(process) AS (
            SELECT (SELECT process FROM {queue} WHERE process IS NOT NULL ORDER BY 1 LIMIT 1)
            UNION ALL
            SELECT (SELECT process FROM {queue} WHERE process > holders.process ORDER BY 1 LIMIT 1)
            FROM holders WHERE process IS NOT NULL
        )
        SELECT process FROM holders WHERE process IS NOT NULL
    """
    return tx.ask(statement)


class Count(NamedTuple):
    """A job's runs in one lane."""

    job: str
    lane: str
    runs: int
    outside_backfill: int
    late: int


def count_of_jobs(tx: Transaction, names: Collection[str]) -> list[Count]:
    """A statement of its own, as the one that locks the jobs would miss a run committed in between."""
    statement = f"""
        SELECT job, lane, count(*), count(*) FILTER (WHERE reason <> 'backfill'), count(*) FILTER (WHERE late)
        FROM {{queue}} WHERE {OF_A_JOB} AND job {{in names:text}} AND state <> 'notifying'
        GROUP BY job, lane
    """
    return list(map(Count._make, tx.all(statement, names=names))) if names else []


def latest_running(tx: Transaction, name: str, *, other_than: str = "") -> int | None:
    """The scheduled time of the job's run that a live process claimed last."""
    statement = f"""
        SELECT scheduled_at FROM {{queue}} AS q
        WHERE {OF_A_JOB} AND job = :name AND state <> 'notifying' AND NOT {IS_MINE}
            AND (SELECT expires_at >= {{now}} FROM {{workers}} WHERE id = q.process)
        ORDER BY claimed_at DESC, id DESC LIMIT 1
    """
    found: int | None = tx.value(statement, name=name, me=other_than)
    return found
