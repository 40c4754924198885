"""A run's result, output and error, as text that the store can keep."""

import json
import reprlib
from contextlib import suppress

from ontick.json_data import LARGEST_JSON, Verbatim
from ontick.masking import mask

LONGEST_RESULT = 4000  # for a job's run. An enqueued run's result is someone's answer, and may be far longer.


def result_text(result: object, *, is_enqueued: bool) -> str:
    """JSON, or else a short `repr`. This calls users' code, so it belongs in the tick's own thread."""
    if isinstance(result, Verbatim):
        return json.dumps(result.value)
    with suppress(BaseException):
        if to_record := getattr(type(result), "to_record", None):
            result = to_record(result)
        text = json.dumps(result)
        if len(text) <= (LARGEST_JSON if is_enqueued else LONGEST_RESULT):
            if (masked := mask(text)) != text:
                json.loads(masked)  # which fails if the secret was a number
            return masked
    with suppress(BaseException):
        return json.dumps(mask(_SHORT.repr(result))[:LONGEST_RESULT])
    return json.dumps(f"<{type(result).__name__}>")


def storable(text: str | None, *, any_text: bool) -> str | None:
    """Text that the database accepts. One that is not in UTF-8 is only sure to accept ASCII."""
    if not text:
        return None
    return text.replace("\0", "\\0").encode("utf-8" if any_text else "ascii", "backslashreplace").decode()


class _Short(reprlib.Repr):
    def repr_str(self, text: str, level: int) -> str:
        return super().repr_str(mask(text[:100_000]), level)  # before it is cut, perhaps through a secret


_SHORT = _Short()
_SHORT.maxstring = _SHORT.maxother = 1000
