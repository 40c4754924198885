"""The end of what a command wrote, from which its error says why it failed."""

import re

from ontick.masking import mask
from ontick.ticks.process.output import Receiver, current_secrets

TAIL_CHARACTERS = 2048
_KEPT_BYTES = 8 * TAIL_CHARACTERS  # more than is shown, so that a secret is masked before it is cut in two
_CAUSE_LINES = 3
_WARNING = re.compile(r"(?i:warn(ing)?|notice)[:\]]|\bWARN(ING)?\b")


class Tail:
    """Passes a stream on, and remembers how it ended."""

    def __init__(self, forward: Receiver) -> None:
        self._forward = forward
        self._kept = b""

    def __call__(self, data: bytes) -> None:
        self._kept = (self._kept + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]
        self._forward(data)

    def text(self) -> str:
        """The end of the stream, masked."""
        if not self._kept:
            return ""
        return mask(self._kept.decode(errors="replace"), current_secrets())[-TAIL_CHARACTERS:].strip()

    def last_words(self) -> list[str]:
        """The last few lines, leaving out warnings and the indented lines that continue them."""
        lines = []
        in_warning = False
        for line in self.text().splitlines():
            in_warning = bool(_WARNING.search(line)) or (in_warning and line[:1].isspace())
            if line.strip() and not in_warning:
                lines.append(line.strip())
        return lines[-_CAUSE_LINES:]
