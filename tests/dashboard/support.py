import html
import re

import pytest

SAME_ORIGIN = {"Sec-Fetch-Site": "same-origin"}


def need_dashboard():
    for module in ("a2wsgi", "httpx2", "jinja2", "starlette", "uvicorn"):
        pytest.importorskip(module)


def client_of(scheduler, headers=SAME_ORIGIN, **options):
    need_dashboard()
    from starlette.testclient import TestClient

    from ontick.dashboard import create_app

    return TestClient(create_app(scheduler, **{"authorize": lambda request: True} | options), headers=headers)


def words(response, status=200):
    """What a page says, without its markup."""
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def values(response, pattern):
    return [html.unescape(each) for each in re.findall(pattern, response.text, re.S)]


def form_of(response):
    """The fields of a page's forms, as a browser would send them."""
    fields = re.findall(r'<input [^>]*?name="(\w+)"[^>]*? value="([^"]*)"', response.text)
    payload = {"payload": "".join(values(response, r"<textarea[^>]*>(.*?)</textarea>"))}
    return {name: html.unescape(value) for name, value in fields} | payload


def listed_ids(response):
    """The ids in a page's tables of runs."""
    return values(response, r'<small class="id">(.*?)</small>')
