"""Real scheduler processes on one store, and the books that their ticks keep."""

import contextlib
import signal
from collections import Counter, defaultdict

from tests.support import start_python, wait_until

WORKER = """
    import logging, os, sys, time
    from ontick import Scheduler, current_run

    url, log, jobs, schedule, seconds, lease = sys.argv[1:]
    logging.basicConfig(filename=log + ".log", level=logging.WARNING)
    book = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def tick():
        run = current_run()
        os.write(book, f"{run.job} {run.scheduled_at.timestamp()} {run.attempt} {os.getpid()}\\n".encode())
        time.sleep(float(seconds))

    scheduler = Scheduler(store=url, time_zone="UTC", lease=lease)
    for number in range(int(jobs)):
        scheduler.add(schedule, tick, name=f"job-{number}", wait_for_completion=False)
    scheduler.start()
    print("started")
    scheduler.run()
"""


class Fleet(contextlib.ExitStack):
    def __init__(self, store, book, *, jobs, schedule="* * * * * *", seconds=0, lease="30s"):
        super().__init__()
        self.store, self.book = store, book
        self.arguments = {"jobs": jobs, "schedule": schedule, "seconds": seconds, "lease": lease}
        self.processes = []
        book.touch()

    def start(self, count=1, **changes):
        arguments = (self.arguments | changes).values()
        started = [start_python(WORKER, self.store.url, self.book, *arguments) for _ in range(count)]
        for process in started:
            self.enter_context(process)
            self.callback(process.kill)
        for process in started:
            assert process.stdout.readline() == "started\n", process.stderr.read()
        self.processes += started
        return started

    def stop(self, *processes):
        for process in processes:
            process.send_signal(signal.SIGTERM)
        for process in processes:
            assert process.wait(60) in (0, -signal.SIGTERM), process.stderr.read()
            self.processes.remove(process)

    def ticks(self):
        """(job, scheduled time, attempt, process id) for each tick that began."""
        lines = (line.split() for line in self.book.read_text().split("\n")[:-1])
        return [(job, float(at), int(attempt), int(pid)) for job, at, attempt, pid in lines]

    def run_for(self, seconds):
        """Wait until ticks have begun that were due this much later than any so far."""
        latest = max((tick[1] for tick in wait_until(self.ticks, 60)), default=0)
        wait_until(lambda: self.ticks()[-1][1] >= latest + seconds, 60)

    def wait_for_tick_in(self, process):
        seen = len(self.ticks())
        wait_until(lambda: any(tick[3] == process.pid for tick in self.ticks()[seen:]), 60)

    def finish(self):
        """Let nothing more come due, and stop when the last claim is settled."""
        admin = self.store.scheduler()
        self.store.sql("UPDATE ontick_jobs SET next_due = NULL")  # a pause would also hold back the reruns
        wait_until(lambda: self.store.count("queue") == 0, 60)
        self.stop(*self.processes)
        return admin.history(limit=10**6)

    def audit(self, history):
        """Each second of each job has one last word in history, and ran again only after being abandoned."""
        last_words, abandoned = defaultdict(Counter), set()
        for run in history:
            first, last = int(run.scheduled_at.timestamp()), int(run.last_scheduled_at.timestamp())
            if run.outcome == "abandoned":
                abandoned.add((run.job, first, run.attempt))
            else:
                last_words[run.job].update(range(first, last + 1))
        assert len(last_words) == self.arguments["jobs"]
        for job, seconds in last_words.items():
            assert seconds == Counter(range(min(seconds), max(seconds) + 1)), job

        began = Counter(tick[:3] for tick in self.ticks())
        succeeded = {
            (run.job, run.scheduled_at.timestamp(), run.attempt)
            for run in history
            if run.outcome == "succeeded"
        }
        assert set(began.values()) == {1}
        # A tick that outlived its lease, and that nobody took over, succeeds as the attempt after its own.
        outlived = {(job, at, attempt + 1) for job, at, attempt in abandoned & began.keys()}
        assert succeeded - outlived <= began.keys() <= succeeded | abandoned
        assert all((job, at, attempt - 1) in abandoned for job, at, attempt in began if attempt > 1)
        return abandoned
