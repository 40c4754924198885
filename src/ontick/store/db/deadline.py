"""A deadline for a driver's blocking call, since a silent proxy never passes on the server's timeouts."""

import time
from collections.abc import Callable
from threading import Lock

from ontick.interpreter.lock import in_forked_child
from ontick.interpreter.threads import spawn

_LOOK_EVERY = 0.25
_IDLE_LOOKS = 20


class Deadline:
    """Calls `expire` on another thread if a `with` block outlasts `seconds`.

    It counts looks rather than time, so that a process that was frozen does not cut a sound connection.
    """

    __slots__ = ("_expire", "_looks", "has_passed")

    def __init__(self, seconds: float, expire: Callable[[], object]) -> None:
        self._looks = seconds / _LOOK_EVERY
        self._expire = expire
        self.has_passed = False

    def __enter__(self) -> None:
        global _is_watching
        with _lock:
            _waits[self] = self._looks
            _is_watching = _is_watching or spawn("deadline", _watch, outlives_shutdown=True)

    def __exit__(self, *_: object) -> None:
        with _lock:
            _waits.pop(self, None)

    def expire(self) -> None:
        self.has_passed = True
        self._expire()


_waits: dict[Deadline, float] = {}  # how many looks each has left
_lock = Lock()
_is_watching = False


def _watch() -> None:
    global _is_watching
    idle = 0
    while _is_watching:
        time.sleep(_LOOK_EVERY)
        with _lock:
            idle = 0 if _waits else idle + 1
            if idle == _IDLE_LOOKS:
                _is_watching = False
                return
            for deadline in list(_waits):
                _waits[deadline] -= 1
                if _waits[deadline] < 0:
                    del _waits[deadline]
                    deadline.expire()


def _forget() -> None:
    global _is_watching, _lock
    _waits.clear()
    _is_watching, _lock = False, Lock()


in_forked_child(_forget)
