"""Taking turns in memory: the runs of one job that may not overlap, and the runs that share a lock."""

from collections.abc import Hashable, Iterator

from ontick.runtime import rules
from ontick.runtime.attempt import Attempt, JobState
from ontick.runtime.gates import Gates


class Turns:
    """A turn belongs to a run's id, so its retry can keep it. Every method is called under the lock."""

    def __init__(self) -> None:
        self.taken: dict[int, Hashable] = {}  # each turn, by the id of the run that has it
        self._gates = Gates("behind")

    def take(self, run: Attempt) -> bool:
        """Give a run its turn, if it needs one. False means that it now waits behind another."""
        if run.id in self.taken or not _needs_turn(run):
            return True
        turn = run.work.policy.lock or run.job
        # A tick that found its job idle has the job's turn without asking. Now that is written down.
        if isinstance(turn, JobState) and self._has_turn_unasked(first := turn.runs[0], run):
            self._gates.enter(turn, 1, first, 0)
            self.taken[first.id] = turn
        if self._gates.enter(turn, 1, run, rules.turn_rank(run.occasion.reason)):
            self.taken[run.id] = turn
        return run.id in self.taken

    def pass_on(self, run: Attempt) -> Attempt | None:
        """End a run's turn, if it has one. Returns the run that was next, and now has it."""
        turn = self.taken.pop(run.id, None)
        follower = None if turn is None else self._gates.leave(turn)
        if follower is not None:
            self.taken[follower.id] = turn
        return follower

    def waiting(self) -> Iterator[Attempt]:
        return self._gates.waiting()

    def _has_turn_unasked(self, run: Attempt, asking: Attempt) -> bool:
        needs_it = run.work.policy.lock is None and _needs_turn(run)
        is_set_aside = run.phase in ("held", "delayed", "behind")
        is_rival = run is not asking and run.source is asking.source
        return is_rival and needs_it and not is_set_aside and run.id not in self.taken


def _needs_turn(run: Attempt) -> bool:
    return rules.takes_turns(run.work.policy, run.occasion.reason, is_owed=run.occasion.is_owed)
