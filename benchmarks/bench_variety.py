"""A backlog with 10,000 task names, priorities, queues or keys."""

from benchmarks.harness import postgres, scaled
from benchmarks.spread import compare


def measure():
    with postgres() as cluster:
        for kind in ("task names", "priorities", "queues", "keys"):
            yield from compare("PostgreSQL", cluster.new_database, kind, scaled(10_000))
