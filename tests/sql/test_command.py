import sqlite3
import threading
from contextlib import closing
from functools import partial

import pytest

from ontick import CronError, SqlCommand
from tests.sql.cancelling import running
from tests.support import run_python


def test_parse():
    assert SqlCommand.parse({"sql": "SELECT ?", "database": "sqlite://", "params": [4]})().rows == [(4,)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"databse": 1}, "did you mean 'database'"),
        ({"sql": None}, "sql must be text"),
        ({"sql": " \n"}, "no statement"),
        ({"sql": "-- nothing\n;"}, "no statement"),
        ({"sql": "DELETE FROM t\0 WHERE a"}, "NUL"),
        ({"sql": "postgresql://me:secret@/app"}, "first argument must be the SQL"),
        ({"params": "abc"}, "list or a mapping"),
        ({"params": [1]}, "placeholders for 0 values, but params has 1"),
        ({"sql": "SELECT ?", "params": {"a": 1}}, "no name"),
        ({"sql": "SELECT :b", "params": {"a": 1}}, "'b', which is not in params"),
        ({"sql": "SELECT :b", "params": [1]}, "must be a mapping"),
        ({"database": "sqlight://"}, "did you mean 'sqlite'"),
        ({"database": "sqlite://app.db"}, "sqlite:///relative/path"),
        ({"database": "sqlite://?mode=ro"}, "uri=true"),
        ({"database": "sqlite://?timeout=soon"}, "number of seconds"),
        ({"database": 5}, "not int"),
        ({"database": lambda: None}, "must return a psycopg"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(CronError, match=message):
        SqlCommand.parse({"sql": "SELECT 1", "database": "sqlite://", **changes})()


def test_parse_needs_a_database():
    with pytest.raises(CronError, match="needs the key 'database'"):
        SqlCommand.parse({"sql": "SELECT 1"})


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    path = tmp_path / "job.sql"
    path.write_text("-- café\n\nVACUUM;\n\tSELECT 'é\nè';\n", encoding=encoding, newline=newline)
    assert SqlCommand.from_file(path, "sqlite://")().rows == [("é\nè",)]


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_other_encodings_are_refused(tmp_path, encoding):
    (tmp_path / "job.sql").write_text("SELECT 'é'", encoding=encoding)
    with pytest.raises(CronError, match=r"job\.sql is not UTF-8"):
        SqlCommand.from_file(tmp_path / "job.sql", "sqlite://")


@pytest.mark.parametrize(
    ("sql", "label"),
    [
        ("-- secret\nVACUUM\n  events;", "VACUUM events"),
        ("ALTER ROLE me PASSWORD 'secret'", "ALTER ROLE me PASSWORD ..."),
        ("DO $x$ secret $x$", "DO ..."),
        ("SELECT " + "a" * 100, "SELECT " + "a" * 53 + "..."),
    ],
)
def test_labels_hold_no_secret(sql, label):
    command = SqlCommand(sql, "postgresql://me:secret@/app", ["secret"])
    assert str(command) == label
    assert repr(command) == f"SqlCommand({label!r}, 'postgresql://me:***@/app')"


def test_no_driver_is_loaded_until_needed_and_a_missing_one_is_named():
    result = run_python("""
        import sys
        from ontick import SqlCommand
        command = SqlCommand("SELECT 1", "duckdb://")
        print({"psycopg", "duckdb", "sqlite3", "sqlalchemy"} & set(sys.modules))
        sys.modules["duckdb"] = None
        command()
    """)
    assert result.stdout == "set()\n"
    assert 'pip install "ontick[duckdb]"' in result.stderr


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    command = SqlCommand("CREATE TABLE t (a)", "sqlite+pysqlite:///app.db?timeout=1")
    monkeypatch.chdir("other")
    command()
    read_only = f"sqlite:///file:{tmp_path}/app.db?mode=ro&uri=true"
    assert SqlCommand("SELECT * FROM t; SELECT a FROM t", read_only)().columns == ("a",)
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        SqlCommand("DROP TABLE t", read_only)()


def test_sqlite_triggers_pragmas_and_quoted_names():
    script = """
        PRAGMA foreign_keys = ON;
        CREATE TABLE [a;b] (`c;'` PRIMARY KEY); CREATE TABLE log (n REFERENCES [a;b] ON DELETE CASCADE);
        CREATE TRIGGER copy AFTER INSERT ON [a;b] BEGIN
            INSERT INTO log SELECT CASE WHEN 1 THEN new.`c;'` END;
        END;
        INSERT INTO [a;b] VALUES (?2), (?1); /* not /* nested */
        DELETE FROM [a;b] WHERE `c;'` = ?1;
        SELECT * FROM log
    """
    assert SqlCommand(script, "sqlite://", [1, 2])().rows == [(2,)]


def test_a_function_that_hands_out_one_connection_has_only_lent_it():
    with closing(sqlite3.connect(":memory:")) as connection:
        with pytest.raises(CronError, match="cannot safely share"):
            SqlCommand("SELECT 1", connection)
        SqlCommand("CREATE TABLE t (a)", lambda: connection)()
        connection.execute("INSERT INTO t VALUES (1)")
        with pytest.raises(CronError, match="transaction open"):
            SqlCommand("SELECT 1", lambda: connection)()
        connection.rollback()
        assert connection.execute("SELECT * FROM t").fetchall() == []


def test_ticks_take_turns_on_one_sqlite_connection():
    entered, may_leave = threading.Event(), threading.Event()
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        connection.execute("CREATE TABLE t (a)")
        connection.create_function("linger", 0, lambda: entered.set() or may_leave.wait(20))
        failing = SqlCommand("INSERT INTO t VALUES (linger()); SELECT * FROM nowhere", lambda: connection)
        with running(failing) as (_, first):
            assert entered.wait(20)
            with running(SqlCommand("INSERT INTO t VALUES (2)", lambda: connection)) as (_, second):
                with pytest.raises(TimeoutError):
                    second.result(0.2)
                may_leave.set()
                assert second.result(20).row_count == 1
            assert "nowhere" in str(first.exception(20))
        assert connection.execute("SELECT a FROM t").fetchall() == [(2,)]


def test_connections_that_a_function_opens_are_closed():
    opened = []

    def connect():
        opened.append(sqlite3.connect(":memory:"))
        return opened[-1]

    command = SqlCommand("SELECT 1", connect)
    assert command() == command()
    for connection in opened:
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            connection.cursor()


def test_rows_are_in_neither_the_record_nor_the_repr():
    result = SqlCommand("SELECT ? AS password", "sqlite://", ["hunter2"])()
    assert result.rows == [("hunter2",)]
    assert result.to_record() == {"row_count": 1, "columns": ["password"]}
    assert str(result) == repr(result) == "SqlResult(row_count=1, columns=('password',))"


def test_ticks_on_one_database_have_one_resource(monkeypatch, tmp_path):
    def opener(name):
        return lambda: sqlite3.connect(name)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("URL", "postgresql:///app?host=db&port=5432&password=hunter2")
    groups = [
        ["postgresql://a:hunter2@db/app", "postgres+psycopg://b@db:5432/app?sslmode=require", "${URL}"],
        ["postgresql://a:hunter2@db/other"],
        ["postgresql://a:hunter2@db:5433/app"],
        ["postgresql://a:hunter2@${NOT_SET}/app"],
        ["duckdb:///a.db", f"duckdb:///{tmp_path}/./a.db?access_mode=read_only"],
        ["duckdb:///b.db"],
        [opener("a"), opener("b"), partial(opener("c"))],
    ]
    resources = [{SqlCommand("SELECT 1", database).resource for database in group} for group in groups]
    assert [len(each) for each in resources] == [1] * len(groups)
    assert len(set().union(*resources)) == len(groups)
    assert "hunter2" not in repr(resources)
