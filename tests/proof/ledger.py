"""The test's own books: what was asked for and what ticks did, held against the rules and the history."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ontick.runtime.rules import MOST_CRASHES

RETRIES = 1
GIVEN_UP = ("failed", "timed_out", "abandoned")


@dataclass(eq=False)
class Hold:
    """The time for which one process has claimed one run."""

    process: object
    tick: object = None
    # Its process died, fell silent for a whole lease or shut down before the store knew how the tick ended.
    # Nothing else excuses a repeat or an overlap.
    is_excused: bool = False
    is_taken_over: bool = False
    is_reported: bool = False  # its process has reached the store since the tick ended
    handler_calls: int = 0

    @property
    def did(self):
        return self.tick and self.tick.ending

    @property
    def is_running(self):
        return self.tick is not None and self.tick.ending is None

    @property
    def counts(self):
        """Whether the store must go by how its tick ended."""
        return self.is_reported and not self.is_taken_over


@dataclass
class Account:
    """All that is known of one run."""

    holds: list = field(default_factory=list)
    turns: frozenset = frozenset()
    payload: dict | None = None
    may_rerun: bool = True
    kills: int = 0
    mishaps: int = 0  # the kills and the lapsed leases that it was caught in
    cancelled: str | None = None  # while "waiting" or while "claimed"


class Ledger:
    def __init__(self):
        self.accounts = defaultdict(Account)
        self._unsettled = {}  # each hold whose end the store may not know, with its run's id

    def holds_of(self, process):
        return [(id, hold) for hold, id in self._unsettled.items() if hold.process is process]

    def is_held_by(self, id, process):
        return any(id == held for held, _ in self.holds_of(process))

    def latest_hold(self, id, process):
        return next(hold for hold in reversed(self.accounts[id].holds) if hold.process is process)

    def running(self):
        return [hold for account in self.accounts.values() for hold in account.holds if hold.is_running]

    def claimed(self, id, process, *, is_held_back):
        account = self.accounts[id]
        for earlier in account.holds:
            if earlier.process is process and earlier.is_running and not earlier.is_taken_over:
                return  # it has its own run back
        has_failed = any(earlier.counts and earlier.did == "raise" for earlier in account.holds)
        assert not (is_held_back and has_failed), f"run {id} is retried during a pause"
        for earlier in account.holds:
            if earlier in self._unsettled and earlier.process is not process:
                earlier.is_taken_over = True
        account.holds.append(hold := Hold(process))
        self._unsettled[hold] = id

    def given_up(self, id):
        """Another process has found this run's holder dead, and may not run it again."""
        for hold in self.accounts[id].holds:
            hold.is_taken_over |= hold in self._unsettled and hold.is_excused

    def began(self, tick, turns, payload):
        id = tick.run.id
        account, hold = self.accounts[id], self.latest_hold(id, tick.process)
        assert hold.tick is None, f"run {id} began twice on one claim"
        account.turns = turns
        account.payload = payload if account.payload is None else account.payload
        assert tick.payload == account.payload, f"run {id} did not keep its payload"
        assert account.cancelled != "waiting" or hold.is_excused, f"run {id} began after it was cancelled"
        others = [each for each in self.running() if not (each.is_excused or hold.is_excused)]
        for other in others:
            its = self.accounts[other.tick.run.id]
            assert its is not account, f"run {id} runs twice at once"
            assert not its.turns & turns, f"runs {other.tick.run.id} and {id} overlap in {set(turns)}"
        if not hold.is_taken_over:
            earlier = [each for each in account.holds if each.tick]
            binding = [each for each in earlier if each.counts or not each.is_excused]
            assert not any(each.did == "return" for each in binding), f"run {id} was done, and ran again"
            assert sum(each.did == "raise" for each in binding if not each.is_excused) <= RETRIES, (
                f"run {id} has had all its retries"
            )
            assert account.may_rerun or all(each.did == "raise" for each in earlier), (
                f'run {id} ran again despite on_crash="skip"'
            )
        hold.tick = tick

    def handled(self, process, run):
        assert run.is_final
        self.latest_hold(run.id, process).handler_calls += 1

    def in_touch(self, process, still_held):
        """A process has told the store all that it knows."""
        for id, hold in self.holds_of(process):
            if hold.did or not (hold.tick or id in still_held):
                hold.is_reported = True
                del self._unsettled[hold]
            elif id in still_held and not hold.is_taken_over:
                hold.is_excused = False

    def excuse(self, process, why):
        """`why` is "kill", "lapse" or "shutdown"."""
        for _, hold in self.holds_of(process):
            hold.is_excused = True
        for id in {id for id, _ in self.holds_of(process)}:
            self.accounts[id].mishaps += why != "shutdown"

    def audit(self, history):
        """Every run has ended once, in a way that its ticks bear out. `history` is oldest first."""
        attempts = defaultdict(list)
        for run in history:
            attempts[run.id].append(run)
        assert not self.accounts.keys() - attempts.keys(), "runs were lost"
        for id, runs in attempts.items():
            story = f"run {id} of {runs[0].job}: {[(run.attempt, str(run.outcome)) for run in runs]}"
            assert [run.is_final for run in runs] == [False] * (len(runs) - 1) + [True], story
            assert len({run.attempt for run in runs}) == len(runs), story
            _audit_ending(self.accounts[id], runs[-1].outcome, story)


def _audit_ending(account, outcome, story):
    holds = account.holds
    did = Counter(hold.did for hold in holds if hold.tick)
    story += f", whose ticks did {dict(did)}"
    if any(hold.counts and hold.did == "return" for hold in holds):
        assert outcome in ("succeeded", "timed_out") or account.cancelled, f"finished work is not so: {story}"
    if outcome == "succeeded":
        assert did["return"], story
    elif outcome == "failed":
        assert did["raise"] + did["quit"] > RETRIES, story
    elif outcome == "abandoned":
        assert account.mishaps >= MOST_CRASHES or not account.may_rerun, f"given up too soon: {story}"
    elif outcome == "cancelled":
        assert account.cancelled, story
    elif outcome != "timed_out":
        assert not holds, story

    calls = sum(hold.handler_calls for hold in holds)
    binding = sum(hold.handler_calls for hold in holds if not hold.is_excused)
    assert binding <= (outcome in GIVEN_UP or bool(account.cancelled)), f"{calls} handler calls for {story}"
    assert calls or outcome not in GIVEN_UP, f"no handler call for {story}"
