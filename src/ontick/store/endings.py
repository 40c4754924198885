"""What becomes of a claimed run when its attempt ends, or its process does."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC
from typing import NamedTuple

from ontick.errors import CronError
from ontick.run import Outcome, Reason
from ontick.runtime import rules
from ontick.runtime.policy import DEFAULT, Policy
from ontick.store import history, lanes, queue
from ontick.store.db.sql import News, Transaction
from ontick.store.tasks import Defaults
from ontick.store.timing import read_run

_CRASHED = "InterruptedError: its process died or fell silent while it ran"
_AGAIN = ", as happened %d times"


class Record(NamedTuple):
    """An attempt's row of history, less what its row in the queue supplies."""

    id: int
    outcome: Outcome | None  # None for success, as most are
    started_at: int | None
    finished_at: int
    is_final: bool | None  # None for True
    result: str | None = None
    output: str | None = None
    error: str | None = None
    traceback: str | None = None


class Return(NamedTuple):
    """A run that goes back to wait."""

    id: int
    lane: str
    attempt: int
    failures: int
    crashes: int
    wait: int | None  # microseconds; None keeps its place in the lane
    keeps_turn: bool = True
    is_notice: bool = False  # it is given up, and waits only for a process that can tell its `error_handler`


class Endings(NamedTuple):
    records: list[Record]
    done: list[int]  # they leave the queue
    returns: list[Return]
    stuck: list[int]  # their final outcome is recorded, but they keep their turn until their tick ends
    verdicts: dict[str, str | None]  # for each job whose tick ended: the error if it was given up, or None


def no_endings() -> Endings:
    return Endings([], [], [], [], {})


def going_back(
    id: int, lane: str, policy: Policy, reason: str, attempt: int, failures: int, crashes: int, wait: int
) -> Return:
    lane = lanes.for_suspect(lane) if crashes >= rules.SUSPECT_AFTER else lane
    return Return(
        id, lane, attempt + 1, failures, crashes, wait, not wait or rules.keeps_turn(policy, Reason(reason))
    )


def lock(tx: Transaction, me: str, ids: Collection[int]) -> set[int]:
    """Lock those of these runs that a process still holds. One that is locked must not hold up the rest."""
    statement = "SELECT id FROM {queue} WHERE id {in ids:bigint} AND process || '' = :me {skip_locked}"
    return set(tx.column(statement, ids=ids, me=me)) if ids else set()


def write(tx: Transaction, endings: Endings, host: str) -> None:
    """The caller has locked the runs."""
    record = """
        INSERT INTO {runs} (
            run, job, reason, scheduled_at, last_scheduled_at, attempt, timing, payload, host,
            outcome, started_at, finished_at, is_final, result, output, error, traceback
        )
        SELECT q.id, q.job, q.reason, q.scheduled_at, q.scheduled_at, q.attempt, q.timing, q.payload, :host,
            coalesce(r.outcome, 'succeeded'), r.started_at, r.finished_at, r.is_final, r.result,
            coalesce(r.output, q.output), r.error, r.traceback
        FROM {rows id:bigint outcome:text started_at:bigint finished_at:bigint is_final:boolean
            result:text output:text error:text traceback:text}
        CROSS JOIN {queue} AS q WHERE q.id = r.id + 0
    """
    tx.run(record, rows=endings.records, host=host)
    if endings.done:
        tx.run("DELETE FROM {queue} WHERE id {in ids:bigint}", ids=endings.done)
    if endings.stuck:
        tx.run("UPDATE {queue} SET recorded = true, key = NULL WHERE id {in ids:bigint}", ids=endings.stuck)
    if endings.returns:
        _put_back(tx, endings.returns)
        queue.drop_cancelled(tx, host)
        tx.notify()
    _note_verdicts(tx, endings.verdicts)


def recover(tx: Transaction, process: str, host: str, defaults: Defaults) -> None:
    """Let others have what a dead process was running.

    Each such run is charged with a crash, unless others among them are of a job that is known to crash.
    """
    statement = """
        SELECT id, job, reason, lane, timing, attempt, failures, crashes, claimed_at, recorded
        FROM {queue}
        WHERE process = :process AND NOT EXISTS (SELECT 1 FROM {workers} WHERE id = :process) {skip_locked}
    """
    endings, held = no_endings(), tx.all(statement, process=process)
    # Of the runs whose final outcome is recorded, these waited for their `error_handler`. Others were stuck.
    last_words = history.latest_of(tx, [id for id, *_, recorded in held if recorded], UTC)
    notices = {int(run.id) for run in last_words if run.outcome is Outcome.abandoned}
    culprits = _known_to_crash(tx, {job for _, job, *_, recorded in held if not recorded})
    for id, job, reason, lane, timing, attempt, failures, crashes, claimed_at, recorded in held:
        crashes += not culprits or job in culprits
        if id in notices and crashes < 2 * rules.MOST_CRASHES:  # the handler may be what crashes
            endings.returns.append(Return(id, lane, attempt, failures, crashes, 0, is_notice=True))
            continue
        if recorded:
            endings.done.append(id)
            continue
        policy = DEFAULT
        with suppress(CronError):
            policy = defaults.policy(tx, lanes.read_lane(lane).need, read_run(timing)[1])
        if rules.may_rerun(policy, crashes):
            endings.records.append(Record(id, Outcome.abandoned, claimed_at, tx.now, False))
            endings.returns.append(going_back(id, lane, policy, reason, attempt, failures, crashes, 0))
        else:
            error = endings.verdicts[job] = _CRASHED + (_AGAIN % crashes if crashes > 1 else "")
            endings.records.append(Record(id, Outcome.abandoned, claimed_at, tx.now, True, error=error))
            endings.returns.append(Return(id, lane, attempt, failures, crashes, 0, is_notice=True))
    write(tx, endings, host)
    tx.news += map(News, history.latest_of(tx, [record.id for record in endings.records], UTC))


