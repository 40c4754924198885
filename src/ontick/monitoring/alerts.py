"""What one receiver has been told, and what it is to be told next. It does no I/O and reads no clock."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from enum import Enum
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple

from ontick.monitoring import notices
from ontick.monitoring.notices import Notice, to_date
from ontick.monitoring.problems import MOST_OF_A_KIND, Kind, Problem

# A receiver gets `BURST` alerts as they come, and then one more for each `REFILL` seconds.
BURST = 10
REFILL = 300.0
MOST_APART = 5  # More changes of one kind than this at once are summed up.

# These are in seconds.
# The end of a problem that has returned is held back for twice its longest absence, within these bounds.
SHORTEST_HOLD = 600.0
LONGEST_HOLD = 6 * 3600.0
# A failing task's further runs are counted each time the problem's age doubles, within these bounds.
SHORTEST_GAP = 300.0
LONGEST_GAP = 6 * 3600.0
REMEMBERED_FOR = 3 * 3600.0  # A problem that returns later than this after its end was told counts as new.
RETRY_AFTER = (10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0)
SENDING_TAKES = 120.0  # After this the sender is taken to have died, and another host may try.


class _News(Enum):
    began = "began"
    grew = "grew"
    ended = "ended"


@dataclass(slots=True)
class _Entry:
    """One problem. Stores hold these fields in this order, so a new one goes last and has a default."""

    kind: Kind
    job: str
    since: float  # as it was told
    gone_at: float | None = None
    is_closed: bool = True  # The receiver has been told of its end, or has yet to hear of it.
    hold: float = 0.0  # how long its end is held back
    summary_since: float | None = None  # This names the summary that told of its beginning, if one did.
    told_at: float = 0.0
    # A task's runs that were given up: those that have been told since it was opened, and the rest.
    told: int = 0
    untold: int = 0
    # Its `since` and `count` as they were last seen. A task that fails anew counts from zero again.
    seen_since: float = 0.0
    seen_count: int = 0

    def see(self, problem: Problem, now: float) -> None:
        if self.gone_at is not None:
            absence = now - self.gone_at
            self.hold = min(max(self.hold, SHORTEST_HOLD, 2 * absence), LONGEST_HOLD)
            self.gone_at = None
        if problem.count:
            if problem.since.timestamp() != self.seen_since:
                self.seen_since = problem.since.timestamp()
                self.seen_count = 0
            self.untold += max(problem.count - self.seen_count, 0)
            self.seen_count = problem.count

    def news(self) -> tuple[_News | None, float]:
        """What there is to tell of it, and from when."""
        if self.gone_at is not None:
            if self.untold or not self.is_closed:
                return _News.ended, self.gone_at + self.hold
            return None, inf
        if self.is_closed:
            return _News.began, -inf
        if self.untold:
            age = self.told_at - self.since
            return _News.grew, self.told_at + min(max(age, SHORTEST_GAP), LONGEST_GAP)
        return None, inf

    def tell(self, problem: Problem | None, now: float) -> Problem:
        """Record that its news is told, and put that in words. `problem` is None if it has ended."""
        untold = self.untold
        total = self.told + untold
        self.untold = 0
        self.told_at = now
        if problem is None:
            self.is_closed = True
            self.told = 0
            return notices.ended(self.kind, self.job, self.since, self.gone_at or now, total)
        if self.is_closed:
            self.is_closed = False
            self.since = problem.since.timestamp()
            self.summary_since = None
        self.told = total
        if not untold == total == problem.count:
            problem = notices.with_news(problem, untold)
        return problem._replace(since=to_date(self.since), count=total)

    def incident(self) -> str:
        if self.summary_since is None:
            return notices.incident_title(self.kind, self.job, self.since)
        return notices.incident_title(self.kind, "", self.summary_since)

    def is_forgotten(self, now: float) -> bool:
        if self.gone_at is None or self.untold or not self.is_closed:
            return False
        return now > self.gone_at + self.hold + REMEMBERED_FOR


_fields_of = attrgetter(*(field.name for field in fields(_Entry)))


@dataclass(slots=True)
class _Unsent:
    notice: Notice
    due: float
    tries: int = 0


class _Key(NamedTuple):
    kind: Kind
    job: str


class AlertBook:
    """Hosts share it as a note in the ledger. Times are timestamps.

    Args:
        note: What `to_note` gave, or None for an empty book.
    """

    def __init__(self, note: str | None) -> None:
        entries, unsent, rested_at = json.loads(note) if note else ((), (), 0.0)
        loaded = (_Entry(*values) for values in entries)
        self._entries = {_Key(entry.kind, entry.job): entry for entry in loaded}
        self._unsent = [_load_unsent(*values) for values in unsent]
        self._rested_at: float = rested_at  # when the receiver may again be sent a whole burst

    def to_note(self) -> str:
        entries = [_fields_of(entry) for entry in self._entries.values()]
        unsent = [(each.notice.problem, each.due, each.tries, each.notice.incidents) for each in self._unsent]
        return json.dumps(
            [entries, unsent, self._rested_at], separators=(",", ":"), default=datetime.timestamp
        )

    def observe(self, found: Sequence[Problem], now: float, *, is_last_look: bool = False) -> None:
        """Compare what is wrong now with what has been told, and put the difference in line to be sent.

        At a process's last look, runs that were given up are counted at once, as no other look may follow.
        """
        present = {_Key(problem.kind, problem.job): problem for problem in found}
        self._update(present, now)
        self._rested_at = min(self._rested_at, now + 2 * BURST * REFILL)  # The clock may have been set back.
        if now < self._allowed_at(1):
            return
        alike: dict[tuple[Kind, _News], list[_Key]] = defaultdict(list)
        for key, entry in self._entries.items():
            news, due = entry.news()
            if news and (due <= now or (is_last_look and entry.untold)):
                alike[key.kind, news].append(key)
        has_room_for_each = now >= self._allowed_at(sum(map(len, alike.values())))
        for (_, news), keys in alike.items():
            if has_room_for_each and len(keys) <= MOST_APART:
                for key in keys:
                    self._line_up(self._notice(news, [key], present, now), now)
            else:
                self._line_up(self._notice(news, keys, present, now), now)

    def take(self, now: float) -> Notice | None:
        """The next alert that is due. No other host takes it while it is being sent."""
        for each in self._first_in_line():
            if each.due <= now:
                each.due = now + SENDING_TAKES
                each.tries += 1
                return each.notice
        return None

    def settle(self, notice: Notice, now: float, *, has_arrived: bool) -> float | None:
        """Record how sending went. Returns the seconds until the next try, if there is to be one."""
        for each in self._unsent:
            if each.notice == notice:
                if has_arrived or each.tries > len(RETRY_AFTER):
                    self._unsent.remove(each)
                    return None
                wait = RETRY_AFTER[each.tries - 1]
                each.due = now + wait
                return wait
        return None

    def next_due(self) -> float:
        """After `observe`: when there will be something to send, even if no problem changes."""
        news_at = min((due for _, due in map(_Entry.news, self._entries.values())), default=inf)
        retries_at = [each.due for each in self._first_in_line()]
        return min([max(news_at, self._allowed_at(1)), *retries_at])

    def _line_up(self, notice: Notice, now: float) -> None:
        self._unsent.append(_Unsent(notice, now))
        self._rested_at = max(self._rested_at, now) + REFILL

    def _allowed_at(self, alerts: int) -> float:
        """When the receiver may be sent this many at once."""
        if alerts > BURST:
            return inf
        return self._rested_at - (BURST - alerts) * REFILL - 1e-4  # Sums of timestamps are not exact.

    def _update(self, present: dict[_Key, Problem], now: float) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if not entry.is_forgotten(now)}
        for key, problem in present.items():
            if key not in self._entries:
                self._entries[key] = _Entry(key.kind, key.job, problem.since.timestamp())
            self._entries[key].see(problem, now)
        counts = Counter(key.kind for key in present)
        for key, entry in self._entries.items():
            # A full list may leave out a problem that goes on. One with news to tell cannot wait for ever.
            may_be_left_out = counts[key.kind] >= MOST_OF_A_KIND and entry.news() == (None, inf)
            if key not in present and entry.gone_at is None and not may_be_left_out:
                entry.gone_at = now

    def _notice(self, news: _News, keys: list[_Key], present: dict[_Key, Problem], now: float) -> Notice:
        """Tell of these problems in one alert."""
        entries = [self._entries[key] for key in keys]
        were_open = [entry for entry in entries if not entry.is_closed]
        told = [self._entries[key].tell(present.get(key), now) for key in keys]
        problem = told[0] if len(told) == 1 else notices.summed_up(told)
        if news is _News.began and len(told) > 1:
            for entry in entries:
                entry.summary_since = problem.since.timestamp()
        if news is _News.ended:
            incidents = {entry.incident() for entry in were_open} - self._shared_incidents()
        else:
            incidents = {entry.incident() for entry in entries}
        return Notice(problem, sorted(incidents))

    def _shared_incidents(self) -> set[str]:
        """The incidents that summaries opened, and in which some problem goes on."""
        open_entries = (entry for entry in self._entries.values() if not entry.is_closed)
        summaries = {(entry.kind, entry.summary_since) for entry in open_entries}
        return {notices.incident_title(kind, "", since) for kind, since in summaries if since is not None}

    def _first_in_line(self) -> Iterator[_Unsent]:
        """An alert waits for earlier ones about the same problem. A summary may be about any of its kind."""
        earlier: dict[Kind, set[str]] = defaultdict(set)
        for each in self._unsent:
            problem = each.notice.problem
            jobs = earlier[problem.kind]
            must_wait = any(job == problem.job or "" in (job, problem.job) for job in jobs)
            if not must_wait:
                yield each
            jobs.add(problem.job)


def _load_unsent(problem: list[Any], due: float, tries: int, incidents: Sequence[str] = ()) -> _Unsent:
    kind, job, since, message, ended_at, *rest = problem
    end = None if ended_at is None else to_date(ended_at)
    return _Unsent(Notice(Problem(kind, job, to_date(since), message, end, *rest), incidents), due, tries)
