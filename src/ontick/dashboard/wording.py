"""Times, counts and outcomes in the dashboard's words."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from inspect import Signature
from itertools import pairwise
from typing import NamedTuple

from ontick.model.waits import DEAD_PROCESS
from ontick.run import Outcome, Run
from ontick.words import plural


class Status(NamedTuple):
    """Each tone has its own shape as well as its own colour."""

    label: str
    tone: str


OUTCOMES = {
    Outcome.succeeded: Status("Succeeded", "good"),
    Outcome.failed: Status("Failed", "bad"),
    Outcome.timed_out: Status("Timed out", "bad"),
    Outcome.abandoned: Status("Abandoned", "bad"),
    Outcome.postponed: Status("Postponed", "skipped"),
    Outcome.missed: Status("Missed", "skipped"),
    Outcome.overlapped: Status("Overlapped", "skipped"),
    Outcome.cancelled: Status("Cancelled", "skipped"),
}
_STATES = {
    "running": Status("Running", "running"),
    "waiting": Status("Waiting", "waiting"),
    "active": Status("Active", "good"),
    "paused": Status("Paused", "paused"),
    "finished": Status("Finished", "waiting"),
    "orphaned": Status("Orphaned", "skipped"),
    "failing": Status("Failing", "bad"),
    "stuck": Status("Stuck", "bad"),
    "overdue": Status("Overdue", "skipped"),
    "conflict": Status("Conflict", "skipped"),
    "crashing": Status("Crashing", "bad"),
    "invalid": Status("Invalid", "bad"),
}
_STOPPING = Status("Stopping", "running")
CUT_OFF = Status("Cut off", "bad")
_EXPLANATIONS = {
    Outcome.overlapped: "It was not run, because an earlier run of its job was still in progress.",
    Outcome.missed: "It was not run, because no scheduler came to it in time.",
    Outcome.abandoned: "Its process died or shut down while it ran, so it may have done part of its work.",
    Outcome.postponed: "It asked to be run later. That is no failure, and uses no retry.",
}
_NOTICES = {
    "paused-job": "Paused. It owes no ticks for the time until it is resumed.",
    "paused-task": "Paused. Its enqueued runs wait until it is resumed, and those that are running go on.",
    "resumed": "Resumed.",
    "added": "Created.",
    "edited": "Saved. Runs that are already in progress keep what they had.",
    "deleted": "Deleted.",
    "not-cancelled": "Nothing was cancelled: this run had already ended, or been asked to stop.",
    "cancelled": "Cancelled {runs}.",
    "rerun": "This is the new run.",
    "queued": "Queued {runs}.",
}
_ADVICE = [
    (r"\bdays(?:=| to )'(both|either)'", r"Days set to “\1”"),
    (r"\bset Days set to", "set Days to"),
    (r"\btime_zone=", "Time zone set to "),
    (r"\bas time_zone\b", "in Time zone"),
    (r"\btime_zone\b", "Time zone"),
    (r", or spread runs with the jitter option", ""),
    (
        r"which runs only under Scheduler\(allow_stored_commands=True\)",
        "which this dashboard is not allowed to save; edit it in the one that `ontick dashboard` serves",
    ),
]
_UNITS = [("d", 86400), ("h", 3600), ("m", 60), ("s", 1)]


def notice(parameters: Mapping[str, str]) -> str:
    """What to say after a change. The address only chooses the words, so a link cannot supply its own."""
    text = _NOTICES.get(parameters.get("done", ""), "")
    text = text.format(runs=plural(_count(parameters.get("count", "")), "run"))
    left = _count(parameters.get("left", ""))
    if text and left:
        text += f" {plural(left, 'other')} had already been rerun."
    return text


def sentence(message: str) -> str:
    """One of the library's messages, with a capital and a full stop."""
    return f"{message[:1].upper()}{message[1:].removesuffix('.')}.".replace("?.", "?")


