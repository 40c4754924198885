"""The random tests, on fixed seeds and on the scripts in found/. `nox -s search` plays fresh seeds.

`solo` plays a script on one scheduler, in memory and on a store. Both must keep to the test's own books, and
agree with each other. `fleet` takes the schedulers of one store through crashes, lost commits and deploys.
"""

from contextlib import closing

import pytest

pytest.importorskip("greenlet")

from tests.proof.search import FIXED_SEEDS, FLEET, SOLO
from tests.proof.stores import PostgresStores, SqliteStores

searches = pytest.mark.parametrize("search", [SOLO, FLEET], ids=lambda search: search.name)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def stores(request):
    if request.param == "sqlite":
        made = SqliteStores()
    else:
        made = PostgresStores(request.getfixturevalue("cluster").new_database())
    with closing(made):
        yield made


@searches
@pytest.mark.timeout(600)
def test_the_fixed_seeds(search, stores):
    for seed in FIXED_SEEDS[stores.name][search]:
        if report := search.try_seed(seed, stores):
            pytest.fail(f"Seed {seed} shrinks to this script:\n{report}", pytrace=False)


@pytest.mark.parametrize(
    ("search", "script"),
    [
        pytest.param(search, script, id=name)
        for search in (SOLO, FLEET)
        for name, script in search.kept().items()
    ],
)
def test_a_script_that_once_failed(search, script, stores):
    search.check(script, stores)
