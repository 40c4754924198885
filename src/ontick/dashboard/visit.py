"""One request, as a view sees it: its parameters coming in, and a page or a redirect going out."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property
from typing import Any, Generic, TypeVar, cast, get_args

from starlette.datastructures import QueryParams
from starlette.responses import Response

from ontick import arguments, clock
from ontick.dashboard import wording
from ontick.dashboard.links import link, redirect
from ontick.dashboard.rendering import render
from ontick.errors import CronError, UnknownJobError
from ontick.job import CronJob
from ontick.masking import mask
from ontick.runtime.activity import RunsOf
from ontick.runtime.ledger import ProcessInfo, TaskInfo
from ontick.scheduler import Scheduler

log = logging.getLogger("ontick.dashboard")

Item = TypeVar("Item")


@dataclass
class Paged(Generic[Item]):
    """A page of a list, with the addresses of its neighbours."""

    items: Sequence[Item]
    previous: str | None
    next: str | None


@dataclass
class Visit:
    scheduler: Scheduler
    read_only: bool
    user: str | None
    path: str
    parameters: QueryParams  # These are the address's, or for a POST the form's.

    def __post_init__(self) -> None:
        self.now = datetime.fromtimestamp(clock.now(), self.zone)

    @property
    def zone(self) -> tzinfo:
        return self.scheduler.time_zone

    @cached_property
    def processes(self) -> list[ProcessInfo]:
        return self.scheduler.processes()

    @property
    def runs_of(self) -> RunsOf | None:
        """Whether the page is about a job's runs or a task's, as the two can have one name."""
        kind = self.text("of")
        if self.path in get_args(RunsOf):
            kind = self.path
        return arguments.runs_of(cast(RunsOf, kind) or None)

    def text(self, name: str, default: str = "") -> str:
        return _checked(self.parameters.get(name) or default, name)

    def typed(self, name: str) -> str:
        """What someone typed or pasted, without the spaces at its ends."""
        return _checked(self.parameters.get(name, "").strip(), name)

    def number(self, name: str, default: int) -> int:
        text = self.text(name, str(default))
        if not (text.isdecimal() and len(text) < 8 and int(text) > 0):
            raise CronError(f"{name} must be a number from 1 to 9,999,999, not {text!r:.40}")
        return int(text)

    def job(self) -> CronJob:
        """The job that the parameter `name` names."""
        name = self.text("name")
        job = self.scheduler.get(name)
        if job is None:
            raise UnknownJobError(f"there is no job named {name!r}")
        return job

    def task(self, name: str) -> TaskInfo | None:
        return next((task for task in self.scheduler.tasks() if task.name == name), None)

    def here(self, **changes: object) -> str:
        """This page's address, with some parameters changed."""
        dropped = dict.fromkeys(["done", "count", "left", "page"])
        return link(self.path, **{**self.parameters, **dropped, **changes})

    def offset(self, size: int) -> int:
        return (self.number("page", 1) - 1) * size

    def paged(self, found: Sequence[Item], size: int) -> Paged[Item]:
        """`found` starts at `offset(size)`, and goes on past the page if there is another."""
        page = self.number("page", 1)
        previous = following = None
        if page > 1:
            previous = self.here(page=page - 1)
        if len(found) > size:
            following = self.here(page=page + 1)
        return Paged(found[:size], previous, following)

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        values |= {"notice": wording.notice(self.parameters), "is_deserted": not self.processes}
        return render(template, status, visit=self, now=self.now, **values)

    def error_page(self, status: int, title: str, message: str, *, retries: bool = False) -> Response:
        """It reads nothing, as the database may be what is wrong. With `retries` it refreshes itself."""
        values = {"title": title, "message": mask(message), "retries": retries}
        return render("error.html", status, visit=self, notice="", is_deserted=False, now=self.now, **values)

    def record(self, what: str) -> None:
        """Log a change."""
        log.info("%s %s from the dashboard", repr(self.user) if self.user else "Someone", what)

    def changed(self, what: str, page: str, /, **parameters: object) -> Response:
        """Log a change, and go on to a page."""
        self.record(what)
        return redirect(page, **parameters)


def _checked(text: str, name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in text):
        raise CronError(f"{name} must be printable text")
    return text
