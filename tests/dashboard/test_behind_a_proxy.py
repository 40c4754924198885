"""The Django example in Chromium, as it is deployed: under gunicorn, behind a proxy that ends TLS."""

import socket
import ssl
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.django_app.conftest import project
from tests.support import serving

__all__ = ["project"]

expect = pytest.importorskip("playwright.sync_api").expect

ADD_USER = """
    from django.contrib.auth.models import User
    User.objects.create_superuser("ada", password="lovelace")
"""


class Proxy(BaseHTTPRequestHandler):
    """Passes each request on to the Unix socket in the working directory."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(HTTPConnection("localhost")) as upstream:
            upstream.sock = socket.socket(socket.AF_UNIX)
            upstream.sock.connect("socket")
            upstream.request(self.command, self.path, body, {**self.headers, "X-Forwarded-Proto": "https"})
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            with suppress(OSError):  # the browser has gone on to another page
                self.end_headers()
                self.wfile.write(response.read())

    do_POST = do_GET


@contextmanager
def tls_proxy():
    make_certificate = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run(make_certificate.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        Thread(target=server.serve_forever).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def sign_in(page):
    page.get_by_label("Username").fill("ada")
    page.get_by_label("Password").fill("lovelace")
    page.get_by_role("button", name="Log in").click()


def test_it_is_used_through_a_login_that_ends(browser, project, monkeypatch):
    pytest.importorskip("gunicorn")
    monkeypatch.chdir(project.directory)  # as a socket's path must be short
    project.env["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
    project.manage("migrate")
    project.script(ADD_USER)
    command = [sys.executable, "-m", "gunicorn", "-c", "python:ontick.django.gunicorn", "--workers=2"]
    command += ["--bind=unix:socket", "--no-control-socket", "mysite.wsgi"]
    with (
        serving(command, "socket", env=project.env),
        tls_proxy() as site,
        closing(browser.new_context(ignore_https_errors=True)) as context,
    ):
        statuses = {}
        context.on("response", lambda response: statuses.update({response.url: response.status}))
        page = context.new_page()
        page.goto(f"{site}/ontick")
        sign_in(page)
        assert statuses[f"{site}/static/admin/css/login.css"] == 200
        page.get_by_role("link", name="delete_old_orders").click()
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("status")).to_contain_text("Paused")
        expect(page).to_have_url(f"{site}/ontick/job?name=delete_old_orders")

        page.goto(f"{site}/ontick/new")
        page.get_by_label("Name").fill("typed before the login ended")
        page.get_by_label("Payload").fill('{"order_id": 7}')
        context.clear_cookies()
        page.get_by_role("button", name="Create job").click()
        expect(page.locator("#refusal")).to_contain_text("signed out")
        other_tab = context.new_page()
        other_tab.goto(f"{site}/ontick/pause")  # where a login leads back to after a button was pressed
        sign_in(other_tab)
        expect(other_tab.locator("h1")).to_have_text("Nothing was changed")
        page.get_by_role("button", name="Create job").click()
        expect(page.locator("h1")).to_contain_text("typed before the login ended")
