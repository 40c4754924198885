import contextvars
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

from ontick.run import CURRENT, Run


@contextmanager
def running(command, *, cancelled=False):
    """Call a command on another thread as the engine would; gives its run and its future."""
    run = Run("job", datetime.now(UTC), "host")
    if cancelled:
        run._cancel()
    context = contextvars.copy_context()
    context.run(CURRENT.set, run)
    with ThreadPoolExecutor(1) as executor:
        try:
            yield run, executor.submit(context.run, command)
        finally:
            run._cancel()
