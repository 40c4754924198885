"""The runtime's one lock, and keeping locks and threads sound across a fork."""

import os
import threading
from collections.abc import Callable
from functools import partial
from weakref import WeakSet

# Guards every timetable, alarm, pool and run in progress. No user code and no I/O runs under it.
LOCK = threading.RLock()

_child_actions: list[Callable[[], object]] = []
_pid = os.getpid()
_has_ghosts = False


def in_forked_child(action: Callable[[], object]) -> None:
    """Have `action` called in each child that this process forks."""
    _child_actions.append(action)


def notice_fork(*, was_told: bool = False) -> None:
    """Tidy up after a fork, if there has been one. uWSGI forks without telling Python."""
    global _pid, _has_ghosts
    if _pid != os.getpid():
        _pid = os.getpid()
        _has_ghosts = not was_told and threading.active_count() > 1
        for lock in (LOCK, *_OTHER_LOCKS):
            lock._at_fork_reinit()  # type: ignore[attr-defined]
        for action in _child_actions:
            action()


def has_ghost_threads() -> bool:
    """Whether Python may still list a parent's threads. To read their frames would crash this process."""
    return _has_ghosts


def around_fork(before: Callable[[], object], after_in_parent: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        in_child = partial(notice_fork, was_told=True)
        os.register_at_fork(before=before, after_in_parent=after_in_parent, after_in_child=in_child)


around_fork(LOCK.acquire, LOCK.release)  # so that the child inherits no half-made change

_OTHER_LOCKS: "WeakSet[threading.RLock]" = WeakSet()


def lock_freed_by_fork() -> "threading.RLock":
    """A lock that is held during I/O, so a fork does not wait for it, and the child finds it free."""
    lock = threading.RLock()
    _OTHER_LOCKS.add(lock)
    return lock


# The threads that are in a transaction of a store. Greenlets would share a `threading.local` that was made
# before gevent patched the process, as under `gunicorn --preload`.
TRANSACTING: set[int] = set()
in_forked_child(TRANSACTING.clear)


def is_mid_change() -> bool:
    """True for a signal handler or a finalizer that has interrupted a change made by its own thread."""
    holds_lock: bool = LOCK._is_owned()  # type: ignore[attr-defined]
    return holds_lock or threading.get_ident() in TRANSACTING
