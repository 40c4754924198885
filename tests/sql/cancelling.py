import contextvars
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ontick import testing
from tests.support import cancel_run


@contextmanager
def running(command, *, cancelled=False):
    """Call a command on another thread as the engine would; gives its run and its future."""
    with testing.running(job="job") as run:
        context = contextvars.copy_context()
    if cancelled:
        cancel_run(run)
    with ThreadPoolExecutor(1) as executor:
        try:
            yield run, executor.submit(context.run, command)
        finally:
            cancel_run(run)
