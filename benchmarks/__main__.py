"""Run the benchmarks: `python -m benchmarks [TOPIC ...]`."""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks.report import HEADER

TOPICS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))

if __name__ == "__main__":
    for topic in sys.argv[1:] or TOPICS:
        print(f"\n### {topic}\n\n{HEADER}")
        for result in import_module(f"benchmarks.bench_{topic}").measure():
            print(result.row(), flush=True)
