"""What passes between a tick and its runner while it is under way: a request to end, and its output."""

from collections.abc import Callable, Collection, Sequence
from threading import RLock

from ontick.masking import mask

LONGEST_OUTPUT = 32_000
_SLACK = 4_000  # kept in front of the output until it is read, so that no secret is cut in two and missed


class Control:
    """One for each attempt, made when it is first needed. Any thread may use it."""

    __slots__ = (
        "_hooks",
        "_lock",
        "_pending",
        "_text",
        "is_cancelled",
        "keeps_output",
        "secrets",
        "was_hooked",
        "was_seen",
        "writes",
    )

    def __init__(self, *, keeps_output: bool, secrets: Collection[str] = ()) -> None:
        self.keeps_output = keeps_output
        self.secrets = secrets  # the values under its run's secret-named keys, which its output must not show
        self.is_cancelled = False
        self.was_seen = False  # the tick has read that it is cancelled
        self.was_hooked = False  # a command or SQL in the tick was told to end
        self.writes = 0
        self._hooks: tuple[Callable[[], object], ...] = ()
        self._text = ""
        self._pending: Callable[[], str] | None = None
        self._lock = RLock()

    def check(self) -> bool:
        """Whether the tick should end, as the tick itself asks."""
        is_cancelled = self.is_cancelled
        self.was_seen |= is_cancelled
        return is_cancelled

    def cancel(self) -> Sequence[Callable[[], object]]:
        """Ask the tick to end. Returns the hooks for the caller to call."""
        with self._lock:
            hooks = () if self.is_cancelled else self._hooks
            self.is_cancelled = True
            self.was_hooked |= bool(hooks)
            return hooks

    def add_hook(self, hook: Callable[[], object]) -> bool:
        """False if the run is already cancelled."""
        with self._lock:
            if self.is_cancelled:
                self.was_hooked = True
            else:
                self._hooks += (hook,)
            return not self.is_cancelled

    def remove_hook(self, hook: Callable[[], object]) -> None:
        with self._lock:
            self._hooks = tuple(other for other in self._hooks if other is not hook)

    def write(self, text: str) -> None:
        self.write_later(None, text)

    def write_later(self, render: Callable[[], str] | None, text: str = "") -> None:
        """Add `text`, then what `render` gives when the output is next written or read."""
        with self._lock:
            pending, self._pending = self._pending, render
            self.writes += bool(render or text)
        text = pending() + text if pending else text  # outside the lock, as it may call the user's `__str__`
        with self._lock:
            self._text = (self._text + text)[-LONGEST_OUTPUT - _SLACK :]

    def read(self, *, settled: bool = True) -> str:
        """The end of the output. Without `settled`, what is yet to be rendered is left out."""
        if settled and self._pending:
            self.write("")
        return self._text and mask(self._text, self.secrets)[-LONGEST_OUTPUT:]
