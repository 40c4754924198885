"""Each mix of filters takes its own index in a store, and all must agree with a plain search."""

from itertools import product

from tests.contract.support import at, fail, ignore, nothing


def test_every_filter_and_page_matches_a_plain_search(place, scheduler, onlooker, clock, monkeypatch):
    if place.url:
        monkeypatch.setattr("ontick.store.history_search._DISORDER", 2)  # A few runs then count as many.
    scheduler.task(nothing)
    scheduler.task(fail, error_handler=ignore)
    for second in range(1, 9):
        scheduler.enqueue_many(nothing, [None] * 60, at=at(second))
        scheduler.enqueue(fail, at=at(second))
    clock.advance("9s")
    everything = onlooker.history(limit=1000)
    assert len(everything) == 488
    for name, outcome, since, before in product(
        (None, "nothing", "fail"), (None, "succeeded", "failed"), (None, at(5)), (None, at(2), at(7))
    ):
        wanted = [
            run
            for run in everything
            if name in (None, run.job)
            and outcome in (None, run.outcome)
            and (since or at(0)) <= run.finished_at < (before or at(9))
        ]
        first = onlooker.history(name, 3, outcome=outcome, since=since, before=before)
        rest = first and onlooker.history(name, 1000, outcome=outcome, since=since, before=first[-1])
        assert first + rest == wanted, (name, outcome, since, before)
