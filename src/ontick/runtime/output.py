"""Copying a tick's log records into its run's output."""

import logging
from contextlib import suppress
from functools import cache, partial
from typing import Any

from ontick.run import CURRENT, current_control

_FORMAT = logging.Formatter("%(levelname)s %(name)s: %(message)s")


@cache
def capture_log_records() -> None:
    """Chain a record factory. A handler on the root logger would change what the application logs."""
    make = logging.getLogRecordFactory()

    def make_and_copy(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if (
            CURRENT.get()
            and record.name != "ontick"
            and (control := current_control())
            and control.keeps_output
        ):
            # Rendered later, once the application's filters have redacted the record.
            control.write_later(partial(_render, record))
        return record

    logging.setLogRecordFactory(make_and_copy)


def _render(record: logging.LogRecord) -> str:
    with suppress(Exception):  # arguments that do not fit the message, which `logging` itself reports
        copy = logging.LogRecord.__new__(logging.LogRecord)  # formatting writes to a record
        vars(copy).update(vars(record))
        return f"{_FORMAT.format(copy)}\n"
    return ""
