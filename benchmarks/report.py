"""What a benchmark reports. Each `bench_*.py` has a `measure()` that yields `Result`s."""

from dataclasses import dataclass, field


@dataclass
class Result:
    """One piece of work, timed for ontick and for its peers in the same run. Lower is better."""

    work: str
    unit: str
    ontick: float
    peers: dict[str, float] = field(default_factory=dict)
    target: str = ""
    met: bool | None = None

    def row(self) -> str:
        peers = ", ".join(f"{name} {self._against(value)}" for name, value in self.peers.items())
        verdict = {True: f"{self.target}: met", False: f"{self.target}: **missed**", None: ""}[self.met]
        return f"| {self.work} | {figure(self.ontick)} {self.unit} | {peers} | {verdict} |"

    def _against(self, value: float) -> str:
        return f"{figure(value)} ({value / self.ontick:.1f}x)" if self.ontick else figure(value)


HEADER = "| Work | ontick | Peers, in the same unit (peer ÷ ontick) | Target |\n|---|---|---|---|"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
