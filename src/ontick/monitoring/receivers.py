"""Who is told of problems: functions, Apprise URLs and commands."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeAlias

from ontick.errors import CronError, needs_extra
from ontick.masking import remember
from ontick.monitoring.problems import Problem
from ontick.monitoring.variables import fill_in
from ontick.ticks.function import check_takes, label, source_of

COMMAND_TIMEOUT = "1m"


class Receiver(NamedTuple):
    """Somewhere to send alerts."""

    label: str  # for logs, so it holds no secret
    identity: str  # the same on every host that has this receiver; it may hold a secret
    tell: Callable[[Problem], object]


Alert: TypeAlias = Callable[[Problem], object] | str | Receiver


def read_receivers(alerts: Iterable[Alert]) -> list[Receiver]:
    if isinstance(alerts, str) or not isinstance(alerts, Iterable):
        raise CronError("alerts must be a list of functions and Apprise URLs")
    return [each if isinstance(each, Receiver) else _read(each) for each in alerts]


def for_command(line: str) -> Receiver:
    """The shell runs `line`. The problem reaches it only as variables and input, so it stays text."""
    from ontick.ticks.shell import ShellCommand

    def tell(problem: Problem) -> None:
        variables = {
            "ONTICK_JOB": problem.job,
            "ONTICK_PROBLEM": problem.kind,
            "ONTICK_PROBLEM_STATE": "ended" if problem.ended_at else "began",
            "ONTICK_PROBLEM_SINCE": problem.since.isoformat(timespec="seconds"),
            "ONTICK_MESSAGE": problem.message,
        }
        ShellCommand(line, shell=True, env=variables, input=f"{problem.message}\n", timeout=COMMAND_TIMEOUT)()

    return Receiver(f"the command {ShellCommand(line, shell=True)}", line, tell)


def _read(alert: Callable[[Problem], object] | str) -> Receiver:
    if isinstance(alert, str):
        return _for_url(alert)
    check_takes(alert, "an alert", "problem")
    name = source_of(alert).partition(":")[0]  # without its line, which an edit of the file would move
    return Receiver(label(alert), name, alert)


def _for_url(given: str) -> Receiver:
    try:
        url = fill_in(given).strip()
    except CronError as error:
        raise CronError(f"an alert cannot be used: {error}") from None
    if not (scheme := re.match(r"[A-Za-z0-9]{1,32}://", url)):
        raise CronError("an alert must be a function or an Apprise URL, such as slack://... or ntfy://...")
    remember(url)
    with needs_extra("alerts"):
        from apprise import Apprise, AppriseAsset

    # With either of these on, Apprise sends from a thread pool, which Python refuses while it exits. Its
    # sockets still time out.
    asset = AppriseAsset(async_mode=False, service_timeout=0)
    service, apprise = Apprise.instantiate(url, asset=asset), Apprise(asset=asset)
    if service is None or not apprise.add(service):
        hint = "; for a webhook, write json:// or jsons://" if scheme[0].lower().startswith("http") else ""
        raise CronError(f"Apprise cannot use the alert URL that starts with {scheme[0]}{hint}")
    return Receiver(scheme[0], url, partial(_notify, apprise.notify))


def _notify(notify: Callable[..., object], problem: Problem) -> None:
    state = f"{problem.kind}, now over" if problem.ended_at else problem.kind
    if not notify(
        title=f"ontick: {problem.job or 'several jobs'} ({state})",
        body=problem.message,
        body_format="text",  # so that it is escaped for a service that shows HTML
        notify_type="success" if problem.ended_at else "failure",
    ):
        raise ConnectionError("it was refused or not answered")
