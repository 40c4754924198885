"""Running finished runs again, one or many alike.

A new run has the old one's time, window, payload, meta and key, and the present code and options of its job.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ontick.model import reruns, runs
from ontick.run import Outcome, Reason
from ontick.store import due, enqueuing, failures, history, queue
from ontick.store.admission import Request
from ontick.store.change import Change
from ontick.store.history import Entry
from ontick.store.job_rows import JobRow
from ontick.store.processes import machine_of
from ontick.store.queue import NewRun, Row
from ontick.store.timing import read_run, with_schedule_of


def is_enqueued(entry: Entry) -> bool:
    return entry.reason == Reason.enqueue


def needs_rerun(entry: Entry) -> bool:
    is_final = entry.is_final is None or bool(entry.is_final)
    return reruns.needs_rerun(Outcome(entry.outcome), is_final=is_final, was_rerun=entry.rerun is not None)


def rerun(change: Change, originals: Sequence[Entry], jobs: Mapping[str, JobRow]) -> dict[int, int]:
    """Repeat the runs that have these last attempts. Returns the id of each new run by the old one's number.

    The caller has locked the attempts, and the `jobs` of those that were not enqueued.
    """
    new_ids = _rerun_enqueued(change, [entry for entry in originals if is_enqueued(entry)])
    requests = [_request(change, entry, jobs[entry.job]) for entry in originals if not is_enqueued(entry)]
    if requests:
        new_ids |= {original or 0: id for id, original in due.add_by_hand(change, requests).queued}
    history.note_reruns(change.tx, list(new_ids.items()))
    given_up_at = defaultdict(list)
    for entry in originals:
        if is_enqueued(entry) and needs_rerun(entry):
            given_up_at[entry.job].append(entry.finished_at / 1e6)
    failures.note_reruns(change.tx, given_up_at)
    return new_ids


def _request(change: Change, original: Entry, job: JobRow) -> Request:
    job = job._replace(timing=with_schedule_of(job.timing, original.timing or job.timing))
    request = due.request_for(change, job, [original.scheduled_at / 1e6], Reason.trigger)
    request = request._replace(original=original.number)
    if original.started_at is not None:
        request = request._replace(host=machine_of(original.host))
    if original.reason is None:  # Format 1 did not record its payload, so it gets the job's.
        return request
    return request._replace(payload=original.payload or "{}")


def _rerun_enqueued(change: Change, originals: Sequence[Entry]) -> dict[int, int]:
    new_ids: dict[int, int] = {}
    left = [_new_run(change, entry) for entry in originals]
    begun = {entry.number for entry in originals if entry.started_at is not None}
    while left:  # Those whose key is taken as they are added go round again, and find their twin.
        series = {run.series for run in left if run.series is not None}
        twins = queue.lock_twins(change.tx, series, to_change=True) if series else []
        _refresh(change, twins, [run for run in left if run.original in begun])
        twin_ids = {twin.series: twin.id for twin in twins}
        new_ids |= {run.original or 0: twin_ids[run.series] for run in left if run.series in twin_ids}
        added = queue.add(change, [run for run in left if run.series not in twin_ids])
        new_ids |= {original or 0: id for id, original in added}
        left = [run for run in left if run.original not in new_ids]
    return new_ids


def _refresh(change: Change, twins: Sequence[Row], merging: Sequence[NewRun]) -> None:
    """Give each waiting run the contents of the latest rerun that merges with it, if those are newer."""
    latest: dict[str | None, NewRun] = {}
    for run in merging:
        if run.series not in latest or reruns.supersedes(run.scheduled_at, latest[run.series].scheduled_at):
            latest[run.series] = run
    moves = []
    for twin in twins:
        newest = latest.get(twin.series)
        if newest is not None and reruns.supersedes(newest.scheduled_at, twin.scheduled_at):
            moves.append((twin, twin._replace(scheduled_at=newest.scheduled_at)))
            queue.replace_contents(change.tx, twin.id, newest.payload, newest.meta)
    queue.save(change, moves)


def _new_run(change: Change, original: Entry) -> NewRun:
    timing = original.timing or "{}"
    options = read_run(timing).options
    route = enqueuing.route(change, original.job, options, may_start_at_once=original.key is None)
    return NewRun(
        job=original.job,
        state=route.state,
        reason=Reason.enqueue,
        lane=route.lane,
        series=runs.series_of_key(original.job, original.key),
        lock=route.lock,
        priority=route.priority,
        scheduled_at=original.scheduled_at,
        run_at=change.tx.now,
        leads_since=None,
        late=False,
        timing=timing,
        config=None,
        payload=original.payload,
        size=queue.size_of(original.payload, original.meta),
        meta=original.meta,
        key=original.key,
        original=original.number,
    )
