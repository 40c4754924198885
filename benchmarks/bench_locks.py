"""A lock for each of 100,000 customers, with two runs behind each. Most of the time goes on enqueueing."""

from benchmarks.harness import databases, scaled
from benchmarks.spread import compare


def measure():
    with databases() as kinds:
        for store, new_url in kinds.items():
            yield from compare(store, new_url, "locks", scaled(100_000))
