import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ontick import masking
from ontick.database_url import DatabaseUrl
from ontick.masking import mask, remember


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(masking, "_remembered", set())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("['postgresql://app:hunter2@db/x', 'a@b']", "['postgresql://app:***@db/x', 'a@b']"),
        ("redis://:hunter2@cache:6379/0", "redis://:***@cache:6379/0"),
        ("amqp://me:hun@ter2@a/v,amqp://me:hun/t'er#2@b", "amqp://me:***@a/v,amqp://me:***@b"),
        ("smtp://me@example.com:hunter2@mail", "smtp://me@example.com:***@mail"),
        ("postgresql://me:12345@db", "postgresql://me:***@db"),
        pytest.param(f"postgresql://me:{'x' * 5000}@db", "postgresql://me:***@db", id="long"),
        ("https://hunter2@git/x https://hunter2:@api", "https://***@git/x https://***:@api"),
        (f"https://{'t' * 40}:x-oauth-basic@git", "https://***:***@git"),
        ("/v1?a=1&api_key=hunter2&Token=hunter2&b=2 failed", "/v1?a=1&api_key=***&Token=***&b=2 failed"),
        ("'https://s3/x?X-Amz-Signature=hunter2'", "'https://s3/x?X-Amz-Signature=***'"),
        ("postgresql://db/app?password=hun@ter2&host=x", "postgresql://db/app?password=***&host=x"),
        ("host=db password=hun&ter2 user=me", "host=db password=*** user=me"),
        (r"host=db password = 'hun \' ter2' user=me", "host=db password = *** user=me"),
        ('PGPASSWORD="hun ter2" psql --password=hunter2', "PGPASSWORD=*** psql --password=***"),
    ],
)  # fmt: skip
def test_credentials_are_hidden(text, shown):
    assert mask(text) == mask(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app@db:5432/app?host=/run and ssh://git@host",
        "http://localhost:4873/@scope/name?to=me@example.com",
        '{"url":"http://[::1]:80","to":"me@example.com"}',
        "postgresql://app:${PASSWORD}@db/app?sslpassword=${KEY}&a=1",
        "sorted(rows, key=len) if password == other else tokens=5",
        "password authentication failed for me@example.com",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@given(st.text("ab1 /%@+'\\\né", min_size=1).map("Se{}cret".format))
def test_a_remembered_value_is_hidden_however_it_is_written(value):
    remember(value)
    for form in (value, quote(value), quote(value, safe=""), quote_plus(value), repr(value)[1:-1]):
        assert mask(f"<{form}>") == "<***>"


def test_settings_do_not_shred_text(monkeypatch, tmp_path):
    values = {"A": "app", "B": "postgres", "C": str(tmp_path), "D": "5432", "E": "4711", "F": "sesame"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    DatabaseUrl("postgresql://${A}:${E}@${C}:${D}/${B}?application_name=${F}").expand()
    text = f"postgresql: app at {tmp_path}/app.py:5432 took 147110 ms"
    assert mask(text) == text
    assert mask("pin 4711, postgres, -psesame") == "pin ***, ***, -p***"


def test_the_password_in_a_remembered_url_is_hidden_alone():
    remember("postgresql://me:hun%40ter2@db/app")
    assert mask("postgresql://me:hun%40ter2@db/app refused hun@ter2") == "*** refused ***"


@pytest.mark.parametrize(
    "piece", ["://a:", ":", "@a", "?a", "key", "password='", "=", "password = ", "\\", "1"]
)
def test_a_megabyte_of_near_misses_keeps_its_end(piece):
    """A quadratic search would run into the suite's timeout."""
    assert mask(f"@=?x://a:{piece * (1_000_000 // len(piece))}\n.\nend").endswith("\nend")


def test_threads_may_remember_while_others_mask():
    def work(number):
        remember(f"secret-{number}-x")
        return mask(f"secret-{number}-x")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert set(threads.map(work, range(1000))) == {"***"}
    finally:
        sys.setswitchinterval(interval)
