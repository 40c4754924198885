"""One writing transaction, and what must follow from it."""

from collections.abc import Callable
from typing import NamedTuple

from ontick.model.runs import Cancel
from ontick.model.spec import Work
from ontick.run import Run
from ontick.store.db.sql import Transaction
from ontick.store.tasks import Defaults


class Local(NamedTuple):
    """What the process at hand adds to what is stored."""

    host: str
    defaults: Defaults
    work_of: Callable[[str], Work | None]  # It knows the jobs that this process declares.


class News(NamedTuple):
    """A run that was recorded in history, and that no runner here will tell of."""

    run: Run
    timing: str | None = None


class Change:
    """The functions that write take one of these, and note in it what their caller must see to.

    Attributes:
        opened_series, opened_locks: The gates at which a run may now be able to go on. See gates.py.
        readied: The runs that have become ready, and that no process has been told of.
        readied_lanes: The lanes in which runs have become ready, each with the first's priority and time.
        has_moved_runs: Runs were added or changed state, so an earlier look at the queue is out of date.
        has_scheduled_runs: Some of those became `scheduled`, and may be due already.
        has_read_openings: It has dealt with the openings that other transactions left.
        cancels: The running runs that were marked, each with how.
        news: The runs to tell users of after the commit.
    """

    def __init__(self, tx: Transaction, local: Local) -> None:
        self.tx = tx
        self.local = local
        self.opened_series: set[str] = set()
        self.opened_locks: set[str] = set()
        self.readied: set[int] = set()
        self.readied_lanes: dict[str, tuple[int, int]] = {}
        self.has_moved_runs = False
        self.has_scheduled_runs = False
        self.has_read_openings = False
        self.cancels: list[tuple[int, Cancel]] = []
        self.news: list[News] = []
