"""A run's result, output and error, as text that the store can keep."""

import json
import reprlib
from collections.abc import Collection
from contextlib import suppress

from ontick.json_data import LARGEST_JSON
from ontick.masking import hide_variables, mask

LONGEST_RESULT = (
    4000  # This is for a job's run. An enqueued run's result is an answer, and may be far longer.
)


def result_text(result: object, secrets: Collection[str], *, is_enqueued: bool) -> str:
    """JSON, or else a short `repr`. This calls users' code, so it belongs in the tick's own thread.

    JSON is data, and is kept as it is but for the values of `${NAME}`. A `repr` is text, and is masked.
    """
    with suppress(BaseException):
        to_record = getattr(type(result), "to_record", None)
        if to_record is not None:
            result = to_record(result)
        text = json.dumps(hide_variables(result))
        if len(text) <= (LARGEST_JSON if is_enqueued else LONGEST_RESULT):
            return text
    with suppress(BaseException):
        return json.dumps(mask(_Short(secrets).repr(result), secrets)[:LONGEST_RESULT])
    return json.dumps(f"<{type(result).__name__}>")


def storable(text: str | None, *, any_text: bool) -> str | None:
    """Text that the database accepts. One that is not in UTF-8 is only sure to accept ASCII."""
    if not text:
        return None
    return text.replace("\0", "\\0").encode("utf-8" if any_text else "ascii", "backslashreplace").decode()


class _Short(reprlib.Repr):
    def __init__(self, secrets: Collection[str]) -> None:
        super().__init__()
        self.maxstring = self.maxother = 1000
        self._secrets = secrets

    def repr_str(self, text: str, level: int) -> str:
        """It is masked first, as the cut might go through a secret."""
        return super().repr_str(mask(text[:100_000], self._secrets), level)
