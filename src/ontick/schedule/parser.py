"""A whole schedule: from its text to a rule."""

from functools import lru_cache

from ontick.errors import CronError
from ontick.schedule.plain_parser import (
    MAX_LENGTH,
    Days,
    are_fields,
    is_combined,
    read_fields,
    read_phrase,
    split,
)
from ontick.schedule.rules import Rule

__all__ = ["MAX_LENGTH", "Days", "are_fields", "parse", "split"]


@lru_cache(maxsize=1024)
def parse(text: str, days: Days) -> Rule:
    """What the text means. If that is nothing it raises `CronError`; faults.py has the words for users."""
    if len(text) > MAX_LENGTH:
        raise CronError(
            f"an expression may have at most {MAX_LENGTH:,} characters, and this has {len(text):,}"
        )
    words = split(text)
    if are_fields(words):
        try:
            pattern = read_fields(words, days)
        except CronError:
            if not is_combined(words):  # this is asked last, as it would slow plain expressions down
                raise
        else:
            if not pattern.days.mask:
                raise CronError("no such day exists")
            return pattern
    if is_combined(words):
        from ontick.schedule.combined_parser import parse_combined

        return parse_combined(text, days)
    return read_phrase(words, days)
