"""The lists of runs that several pages have, as a request's parameters choose them."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from ontick.dashboard.visit import Paged, Visit
from ontick.errors import CronError
from ontick.run import Run

GIVEN_UP = "given_up"  # In place of an outcome: the runs that were given up, and that nobody has rerun.

_LONG_BACKLOG = 50_000


class Load(NamedTuple):
    """How many runs are in progress. Those that wait are counted only up to a long backlog."""

    running: int
    waiting: int

    @property
    def is_backlogged(self) -> bool:
        return self.waiting == _LONG_BACKLOG


class InProgress(NamedTuple):
    load: Load
    paged: Paged[Run]


def matching(visit: Visit) -> Any:
    """What the search box asks of a run's payload or meta: a value, or a JSON object of keys with theirs."""
    text = visit.typed("match")
    if not text.startswith("{"):
        return text or None
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CronError(f'a search that begins with "{{" must be JSON: {error}') from None


def history_filters(visit: Visit) -> dict[str, Any]:
    """The keyword arguments that `history`, `given_up`, `count_given_up` and `rerun_all` have in common."""
    return {
        "name": visit.text("name") or None,
        "of": visit.runs_of,
        "matching": matching(visit),
        "since": visit.text("since") or None,
        "before": visit.text("until") or None,
    }


def whole_load(visit: Visit) -> Load:
    """The load of all jobs and tasks together, which is quick to count however many runs wait."""
    return Load(*visit.scheduler.count_in_progress(up_to=_LONG_BACKLOG))


def in_progress_page(visit: Visit, size: int) -> InProgress:
    scheduler = visit.scheduler
    filters = {"name": visit.text("name") or None, "of": visit.runs_of, "matching": matching(visit)}
    load = Load(*scheduler.count_in_progress(**filters, up_to=_LONG_BACKLOG))
    after = first = None
    if visit.text("after"):
        after, first = scheduler.get_run(visit.text("after")), visit.here(after=None)

    found = []
    if load.running or load.waiting:
        found = scheduler.in_progress(**filters, limit=size + 1, after=after)

    later = None
    if len(found) > size:
        later = visit.here(after=found[size - 1].id)
    return InProgress(load, Paged(found[:size], first, later))


def history_page(visit: Visit, size: int, outcome: str) -> Paged[Run]:
    """A page starts after a run, so new ones do not move it."""
    scheduler, filters = visit.scheduler, history_filters(visit)
    newest = None
    if visit.text("before"):
        newest = visit.here(before=None, attempt=None)
        filters["before"] = attempt_of(scheduler.attempts(visit.text("before")), visit.number("attempt", 1))
        if filters["before"] is None:  # It has left history, and so has what is older.
            return Paged([], newest, None)

    if outcome == GIVEN_UP:
        found = scheduler.given_up(**filters, limit=size + 1)
    else:
        found = scheduler.history(**filters, limit=size + 1, outcome=outcome or None)

    older = None
    if len(found) > size:
        older = visit.here(before=found[size - 1].id, attempt=found[size - 1].attempt)
    return Paged(found[:size], newest, older)


def attempt_of(attempts: Sequence[Run], number: int) -> Run | None:
    return next((run for run in reversed(attempts) if run.attempt == number), None)
