"""The app that each process of a fleet runs, in three versions.

| Job or task | |
|---|---|
| "shifting" | a declared job whose schedule differs between versions |
| "fragile" | a declared job with a lock and `on_crash="skip"`, which later processes of version 1 lack |
| "rotate" | a declared job that runs on every host |
| "report" | a registered job that makes up missed ticks, and has its payload edited |
| "reminder" | a registered one-off that is booked again and again |
| "work", "timed", "rated" | tasks: a plain one, one with a time limit, and one with a rate |
| "moving" | a task whose queue, priority and lock differ between versions |
| "new" | a task with a lock, which the first version lacks |
"""

from tests.proof.fleet.ledger import RATE, RETRIES, RETRY_DELAY, TIME_LIMIT
from tests.proof.stage import to_length

# Periods are in seconds. Every version of "shifting" ticks at each twelfth one.
SHIFTING = {1: 4, 2: 6, 3: 12}
PERIODS = {"shifting": 12, "fragile": 10, "report": 6, "rotate": 12}
LOCKS = {"fragile": "shared", "new": "shared"}
TASKS = ("work", "timed", "rated", "moving", "new")
_MOVING = {1: {}, 2: {"queue": "slow", "lock": "moving"}, 3: {"priority": 10, "lock": "moving"}}


def every(seconds):
    return f"*/{seconds} * * * * *"


def define_tasks(scheduler, version, tick, handler):
    own = {
        "timed": {"time_limit": to_length(TIME_LIMIT)},
        "rated": {"rate": "{}/{}ms".format(*RATE)},
        "moving": _MOVING[version],
        "new": {"lock": LOCKS["new"]},
    }
    for name in TASKS:
        if name != "new" or version > 1:
            scheduler.task(name, **_common(handler), **own.get(name, {}))(tick)


def declare_jobs(scheduler, names, version, tick, handler):
    own = {
        "shifting": {},
        "fragile": {"on_crash": "skip", "lock": LOCKS["fragile"], "missed": "skip"},
        "rotate": {"every_host": True},
    }
    periods = PERIODS | {"shifting": SHIFTING[version]}
    for name in sorted(own.keys() & names):
        scheduler.add(every(periods[name]), tick, name=name, replace=True, **_common(handler), **own[name])


def _common(handler):
    return {
        "retries": RETRIES,
        "retry_delay": to_length(RETRY_DELAY),
        "error_handler": handler,
        "concurrency": 1000,
    }
