"""The `# ontick: key=value` comments of a crontab."""

import json
import re
import shlex
from typing import Any

from ontick.config.option_faults import option_fault, option_name
from ontick.errors import CronError
from ontick.schedule.crontab_dialects import to_dialect

OPTIONS_COMMENT = re.compile(r"#\s*ontick\s*:(.*)", re.IGNORECASE)

_GIVEN_BY_THE_LINE = ("cron_time", "on_tick", "task", "payload")


def read_comment(text: str) -> dict[str, Any]:
    """The job options in what follows `# ontick:`, each checked, and the file's `dialect` if it is there."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise CronError(f"the options cannot be split into words: {str(error).lower()}") from None
    options: dict[str, Any] = {}
    for word in words:
        if word.startswith("#"):
            break
        pair = re.fullmatch(r"(?:--)?([\w-]+)=(.+)", word.removesuffix(","))
        if not pair:
            raise CronError(
                "options are written key=value, as in '# ontick: retries=2 time_limit=1h'; "
                "quote a value that has a space"
            )
        key = pair[1].replace("-", "_")
        name = "dialect" if key.lower() == "dialect" else option_name(key)
        if name in options:
            raise CronError(f"{name} is given twice")
        if name in _GIVEN_BY_THE_LINE:
            raise CronError(f"a crontab's job takes no {name}: its line gives its schedule and its command")
        options[name] = to_dialect(pair[2]) if name == "dialect" else _value(name, pair[2])
    return options


def _value(name: str, text: str) -> object:
    """The text as JSON if the option takes that, else as it is: `retries=2` is a number, `queue=2` a name."""
    try:
        value = json.loads(text.lower() if text.isalpha() else text)
    except (ValueError, RecursionError):
        value = text
    fault = option_fault(name, value)
    if fault is None:
        return value
    if option_fault(name, text) is None:
        return text
    raise CronError(fault)
