"""How fast work is enqueued on a local PostgreSQL, and how soon it starts, beside other queues."""

from benchmarks import ours, peers
from benchmarks.harness import apart, payloads, postgres, scaled, timed
from benchmarks.report import Result, detail, rate

BULK, SINGLES = scaled(100_000), scaled(2000)


def bulk(url):
    scheduler, given = ours.open_scheduler(url), payloads(BULK)
    seconds, _ = timed(lambda: scheduler.enqueue_many("work", given))
    return BULK / seconds


def singles(url):
    scheduler = ours.open_scheduler(url)
    seconds, _ = timed(lambda: [scheduler.enqueue("work", payload) for payload in payloads(SINGLES)])
    return SINGLES / seconds


def with_keys(url, replace=False):
    scheduler = ours.open_scheduler(url)

    def enqueue_each():
        for n in range(SINGLES):
            scheduler.enqueue("work", {"n": n}, key=f"order:{n}", replace=replace)

    seconds, _ = timed(enqueue_each)
    assert len(scheduler.in_progress(limit=2 * SINGLES)) == SINGLES
    return SINGLES / seconds


def measure():
    with postgres() as cluster:
        new = cluster.new_database
        procrastinate = peers.run(peers.procrastinate_rates, new())

        others = {
            "pgqueuer": peers.run(peers.pgqueuer_bulk, new(), BULK),
            "procrastinate": procrastinate["bulk"],
        }
        yield rate("enqueue in bulk", apart(bulk, new()), others, times=2)

        # These wait for the disk, whose speed varies. So the two take turns, and the best of each counts.
        turns = [(apart(singles, new()), peers.run(peers.pgqueuer_singles, new(), SINGLES)) for _ in range(3)]
        best, pgqueuer = map(max, zip(*turns, strict=True))
        others = {"pgqueuer": pgqueuer, "procrastinate": procrastinate["singles"]}
        yield rate("enqueue one at a time", best, others, times=1)

        turns = [
            (apart(ours.wake, new()), peers.run(peers.pgqueuer_wake, new(), ours.WAKES)) for _ in range(2)
        ]
        wait, theirs = map(min, zip(*turns, strict=True))
        work = "from `enqueue` to its start on an idle worker"
        yield Result(work, "ms", wait, {"pgqueuer": theirs}, "ahead", wait < theirs)

        url = new()
        yield detail(rate("enqueue with a new `key`", apart(with_keys, url)))
        yield detail(rate("enqueue with the `key` of a run that waits", apart(with_keys, url)))
        yield detail(rate("enqueue with that `key` and `replace=True`", apart(with_keys, url, True)))
