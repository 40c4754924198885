"""The soak's processes, and the record of what was done to them."""

import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

from tests.soak.worker import LEASE

_UNREPORTED = 5  # seconds for which a busy process may not yet have written that a tick has ended


class Fleet(ExitStack):
    """The first process lives throughout, and keeps out of the queue that has the poison.

    The last reaches the store through the proxy.
    """

    def __init__(self, cluster, proxy):
        super().__init__()
        self.counts = Counter()
        self._cluster, self._proxy = cluster, proxy
        self._mishaps = []  # a process id, or None for all, and the times between which its ticks may repeat
        self._leaving = []
        self._silenced = []
        self._started_at = {}
        self._starting_at_crash = set()  # `start()` raises while the database is away
        self.processes = [self._start(place) for place in range(3)]

    def supervise(self):
        """Replace the processes that have died."""
        for place, process in enumerate(self.processes):
            if process.poll() is not None:
                assert place, "the first process has died"
                was_refused = process.returncode == 1 and process.pid in self._starting_at_crash
                assert process.returncode == -signal.SIGKILL or was_refused, process.returncode
                self.counts["deaths"] += 1
                self._note_mishap(process, 0)
                self.processes[place] = self._start(place)

    def kill(self):
        self.counts["kills"] += 1
        self.processes[1 + self.counts["kills"] % 2].kill()

    def deploy(self):
        self.counts["deploys"] += 1
        place = 1 + self.counts["deploys"] % 2
        self._leaving.append(old := self.processes[place])
        self.processes[place] = self._start(place)
        old.terminate()

    def silence(self):
        self.counts["silent connections"] += 1
        self._proxy.go_silent()
        self._silenced.append(self.processes[-1])
        self._note_mishap(self.processes[-1], 2 * LEASE)

    def crash_the_database(self):
        self.counts["crashes of the database"] += 1
        self._starting_at_crash = {pid for pid, at in self._started_at.items() if at > time.time() - 10}
        self._cluster.stop("immediate")
        self._note_mishap(None, 15 + LEASE)
        # What a crash leaves on the disk is also what a snapshot of the disk would hold.
        subprocess.run(["cp", "-a", "data", "backup"], cwd=self._cluster.directory, check=True)
        time.sleep(15)
        self._cluster.start()

    def restore_the_database(self):
        """Take it back to the moment of its crash, under the processes that are running."""
        self.counts["restores"] += 1
        self._starting_at_crash = {pid for pid, at in self._started_at.items() if at > time.time() - 10}
        self._cluster.stop("immediate")
        folder = self._cluster.directory
        shutil.rmtree(folder / "data")
        (folder / "backup").rename(folder / "data")
        self._cluster.start()

    def stop(self):
        for process in self.processes:
            process.terminate()
        assert [process.wait(60) for process in self.processes] == [0, 0, 0]
        for process in self._leaving:  # it may have met the poison, or not yet have had its signal handlers
            assert process.wait(60) in (0, -signal.SIGKILL, -signal.SIGTERM)

    def is_excused(self, entry):
        return any(
            process in (None, entry.process) and since <= entry.at <= until
            for process, since, until in self._mishaps
        ) or any(each.pid == entry.process and each.returncode == -signal.SIGKILL for each in self._leaving)

    def noticed_a_silence(self):
        logs = (self._cluster.directory / f"{process.pid}.log" for process in self._silenced)
        return any("gave no answer" in log.read_text() for log in logs if log.exists())

    def _note_mishap(self, process, lasts):
        self._mishaps.append((process and process.pid, time.time() - _UNREPORTED, time.time() + lasts))

    def _start(self, place):
        url = self._cluster.url()
        store = f"postgresql://postgres@127.0.0.1:{self._proxy.port}/postgres" if place == 2 else url
        queues = ["default", "risky"] if place else ["default"]
        command = [sys.executable, "-m", "tests.soak.worker", store, url, self._cluster.directory, *queues]
        process = self.enter_context(subprocess.Popen(command))
        self.callback(process.kill)
        self._started_at[process.pid] = time.time()
        return process
