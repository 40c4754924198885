"""Stopping jobs and schedulers to which the program has lost its references."""

from ontick.durations import Duration, to_seconds
from ontick.interpreter.call_context import signal_safe
from ontick.runtime.engine import ENGINES


@signal_safe
def stop_all(grace: Duration = "25s") -> None:
    """Stop every `CronJob` and `Scheduler` that is started in this process. Each can be started again.

    It is for a notebook, where running a cell again leaves the old job running with no name to stop it by.
    In a tick, a listener, a signal handler or an event loop it returns at once.

    Args:
        grace: How long running ticks may go on before they are cut short.
    """
    seconds = to_seconds(grace, "grace", allow_zero=True)
    engines = list(ENGINES)
    for engine in engines:  # None starts a tick while another is being waited for.
        engine.begin_shutdown(seconds)
    for engine in engines:
        engine.shut_down(seconds)
