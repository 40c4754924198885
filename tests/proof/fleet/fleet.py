"""Processes on one store, and what can happen to them. Each tick and each mishap is entered in the ledger."""

from functools import partial

from greenlet import getcurrent

from ontick import current_run
from tests.proof.fleet import app
from tests.proof.fleet.ledger import POSTPONEMENT, Call, Ledger
from tests.proof.fleet.process import LEASE, Process
from tests.proof.stage import SECOND

HOSTS = ("a", "b", "c", "d")
_RECOVERY = SECOND  # in which a process is back in touch once its fault has ended


class Fleet:
    """`on_tick(process, run, payload)` is called as each tick begins, and gives the run's account."""

    def __init__(self, stage, url, jobs, on_tick):
        self.stage = stage
        self.ledger = Ledger()
        self.processes = []
        self.admin = Process(stage.clock, url, "admin")  # It is never started.
        self.disturbed_at = 0  # when anything last happened to a process
        self.deaths = []  # when each process that was killed in good health had started, and when it died
        self.is_winding_up = False
        self._url, self._jobs, self._on_tick = url, jobs, on_tick
        self._out_of_touch = {}  # since when, and until when at least
        self._frozen_in = {}  # for each process, the greenlets that its freeze has stopped

    def serving(self):
        return [each for each in self.processes if each.state in ("live", "stopping")]

    def awake(self):
        return [each for each in self.serving() if not each.is_asleep]

    def sound(self):
        return [each for each in self.awake() if each.state == "live" and each not in self._out_of_touch]

    def running(self):
        return [call for call in self.ledger.running() if not call.process.is_asleep]

    def advance(self, length):
        end = self.stage.now + length
        while True:
            self._note_lapses()
            may_lapse = self._out_of_touch or any(each.database.is_armed for each in self.serving())
            part = LEASE // 4 if may_lapse else length
            self.stage.advance(min(part, end - self.stage.now))
            if self.stage.now >= end:
                break
        self._note_lapses()

    def start(self, version, queues=None):
        host = min(set(HOSTS) - {each.host for each in self.serving()})
        process = Process(self.stage.clock, self._url, host, queues)
        process.has_every_task = version > 1
        process.jobs = [name for name in self._jobs if name != "fragile" or version > 1 or not self.processes]
        process.database.on_fault = partial(self.disturb, process)
        app.define_tasks(process.scheduler, version, partial(self._tick, process), self._handler)
        self.declare(process, version)
        process.start()
        process.started_at = self.stage.now
        self.processes.append(process)

    def declare(self, process, version):
        self.stage.advance(1)  # so that one declaration is the newest
        process.version = version
        process.declared_at = self.disturbed_at = self.stage.now
        with process.on_its_host():
            app.declare_jobs(
                process.scheduler, process.jobs, version, partial(self._tick, process), self._handler
            )

    def disturb(self, process):
        self.disturbed_at = self.stage.now
        since, _ = self._out_of_touch.get(process, (self.stage.now, None))
        self._out_of_touch[process] = since, self.stage.now + _RECOVERY

    def freeze(self, process):
        self.disturb(process)
        process.sleep()

    def stop_here(self, process):
        """Call it in one of the process's own greenlets, which goes on only if the process is thawed."""
        self._frozen_in.setdefault(process, []).append(getcurrent())
        self.stage.hold()

    def cut_off(self, process):
        self.disturb(process)
        process.database.is_down = True

    def mend(self):
        self._note_lapses()
        for process in self.serving():
            database = process.database
            database.is_down = False
            database.commit_fault = database.after_commit = database.interruption = None
            process.wake()
        for process in self.serving():
            for stopped in self._frozen_in.pop(process, ()):
                self.stage.send(stopped, "go on")

    def shut_down(self, process):
        self.note_mishap(process, "shutdown")
        process.database.after_commit = process.database.interruption = None
        process.finish_shutdown()
        if process in self._out_of_touch:  # The store may not have been told.
            self.note_mishap(process, "lapse")

    def kill(self, process):
        if process in self.sound():
            self.deaths.append((process.started_at, self.stage.now))
        self.note_mishap(process, "kill")
        process.kill()
        for call in self.ledger.running():
            if call.process is process:
                call.ending = "die"

    def note_mishap(self, process, what):
        self.disturbed_at = self.stage.now
        self.ledger.mishaps[process].append((self.stage.now, what))

    def close(self):
        self.is_winding_up = True
        for process in [*self.processes, self.admin]:
            process.database.after_commit = process.database.interruption = None
            process.kill()
        for account in self.ledger.accounts.values():
            for call in account.calls:
                if call.greenlet:
                    self.stage.send(call.greenlet, "return")
        for stopped in [each for greenlets in self._frozen_in.values() for each in greenlets]:
            self.stage.send(stopped, "go on")
        for process in [*self.processes, self.admin]:
            process.finish_shutdown()
            process.database.close()

    def _note_lapses(self):
        now = self.stage.now
        for process, (since, until) in list(self._out_of_touch.items()):
            if process not in self.serving():
                del self._out_of_touch[process]
                continue
            if process.is_asleep or process.database.is_down:
                self.disturb(process)
            elif now >= until:
                del self._out_of_touch[process]
                continue
            # It may have renewed its lease a while before it lost touch.
            if now - since >= LEASE // 4:
                self.note_mishap(process, "lapse")

    def _tick(self, process, /, **payload):
        if process.is_asleep and process.state != "dead":
            self.stop_here(process)
        if process.state == "dead":
            return
        run = current_run()
        call = Call(run.id, run.attempt, process, self.stage.now)
        with self.stage.watched():
            account = self._on_tick(process, run, payload)
            self.ledger.began(call, is_prompt=process not in self._out_of_touch)
        if self.stage.faults:
            return
        plan = account.does.split()
        ending = "return" if self.is_winding_up else plan[min(run.attempt, len(plan)) - 1]
        if ending == "hold":
            call.greenlet = getcurrent()
            ending = self.stage.hold()
            call.greenlet = None
        if ending == "heed":
            ending = "quit" if run.is_cancelled else "return"
        call.ending = call.ending or ending
        call.ended = self.stage.now
        self.stage.finish(ending, POSTPONEMENT)

    def _handler(self, error):
        self.ledger.handled[current_run().id] += 1
