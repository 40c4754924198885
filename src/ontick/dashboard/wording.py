"""Times, counts and outcomes in the dashboard's words."""

import re
from datetime import datetime, timedelta
from typing import NamedTuple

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
}
_NOTICES = {
    "paused": "Paused. It owes no ticks for the time until it is resumed.",
    "resumed": "Resumed.",
    "triggered": "Triggered.",
    "saved": "Saved. Runs that are already in progress keep what they had.",
    "deleted": "Deleted.",
    "cancelled": "Asked to cancel. A tick that has begun may take a moment to end.",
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


def notice(done: str, count: str) -> str:
    """What to say after a change. The address only chooses the words, so a link cannot supply its own."""
    runs = plural(int(count), "run") if count.isdecimal() and len(count) < 8 else "the runs"
    return _NOTICES.get(done, "").format(runs=runs)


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
    return OUTCOMES[subject.outcome] if subject.outcome else _STATES[subject.state]


def lasting(length: timedelta) -> str:
    """In its two largest units."""
    seconds = max(length.total_seconds(), 0)
    if seconds < 0.9995:
        return "<1ms" if seconds < 0.0005 else f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    return _in_units(round(seconds))


def until(start: datetime, end: datetime) -> str:
    """The time that passed. Subtracting datetimes of one zone would miss a clock change."""
    return lasting(timedelta(seconds=end.timestamp() - start.timestamp()))


def relative(moment: datetime, now: datetime) -> str:
    seconds = round(moment.timestamp() - now.timestamp())
    text = _in_units(abs(seconds) if abs(seconds) < 600 else abs(seconds) // 60 * 60)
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


def _in_units(seconds: int) -> str:
    parts: list[str] = []
    for unit, size in _UNITS:
        amount, seconds = divmod(seconds, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip()
