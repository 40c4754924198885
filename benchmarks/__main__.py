"""Run the benchmarks: `python -m benchmarks [TOPIC ...]`. A full run rewrites the docs' figures."""

import sys
from importlib import import_module

from benchmarks.publish import publish
from benchmarks.report import HEADER

TOPICS = ["schedule", "timer", "store", "queue", "cli", "shell", "sql", "on_call", "dashboard"]

if __name__ == "__main__":
    results = {}
    for topic in sys.argv[1:] or TOPICS:
        print(f"\n### {topic}\n\n{HEADER}")
        for result in import_module(f"benchmarks.bench_{topic}").measure():
            print(result.row(), flush=True)
            results.setdefault(topic, []).append(result)
    if not sys.argv[1:]:
        publish(results)
    missed = [result.work for topic in results.values() for result in topic if result.met is False]
    print("\nTargets missed:", "; ".join(missed) or "none")
