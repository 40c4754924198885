"""A job's options for running, checked once and shared between the jobs that have the same."""

from contextlib import suppress
from datetime import datetime, tzinfo
from functools import lru_cache
from math import inf, isnan
from typing import Literal, NamedTuple, TypeAlias, get_args

from ontick.durations import Duration, to_seconds
from ontick.errors import CronError, did_you_mean
from ontick.schedule.zones import to_timestamp

Missed: TypeAlias = Literal["run_once", "run_all", "skip"]
OnCrash: TypeAlias = Literal["rerun", "skip"]

DEFAULT_THRESHOLD = 250
LONGEST_BACKOFF = 3600.0


class Policy(NamedTuple):
    """Durations are seconds and dates are timestamps; only `threshold` keeps node-cron's milliseconds."""

    wait_for_completion: bool
    threshold: float
    missed: Missed
    time_limit: float | None
    retries: int
    retry_delay: float
    jitter: float
    start_at: float | None
    end_at: float
    priority: int
    queue: str
    on_crash: OnCrash

    def backoff(self, attempt: int) -> float:
        """The wait after failed attempt number `attempt`."""
        return min(self.retry_delay * 2.0 ** min(attempt - 1, 64), max(LONGEST_BACKOFF, self.retry_delay))


def make_policy(
    zone: tzinfo,
    *,
    wait_for_completion: bool,
    threshold: float | None,
    missed: Missed | None,
    time_limit: Duration | None,
    retries: int,
    retry_delay: Duration,
    jitter: Duration | None,
    start_at: datetime | str | None,
    end_at: datetime | str | None,
    priority: int,
    queue: str,
    on_crash: OnCrash,
) -> Policy:
    if threshold is not None and (type(threshold) not in (int, float) or isnan(threshold)):
        raise CronError(f"threshold must be a number of milliseconds, not {threshold!r}")
    if missed is None:
        missed = "run_once" if threshold is None else "skip"
    _check_choice(missed, "missed", _MISSED)
    _check_choice(on_crash, "on_crash", _ON_CRASH)
    policy = Policy(
        flag(wait_for_completion, "wait_for_completion"),
        DEFAULT_THRESHOLD if threshold is None else abs(threshold),
        missed,
        None if time_limit is None else to_seconds(time_limit, "time_limit"),
        whole_number(retries, "retries", 0),
        to_seconds(retry_delay, "retry_delay", allow_zero=True),
        0.0 if jitter is None else to_seconds(jitter, "jitter", allow_zero=True),
        None if start_at is None else to_timestamp(to_date(start_at, "start_at"), zone),
        inf if end_at is None else to_timestamp(to_date(end_at, "end_at"), zone),
        whole_number(priority, "priority"),
        identifier(queue, "queue"),
        on_crash,
    )
    if policy.start_at is not None and policy.end_at < policy.start_at:
        raise CronError(f"end_at ({end_at}) is before start_at ({start_at})")
    return shared(policy)


@lru_cache(maxsize=1024)
def shared(policy: Policy) -> Policy:
    """The one copy of a policy."""
    return policy


def flag(value: object, name: str) -> bool:
    if value not in (True, False, None):
        raise CronError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def whole_number(value: object, name: str, least: int = -(10**9)) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= 10**9:
        raise CronError(f"{name} must be a whole number from {least:,} to {10**9:,}, not {value!r}")
    return int(value)


def identifier(value: object, name: str) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= 500 and value.isprintable()):
        raise CronError(f"{name} must be text of 1 to 500 printable characters, not {value!r:.80}")
    return value


_MISSED, _ON_CRASH = get_args(Missed), get_args(OnCrash)


def _check_choice(value: object, name: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise CronError(f"{name} must be one of {listed}, not {value!r}{did_you_mean(str(value), choices)}")


def to_date(moment: object, name: str) -> datetime:
    with suppress(ValueError):
        moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    if not isinstance(moment, datetime):
        raise CronError(f"{name} must be a date such as '2030-01-31T09:00', not {moment!r}")
    return moment
