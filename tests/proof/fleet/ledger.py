"""What the ticks of many processes did, held against the rules and against history.

A run may be repeated or overlapped only where a process had a mishap: it died, shut down, was out of touch
for much of its lease, or the store was restored under it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from tests.proof.stage import show, to_time

RETRIES = 1
RETRY_DELAY = 2_700
POSTPONEMENT = 4_700
TIME_LIMIT = 9_300
RATE = 2, 6_900
MOST_CRASHES = 4
SUSPECT_AFTER = 2
GIVEN_UP = ("failed", "timed_out", "abandoned")
_OUTCOMES = {"return": "succeeded", "fail": "failed", "give_up": "failed", "postpone": "postponed"}


@dataclass(eq=False)
class Call:
    """One call of a tick's function."""

    id: str
    attempt: int
    process: object
    began: int
    greenlet: object = None
    ending: str | None = None
    ended: int | None = None
    is_forgotten: bool = False  # the store has been restored to a time before it ended

    def __str__(self):
        return f"attempt {self.attempt} on {self.process.host} at {show(self.began)}"


@dataclass
class Account:
    """What is known of one run."""

    name: str
    lock: str | None = None
    series: object = None
    payload: dict | None = None
    does: str = "hold"
    calls: list = field(default_factory=list)


class Ledger:
    def __init__(self):
        self.accounts = {}
        self.mishaps = defaultdict(list)  # for each process, when each came and what it was
        self.cancelled = {}  # when each run was first cancelled
        self.restored_at = -inf
        self.handled = Counter()
        self.rated = []  # the calls of the task that has a rate

    def running(self):
        return [call for account in self.accounts.values() for call in account.calls if call.ending is None]

    def mishaps_of(self, process, first, last):
        return {what for time, what in self.mishaps[process] if first <= time <= last}

    def began(self, call, *, is_prompt):
        """`is_prompt` says that its process has had no fault, so that it began when it was claimed."""
        account = self.accounts[call.id]
        story = f"{account.name} {call.id}, {call},"
        earlier = [each for each in account.calls if not each.is_forgotten]
        assert call.attempt not in [each.attempt for each in earlier], f"{story} began twice"
        if is_prompt and self.restored_at < self.cancelled.get(call.id, inf) < call.began:
            raise AssertionError(f"{story} was cancelled")
        for other in self.running():
            if other.is_forgotten or self.mishaps_of(other.process, other.began, call.began):
                continue
            its = self.accounts[other.id]
            assert its is not account, f"{story} overlaps {other}"
            assert not (account.lock and account.lock == its.lock), f"{story} overlaps {other} in its lock"
            assert not (account.series and account.series == its.series), f"{story} overlaps {other}"
            if other.process is call.process:
                assert not (self._is_suspect(account) and self._is_suspect(its)), (
                    f"{story} is a second suspect"
                )
        if account.name == "rated" and is_prompt:
            count, span = RATE
            self.rated = [each for each in self.rated if each.began > call.began - span]
            assert sum(not each.is_forgotten for each in self.rated) < count, f"{story} is beyond its rate"
            self.rated.append(call)
        account.calls.append(call)

    def _is_suspect(self, account):
        died = [call for call in account.calls if call.ending == "die" and not call.is_forgotten]
        return (
            sum(self.mishaps_of(call.process, call.began, inf) == {"kill"} for call in died) >= SUSPECT_AFTER
        )

    def audit(self, history, expected_ids):
        """Every run has ended once, in a way that its calls bear out. `history` is oldest first."""
        attempts = defaultdict(list)
        for run in history:
            attempts[run.id].append(run)
        begun = {
            id for id, each in self.accounts.items() if not all(call.is_forgotten for call in each.calls)
        }
        lost = (begun | expected_ids) - attempts.keys()
        assert not lost, f"runs were lost: {[self.accounts[id].name for id in lost]}"
        for id, runs in attempts.items():
            runs.sort(key=lambda run: run.attempt)
            account = self.accounts.get(id) or Account(runs[0].job)
            calls = ", ".join(f"{call}: {call.ending}" for call in account.calls)
            story = f"{account.name} {id}: {[str(run.outcome) for run in runs]} after [{calls}]"
            assert [run.attempt for run in runs] == list(range(1, len(runs) + 1)), story
            assert [run.is_final for run in runs] == [False] * (len(runs) - 1) + [True], story
            made = {call.attempt: call for call in account.calls if not call.is_forgotten}
            assert made.keys() <= {run.attempt for run in runs}, f"an attempt is not in history: {story}"
            for run in runs:
                self._audit_attempt(run, made.get(run.attempt), account, story)
            self._audit_sequence(runs, made, story)
            self._audit_handler(runs[-1], story)

    def _audit_attempt(self, run, call, account, story):
        finished = to_time(run.finished_at)
        if run.outcome == "cancelled":
            assert self.cancelled.get(run.id, finished + 1) <= finished, f"nobody cancelled it: {story}"
        elif run.outcome == "abandoned":
            processes = [call.process] if call else list(self.mishaps)
            since = call.began if call else 0
            assert any(self.mishaps_of(each, since, finished) for each in processes), f"no mishap: {story}"
        elif run.outcome in ("missed", "overlapped"):
            assert not call, story
        elif call is None:
            assert any(each.is_forgotten for each in account.calls), f"it never began: {story}"
        elif run.outcome == "timed_out":
            assert account.name == "timed", story
            assert finished >= call.began + TIME_LIMIT, f"it timed out early: {story}"
        else:
            assert run.outcome == _OUTCOMES.get(call.ending), (
                f"attempt {run.attempt} ended otherwise: {story}"
            )

    def _audit_sequence(self, runs, made, story):
        """Each attempt but the last calls for another, at the right time, and the last calls for none."""
        failures = crashes = sure_crashes = 0
        for run in runs:
            call = made.get(run.attempt)
            if run.outcome in ("failed", "timed_out"):
                failures += 1
            if run.outcome == "failed" and call:
                is_last = failures > RETRIES or call.ending == "give_up"
                assert run.is_final == is_last or (run.id in self.cancelled and run.is_final), story
            elif run.outcome == "abandoned":
                mishaps = call and self.mishaps_of(call.process, call.began, to_time(run.finished_at))
                crashes += mishaps != {"shutdown"}
                sure_crashes += mishaps == {"kill"}
                if run.job == "fragile" or sure_crashes >= MOST_CRASHES:
                    assert run.is_final, f"it was run again: {story}"
                elif run.is_final:
                    assert crashes >= MOST_CRASHES, f"it was given up too soon: {story}"
            elif run.outcome not in ("failed", "timed_out"):
                assert run.is_final == (run.outcome != "postponed"), story
        for run, following in pairwise(runs):
            wait = {"failed": RETRY_DELAY, "timed_out": RETRY_DELAY, "postponed": POSTPONEMENT}.get(
                run.outcome
            )
            if wait and following.attempt in made:
                assert made[following.attempt].began >= to_time(run.finished_at) + wait, f"too soon: {story}"

    def _audit_handler(self, last, story):
        """A handler is told once. Only a process that goes down just then may repeat or lose that."""
        told = self.handled[last.id]
        finished = to_time(last.finished_at)
        mishaps = {what for each in self.mishaps.values() for time, what in each if time >= finished}
        if "restore" in mishaps or any(call.is_forgotten for call in self._calls_of(last.id)):
            return
        if last.outcome not in GIVEN_UP:
            assert not told, f"its handler was told: {story}"
            return
        assert told <= 1 or mishaps, f"its handler was told {told} times: {story}"
        holders = [call.process for call in self._calls_of(last.id) if call.attempt == last.attempt]
        may_be_lost = last.outcome != "abandoned" or any(
            self.mishaps_of(each, finished, inf) for each in holders
        )
        assert told or (mishaps and may_be_lost), f"its handler was not told: {story}"

    def _calls_of(self, id):
        return self.accounts[id].calls if id in self.accounts else []
