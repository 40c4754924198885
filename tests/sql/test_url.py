"""Only URLs that are refused before any connection is tried name a host."""

import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ontick import CronError, SqlCommand
from ontick.database_url import DatabaseUrl, connect, redact


def everything_in(error):
    assert error.__cause__ is None
    assert error.__context__ is None
    assert getattr(error, "pgconn", None) is None
    return repr(error) + "".join(traceback.format_exception_only(error))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://me:hunter2@db:5432/app", "postgresql://me:***@db:5432/app"),
        (" Postgres+psycopg2://me:hun:t?er#2@[::1]/app\n", "postgresql+psycopg2://me:***@[::1]/app"),
        ("postgresql://a:1,b:2/app?host=/run&password=hunter2", "postgresql://a:1,b:2/app?host=/run&***"),
        ("postgresql://db:5432?password=hun@ter2", "postgresql://db:5432/?***"),
        ("postgresql://db/app?password=hun&ter2", "postgresql://db/app?***"),
        ("postgresql://me:hunter2@${HOST}:${PORT}/app", "postgresql://me:***@${HOST}:${PORT}/app"),
        ("duckdb:///md:app?motherduck_token=hunter2", "duckdb:///md:app?***"),
        ("sqlite:////home/me@work/app.db", "sqlite:////home/me@work/app.db"),
        ("${DATABASE_URL}", "${DATABASE_URL}"),
        ("${SCHEME}://me:hunter2@db/app", "***"),
    ],
)
def test_urls_are_shown_without_secrets(url, shown):
    assert redact(url) == shown


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hun@ter2@db/app",
        "postgresql://me:hun/ter2@db/app",
        "postgresql://me:12/hunter2@db/app",
        "postgresql://me:hun@ter2?a=b@db/app",
        "postgresql://me:hun?ter2=x@db/app",
        "postgresql://me:hunter2/app",
        "postgresql://me:hunter2@[::1/app",
        "postgresql:/me:hunter2@db/app",
        "postgresql://me:hun${ter2@db/app",
        "postgresql://me:hun\0ter2@db/app",
        "postgresql://db/app?password=hun%00ter2&sslmode=require",
        "me:hunter2@db/app",
        "host=db password=hunter2",
        "sqlite://me:hunter2@db/app",
        pytest.param("postgresql://me:" + "hunter2" * 10_000 + "@db/app", id="long"),
    ],
)
def test_a_malformed_url_is_refused_and_not_quoted(url):
    with pytest.raises(CronError, match="malformed") as caught:
        DatabaseUrl(url)
    assert not any(part in everything_in(caught.value) for part in ("hun", "ter2"))
    assert redact(url) == "***"


@given(st.text("@:/?&=#%[] ,a1", max_size=5))
def test_no_punctuation_brings_a_password_into_view(middle):
    shown = redact(f"postgresql://me:HUN{middle}TER@db/app")
    assert shown in ("***", "postgresql://me:***@db/app")


@pytest.mark.parametrize("password", ["hun%ter2", "hun ter2", "hun%00ter2", "hun%ffter2", "hunter2"])
def test_the_drivers_errors_hold_no_password(password, tmp_path):
    psycopg = pytest.importorskip("psycopg")
    with pytest.raises((CronError, psycopg.OperationalError)) as caught:
        connect(f"postgresql+asyncpg://me:{password}@/app?host={tmp_path}")  # a directory with no server
    assert "ter2" not in everything_in(caught.value)


def test_variables_are_read_at_each_tick(monkeypatch, tmp_path):
    command = SqlCommand("CREATE TABLE t (a)", "sqlite:///${FOLDER}/${NAME}.db")
    monkeypatch.setenv("FOLDER", str(tmp_path))
    monkeypatch.delenv("NAME", raising=False)
    with pytest.raises(CronError, match=r"\$\{NAME\}, which is not set"):
        command()
    for name in ("one", "50%25 off"):
        monkeypatch.setenv("NAME", name)
        command()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["50%25 off.db", "one.db"]


def test_a_password_from_the_environment_is_taken_literally(new_cluster, monkeypatch):
    psycopg = pytest.importorskip("psycopg")
    password = "hun@ter/2 %41?a=b&c#${X}"
    with new_cluster() as cluster:
        SqlCommand(f"CREATE ROLE me LOGIN PASSWORD '{password}'", cluster.url())()
        (cluster.directory / "data" / "pg_hba.conf").write_text("local all all scram-sha-256\n")
        cluster.restart()
        monkeypatch.setenv("SECRET", password)
        monkeypatch.setenv("SOCKET", str(cluster.directory))
        monkeypatch.setenv("WHOLE", cluster.url(user=f"me:{quote(password, safe='')}"))
        for url in (
            "${WHOLE}",
            "postgres+pg8000://me:${SECRET}@${SOCKET}/postgres",
            "postgresql:///postgres?user=me&password=${SECRET}&host=${SOCKET}",
        ):
            command = SqlCommand("SELECT current_user", url)
            assert command().rows == [("me",)]
            assert "hun" not in repr(command)
        with pytest.raises(psycopg.OperationalError, match="authentication failed") as caught:
            SqlCommand("SELECT 1", cluster.url(user="me:hunter3"))()
        assert "hunter3" not in everything_in(caught.value)
