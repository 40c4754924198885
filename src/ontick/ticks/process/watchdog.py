"""Ending this process's children if it dies with no chance to, as under `kill -9`.

One small shell, started with the first child, reads the ids of the running children from a pipe. However
this process ends, the system closes the pipe, and the shell then ends those that were left.
"""

import logging
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO

# `signal` reaches each child's process group. Linux's /proc lets it also find a child by its mark, and the
# other groups in a child's session: in a stat file, the group and session are fields 3 and 4 after the name.
_SCRIPT = r"""
signal() {
    name=$1
    for child in $children; do
        case $child in *=*) ;; *) continue ;; esac
        for file in $(command -p grep -lszxF "$child" /proc/[0-9]*/environ); do
            file=${file#/proc/}
            children="$children ${file%/environ}"
        done
    done
    for child in $children; do kill -s "$name" -- "-$child" || kill -s "$name" "$child"; done
    for file in /proc/[0-9]*/stat; do
        read -r stat < "$file" || continue
        set -- ${stat##*) }
        case "$children " in *" $3 "*) ;; *" $4 "*) kill -s "$name" -- "-$3" ;; esac
    done
}
watch() {
    children=
    while read -r change id; do
        kept=
        for child in $children; do [ "$child" = "$id" ] || kept="$kept $child"; done
        children=$kept
        [ "$change" = add ] && children="$children $id"
    done
    [ "$children" ] || exit
    signal TERM
    command -p sleep 2
    signal KILL
}
trap '' HUP INT TERM
exec 3<&0
watch <&3 &
"""


class Watchdog:
    """This process's end of the pipe. Any thread may use it."""

    def __init__(self) -> None:
        self._pipe: FileIO | None = None
        self._children: set[int | str] = set()
        self._is_available = os.name == "posix"
        # Nothing done under the lock yields to another greenlet, as it may predate gevent's patching.
        self._lock = threading.Lock()

    def start(self) -> None:
        """Have the shell running. Call this before starting a child."""
        if self._pipe or not self._is_available:
            return
        try:
            pipe = _start_shell()
        except FileNotFoundError:
            self._is_available = False
            logging.getLogger("ontick").warning("There is no /bin/sh, so commands will outlive a kill -9")
            return
        with self._lock:
            if self._pipe:  # another thread was quicker
                os.close(pipe)
                return
            self._pipe = FileIO(pipe, "w", closefd=False)
            for child in self._children:
                self._tell("add", child)

    @contextmanager
    def expecting(self) -> Iterator[dict[str, str]]:
        """Cover the moment between a child's start and `add`. Gives a variable that marks the child."""
        name = "ONTICK_WATCHDOG"
        value = os.urandom(8).hex()
        mark = f"{name}={value}"
        with self._lock:
            self._children.add(mark)
            self._tell("add", mark)
        try:
            yield {name: value}
        finally:
            self.remove(mark)

    def add(self, pid: int) -> None:
        """Watch a child that leads a session of its own, or is about to."""
        with self._lock:
            self._children.add(pid)
            self._tell("add", pid)
        self.start()  # in case somebody has killed the shell

    def remove(self, child: int | str) -> None:
        with self._lock:
            self._children.discard(child)
            self._tell("remove", child)

    def reset_after_fork(self) -> None:
        """A forked process's copy of the pipe would hide its parent's death."""
        self._close()
        self._children = set()
        self._lock = threading.Lock()

    def _tell(self, change: str, child: int | str) -> None:
        try:
            if self._pipe:
                self._pipe.write(f"{change} {child}\n".encode())
        except BrokenPipeError:
            self._close()

    def _close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe:
            os.close(pipe.fileno())


def _start_shell() -> int:
    """Return the pipe to a new shell. It goes into the background, so the application never waits on it."""
    theirs, ours = os.pipe()
    try:
        subprocess.call(
            ["/bin/sh", "-c", 'eval "$SCRIPT"', "watchdog"],  # which keeps its line in `ps` short
            env={"SCRIPT": _SCRIPT},
            cwd="/",
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except BaseException:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    return ours


WATCHDOG = Watchdog()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WATCHDOG.reset_after_fork)
