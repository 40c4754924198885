"""What an engine asks of the place where its due and waiting runs are kept, which is memory or a store."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from ontick.model.spec import JobSpec
from ontick.runtime.member import Member
from ontick.runtime.reporter import Reporter
from ontick.runtime.runner import Runner
from ontick.runtime.timer import Timer
from ontick.ticks.function import Call


class Parts(NamedTuple):
    """What a backend may use of an engine."""

    timer: Timer
    runner: Runner
    reporter: Reporter
    queues: Collection[str] | None  # It runs these, or all if this is None.
    retire: Callable[[Member], None]  # This tells it that a job has no tick left.
    on_advance: list[Call]  # A virtual clock calls these before it moves.


class Health(NamedTuple):
    last_contact: float | None = None
    trouble: str | None = None  # what keeps ticks from starting


class Backend(Protocol):
    """Gives an engine its runs.

    `join`, `save`, `keep` and what `halt` returns may wait. The rest is called under the runtime's lock.
    """

    def bind(self, parts: Parts) -> None:
        """Feed this engine from now on."""

    def join(self, members: Sequence[Member]) -> None:
        """Get ready to start with these jobs, or raise."""

    def begin(self) -> None:
        """Start. The jobs that run here have been attached."""

    def check(self, spec: JobSpec, old: Member | None) -> None:
        """Refuse a date that would never run, as far as that is known without waiting."""

    def save(self, member: Member, spec: JobSpec, *, was_stopped: bool = False) -> None:
        """Declare a job, or its new definition, while started."""

    def keep(self, member: Member) -> None:
        """Make a job known to the ledger before the start, so that it can be steered."""

    def attach(self, member: Member, since: float | None = None) -> None:
        """Run a job's ticks here, from now or from `since`."""

    def detach(self, member: Member) -> None:
        """Run no further tick of a job. Those that have come due go on."""

    def withdraw(self, member: Member) -> None:
        """A job was stopped: let none of its waiting runs begin here."""

    def fire(self, member: Member, *, here: bool) -> Call:
        """Make a run for `fire_on_tick` or `run_on_init`. The caller calls the result, outside the lock."""

    def learn_task(self, name: str) -> None:
        """This process can now run a task."""

    def halt(self) -> Call:
        """Begin nothing more. The engine calls the result once its ticks have ended."""

    def health(self) -> Health: ...
