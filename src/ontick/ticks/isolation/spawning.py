"""The `multiprocessing` process of an isolated tick, whose end is noticed even if its exit code is lost.

gevent's event loop collects the exit code of every child, as does ignoring SIGCHLD. `multiprocessing` then
takes the process to be alive for ever. Only a fresh interpreter is safe: a fork would copy the locks that
other threads hold.
"""

import os
import sys
import threading
from multiprocessing.context import SpawnProcess

EXIT_CODE_LOST = 256

if sys.platform == "win32":
    Process = SpawnProcess
else:
    from multiprocessing.popen_spawn_posix import Popen

    class _Handle(Popen):
        def __init__(self, process: SpawnProcess) -> None:
            self._polling = threading.RLock()  # starting any process polls all the others
            super().__init__(process)

        def poll(self, flag: int = os.WNOHANG) -> int | None:
            with self._polling:
                if super().poll(flag) is None:
                    try:
                        os.kill(self.pid, 0)
                    except (ProcessLookupError, PermissionError):
                        self.returncode = EXIT_CODE_LOST
                return self.returncode

    class Process(SpawnProcess):
        _Popen = _Handle  # type: ignore[assignment]  # the hook by which each start method is defined
