"""The runtime's one lock, and keeping locks sound across a fork."""

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

# Guards every timetable, alarm and pool. No user code runs under it, and a tick that meets no other run of
# its job never takes it.
LOCK = threading.RLock()


def in_forked_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


# A fork waits for the lock, so that the child inherits no half-made change.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release)
    in_forked_child(LOCK._at_fork_reinit)  # type: ignore[attr-defined]

_OTHER_LOCKS: "WeakSet[threading.RLock]" = WeakSet()
in_forked_child(lambda: [lock._at_fork_reinit() for lock in _OTHER_LOCKS])  # type: ignore[attr-defined]


def lock_freed_by_fork() -> "threading.RLock":
    """A lock that is held during I/O, so a fork does not wait for it, and the child finds it free."""
    lock = threading.RLock()
    _OTHER_LOCKS.add(lock)
    return lock


class _Transacting(threading.local):
    now = False


TRANSACTING = _Transacting()  # whether this thread is in a transaction of a store


def is_mid_change() -> bool:
    """True for a signal handler or a finalizer that has interrupted a change made by its own thread."""
    return LOCK._is_owned() or TRANSACTING.now  # type: ignore[attr-defined]
