"""Serves one scheduler's dashboard under a prefix of FastAPI and of Flask, and prints the two addresses."""

import json
import logging
import socket
import sys
import time
from itertools import count
from threading import Thread

import uvicorn
from fastapi import FastAPI
from flask import Flask
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from ontick import Scheduler, current_run
from ontick.dashboard import create_app, create_wsgi_app

scheduler = Scheduler(store=sys.argv[1], time_zone="UTC")


@scheduler.task
def report(tenant): ...


@scheduler.job("0 0 29 2 *", name="chatty/../one")
def chatty():
    for line in count():
        if current_run().is_cancelled:
            return
        logging.getLogger("app").info("line %d of <b>output</b>", line)
        time.sleep(0.03)


for number in range(28):
    scheduler.add("0 0 29 2 *", lambda: None, name=f"filler-with-a-very-long-name-{'x' * 40}-{number:02}")

logging.getLogger("app").setLevel(logging.INFO)
logging.getLogger("werkzeug").setLevel(logging.ERROR)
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
