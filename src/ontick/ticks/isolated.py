"""Calling a function in a process of its own, which can be killed and can crash alone."""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from multiprocessing.connection import Connection

from ontick.clock import SYSTEM
from ontick.errors import CronError, summarise
from ontick.run import CURRENT, current_run, on_cancel, output_writer
from ontick.ticks.function import label
from ontick.ticks.isolation import child
from ontick.ticks.isolation.guard import PROCESS_NAME, is_suspended, refuse_in_isolated_process
from ontick.ticks.isolation.sending import check_sendable, dumps, main_script
from ontick.ticks.isolation.spawning import EXIT_CODE_LOST, Process
from ontick.ticks.process import output
from ontick.ticks.process.family import GLANCE, Family, describe_exit
from ontick.ticks.process.watchdog import WATCHDOG

__all__ = ["IsolatedError", "check_sendable", "run_isolated"]

EXIT_WITHIN = 5.0  # seconds that a process may linger, for its threads or exit functions, after the call
_EXIT_POLL = 0.002
_LOG_FORMAT = logging.Formatter("%(levelname)s %(name)s: %(message)s")


class IsolatedError(Exception):
    """An isolated function's process died, or the function raised an error that cannot be pickled."""


class ChildTraceback(Exception):
    """The `__cause__` of an isolated function's error. Its message is the traceback in that process."""


def run_isolated(call: Callable[[], object]) -> object:
    """Call a function in a new process, wait for it, and return its result or raise its error.

    Cancelling the current run kills the process. A result that cannot be pickled comes back as text.

    Args:
        call: A function or coroutine function that has passed `check_sendable`, or a partial of one.
    """
    refuse_in_isolated_process()
    if is_suspended():
        return call()
    name, run = label(call), current_run()
    if run and run.is_cancelled:
        raise IsolatedError(f"{name} was cancelled before it started")
    try:
        pickled = dumps(call)
    except Exception as error:
        raise CronError(f"{name} cannot be sent to another process: {summarise(error)}") from None
    relay = _Relay(child.Work(pickled, pickle.dumps(run), main_script(), _log_levels(), _django_databases()))
    code, was_interrupted, stack = _supervise(relay)

    if ended := relay.ended:
        value: object = IsolatedError(ended.text) if ended.traceback else ended.text
        with suppress(Exception):
            value = pickle.loads(ended.pickled)
        if ended.traceback is None:
            return value
        raised = value if isinstance(value, BaseException) else IsolatedError(ended.text)
        raise raised from ChildTraceback(f"\n{ended.traceback}")
    how = "ended" if code == EXIT_CODE_LOST else describe_exit(code)
    if was_interrupted:
        how = f"was cancelled and {how}"
    elif not relay.is_ready:
        how += " while importing the main script, which must start no jobs on import; see stderr"
    elif sys.platform != "win32" and code == -signal.SIGKILL:
        how += ", as happens when memory runs out"
    raise IsolatedError(f"the process of {name} {how}") from ChildTraceback(f"\n{stack}") if stack else None


class _Relay:
    """Acts on the child's messages, on the tick's own thread."""

    def __init__(self, work: child.Work) -> None:
        self.is_ready = False
        self.ended: child.Ended | None = None
        self._work = work
        self._run = current_run()
        self._keep = output_writer()
        self._streams = {name: output.receiver(name, self.is_cancelled) for name in ("stdout", "stderr")}
        # Log handlers see a copy of the run, so that a record which is kept here is not kept again.
        self._logging_context = copy_context()
        self._logging_context.run(CURRENT.set, pickle.loads(work.run))

    def is_cancelled(self) -> bool:
        return self._run is not None and self._run.is_cancelled

    def receive(self, from_child: Connection, to_child: Connection, seconds: float) -> bool:
        """Wait at most `seconds` for a message, and act on it. False if none came."""
        try:
            message = from_child.recv() if from_child.poll(seconds) else None
        except (EOFError, OSError):  # the process is ending
            time.sleep(min(seconds, _EXIT_POLL))
            return False
        match message:
            case child.Ready():
                self.is_ready = True
                with suppress(OSError):
                    to_child.send(self._work)
            case child.Printed(stream, data):
                self._streams[stream](data)
            case child.Logged(fields):
                self._logging_context.run(self._log, fields)
            case child.Ended():
                self.ended = message
        return message is not None

    def close(self) -> None:
        for receive in self._streams.values():
            receive(b"")

    def _log(self, fields: dict[str, object]) -> None:
        record = logging.makeLogRecord(fields)
        logger = logging.getLogger(record.name)
        if self._keep:
            self._keep(f"{_LOG_FORMAT.format(record)}\n")
        logger.handle(record)


def _supervise(relay: _Relay) -> tuple[int | None, bool, str]:
    """Run a process to its end. Returns its exit code, whether it was told to end, and its last stack."""
    family: Family | None = None
    with on_cancel(lambda: family.interrupt() if family else None), ExitStack() as cleanup:
        WATCHDOG.start()
        from_parent, to_child, from_child, to_parent, stack_reader, stack_writer = (
            cleanup.enter_context(end) for _ in range(3) for end in multiprocessing.Pipe(duplex=False)
        )
        childs_ends = from_parent, to_parent, stack_writer
        process = Process(target=child.main, args=childs_ends, name=PROCESS_NAME, daemon=True)
        process.start()
        assert process.pid is not None
        family = Family(process.pid, lambda: process.exitcode)
        cleanup.callback(process.join, 0)
        cleanup.callback(family.release)
        cleanup.callback(relay.close)
        for end in childs_ends:
            end.close()

        def receive(seconds: float) -> bool:
            return relay.receive(from_child, to_child, seconds)

        try:
            while not relay.ended and process.exitcode is None and not relay.is_cancelled():
                receive(GLANCE)
            deadline = SYSTEM.monotonic() + EXIT_WITHIN
            while relay.ended and process.exitcode is None and SYSTEM.monotonic() < deadline:
                receive(GLANCE)
            while process.exitcode is not None and receive(0):  # its outcome may be among the last messages
                pass
        finally:
            if not relay.ended or process.exitcode is None:
                family.end(receive)
        while receive(0):
            pass
        stack = b""
        if sys.platform != "win32" and stack_reader.poll():
            stack = os.read(stack_reader.fileno(), 65536)
        return process.exitcode, family.was_interrupted, stack.decode(errors="replace").strip()


def _log_levels() -> dict[str, int]:
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    return {logger.name: logger.level for logger in loggers if isinstance(logger, logging.Logger)}


def _django_databases() -> dict[str, str] | None:
    """The name of each database, if Django is set up here. The child must then set it up too."""
    registry = sys.modules.get("django.apps")
    if not (registry and registry.apps.ready and os.environ.get("DJANGO_SETTINGS_MODULE")):
        return None
    databases = sys.modules["django.conf"].settings.DATABASES
    return {alias: database["NAME"] for alias, database in databases.items() if database.get("NAME")}
