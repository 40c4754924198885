"""What a benchmark reports. Each `bench_*.py` has a `measure()` that yields `Result`s."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

SAVED = Path(__file__).with_name("results")
HEADER = "| Work | ontick | Compared with, in the same unit (that ÷ ontick) |\n|---|---|---|"


@dataclass
class Result:
    """One piece of work, measured for ontick and for what it is compared with, in the same run.

    The `target` is for ontick's developers, so it is printed and never published. So is a `detail`.
    """

    work: str
    unit: str
    ontick: float
    peers: dict[str, float] = field(default_factory=dict)
    target: str = ""
    met: bool | None = None
    is_detail: bool = False

    def row(self) -> str:
        peers = ", ".join(f"{name} {self._against(value)}" for name, value in self.peers.items())
        return f"| {self.work} | {figure(self.ontick)} {self.unit} | {peers} |"

    def verdict(self) -> str:
        if self.met is None:
            return ""
        if self.met:
            return f"{self.target}: met"
        return f"{self.target}: MISSED"

    def _against(self, value: float) -> str:
        if not self.ontick:
            return figure(value)
        ratio = value / self.ontick
        if ratio < 1:
            return f"{figure(value)} ({ratio:.2g}x)"
        return f"{figure(value)} ({ratio:.1f}x)"


def detail(result: Result) -> Result:
    """Keep a figure that would not help anyone choose a library out of the page."""
    return replace(result, is_detail=True)


def rate(work: str, ours: float, peers: dict[str, float] | None = None, times: float | None = None) -> Result:
    """Runs a second as microseconds a run, so that lower is better. The target is `times` the best peer."""
    peers = peers or {}
    microseconds = {name: 1e6 / value for name, value in peers.items()}
    result = Result(f"{work} ({ours:,.0f} a second)", "µs", 1e6 / ours, microseconds)
    if times:
        result.target = f"{times:.2g}x"
        result.met = ours >= times * max(peers.values())
    return result


def save(topic: str, results: list[Result]) -> None:
    SAVED.mkdir(exist_ok=True)
    (SAVED / f"{topic}.json").write_text(json.dumps([asdict(result) for result in results]))


def load_saved() -> dict[str, list[Result]]:
    """The latest results of each topic that has been run in this checkout."""
    files = sorted(SAVED.glob("*.json"))
    return {file.stem: [Result(**fields) for fields in json.loads(file.read_text())] for file in files}


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
