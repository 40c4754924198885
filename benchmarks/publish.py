"""Write the latest figures into docs/performance.md, and draw its chart: `python -m benchmarks.publish`.

A table goes between the page's lines `<!-- TOPIC ... -->` and `<!-- end -->`. It is left as it is until all
of its topics have been run.
"""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.peers import GRAPHILE_VERSION
from benchmarks.report import HEADER, load_saved

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"<!-- (?P<topics>[a-z_ ]+) -->\n.*?<!-- end -->", re.DOTALL)
PACKAGES = ["APScheduler", "aiocron", "croniter", "croniter-rs", "cronsim", "pgqueuer", "procrastinate"]
PACKAGES += ["psycopg", "duckdb"]
# The other topics compare ontick with itself, or with a bare driver or process, which is no rival.
CHARTED = ["schedule", "timer", "store", "drain", "enqueue", "network", "cli"]


def publish(saved):
    results = {topic: [row for row in rows if not row.is_detail] for topic, rows in saved.items()}

    def rewrite(block):
        topics = block["topics"].split()
        if topics == ["versions"]:
            lines = [versions()]
        elif all(topic in results for topic in topics):
            lines = [HEADER, *(row.row() for topic in topics for row in results[topic])]
        else:
            print(f"This table is left as it is, as not all of its topics have been run: {block['topics']}")
            return block[0]
        return "\n".join([f"<!-- {block['topics']} -->", *lines, "<!-- end -->"])

    page = DOCS / "performance.md"
    page.write_text(BLOCK.sub(rewrite, page.read_text(encoding="utf-8")), encoding="utf-8")

    if missing := [topic for topic in CHARTED if topic not in results]:
        print(f"The chart is left as it is until these have been run: {' '.join(missing)}")
        return
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ontick", "font.size": 9}):
        chart([result for topic in CHARTED for result in results[topic]]).savefig(
            DOCS / "performance.svg", bbox_inches="tight", metadata={"Date": None, "Creator": None}
        )


def versions():
    machine = f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores of {processor()}"
    packages = [f"{name} {version(name)}" for name in PACKAGES] + [f"Graphile Worker {GRAPHILE_VERSION}"]
    return f"{machine}; Python {platform.python_version()}; {', '.join(packages)}."


def processor():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor()


def chart(results):
    rows = [result for result in reversed(results) if result.peers and result.unit != "%"]
    rivals = [min(result.peers, key=result.peers.get) for result in rows]
    ratios = [result.peers[rival] / result.ontick for result, rival in zip(rows, rivals, strict=True)]
    figure = Figure(figsize=(6, 0.24 * len(rows) + 0.6))
    axes = figure.subplots()
    bars = axes.barh(
        [re.sub(r"`| \(.*\)", "", result.work) for result in rows],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=["#2a7ab0" if ratio >= 1 else "#d9822b" for ratio in ratios],
    )
    for bar, ratio, rival in zip(bars, ratios, rivals, strict=True):
        axes.text(max(ratio, 1) * 1.06, bar.get_center()[1], f"{ratio:.1f}x {rival}", va="center")
    axes.set(
        xscale="log",
        xlim=(min(0.4, *ratios) * 0.8, max(ratios) * 4),
        title="ontick's speed against the fastest peer",
    )
    axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50], ["0.5x", "1x", "2x", "5x", "10x", "20x", "50x"])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(y=0.01)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    publish(load_saved())
