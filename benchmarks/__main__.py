"""Run the benchmarks: `python -m benchmarks [TOPIC ...]`."""

import os
import time
from importlib import import_module
from pathlib import Path

import click

from benchmarks.harness import SCALE_VARIABLE
from benchmarks.report import HEADER, save

TOPICS = sorted(file.stem.removeprefix("bench_") for file in Path(__file__).parent.glob("bench_*.py"))


@click.command(epilog=f"The topics are {', '.join(TOPICS)}.")
@click.argument("topics", nargs=-1, type=click.Choice(TOPICS), metavar="[TOPIC]...")
@click.option("--scale", default=1.0, help="Multiply the sizes of the store's topics, as by 0.01 for a try.")
def main(topics, scale):
    """Measure the topics, or all of them. Figures at full scale are kept for `benchmarks.publish`."""
    os.environ[SCALE_VARIABLE] = str(scale)
    missed = []
    for topic in topics or TOPICS:
        print(f"\n### {topic}\n\n{HEADER}", flush=True)
        results, began = [], time.monotonic()
        for result in import_module(f"benchmarks.bench_{topic}").measure():
            print(result.row(), result.verdict(), flush=True)
            results.append(result)
        print(f"\nThat took {time.monotonic() - began:.0f} s.")
        missed += [result.work for result in results if result.met is False]
        if scale == 1:
            save(topic, results)
    print("\nTargets missed:", "; ".join(missed) or "none")


if __name__ == "__main__":
    main()
