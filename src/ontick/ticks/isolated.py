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
from functools import partial
from multiprocessing.connection import Connection
from threading import Thread
from typing import NamedTuple

from ontick.clock import SYSTEM
from ontick.errors import CronError, summarise
from ontick.run import CURRENT, current_run, on_cancel, output_writer
from ontick.ticks.base import TickExitError, TickTerminatedError
from ontick.ticks.function import label
from ontick.ticks.isolation import child
from ontick.ticks.isolation.guard import PROCESS_NAME, is_suspended, refuse_in_isolated_process
from ontick.ticks.isolation.sending import check_script, check_sendable, dumps, main_script
from ontick.ticks.isolation.spawning import EXIT_CODE_LOST, Process
from ontick.ticks.process import output
from ontick.ticks.process.family import GLANCE, Family, describe_exit, was_terminated
from ontick.ticks.process.watchdog import WATCHDOG
from ontick.ticks.steps import Steps

__all__ = ["IsolatedError", "check_script", "check_sendable", "run_isolated"]

EXIT_WITHIN = 5.0  # seconds that a process may linger, for its threads or exit functions, after the call
_EXIT_POLL = 0.002
_LOG_FORMAT = logging.Formatter("%(levelname)s %(name)s: %(message)s")


class IsolatedError(TickExitError):
    """An isolated function's process died, or the function raised an error that cannot be pickled."""


class IsolatedTerminatedError(IsolatedError, TickTerminatedError):
    """An isolated function's process died of a signal to stop that came from outside ontick."""


class ChildTraceback(Exception):
    """The `__cause__` of an isolated function's error. Its message is the traceback in that process."""


def run_isolated(call: Callable[[], object]) -> object:
    """Call a function in a new process, wait for it, and return its result or raise its error.

    Cancelling the current run kills the process. A result that cannot be pickled comes back as text.

    Args:
        call: A function or coroutine function that has passed `check_sendable`, or a partial of one.
            Of `Steps`, each function gets a process of its own.
    """
    refuse_in_isolated_process()
    if is_suspended():
        return call()
    if isinstance(call, partial) and isinstance(call.func, Steps):
        call = call.func.given(call.keywords)
    if isinstance(call, Steps):
        return call.wrap_functions(lambda function: partial(run_isolated, function))()
    name = label(call)
    check_script(name)
    run = current_run()
    if run and run.is_cancelled:
        raise IsolatedError(f"{name} was cancelled before it started")
    try:
        pickled = dumps(call)
    except Exception as error:
        raise CronError(f"{name} cannot be sent to another process: {summarise(error)}") from None
    work = child.Work(
        call=pickled,
        run=pickle.dumps(run),
        main_script=main_script(),
        log_levels=_log_levels(),
        django_databases=_django_databases(),
    )
    relay = _Relay(work)
    exit = _supervise(relay)
    if relay.ended:
        return _result_of(name, relay.ended)
    death = _error_for_death(name, exit, relay.is_ready)
    if exit.stack:
        raise death from ChildTraceback(f"\n{exit.stack}")
    raise death


class _Exit(NamedTuple):
    """How a process ended."""

    code: int | None = None
    was_interrupted: bool = False  # ontick told it to end
    stack: str = ""  # where it was when it crashed or was told to end


def _result_of(name: str, ended: child.Ended) -> object:
    """Return what the function returned, or raise what it raised."""
    value: object = ended.text
    with suppress(Exception):
        value = pickle.loads(ended.pickled)
    if ended.traceback is None:
        return value
    if isinstance(value, KeyboardInterrupt):  # This is how Python reports SIGINT.
        value = IsolatedTerminatedError(f"the process of {name} was interrupted by SIGINT")
    if not isinstance(value, BaseException):
        value = IsolatedError(ended.text)
    raise value from ChildTraceback(f"\n{ended.traceback}")


def _error_for_death(name: str, exit: _Exit, was_ready: bool) -> IsolatedError:
    """The error for a process that ended before its function did."""
    subject = f"the process of {name}"
    how = "ended"
    if exit.code != EXIT_CODE_LOST:
        how = describe_exit(exit.code)
    if exit.was_interrupted:
        return IsolatedError(f"{subject} was cancelled and {how}")
    if was_terminated(exit.code):
        return IsolatedTerminatedError(f"{subject} {how}")
    if not was_ready:
        how += " while importing the main script, which must start no jobs on import; see stderr"
    elif sys.platform != "win32" and exit.code == -signal.SIGKILL:
        how += ", as happens when memory runs out"
    return IsolatedError(f"{subject} {how}")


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


def _supervise(relay: _Relay) -> _Exit:
    """Run a process to its end, or until its function has ended if that leaves threads running."""
    family: Family | None = None
    with on_cancel(lambda: family.interrupt() if family else None), ExitStack() as cleanup:
        WATCHDOG.start()
        from_parent, to_child = _pipe(cleanup)
        from_child, to_parent = _pipe(cleanup)
        stack_reader, stack_writer = _pipe(cleanup)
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
            while process.exitcode is not None and receive(0):  # its outcome may be among the last messages
                pass
        finally:
            if not relay.ended:
                family.end(receive)

        if relay.ended:
            remaining_cleanup = cleanup.pop_all()
            see_out = partial(_see_out, process, family, receive, remaining_cleanup)
            # Waiting here for the function's threads would count against its time limit.
            if not (relay.ended.leaves_threads and _start_thread(see_out)):
                see_out()
            return _Exit()
        while receive(0):
            pass
        stack = b""
        if sys.platform != "win32" and stack_reader.poll():
            stack = os.read(stack_reader.fileno(), 65536)
        return _Exit(process.exitcode, family.was_interrupted, stack.decode(errors="replace").strip())


def _pipe(cleanup: ExitStack) -> tuple[Connection, Connection]:
    """The reading and the writing end of a new pipe, which `cleanup` closes."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    return cleanup.enter_context(reader), cleanup.enter_context(writer)


def _see_out(process: Process, family: Family, receive: Callable[[float], bool], cleanup: ExitStack) -> None:
    """Give a process whose function has ended a few seconds to exit, and then end it."""
    deadline = SYSTEM.monotonic() + EXIT_WITHIN
    with cleanup:
        try:
            while process.exitcode is None and SYSTEM.monotonic() < deadline:
                receive(GLANCE)
        finally:
            if process.exitcode is None:
                family.end(receive)
        while receive(0):
            pass


def _start_thread(work: Callable[[], None]) -> bool:
    try:
        Thread(target=work, name="ontick-isolated-exit", daemon=False).start()
    except RuntimeError:  # early Python 3.12, once the main script has ended
        return False
    return True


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
