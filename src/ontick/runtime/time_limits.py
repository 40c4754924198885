"""Ending a tick that runs past its `time_limit`."""

import threading
from collections.abc import Callable
from functools import partial

from ontick.durations import to_text
from ontick.interpreter.lock import LOCK
from ontick.interpreter.threads import stack_of
from ontick.model.runs import has_retries_left
from ontick.runtime.attempt import Attempt, Interruption
from ontick.runtime.failure import coroutine_stack, failure_at, thread_stack
from ontick.runtime.timer import Timer
from ontick.ticks.function import Call

# A tick is given up as stuck this many seconds past its limit. The longer wait is for a command or SQL, which
# is being killed meanwhile.
STUCK_AFTER, KILLED_AFTER = 3.0, 15.0

Stop = Callable[[Attempt, Interruption], None]


class TimeLimits:
    """Keeps limits on `timer` and on `real_timer`, as virtual time stands still while a tick runs.

    `interrupt` and `cut_short` are the runner's.
    """

    def __init__(self, timer: Timer, real_timer: Timer, interrupt: Stop, cut_short: Stop) -> None:
        self._timers = {timer, real_timer}
        self._time = timer.clock.time
        self._interrupt, self._cut_short = interrupt, cut_short

    def watch(self, attempt: Attempt, seconds: float) -> None:
        """Call it in the thread that is about to run the tick."""
        expire = partial(self._expire, attempt, seconds, threading.get_ident())
        with LOCK:
            self._set_alarms(attempt, seconds, expire)

    def _expire(self, attempt: Attempt, seconds: float, thread: int) -> None:
        asked = attempt.interruption
        if attempt.phase != "running" or (asked and asked.cause != "lease"):
            return
        stack = coroutine_stack(attempt.task.awaitable) if attempt.task else thread_stack(stack_of(thread))
        error = TimeoutError(f"job {attempt.work.name!r} ran past its time_limit of {to_text(seconds)}")
        interruption = Interruption("time limit", failure_at(error, stack), self._time())
        policy = attempt.work.policy
        if not (has_retries_left(policy, attempt.tally) or policy.isolate):
            self._cut_short(attempt, interruption)
            return
        # How it ends decides whether it is retried, and an isolated tick gives its stack only then.
        self._interrupt(attempt, interruption)
        wait = KILLED_AFTER if attempt.get_control().was_hooked else STUCK_AFTER
        self._set_alarms(attempt, wait, partial(self._cut_short, attempt, interruption))

    def _set_alarms(self, attempt: Attempt, delay: float, action: Call) -> None:
        attempt.alarms += tuple(timer.call_later(delay, action) for timer in self._timers)
