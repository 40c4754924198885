"""How fast work is enqueued on a local PostgreSQL, and how soon it starts, beside other queues."""

from benchmarks import ours, peers
from benchmarks.harness import apart, payloads, postgres, scaled, timed
from benchmarks.report import Result, rate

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

        pgqueuer = peers.run(peers.pgqueuer_singles, new(), SINGLES)
        others = {"pgqueuer": pgqueuer, "procrastinate": procrastinate["singles"]}
        yield rate("enqueue one at a time", apart(singles, new()), others, times=1)

        wait, theirs = apart(ours.wake, new()), peers.run(peers.pgqueuer_wake, new(), ours.WAKES)
        work = "from `enqueue` to its start on an idle worker"
        yield Result(work, "ms", wait, {"pgqueuer": theirs}, "ahead", wait < theirs)

        url = new()
        yield rate("enqueue with a new `key`", apart(with_keys, url))
        yield rate("enqueue with the `key` of a run that waits", apart(with_keys, url))
        yield rate("enqueue with that `key` and `replace=True`", apart(with_keys, url, True))
