"""The example project under gunicorn, as its manage.py says to run it."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import fetch, serving, wait_until

SIGN_IN = """
    from django.contrib.auth.models import User
    from django.test import Client
    client = Client()
    client.force_login(User.objects.create_superuser("ada"))
    print(client.cookies["sessionid"].value, end="")
"""
OUTCOME = """
    from shop.models import Order
    print(list(Order.objects.values_list("receipts", flat=True)), scheduler.processes())
"""


def serve_orders(project, monkeypatch, *options):
    pytest.importorskip("gunicorn")
    monkeypatch.chdir(project.directory)  # as a socket's path must be short
    project.manage("migrate")
    cookie = {"Cookie": f"sessionid={project.script(SIGN_IN)}"}
    command = [sys.executable, "-m", "gunicorn", "-c", "python:ontick.django.gunicorn", "--workers=2"]
    command += ["--bind=unix:socket", "--no-control-socket", *options, "mysite.wsgi"]
    log = project.directory / "log"
    with (
        log.open("w") as file,
        serving(command, "socket", env=project.env, stdout=file, stderr=file) as server,
    ):
        with ThreadPoolExecutor(3) as clients:
            answers = clients.map(
                lambda _: fetch("socket", "/orders/", {"email": "ada@example.com"}), range(6)
            )
            assert sorted(json.loads(text)["order"] for _, text in answers) == [1, 2, 3, 4, 5, 6]
        wait_until(lambda: log.read_text().count("Thank you") == 6)
        assert fetch("socket", "/ontick/")[0] == 302
        status, page = fetch("socket", "/ontick/", headers=cookie)
        assert (status, "delete_old_orders" in page) == (200, True)
        server.send_signal(signal.SIGTERM)
        assert server.wait(40) == 0
    assert project.script(OUTCOME) == "[1, 1, 1, 1, 1, 1] []\n"
    assert "Traceback" not in log.read_text()


def test_it_runs_as_it_is(project, monkeypatch):
    project.env |= {"DJANGO_SETTINGS_MODULE": "mysite.settings", "PYTHONUNBUFFERED": "1"}
    serve_orders(project, monkeypatch)


@pytest.mark.parametrize("options", ["--preload --threads=3", "--worker-class=gevent"])
def test_it_runs_on_postgresql(project, postgres_settings, monkeypatch, options):
    pytest.importorskip("gevent")
    project.env["PYTHONUNBUFFERED"] = "1"
    project.configure(DATABASES={"default": postgres_settings})
    serve_orders(project, monkeypatch, *options.split())
