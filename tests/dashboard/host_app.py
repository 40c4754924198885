"""Serves a store's dashboard under a prefix of FastAPI and of Flask, and prints the two addresses.

First it gives the store a week of history. Then it runs the jobs, in the same process.
"""

import json
import logging
import socket
import sys
import time
from datetime import UTC, datetime, timedelta
from itertools import count
from threading import Thread

import uvicorn
from fastapi import FastAPI
from flask import Flask
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from ontick import JobConfig, Scheduler, current_run
from ontick.dashboard import create_app, create_wsgi_app
from ontick.testing import VirtualClock
from tests.contract.support import NEVER, Place, fail, ignore


def send(order_id):
    if current_run().original_id is None:
        fail()


def report(tenant, hosts=()):
    if tenant == "broken" or current_run().scheduled_at.hour == 3:
        fail()


def chatty():
    for line in count():
        if current_run().is_cancelled:
            return
        logging.getLogger("app").info("line %d of <b>output</b>", line)
        time.sleep(0.03)


def add_tasks(scheduler):
    scheduler.task(report, error_handler=ignore)
    scheduler.task(send, error_handler=ignore)


def live_through_a_week(url):
    """An hourly job fails each night and is paused for the fourth day. On the last, 300 orders fail."""
    place = Place(url)
    with VirtualClock(datetime.now(UTC) - timedelta(days=7)) as place.clock, place.scheduler() as scheduler:
        add_tasks(scheduler)
        scheduler.register(JobConfig("0 * * * *", name="aged", task="report", payload={"tenant": "acme"}))
        place.clock.advance("3d")
        scheduler.pause("aged")
        place.clock.advance("1d")
        scheduler.resume("aged")
        place.clock.advance("2d")
        scheduler.enqueue_many(send, [{"order_id": 70_000 + number} for number in range(300)])
        place.clock.advance("22h")
        scheduler.pause("aged")


logging.getLogger("ontick").disabled = True
logging.getLogger("app").setLevel(logging.INFO)
logging.getLogger("werkzeug").setLevel(logging.ERROR)
live_through_a_week(sys.argv[1])

scheduler = Scheduler(store=sys.argv[1], time_zone="UTC")
add_tasks(scheduler)
scheduler.add(NEVER, chatty, name="chatty/../one")
for number in range(28):
    scheduler.add(NEVER, lambda: None, name=f"filler-with-a-very-long-name-{'x' * 40}-{number:02}")

flask = Flask(__name__)
mounts = {"/ops/cron": create_wsgi_app(scheduler, authorize=lambda environ: "sam")}
wsgi = make_server("127.0.0.1", 0, DispatcherMiddleware(flask.wsgi_app, mounts), threaded=True)
fastapi = FastAPI()
fastapi.mount("/ops/cron", create_app(scheduler, authorize=lambda request: "sam"))
listener = socket.create_server(("127.0.0.1", 0))

with scheduler:
    Thread(target=wsgi.serve_forever, daemon=True).start()
    ports = {"flask": wsgi.server_port, "fastapi": listener.getsockname()[1]}
    print(json.dumps({name: f"http://127.0.0.1:{port}/ops/cron" for name, port in ports.items()}), flush=True)
    uvicorn.Server(uvicorn.Config(fastapi, log_level="warning")).run([listener])
