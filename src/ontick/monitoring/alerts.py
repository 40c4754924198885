"""What one receiver has been told, and what it is to be told next. It does no I/O and reads no clock."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

from ontick.monitoring import problems
from ontick.monitoring.problems import MOST_OF_A_KIND, Kind, Problem

# A receiver gets this many alerts as they come, and then one more for each REFILL seconds.
BURST, REFILL = 10, 300.0
MOST_APART = 5  # more changes of one kind than this at once are summed up
# The end of a problem that has returned is held back for twice its longest absence, within these bounds.
SHORTEST_HOLD, LONGEST_HOLD = 600.0, 6 * 3600.0
REMEMBERED_FOR = 3 * 3600.0  # after its end was told; later than that, a problem counts as new
RETRY_AFTER = (10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0)
SENDING_TAKES = 120.0  # at most. After that the sender is taken to have died, and another host may try.


@dataclass(slots=True)
class _Known:
    """A problem whose beginning has been told."""

    since: float
    gone_at: float | None = None
    is_end_told: bool = False
    hold: float = 0.0


@dataclass(slots=True)
class _Unsent:
    problem: Problem
    due: float
    tries: int = 0


class AlertBook:
    """Hosts share it as a note in the ledger. Times are timestamps.

    Args:
        note: What `to_note` gave, or None for an empty book.
    """

    def __init__(self, note: str | None) -> None:
        known, unsent, rested_at = json.loads(note) if note else ((), (), 0.0)
        self._known: dict[tuple[Kind, str], _Known] = {
            (kind, job): _Known(*rest) for kind, job, *rest in known
        }
        self._unsent = [_Unsent(_load(*problem), due, tries) for problem, due, tries in unsent]
        self._rested_at: float = rested_at  # when the receiver may again be sent a whole burst
        self._is_holding_back = False

    def to_note(self) -> str:
        known = [
            (*key, each.since, each.gone_at, each.is_end_told, each.hold) for key, each in self._known.items()
        ]
        unsent = [(_dump(each.problem), each.due, each.tries) for each in self._unsent]
        return json.dumps([known, unsent, self._rested_at], separators=(",", ":"))

    def observe(self, found: Sequence[Problem], now: float) -> None:
        """Compare what is wrong now with what has been told, and put the difference in line to be sent."""
        changes = [*self._begun(found, now), *self._ended(found, now)]
        self._rested_at = min(self._rested_at, now + 2 * BURST * REFILL)  # the clock may have been set back
        allowed = BURST - max(self._rested_at - now, 0) / REFILL + 1e-6
        self._is_holding_back = bool(changes) and allowed < 1
        if self._is_holding_back:
            return
        alike: dict[tuple[Kind, bool], list[Problem]] = defaultdict(list)
        for change in changes:
            alike[change.kind, change.ended_at is None].append(change)
            self._mark_told(change)
        for group in alike.values():
            is_apart = len(group) == 1 or (len(group) <= MOST_APART and len(changes) <= allowed)
            for alert in group if is_apart else [problems.summed_up(group)]:
                self._unsent.append(_Unsent(alert, now))
                self._rested_at = max(self._rested_at, now) + REFILL

    def take(self, now: float) -> Problem | None:
        """The next alert that is due. No other host takes it while it is being sent."""
        for each in self._first_in_line():
            if each.due <= now:
                each.due, each.tries = now + SENDING_TAKES, each.tries + 1
                return each.problem
        return None

    def settle(self, alert: Problem, now: float, *, has_arrived: bool) -> float | None:
        """Record how sending went. Returns the seconds until the next try, if there is to be one."""
        for each in self._unsent:
            if each.problem == alert:
                if has_arrived or each.tries > len(RETRY_AFTER):
                    self._unsent.remove(each)
                    return None
                each.due = now + RETRY_AFTER[each.tries - 1]
                return RETRY_AFTER[each.tries - 1]
        return None

    def next_due(self) -> float:
        """After `observe`: when there will be something to send, even if no problem begins or ends."""
        times = [each.due for each in self._first_in_line()]
        if self._is_holding_back:
            return min([*times, self._rested_at - (BURST - 1) * REFILL])
        ending = (each for each in self._known.values() if not each.is_end_told)
        return min(
            [*times, *(each.gone_at + each.hold for each in ending if each.gone_at is not None)], default=inf
        )

    def _begun(self, found: Sequence[Problem], now: float) -> Iterator[Problem]:
        for problem in found:
            known = self._known.get(key := (problem.kind, problem.job))
            if known and _is_forgotten(known, now):
                del self._known[key]
            elif known and known.gone_at is not None:
                known.hold = min(max(known.hold, SHORTEST_HOLD, 2 * (now - known.gone_at)), LONGEST_HOLD)
                known.gone_at = None
            if known is None or known.is_end_told:
                yield problem

    def _ended(self, found: Sequence[Problem], now: float) -> Iterator[Problem]:
        present, counts = {problem[:2] for problem in found}, Counter(problem.kind for problem in found)
        for (kind, job), known in list(self._known.items()):
            if (kind, job) in present or counts[kind] >= MOST_OF_A_KIND:  # a full list may have left it out
                if not known.is_end_told:
                    known.gone_at = None
                continue
            if known.gone_at is None:
                known.gone_at = now
            if _is_forgotten(known, now):
                del self._known[kind, job]
            elif not known.is_end_told and now >= known.gone_at + known.hold:
                yield problems.ended(kind, job, known.since, known.gone_at)

    def _mark_told(self, change: Problem) -> None:
        known = self._known.setdefault((change.kind, change.job), _Known(0))
        known.since, known.is_end_told = change.since.timestamp(), change.ended_at is not None

    def _first_in_line(self) -> Iterator[_Unsent]:
        """An alert waits for earlier ones about the same problem. A summary may be about any of its kind."""
        earlier: dict[Kind, set[str]] = defaultdict(set)
        for each in self._unsent:
            jobs, job = earlier[each.problem.kind], each.problem.job
            if not (jobs & {job, ""} if job else jobs):
                yield each
            jobs.add(job)


def _is_forgotten(known: _Known, now: float) -> bool:
    return (
        known.is_end_told and known.gone_at is not None and now > known.gone_at + known.hold + REMEMBERED_FOR
    )


def _dump(problem: Problem) -> list[object]:
    return [each.timestamp() if isinstance(each, datetime) else each for each in problem]


def _load(kind: Kind, job: str, since: float, message: str, ended_at: float | None) -> Problem:
    end = None if ended_at is None else datetime.fromtimestamp(ended_at, UTC)
    return Problem(kind, job, datetime.fromtimestamp(since, UTC), message, end)
