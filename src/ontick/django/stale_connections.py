"""Django's database connections, looked after around each tick as they are around each request."""

from asgiref.sync import sync_to_async
from django.db import close_old_connections, connections

from ontick.interpreter.call_context import running_loop


class _CloseStaleConnections:
    """For `Scheduler(around=[close_stale_connections])`. It honours CONN_MAX_AGE and CONN_HEALTH_CHECKS."""

    def __enter__(self) -> None:
        _close()

    def __exit__(self, *_: object) -> None:
        _close()

    # The async ORM keeps its connections in the thread that `sync_to_async` uses.
    async def __aenter__(self) -> None:
        await sync_to_async(_close)()

    async def __aexit__(self, *_: object) -> None:
        await sync_to_async(_close)()


def _close() -> None:
    # A tick that is run in the caller's thread, as in a TestCase, must not end the caller's transaction.
    if not running_loop() and not any(
        each.in_atomic_block for each in connections.all(initialized_only=True)
    ):
        close_old_connections()


close_stale_connections = _CloseStaleConnections()
