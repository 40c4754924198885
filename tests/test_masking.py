import html
import json
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ontick import masking
from ontick.database_url import DatabaseUrl
from ontick.masking import hide_variables, mask, masked_data, remember, secrets_in


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(masking, "_remembered", set())
    monkeypatch.setattr(masking, "_from_variables", set())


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


QUOTINGS = [
    repr,
    ascii,
    json.dumps,
    shlex.quote,
    lambda text: json.dumps(text, ensure_ascii=False).replace("/", "\\/"),
    lambda text: repr(text.encode()),
    lambda text: "'" + text.replace("'", "''") + "'",
    lambda text: '"' + text.replace('"', '""') + '"',
    lambda text: "'" + text.replace("'", "'\\''") + "'",
    lambda text: re.sub(r"([^\w.-])", r"\\\1", text),
]
ENCODINGS = [
    str,
    quote,
    quote_plus,
    html.escape,
    lambda text: quote(quote(text, safe="")),
    lambda text: re.sub("%..", lambda found: found[0].lower(), quote(text, safe="!*'()")),
]
SECRETS = st.text("an12 /%@+&<$'\"\\\n\té€😀", min_size=1).map("Qq{}zZ!".format)


@given(SECRETS, st.sampled_from(ENCODINGS), st.sampled_from([str, repr]))
def test_a_secret_is_hidden_however_it_is_encoded(secret, encode, outer):
    text = outer(encode(secret))
    assert not re.search("Qq|zZ", mask(text, [secret]))


@given(SECRETS, st.sampled_from(QUOTINGS), st.sampled_from([str, repr, json.dumps]))
def test_a_secret_is_hidden_however_it_is_quoted(secret, inner, outer):
    shown = mask(outer(inner(f"before-{secret}-after")), [secret])
    assert "before-***-after" in shown


def test_a_remembered_value_is_hidden_in_its_other_spellings():
    remember('pä"ss/word')
    assert mask(r"""{"a": "p\u00e4\"ss\/word"} b'p\xc3\xa4"ss/word'""") == """{"a": "***"} b'***'"""


def test_a_plain_word_is_hidden_after_an_escape():
    text = "a\\nsesame a%20sesame \x1b[1msesame opensesame"
    assert mask(text, ["sesame"]) == "a\\n*** a%20*** \x1b[1m*** opensesame"


def test_a_long_secret_is_hidden_when_it_is_escaped():
    key = "".join(f"line{number}/x\n" for number in range(500))
    assert set(mask(json.dumps(key), [key])) == {'"', "*"}


def test_near_misses_of_an_awkward_secret_are_searched_quickly():
    """A search that backtracks would run into the suite's timeout."""
    secret, text = "a" + "\\'" * 40 + "b", "b a" + "\\'" * 50_000
    assert mask(text, [secret]) == text


def test_the_secrets_of_a_payload_are_those_under_secret_names():
    payload = {
        "user": "annabel",
        "max_tokens": 4096,
        "compass": "north",
        "db": [{"Password": "hunter2", "apiKey": 123456, "token": None}],
        "credentials": {"id": "AKIA-one"},
    }
    found = secrets_in(json.dumps(payload), None, '{"new_password2": "swordfish"}')
    assert set(found) == {"hunter2", "123456", "AKIA-one", "swordfish"}
    assert not secrets_in('{"note": "my password"}', None)


def test_data_is_masked_in_its_own_shape():
    data = {"secrets": {"a": ["hunter2", 7, None]}, "note": "is hunter2", "list": ["token=", "a", 1.5, True]}
    assert masked_data(data) == data | {"secrets": {"a": ["***", "***", None]}, "note": "is ***"}
    assert masked_data({"x://a:one@b": 1, "x://a:two@b": 2}) == {"x://a:***@b": 1, "x://a:***@b (2)": 2}
    assert masked_data(["from-the-payload"], ["from-the-payload"]) == ["***"]


def test_a_result_loses_only_the_values_of_variables():
    remember("987654321", "PIN_SECRET")
    remember("postgres")  # as a password in Django's settings is
    kept = {"link": "https://a:b@c/?token=1", "password": "hunter2", "n": 987654321, "kind": "postgres"}
    assert hide_variables(kept | {"said": ["pin 987654321"]}) == kept | {"said": ["pin ***"]}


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
