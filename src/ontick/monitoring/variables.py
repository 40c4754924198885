"""`${NAME}` in the URL of a ping or an alert."""

import os
import re

from ontick.errors import CronError
from ontick.masking import remember


def fill_in(url: str) -> str:
    """The URL with each variable's value from the environment, which is masked from then on."""

    def value_of(variable: re.Match[str]) -> str:
        value = os.environ.get(variable[1], "").strip()
        if not value:
            raise CronError(f"its URL uses {variable[0]}, which is not set in the environment")
        remember(value, variable[1])
        return value

    return re.sub(r"\$\{(\w+)\}", value_of, url)
