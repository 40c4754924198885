"""The search: `python -m tests.proof` plays the scripts of fresh seeds.

A script that fails is shrunk and saved in found/, where the tests play it from then on.
"""

import argparse
import random
import sys
import time
from contextlib import ExitStack, closing
from itertools import chain, zip_longest

from tests.postgres import Cluster
from tests.proof.search import FIXED_SEEDS, FLEET, SOLO
from tests.proof.stores import PostgresStores, SqliteStores

# How many seeds each search has by default, on SQLite and on PostgreSQL.
SEEDS = {SOLO: (2000, 200), FLEET: (500, 200)}
MOST_FINDS = 3  # One fault can fail many seeds, and shrinking is slow.


def main():
    parser = argparse.ArgumentParser("python -m tests.proof", description=__doc__)
    parser.add_argument("--only", choices=[search.name for search in SEEDS], help="one of the two searches")
    parser.add_argument("--sqlite", type=int, metavar="SEEDS", help="how many seeds to play on SQLite")
    parser.add_argument("--postgresql", type=int, metavar="SEEDS", help="and on PostgreSQL")
    parser.add_argument("--first", type=int, default=random.randrange(10**9), help="the first seed")
    parser.add_argument("--fixed", action="store_true", help="only name the first fixed seed that fails")
    given = parser.parse_args()
    if given.fixed:
        return has_failing_fixed_seed()

    finds = 0
    first = given.first
    for search, (on_sqlite, on_postgres) in SEEDS.items():
        if given.only not in (None, search.name):
            continue
        plan = [(sqlite_stores, given.sqlite, on_sqlite), (postgres_stores, given.postgresql, on_postgres)]
        for open_stores, count, default in plan:
            seeds = range(first, first + (default if count is None else count))
            first = seeds.stop
            if seeds:
                with ExitStack() as stack:
                    finds += play(search, seeds, open_stores(stack))
    return bool(finds)


def has_failing_fixed_seed():
    """The two searches take turns, as either may be the one that finds a fault at once."""
    for open_stores in (sqlite_stores, postgres_stores):
        with ExitStack() as stack:
            stores = open_stores(stack)
            plans = [[(search, seed) for seed in seeds] for search, seeds in FIXED_SEEDS[stores.name].items()]
            for search, seed in filter(None, chain(*zip_longest(*plans))):
                if fault := search.fault_in(search.make_up(seed), stores):
                    print(f"{search.name} seed {seed} on {stores.name}: {fault!r:.100}")
                    return True
    return False


def sqlite_stores(stack):
    return stack.enter_context(closing(SqliteStores()))


def postgres_stores(stack):
    cluster = stack.enter_context(Cluster())
    return stack.enter_context(closing(PostgresStores(cluster.new_database())))


def play(search, seeds, stores):
    """Returns how many failed."""
    started = time.process_time()
    finds = played = 0
    for seed in seeds:
        played += 1
        if report := search.try_seed(seed, stores):
            print(f"Seed {seed} fails, and is saved as {search.keep(seed, report)}:\n{report}", flush=True)
            finds += 1
        if finds == MOST_FINDS:
            break
    took = time.process_time() - started
    summary = f"{played:,} seeds from {seeds.start}, {finds} failed, {took:.0f}s of CPU"
    print(f"{search.name} on {stores.name}: {summary}", flush=True)
    return finds


if __name__ == "__main__":
    sys.exit(main())
