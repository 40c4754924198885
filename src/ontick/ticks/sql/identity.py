"""Telling which SQL ticks run on the same database, without connecting to it."""

import os
from functools import partial
from pathlib import Path

from ontick.database_url import DatabaseUrl, ParsedUrl
from ontick.errors import CronError


def identify(database: object, directory: Path) -> str:
    """Text that is the same for all URLs of one database, and for all closures of one function."""
    if isinstance(database, str):
        url = DatabaseUrl(database)
        try:
            return _address(url.expand(), directory)
        except CronError:  # a variable is unset or wrong, which the tick itself will report
            return str(url)
    while isinstance(database, partial):
        database = database.func
    shared = getattr(database, "__self__", None) or getattr(database, "__code__", database)
    return f"<{type(database).__name__} at {id(shared):#x}>"


def _address(url: ParsedUrl, directory: Path) -> str:
    if url.engine != "postgresql":
        return f"{url.engine}:///{os.path.normpath(directory / url.path.removeprefix('file:'))}"
    server = url.options.get("host", url.hosts)
    port = url.options.get("port")
    if port:
        server += f":{port}"
    server = server.removesuffix(":5432")
    return f"postgresql://{server}/{url.options.get('dbname', url.path)}"