def holders(tx: Transaction) -> list[str]:
    """The processes that hold runs, found by hopping along the index."""
    statement = """
        WITH RECURSIVE holders(process) AS (
            SELECT min(process) FROM {queue} WHERE process IS NOT NULL
            UNION ALL
            SELECT (SELECT min(process) FROM {queue} WHERE process > holders.process) FROM holders
            WHERE process IS NOT NULL
        )
        SELECT process FROM holders WHERE process IS NOT NULL
    """
    return tx.column(statement)


def reconcile(tx: Transaction, me: str, believed: Mapping[int, int]) -> dict[int, tuple[int, bool]]:
    """Compare what a process believes that it holds, as ids and attempts, with what it does.

    This follows a commit whose answer was lost, and a lapse of the lease. Claims that it never heard of are
    put back. Runs that were taken from it, and that nobody has claimed since, are its own again.
    Returns the attempt of each run that it now holds, and whether history has that run's final outcome.
    """
    found = tx.all("SELECT id, attempt, recorded FROM {queue} WHERE process = :me", me=me)
    held = {id: (attempt, bool(recorded)) for id, attempt, recorded in found if id in believed}
    if unheard := [id for id, _, _ in found if id not in held]:
        tx.run("UPDATE {queue} SET process = NULL WHERE id {in ids:bigint}", ids=unheard)
    return held | {
        id: (attempt, False)
        for id, attempt in retake(tx, me, {id: believed[id] for id in believed.keys() - held})
    }


def retake(tx: Transaction, me: str, attempts: Mapping[int, int]) -> list[tuple[int, int]]:
    """Claim again the runs whose given attempt was recorded `abandoned`, unless another process has since."""
    statement = """
        UPDATE {queue} AS q SET process = :me, crashes = CASE WHEN crashes > 0 THEN crashes - 1 ELSE 0 END
        FROM {rows id:bigint attempt:integer}
        WHERE q.id = r.id AND q.attempt = r.attempt + 1
            AND q.process IS NULL AND q.stage = 0 AND NOT q.recorded
            AND (
                SELECT outcome FROM {runs} WHERE run = r.id AND attempt = r.attempt ORDER BY id DESC LIMIT 1
            ) = 'abandoned'
        RETURNING %s
    """ % ("q.id, q.attempt" if tx.is_postgres else "id, attempt")
    return tx.all(statement, me=me, rows=list(attempts.items())) if attempts else []


def save_output(tx: Transaction, me: str, outputs: Mapping[int, str | None]) -> None:
    held = lock(tx, me, outputs)
    statement = (
        "UPDATE {queue} AS q SET output = r.output FROM {rows id:bigint output:text} WHERE q.id = r.id"
    )
    tx.run(statement, rows=[item for item in outputs.items() if item[0] in held])


def _known_to_crash(tx: Transaction, names: Collection[str]) -> set[str]:
    """Those of these jobs whose last tick was given up for crashing again and again."""
    statement = "SELECT job FROM {failures} WHERE job {in names:text} AND error = :error"
    return set(tx.column(statement, names=names, error=_CRASHED + _AGAIN % rules.MOST_CRASHES))


def _put_back(tx: Transaction, returns: Sequence[Return]) -> None:
    statement = """
        UPDATE {queue} AS q SET
            process = NULL, output = NULL, lane = r.lane,
            attempt = r.attempt, failures = r.failures, crashes = r.crashes,
            run_at = coalesce(:now + r.wait, q.run_at),
            late = q.late AND NOT r.is_notice,
            recorded = q.recorded OR r.is_notice,
            paused = q.paused AND NOT r.is_notice,
            stage = CASE
                WHEN NOT r.is_notice AND q.turn > 'l' AND q.reason <> 'backfill'
                    AND (NOT r.keeps_turn OR (q.paused AND r.attempt > 1))
                THEN 1 ELSE 0
            END,
            schedule = CASE WHEN r.is_notice AND q.schedule IS NOT NULL THEN 0 ELSE q.schedule END,
            turn = CASE WHEN NOT r.is_notice THEN q.turn END,
            key = CASE WHEN NOT r.is_notice THEN q.key END
        FROM {rows id:bigint lane:text attempt:integer failures:integer crashes:integer
            wait:bigint keeps_turn:boolean is_notice:boolean}
        WHERE q.id = r.id
    """
    tx.run(statement, rows=returns, now=tx.now)


def _note_verdicts(tx: Transaction, verdicts: Mapping[str, str | None]) -> None:
    """New failures come first and in order, and the rest waits for no lock, so nothing holds this up."""
    failing = """
        INSERT INTO {failures} (job, error, since) SELECT r.*, :now FROM {rows job:text error:text}
        WHERE (SELECT 1 FROM {failures} WHERE job = r.job) IS NULL ON CONFLICT DO NOTHING
    """
    still_failing = """
        UPDATE {failures} AS f SET error = r.error FROM {rows job:text error:text}
        WHERE f.job = (SELECT job FROM {failures} WHERE job = r.job AND error <> r.error {skip_locked})
    """
    failures = sorted(item for item in verdicts.items() if item[1])
    tx.run(failing, rows=failures, now=tx.now)
    tx.run(still_failing, rows=failures)
    if names := [name for name, error in verdicts.items() if not error]:
        mended = """
            DELETE FROM {failures} WHERE job {any} (
                SELECT job FROM {failures} WHERE job {in names:text} {skip_locked}
            ) {end}
        """
        tx.run(mended, names=names)
