"""SQL ticks. No driver is loaded until a tick needs it."""

from ontick.ticks.sql.command import SqlCommand
from ontick.ticks.sql.result import SqlResult

__all__ = ["SqlCommand", "SqlResult"]
