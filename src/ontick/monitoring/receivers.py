"""Who is told of problems: functions, Apprise URLs and commands."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from ontick.errors import CronError
from ontick.masking import remember
from ontick.monitoring.notices import Notice
from ontick.monitoring.problems import Problem
from ontick.monitoring.variables import fill_in
from ontick.ticks.function import check_takes, label, source_of

COMMAND_TIMEOUT = "1m"


class Receiver(NamedTuple):
    """Somewhere to send alerts."""

    label: str  # for logs, so it holds no secret
    identity: str  # the same on every host that has this receiver; it may hold a secret
    tell: Callable[[Notice], object]


Alert: TypeAlias = Callable[[Problem], object] | str | Receiver


def read_receivers(alerts: Iterable[Alert]) -> list[Receiver]:
    if isinstance(alerts, str) or not isinstance(alerts, Iterable):
        raise CronError("alerts must be a list of functions and Apprise URLs")
    return [_read(each) for each in alerts]


def for_command(line: str) -> Receiver:
    """The shell runs `line`. The problem reaches it only as variables and input, so it stays text."""
    from ontick.ticks.shell import ShellCommand

    def tell(notice: Notice) -> None:
        problem = notice.problem
        variables = {
            "ONTICK_JOB": problem.job,
            "ONTICK_PROBLEM": problem.kind,
            "ONTICK_PROBLEM_STATE": "ended" if problem.ended_at else "began",
            "ONTICK_PROBLEM_SINCE": problem.since.isoformat(timespec="seconds"),
            "ONTICK_PROBLEM_COUNT": str(problem.count),
            "ONTICK_MESSAGE": problem.message,
        }
        ShellCommand(line, shell=True, env=variables, input=f"{problem.message}\n", timeout=COMMAND_TIMEOUT)()

    return Receiver(f"the command {ShellCommand(line, shell=True)}", line, tell)


def _read(alert: Alert) -> Receiver:
    if isinstance(alert, Receiver):
        return alert
    if isinstance(alert, str):
        return _for_url(alert)
    check_takes(alert, "an alert", "problem")
    name = source_of(alert).partition(":")[0]  # without its line, which an edit of the file would move
    return Receiver(label(alert), name, lambda notice: alert(notice.problem))


def _for_url(given: str) -> Receiver:
    try:
        url = fill_in(given).strip()
    except CronError as error:
        raise CronError(f"an alert cannot be used: {error}") from None
    scheme = re.match(r"[A-Za-z0-9]{1,32}://", url)
    if not scheme:
        raise CronError("an alert must be a function or an Apprise URL, such as slack://... or ntfy://...")
    remember(url)
    from ontick.monitoring.services import open_service

    return Receiver(scheme[0], url, open_service(url, scheme[0]))
