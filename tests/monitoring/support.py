"""Receivers for alerts and pings: a list, and a server on the loopback address."""

import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from shutil import which
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import pytest

EACH_MINUTE = "* * * * *"


class Switch:
    """A tick that fails until it is mended."""

    def __init__(self, error="boom"):
        self.is_broken, self.error = True, error

    def __call__(self):
        if self.is_broken:
            raise ValueError(self.error)


class Inbox(list):
    def __call__(self, problem):
        self.append(problem)

    def story(self):
        return [(each.kind, each.job, "ended" if each.ended_at else "began") for each in self]


class Request(NamedTuple):
    path: str
    query: dict
    body: str
    headers: object

    def json(self):
        return json.loads(self.body)


class Server(ThreadingHTTPServer):
    """Answers with `statuses` in turn, then with 200. While `answering` is clear, it hangs."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.statuses, self.answering = [], [], threading.Event()
        self.headers, self.body = {}, b""
        self.answering.set()
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"

    def paths(self):
        return [request.path for request in self.requests]

    def handle_error(self, request, client_address):
        """A client that has given up is no error."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(Request(url.path, parse_qs(url.query), body.decode(), self.headers))
        self.server.answering.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        for name, value in self.server.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def check_with_promtool(text):
    if not which("promtool"):
        pytest.skip("promtool is not installed; Debian has it in the package prometheus")
    result = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
