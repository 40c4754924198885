"""A small shop's jobs, healthy, failing and slow, to look at in the dashboard.

    pip install ".[dashboard]"
    ontick run examples.lively:scheduler --dashboard

To keep it all in a store, set ONTICK_STORE=sqlite:///lively.db.

On its first start it lives through the recent past on a virtual clock, so that there is a history to see.
"""

import logging
import os
import random
import time
from datetime import UTC, datetime, timedelta

from ontick import JobConfig, RetryLater, Scheduler, current_run
from ontick.testing import VirtualClock

log = logging.getLogger("shop")
log.setLevel(logging.INFO)
store = os.environ.get("ONTICK_STORE")
scheduler = Scheduler(store=store, time_zone="Europe/Paris", grace="2s")
is_new = scheduler.count_jobs() == 0
chance = random.Random(7)
past = None  # the virtual clock, while the history is being made


def live_through(seconds):
    """Move the virtual clock on, but never into the future."""
    left = (datetime.now(UTC) - past.now()).total_seconds()
    if left > 0:
        past.advance(seconds=min(seconds, left))


def work(what, seconds, steps=1):
    """Stands for real work: it takes about this long, and logs its progress."""
    for step in range(1, steps + 1):
        if current_run().is_cancelled:
            return
        pause = seconds / steps * chance.uniform(0.7, 1.3)
        if past:
            live_through(pause)
        else:
            time.sleep(pause)
        log.info("%s: %d of %d", what, step, steps)


def ignore(error):
    """An `error_handler`. Without one, a virtual clock would raise the error."""


@scheduler.job("*/5 * * * * *")
def heartbeat():
    return "ok"


@scheduler.job("* * * * *", retries=1, retry_delay="5s", error_handler=ignore)
def sync_inventory():
    work("Read a page of stock levels", 3, steps=3)
    if chance.random() < 0.04:
        raise ConnectionError("the warehouse API answered 502 Bad Gateway")
    return {"updated": chance.randrange(400)}


@scheduler.job("*/2 * * * *")
def take_orders():
    for _ in range(3):
        scheduler.enqueue(send_receipt, {"order_id": chance.randrange(10_000, 99_999)})


@scheduler.job("7-59/10 * * * *", queue="billing", error_handler=ignore)
def reconcile_payments():
    work("Fetched the bank's statement", 4)
    if current_run().scheduled_at > datetime.now(UTC) - timedelta(minutes=30):
        raise ValueError("the statement has no column 'settled_at'")


@scheduler.job("*/15 * * * *", time_limit="20m")
def rebuild_search_index():
    work("Indexed a batch of products", 280, steps=140)


def dump_database():
    work("Dumped a table", 240, steps=12)


def upload_dump():
    work("Uploaded a part", 30, steps=3)


scheduler.add("30 2 * * *", [dump_database, upload_dump], name="back_up_database", lock="database")


@scheduler.job("*/20 * * * *", every_host=True)
def clear_temporary_files():
    return {"deleted": chance.randrange(50)}


@scheduler.task(rate="2/s", error_handler=ignore)
def send_receipt(order_id):
    if order_id % 20 == 0 and current_run().attempt == 1:
        raise RetryLater("3m")  # as when the mail server is busy
    if order_id % 97 == 0:
        raise LookupError(f"order {order_id} has no email address")


@scheduler.task(queue="reports")
def report(tenant, **options):
    work(f"Wrote a section for {tenant}", 20, steps=5)
    return {"pages": chance.randrange(4, 30)}


def register_reports():
    for tenant, schedule, zone in [
        ("acme", "21,51 * * * *", "America/New_York"),
        ("globex", "38 * * * *", "Asia/Tokyo"),
        ("initech", "0 8 * * mon-fri", "Europe/London"),
    ]:
        payload = {"tenant": tenant, "api_key": "shown-as-stars"}
        scheduler.register(
            JobConfig(schedule, name=f"report:{tenant}", task="report", payload=payload, time_zone=zone)
        )
    scheduler.pause("report:initech")


# The reports are registered only once, so what is changed in the dashboard outlasts a restart.
if is_new:
    logging.getLogger("ontick").disabled, log.propagate = True, False
    past = VirtualClock(datetime.now(UTC) - timedelta(hours=1 if store else 24))
    with past, scheduler:
        register_reports()
        while past.now() < datetime.now(UTC) - timedelta(seconds=1):
            live_through(5)
    logging.getLogger("ontick").disabled, past = False, None
    scheduler.trigger("rebuild_search_index")
