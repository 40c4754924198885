"""Django's database connections, looked after around each tick as they are around each request."""

from asgiref.sync import sync_to_async
from django.db import close_old_connections, connections, reset_queries

from ontick.interpreter.call_context import running_loop


class _CloseStaleConnections:
    """For `Scheduler(around=[close_stale_connections])`.

    It honours CONN_MAX_AGE and CONN_HEALTH_CHECKS, and clears the log of queries that DEBUG keeps.
    """

    def __enter__(self) -> None:
        _clean_up()

    def __exit__(self, *_: object) -> None:
        _clean_up()

    # The async ORM keeps its connections in the thread that `sync_to_async` uses.
    async def __aenter__(self) -> None:
        await sync_to_async(_clean_up)()

    async def __aexit__(self, *_: object) -> None:
        await sync_to_async(_clean_up)()


def _clean_up() -> None:
    if running_loop():  # Django forbids the use of a connection in an event loop's thread.
        return
    # A tick that is run in the caller's thread, as in a TestCase, must not end the caller's transaction.
    if any(each.in_atomic_block for each in connections.all(initialized_only=True)):
        return
    close_old_connections()
    if not _is_counting_queries():
        reset_queries()


def _is_counting_queries() -> bool:
    """`assertNumQueries` sets this flag, and reads the log when its block ends."""
    return any(each.force_debug_cursor for each in connections.all(initialized_only=True))


close_stale_connections = _CloseStaleConnections()
