"""A job's `ping_url`."""

from collections.abc import Callable

from ontick.run import Run


class Pinger:
    def __init__(
        self, in_background: Callable[[Callable[[], object]], None], warn: Callable[[str, str, str], None]
    ) -> None:
        self._in_background, self._warn = in_background, warn

    def ping(self, url: str, run: Run) -> None:
        """Called under the runtime's lock as each attempt begins and ends, so it must not wait."""
        raise NotImplementedError
