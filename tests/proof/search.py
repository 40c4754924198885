"""Trying seeds, and shrinking the script of one that fails."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.proof.fleet import machine
from tests.proof.fleet import stories as fleet_stories
from tests.proof.script import from_text, shrink, to_text
from tests.proof.solo import agreement
from tests.proof.solo import stories as solo_stories

FOUND = Path(__file__).parent / "found"


class Search(NamedTuple):
    name: str
    make_up: Callable  # gives the script of a seed
    check: Callable  # plays a script on some stores, and raises if a rule is broken

    def fault_in(self, script, stores):
        try:
            self.check(script, stores)
        except Exception as error:
            return error
        return None

    def try_seed(self, seed, stores):
        """None if all is well. Otherwise the shrunk script, under a comment that says what went wrong."""
        script = self.make_up(seed)
        fault = self.fault_in(script, stores)
        if fault is None:
            return None
        script = shrink(script, lambda shorter: place_of(self.fault_in(shorter, stores)) == place_of(fault))
        fault = self.fault_in(script, stores) or fault
        lines = "".join(traceback.format_exception_only(fault)).splitlines()
        return "".join(f"# {line}\n" for line in [*lines, f"at {place_of(fault)}"]) + to_text(script)

    def keep(self, seed, report):
        """Add a script to those that the tests play. A seed would not do, as its script may change."""
        file = FOUND / f"{self.name}-{seed}.txt"
        file.write_text(report, encoding="utf-8")
        return file

    def kept(self):
        files = sorted(FOUND.glob(f"{self.name}-*.txt"))
        return {file.stem: from_text(file.read_text(encoding="utf-8")) for file in files}


SOLO = Search("solo", solo_stories.make_up, agreement.check)
FLEET = Search("fleet", fleet_stories.make_up, machine.check)
FIXED_SEEDS = {
    "sqlite": {SOLO: range(300), FLEET: range(100)},
    "postgresql": {SOLO: range(1000, 1020), FLEET: range(1000, 1020)},
}


def place_of(fault):
    if fault is None:
        return None
    frame = traceback.extract_tb(fault.__traceback__)[-1]
    return f"{Path(frame.filename).name}:{frame.lineno}"
