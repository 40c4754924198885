"""One process of the soak: ticks of every kind, each due every second, and tasks for enqueued work."""

import asyncio
import logging
import os
import signal
import sys
import time
from pathlib import Path

from ontick import RetryLater, Scheduler, ShellCommand, SqlCommand, current_run
from tests.soak.ledger import Ledger

RETRIES = 1
LEASE = 10
LONG = 20  # seconds, which is far longer than a deploy's grace
RATE = 5  # starts a second
POSTPONEMENT = 1  # second


def postpone_once(ledger, token="-"):
    if current_run().attempt == 1:
        ledger.note("postponed", token)
        raise RetryLater(f"{POSTPONEMENT}s")


def workload(url, ledger):
    """Each job's name, tick and options. A name begins with the outcome that it should have."""

    def healthy():
        ledger.note("began")
        time.sleep(0.01)
        ledger.note("ended")
        return list(range(100))

    async def healthy_coroutine():
        ledger.note("began")
        await asyncio.sleep(0.2)
        ledger.note("ended")

    def postponing():
        postpone_once(ledger)
        healthy()

    def failing():
        ledger.note("began")
        ballast = bytearray(100_000)
        raise RuntimeError(f"as planned, holding {len(ballast)} bytes")

    async def failing_coroutine():
        failing()

    def hanging():
        ledger.note("began")
        while not current_run().is_cancelled:
            time.sleep(0.05)
        time.sleep(2)  # it goes on well past its limit

    async def hanging_coroutine():
        ledger.note("began")
        await asyncio.Event().wait()

    fail, hang = {"retries": RETRIES, "retry_delay": "100ms"}, {"time_limit": "500ms"}
    kinds = [
        ("succeeded-function", 60, healthy, {}),
        ("succeeded-coroutine", 30, healthy_coroutine, {}),
        ("succeeded-postponing", 2, postponing, {}),
        ("succeeded-command", 2, ShellCommand("true"), {}),
        ("succeeded-sql", 2, SqlCommand("SELECT count(*) FROM pg_class", url), {}),
        ("failed-function", 5, failing, fail),
        ("failed-coroutine", 5, failing_coroutine, fail),
        ("failed-command", 1, ShellCommand("false"), fail),
        ("failed-sql", 1, SqlCommand("SELECT 1 / 0", url), fail),
        ("timed_out-function", 2, hanging, hang),
        ("timed_out-coroutine", 2, hanging_coroutine, hang),
        ("timed_out-command", 1, ShellCommand("sleep 5"), hang),
        ("timed_out-sql", 1, SqlCommand("SELECT pg_sleep(5)", url), hang),
    ]
    return [(f"{kind}-{n}", tick, options) for kind, count, tick, options in kinds for n in range(count)]


def main(store, url, folder, *queues):
    ledger = Ledger(Path(folder) / "ledger")
    logging.basicConfig(filename=Path(folder) / f"{os.getpid()}.log", format="%(created)f %(message)s")
    scheduler = Scheduler(
        store=store,
        time_zone="America/New_York",
        lease=f"{LEASE}s",
        grace="1s",
        keep_runs=100,
        keep_for="2m",
        queues=queues,
    )
    told = {"error_handler": lambda error: ledger.note("handled")}
    for name, tick, options in workload(url, ledger):
        scheduler.add("* * * * * *", tick, name=name, **options, **told)

    def work(token, seconds=0.02):
        ledger.note("began", token)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if current_run().is_cancelled:
                return
            time.sleep(0.02)
        ledger.note("ended", token)

    def postponing(token):
        postpone_once(ledger, token)
        work(token)

    def poison(token):
        ledger.note("began", token)
        os.kill(os.getpid(), signal.SIGKILL)

    scheduler.task("plain", **told)(work)
    scheduler.task("locked", lock="one", **told)(lambda token: work(token))
    scheduler.task("keyed", **told)(lambda token: work(token, 0.7))
    scheduler.task("rated", rate=f"{RATE}/s", **told)(lambda token: work(token))
    scheduler.task("postponing", **told)(postponing)
    scheduler.task("long", queue="risky", **told)(lambda token: work(token, LONG))
    scheduler.task("poison", queue="risky", **told)(poison)
    scheduler.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