def for_a_form(message: str) -> str:
    """A message with its advice in terms of the form's fields, where the library's names a parameter."""
    for pattern, replacement in _ADVICE:
        message = re.sub(pattern, replacement, message)
    return message


def status(subject: Run | str) -> Status:
    """Of a run, or for a job's state or a problem's kind."""
    if isinstance(subject, str):
        return _STATES[subject]
    if subject.waits_for == DEAD_PROCESS.words:
        return CUT_OFF
    if subject.state == "running" and (subject.is_cancelled or subject.outcome):
        return _STOPPING
    if subject.outcome:
        return OUTCOMES[subject.outcome]
    return _STATES[subject.state]


def explanation(run: Run) -> str:
    """What a run's status does not say by itself; empty if there is nothing."""
    shown = status(run)
    if shown is CUT_OFF and run.is_cancelled:
        return "Its process has stopped answering. A cancel is pending, for a live scheduler to carry out."
    if shown is CUT_OFF:
        return "Its process has stopped answering. It waits for a live scheduler to take it over."
    if shown is _STOPPING and run.outcome is Outcome.timed_out:
        return "It passed its time limit and was asked to stop, but it is still running."
    if shown is _STOPPING:
        return "It was asked to stop, but it is still running."
    if run.outcome is None:
        return ""
    return _EXPLANATIONS.get(run.outcome, "")


def arguments(signature: Signature | None) -> str:
    """What a task's payload can have."""
    if signature is None:
        return "not known"
    named: list[str] = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            named.append("any others" if named else "any")
        elif parameter.default is not parameter.empty:
            named.append(f"{parameter.name} (optional)")
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            named.append(parameter.name)
    return ", ".join(named) or "none"


def option(value: object) -> str:
    if value is True:
        return "yes"
    if value is False:
        return "no"
    return str(value)


def lasting(length: timedelta) -> str:
    """In its two largest units."""
    seconds = max(length.total_seconds(), 0)
    if seconds < 0.0005:
        return "<1ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    return _in_units(round(seconds))


def until(start: datetime, end: datetime) -> str:
    """The time that passed. Subtracting datetimes of one zone would miss a clock change."""
    return lasting(timedelta(seconds=end.timestamp() - start.timestamp()))


def relative(moment: datetime, now: datetime) -> str:
    seconds = round(moment.timestamp() - now.timestamp())
    distance = abs(seconds)
    if distance >= 600:
        distance -= distance % 60
    text = _in_units(distance)
    if seconds > 0:
        return f"in {text}"
    if seconds < 0:
        return f"{text} ago"
    return "now"


def moment(when: datetime, now: datetime | None = None) -> str:
    """In its own zone, which it names. Given `now`, it leaves out today's date and this year."""
    today = now and now.astimezone(when.tzinfo).date()
    year = "" if today and today.year == when.year else " %Y"
    day = "" if today == when.date() else f"%a {when.day} %b{year}, "
    return when.strftime(f"{day}%H:%M:%S %Z")


def stretch(start: datetime, end: datetime, now: datetime) -> str:
    """From one time to another, in the zone of `now`. If they are on two days, both have their date."""
    start, end = start.astimezone(now.tzinfo), end.astimezone(now.tzinfo)
    if start.date() == end.date():
        return f"{moment(start, now)} to {end:%H:%M:%S %Z}"
    return f"{moment(start)} to {moment(end)}"


def _count(text: str) -> int:
    if text.isdecimal() and len(text) < 10:
        return int(text)
    return 0


def _in_units(seconds: int) -> str:
    """The largest unit that fits, and the next one unless there is none of it."""
    for (unit, size), (lesser_unit, lesser_size) in pairwise(_UNITS):
        amount, rest = divmod(seconds, size)
        if amount and rest >= lesser_size:
            return f"{amount}{unit} {rest // lesser_size}{lesser_unit}"
        if amount:
            return f"{amount}{unit}"
    return f"{seconds}s"
