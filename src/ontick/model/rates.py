"""A task's `rate`: how many of its runs may start in any span of time."""

import re
from functools import lru_cache
from typing import NamedTuple

from ontick.durations import is_duration, to_seconds
from ontick.errors import CronError

MOST_STARTS = 100_000  # Each start in a span is remembered.


class Rate(NamedTuple):
    starts: int
    span: float

    def room(self, recent: int) -> int:
        """How many more runs may start, given how many have started or been let start within the span."""
        return max(self.starts - recent, 0)


def check_rate(value: object, name: str) -> str:
    """Check a rate as users write it. It is kept as that text, which is also how it is shown."""
    if not isinstance(value, str):
        raise CronError(f"{name} must be text such as '10/s', '100/m' or '5/10s', not {value!r}")
    read_rate(value)
    return value.strip()


@lru_cache(maxsize=1024)
def read_rate(text: str) -> Rate:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*(\S.{0,20}?)\s*", text)
    span = found[2] if found else ""
    if span.isalpha():
        span = f"1{span}"
    if not (found and is_duration(span)):
        raise CronError(f"rate must be text such as '10/s', '100/m' or '5/10s', not {text!r}")
    starts = int(found[1])
    if not 1 <= starts <= MOST_STARTS:
        raise CronError(f"a rate must allow from 1 to {MOST_STARTS:,} starts in its span, not {text!r}")
    return Rate(starts, to_seconds(span, "a rate's span"))
