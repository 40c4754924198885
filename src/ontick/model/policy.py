"""The options for running. Each is declared once, here, with its default, its check and its stored form."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from math import inf, isnan
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args

from ontick.checks import flag, identifier, one_of, whole_number
from ontick.durations import to_seconds, to_text
from ontick.errors import CronError
from ontick.masking import MASK
from ontick.model.rates import check_rate

Missed: TypeAlias = Literal["run_once", "run_all", "skip"]
OnCrash: TypeAlias = Literal["rerun", "skip"]
Options: TypeAlias = Mapping[str, Any]  # checked values for some of `Policy`'s fields


class _Option(NamedTuple):
    read: Callable[[Any, str], Any]  # checks what a user gave, and converts it
    load: Callable[[Any, str], Any] | None = None  # checks its JSON, if that is not as a user would give it
    is_shown: bool = True  # It is False for what ontick works out itself, which users cannot give.


def _number(value: Any, name: str, unit: str = "seconds", least: float = 0, most: float = 1e10) -> float:
    if type(value) not in (int, float) or isnan(value) or not least <= value <= most:
        raise CronError(f"{name} must be a number of {unit}, not {value!r}")
    return value  # type: ignore[no-any-return]


def _milliseconds(value: Any, name: str) -> float:
    return abs(_number(value, name, "milliseconds", -inf, inf))


def _url(value: Any, name: str) -> str:
    if not (isinstance(value, str) and value.isprintable() and len(value) <= 2000):
        raise CronError(f"{name} must be a URL of up to 2,000 printable characters")
    if not value.lower().startswith(("http://", "https://", "${")):
        raise CronError(f"{name} must start with https:// or http://, or be given as ${{NAME}}")
    return value


_FLAG, _NAME = _Option(flag), _Option(identifier)
_WAIT = _Option(partial(to_seconds, allow_zero=True), _number)
_DERIVED = _Option(flag, is_shown=False)


class Policy(NamedTuple):
    """How a job or a run is carried out. Durations are seconds, but `threshold` is milliseconds."""

    wait_for_completion: Annotated[bool, _FLAG] = True
    threshold: Annotated[float, _Option(_milliseconds)] = 250
    missed: Annotated[Missed, _Option(partial(one_of, choices=get_args(Missed)))] = "run_once"
    time_limit: Annotated[float | None, _Option(to_seconds, _number)] = None
    retries: Annotated[int, _Option(partial(whole_number, least=0))] = 0
    retry_delay: Annotated[float, _WAIT] = 1.0
    jitter: Annotated[float, _WAIT] = 0.0
    priority: Annotated[int, _Option(whole_number)] = 100
    queue: Annotated[str, _NAME] = "default"
    on_crash: Annotated[OnCrash, _Option(partial(one_of, choices=get_args(OnCrash)))] = "rerun"
    concurrency: Annotated[int | None, _Option(partial(whole_number, least=1))] = None
    lock: Annotated[str | None, _NAME] = None
    isolate: Annotated[bool, _FLAG] = False
    ping_url: Annotated[str | None, _Option(_url)] = None
    every_host: Annotated[bool, _FLAG] = False
    rate: Annotated[str | None, _Option(check_rate)] = None  # Only a task has one.
    skips_none: Annotated[bool, _DERIVED] = False  # Its tick uses its window, so each must be run.
    starts_paused: Annotated[bool, _DERIVED] = False  # Its `JobConfig` has `start=False`.


_OPTIONS: dict[str, _Option] = {name: kind.__metadata__[0] for name, kind in Policy.__annotations__.items()}
DEFAULT = Policy()


def check_options(given: Mapping[str, Any], *, uses_window: bool = False) -> dict[str, Any]:
    """Check and convert those of `given` that are `Policy`'s and not None.

    A tick that `uses_window` would lose data for each tick that is skipped, so by default none is.
    """
    options = {}
    for name, value in given.items():
        if value is not None and name in _OPTIONS:
            options[name] = _OPTIONS[name].read(value, name)
    if "threshold" in options:
        options.setdefault("missed", "skip")
    if uses_window and options.setdefault("missed", "run_all") == "run_all":
        options["skips_none"] = True
    return options


def load_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Check options that were stored as JSON, which another version of ontick may have written."""
    if unknown := stored.keys() - _OPTIONS.keys():
        raise CronError(f"it has the option {min(unknown)!r}, which this version of ontick does not know")
    checks = ((name, _OPTIONS[name].load or _OPTIONS[name].read) for name in stored)
    return {name: check(stored[name], name) for name, check in checks}


def options_of(policy: Policy) -> dict[str, Any]:
    """What differs from the defaults."""
    pairs = zip(Policy._fields, policy, DEFAULT, strict=True)
    return {name: value for name, value, default in pairs if value != default}


def describe_options(policy: Policy) -> dict[str, object]:
    """What differs from the defaults, as users write it. A ping's URL is a secret, so only its host shows."""
    options = {name: value for name, value in options_of(policy).items() if _OPTIONS[name].is_shown}
    for name, value in options.items():
        if _OPTIONS[name].load:
            options[name] = to_text(value)
    if policy.ping_url:
        options["ping_url"] = re.sub(r"(?<=://)(?:[^/]*@)?([^/?#]*).*", rf"\1/{MASK}", policy.ping_url)
    return options


def to_policy(options: Options) -> Policy:
    """Jobs with the same options share one copy."""
    return _policy(tuple(options.items())) if options else DEFAULT


@lru_cache(maxsize=1024)
def _policy(options: tuple[tuple[str, Any], ...]) -> Policy:
    return Policy(**dict(options))
