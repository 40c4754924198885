"""Choosing which ready runs to claim: the most urgent that fit, and a fair share of new ones."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from math import ceil
from typing import NamedTuple

from ontick.model.rates import Rate, read_rate
from ontick.model.tasks import Tasks
from ontick.store import queue, starts
from ontick.store.change import Change
from ontick.store.db.sql import Query, Transaction
from ontick.store.lanes import DECLARED, kind_of, read_lane
from ontick.store.processes import SILENCE
from ontick.store.queue import Candidate, Head, Taker
from ontick.store.starts import Usage
from ontick.store.worker.capacity import MOST_AT_ONCE, Capacity
from ontick.store.worker.lease import Lease
from ontick.store.worker.search import Search, View

# These are in microseconds. Other processes have this long to take their share of new runs.
FREE_FOR_ALL = 100_000
SHORT_PAUSE = 20_000
_LONGEST_BACKOFF = 250_000
ANY_PRIORITY = 2**31 - 1


class Claimed(NamedTuple):
    claims: Query | None  # Its rows can be read after the commit.
    again_at: int | None  # At this time there may be more to claim, even if no run ends and nobody rings.


NOTHING = Claimed(None, None)


class Claimer:
    """Claims runs for this process, in three statements however many lanes there are.

    Attributes:
        sharers: How many processes are taking runs.
        has_backlog: The last round left runs for lack of room.
    """

    def __init__(self, lease: Lease, search: Search, tasks: Tasks, highest_ceiling: float) -> None:
        self.sharers = 1
        self.has_backlog = False
        self._lease, self._search, self._tasks = lease, search, tasks
        self._ceiling = int(min(highest_ceiling, ANY_PRIORITY))
        self._empty_since: dict[str, int] = {}  # In these lanes it has found nothing that it could lock.
        self._passed_over: set[int] = set()  # The last round could not lock these heads.

    def own_heads(self, view: View) -> list[Head]:
        """The heads of the lanes that this process serves, most urgent first."""
        own = []
        for head in view.heads:
            lane = read_lane(head.lane)
            if self._lease.serves(lane) and not (lane.is_enqueued and lane.task in view.paused_tasks):
                own.append(head)
        return sorted(own)

    def taker(self, lane: str) -> Taker:
        is_declared = read_lane(lane).need == DECLARED
        return Taker(self._lease.id, self._ceiling, self._search.unreadable, is_declared)

    def claim(self, change: Change, heads: Sequence[Head], capacity: Capacity) -> Claimed:
        tx = change.tx
        with_room = self._enough_to_fill(heads, capacity)
        rates = self._rates_of(with_room)
        usage = starts.reserve(tx, rates)
        starts_left = {task: usage[task].room if task in usage else 0 for task in rates}
        limits = _limits(with_room, capacity, starts_left)
        found = self._lock_candidates(tx, with_room, limits)
        self._seal_passed_over(tx, with_room, limits, found)
        shares = {lane: self._share_of(candidates, tx.now) for lane, candidates in found.items()}
        chosen = _choose((each for share in shares.values() for each in share), capacity, starts_left)

        self.has_backlog = len(with_room) < len(heads) or any(
            len(found[lane]) == limits[lane] for lane in found
        )
        self._empty_since = {lane: self._empty_since.get(lane, tx.now) for lane in limits if not found[lane]}
        times = [_when_rate_allows(usage.get(task), tx.now) for task, left in starts_left.items() if not left]
        times += [_after_backoff(since, tx.now) for since in self._empty_since.values()]
        for lane, candidates in found.items():
            if len(shares[lane]) < len(candidates):
                times.append(tx.now + SHORT_PAUSE)
            elif chosen and len(candidates) == limits[lane] and capacity.room(lane, candidates[-1].priority):
                times.append(tx.now)
        if not chosen:
            return Claimed(None, min(times, default=None))
        for task, rate in rates.items():
            if ids := [each.id for each in chosen if read_lane(each.lane).task == task]:
                starts.book(tx, task, rate, ids)
        claims = queue.claim(change, self._lease.id, [each.id for each in chosen])
        return Claimed(claims, min(times, default=None))

    def note_idle(self) -> None:
        """There was no lane to claim from."""
        self.has_backlog = False
        self._empty_since = {}

    def locked_run(self, tx: Transaction) -> int | None:
        """A run that it would have taken by now, if another transaction had not locked its row."""
        long_ago = tx.now - SILENCE
        for lane, since in self._empty_since.items():
            if since < long_ago and tx.is_postgres:
                id = queue.first_for_me(tx, lane, self.taker(lane), long_ago)
                if id is not None:
                    return id
        return None

    def _enough_to_fill(self, heads: Sequence[Head], capacity: Capacity) -> list[Head]:
        """The lanes to look in. Room for n runs needs only the first n of the lanes that share that room.

        It allows twice as many, since other processes may be claiming, and counts none that was found empty.
        """
        enough = []
        lanes_before: Counter[str] = Counter()
        for head in heads:
            kind = kind_of(head.lane)
            if lanes_before[kind] < 2 * capacity.room(head.lane, head.priority):
                enough.append(head)
            if head.lane not in self._empty_since:
                lanes_before[kind] += 1
        return enough

    def _rates_of(self, heads: Sequence[Head]) -> dict[str, Rate]:
        rates = {}
        for head in heads:
            task = read_lane(head.lane).task
            if task is not None and "rate" in self._tasks[task].options:
                rates[task] = read_rate(self._tasks[task].options["rate"])
        return rates

    def _lock_candidates(
        self, tx: Transaction, heads: Sequence[Head], limits: Mapping[str, int]
    ) -> dict[str, list[Candidate]]:
        """The lanes that are alike share a statement, and all the statements share a round trip."""
        alike = defaultdict(list)
        for head in heads:
            if head.lane in limits:
                alike[limits[head.lane], read_lane(head.lane).need == DECLARED].append(head)
        queries = [
            queue.lock_candidates(tx, some, limit, self.taker(some[0].lane))
            for (limit, _), some in alike.items()
        ]
        found: dict[str, list[Candidate]] = {lane: [] for lane in limits}
        for query in queries:
            for candidate in map(Candidate._make, sorted(query.rows)):
                found[candidate.lane].append(candidate)
        return found

    def _seal_passed_over(
        self,
        tx: Transaction,
        heads: Sequence[Head],
        limits: Mapping[str, int],
        found: Mapping[str, Sequence[Candidate]],
    ) -> None:
        """A head that is locked once is mostly another process's claim. One that stays so is a caller's."""
        locked = {candidate.id for candidates in found.values() for candidate in candidates}
        passed_over = [head for head in heads if head.lane in limits and head.id not in locked]
        for head in passed_over:
            if head.id in self._passed_over and read_lane(head.lane).is_enqueued and tx.is_postgres:
                besides = [candidate.id for candidate in found[head.lane]]
                queue.seal_front(tx, head.lane, limits[head.lane], besides=besides)
        self._passed_over = {head.id for head in passed_over}

    def _share_of(self, candidates: list[Candidate], now: int) -> list[Candidate]:
        """An even share of the runs that have just become ready, and any that others have left."""
        if self.sharers == 1:
            return candidates
        new = sum(each.since >= now - FREE_FOR_ALL for each in candidates)
        return candidates[: len(candidates) - new + ceil(new / self.sharers)]


def _limits(heads: Sequence[Head], capacity: Capacity, starts_left: Mapping[str, int]) -> dict[str, int]:
    """How many runs of each lane to look at.

    Many lanes compete for the same workers, and a row that is locked and then left is wasted work. So the
    most urgent lanes share about twice the free workers between them, and so do all the rest. A lane whose
    rate allows no start takes no share.
    """
    heads = [head for head in heads if starts_left.get(read_lane(head.lane).task or "") != 0]
    if not heads:
        return {}
    limits = {}
    urgent = [head for head in heads if head.priority == heads[0].priority]
    for rivals in (urgent, heads[len(urgent) :]):
        for head in rivals:
            share = ceil(2 * max(capacity.free_workers(head.priority), 1) / len(rivals))
            at_once = capacity.room_to_start(head.lane, head.priority)
            ahead = min(capacity.room(head.lane, head.priority) - at_once, ceil(MOST_AT_ONCE / len(rivals)))
            limit = min(at_once, share) + ahead
            limits[head.lane] = min(limit, starts_left.get(read_lane(head.lane).task or "", limit))
    return limits


def _choose(
    candidates: Iterable[Candidate], capacity: Capacity, starts_left: dict[str, int]
) -> list[Candidate]:
    chosen: list[Candidate] = []
    for (lane, priority), alike in groupby(sorted(candidates), key=lambda each: (each.lane, each.priority)):
        task = read_lane(lane).task or ""
        wanted = list(alike)[: starts_left.get(task)]
        count = capacity.take(lane, priority, (each.size for each in wanted))
        chosen += wanted[:count]
        if task in starts_left:
            starts_left[task] -= count
    return chosen


def _when_rate_allows(usage: Usage | None, now: int) -> int:
    """With no usage, another process was booking starts. Its bookings may soon be corrected, too."""
    if usage is None:
        return now + SHORT_PAUSE
    return max(usage.frees_at, now + 1)


def _after_backoff(since: int, now: int) -> int:
    """Work that it has failed to get is tried less and less often."""
    return now + min(max(now - since, SHORT_PAUSE), _LONGEST_BACKOFF)
