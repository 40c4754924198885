"""The promises that hold on each engine, however its database is given."""

import time
import traceback
import tracemalloc
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ontick import CronError, SqlCommand, testing
from ontick.ticks.sql.session import Session
from tests.sql.cancelling import running
from tests.sql.conftest import SLEEPING
from tests.support import cancel_run, wait_until

ADD_1, ADD_2, ADD_3 = (f"INSERT INTO t (a) VALUES ({number})" for number in (1, 2, 3))
DUPLICATE = "(?i)unique|duplicate"


def series(count):
    return f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"


def test_a_script_commits_whole_or_not_at_all(database):
    for bad, message in [(ADD_1, DUPLICATE), ("SELEC 1", "(?i)syntax"), ("SELECT * FROM nowhere", "nowhere")]:
        with pytest.raises(Exception, match=message):
            database.run(f"{ADD_1}; {ADD_2}; {bad}")
        assert database.committed() == []
    database.run(f"{ADD_1} -- first\n; /* ; */ {ADD_2};; -- done")
    assert database.committed() == [1, 2]


def test_a_script_may_manage_its_own_transactions(database):
    with pytest.raises(Exception, match=DUPLICATE):
        database.run(f"begin; {ADD_1}; commit; BEGIN; {ADD_2}; ROLLBACK; BEGIN; {ADD_3}; {ADD_1}; END")
    database.run(f"{ADD_2}; ROLLBACK")
    with pytest.raises(CronError, match="never ends it"):
        database.run(f"{ADD_2}; BEGIN; {ADD_3}")
    assert database.committed() == [1]


def test_a_failure_says_when_part_of_the_script_stays_committed(database):
    alone = "CHECKPOINT" if database.engine == "duckdb" else "VACUUM"
    with pytest.raises(Exception, match=DUPLICATE) as whole:
        database.run(f"{ADD_1}; {ADD_1}; {alone}")
    assert (database.committed(), hasattr(whole.value, "__notes__")) == ([], False)
    for number, divider in enumerate([alone, "COMMIT"], 1):
        with pytest.raises(Exception, match="is not undone"):
            database.run(f"INSERT INTO t (a) VALUES ({number}); {divider}; {ADD_3}; {ADD_3} -- last")
    assert database.committed() == [1, 2]


def test_maintenance_needs_no_flag(database):
    statements = {
        "postgres": ["VACUUM (ANALYZE) t", "CHECKPOINT", "CREATE UNIQUE INDEX CONCURRENTLY ON t (b)"],
        "duckdb": ["VACUUM", "CHECKPOINT", "FORCE CHECKPOINT", "ANALYZE"],
        "sqlite": ["VACUUM", "PRAGMA journal_mode = WAL", "PRAGMA main.wal_checkpoint(TRUNCATE)"],
    }[database.engine]
    for number, statement in enumerate(statements):
        database.run(f"-- alone\n{statement};")
        database.run(f"INSERT INTO t (a) VALUES ({number}); {statement.lower()}; {statement}")
    assert database.committed() == list(range(len(statements)))


@pytest.mark.parametrize("style", ["none", "positional", "named"])
def test_text_stays_text(database, style):
    text = "100% %s %% %(a)s ? :a $1 $a ; -- /* it''s"
    place, params = {
        "none": ("7", {}),
        "positional": (database.positional, [7]),
        "named": (database.named("a"), {"a": 7, "spare": 0}),
    }[style]
    database.run(f"INSERT INTO t /* ? %s */ VALUES ({place} % 4, '{text}')", params)
    assert (database.committed(), database.committed("b")) == ([3], [text.replace("''", "'")])


def test_parameters_reach_every_statement_as_data(database):
    mark, a, b = database.positional, database.named("a"), database.named("b")
    awkward = "'); DROP TABLE t; --"
    database.run(
        f"INSERT INTO t VALUES ({mark}, {mark}); {ADD_2}; INSERT INTO t (a) VALUES ({mark})", [1, awkward, 3]
    )
    database.run(
        f"DELETE FROM t WHERE a = {a}; UPDATE t SET b = {b} WHERE a > {a} AND b IS NULL", {"b": "é", "a": 2}
    )
    assert database.committed("b") == [awkward, "é"]


def test_a_runs_date_is_that_of_its_zone(database):
    evening = datetime(2030, 1, 1, 21, tzinfo=ZoneInfo("America/New_York"))
    with testing.running(scheduled_at=evening):
        rows = database.run(f"SELECT {database.named('scheduled_date')}").rows
    assert rows == [("2030-01-01" if database.engine == "sqlite" else evening.date(),)]


def test_sql_that_takes_the_previous_instant_uses_its_window(database):
    since = database.named("previous_scheduled_at")
    assert SqlCommand(f"SELECT {since}", database.given).uses_window
    assert not SqlCommand(f"SELECT previous_scheduled_at, '{since}' -- {since}", database.given).uses_window
    assert not SqlCommand(f"SELECT {since}", database.given, {"previous_scheduled_at": 1}).uses_window


def test_a_runs_times_are_parameters(database):
    since, until, n = map(database.named, ["previous_scheduled_at", "scheduled_at", "n"])
    kind, utc = ("text", "") if database.engine == "sqlite" else ("timestamptz", "+00")
    rows = ", ".join(f"({hour}, '2030-01-01 0{hour}:00:00{utc}')" for hour in range(5))
    database.run(f"CREATE TABLE events (n integer, seen {kind}); INSERT INTO events VALUES {rows}")
    window = f"FROM events WHERE ({since} IS NULL OR seen >= {since}) AND seen < {until}"
    load = SqlCommand(f"SELECT 7 % 4; INSERT INTO t SELECT n, '{until}' {window}", database.given)
    one = datetime(2030, 1, 1, 10, tzinfo=ZoneInfo("Asia/Tokyo"))
    three = one + timedelta(hours=2)
    with testing.running(scheduled_at=one):
        assert load().row_count == 1
        if database.engine != "sqlite":
            assert database.run(f"SELECT {since} - interval '1 day'").rows == [(None,)]
    with testing.running(scheduled_at=three, previous_scheduled_at=one):
        assert load().row_count == 2
        assert database.run(f"SELECT n {window} AND n > {n}", {"n": 1}).rows == [(2,)]
        assert database.run(f"SELECT {database.positional}; SELECT n {window}", [1]).row_count == 2
        assert database.run(f"SELECT {until}", {"scheduled_at": 5}).rows == [(5,)]
        stamp = "2030-01-01 03:00:00" if database.engine == "sqlite" else three.astimezone(UTC)
        assert database.run(f"SELECT {until}").rows == [(stamp,)]
    with pytest.raises(CronError, match="only a job's run has"):
        load()
    assert (database.committed(), database.committed("b")) == ([0, 1, 2], [until] * 3)


def test_an_error_quotes_neither_parameters_nor_rows(database):
    mark = database.positional
    database.run("CREATE TABLE k (secret text UNIQUE, owner text NOT NULL)")
    database.run("INSERT INTO k VALUES ('hunter2', 'a')")
    failures = [
        (f"INSERT INTO k VALUES ({mark}, NULL)", ["hunter2" * 20]),
        (f"INSERT INTO k VALUES (lower({mark}), 'b')", ["HUNTER2"]),
        ("INSERT INTO k SELECT secret, 'b' FROM k", None),
        ("INSERT INTO k SELECT secret || 'x', 'b' FROM k, (SELECT 1 UNION SELECT 2) AS twice", None),
    ]
    if database.engine == "sqlite":
        failures += [(f"SELECT json_extract('1', {mark})", ["hunter2's"])]
    else:
        failures += [(f"SELECT CAST({mark} AS integer)", ["hunter2's"])]
        failures += [(f"SELECT CAST({mark} AS json)", ['{"password": hunter2}'])]
    for sql, params in failures:
        with pytest.raises(Exception, match=r"(?i)constraint|invalid input|conver|json") as caught:
            database.run(sql, params)
        assert "hunter2" not in repr(caught.value) + "".join(traceback.format_exception(caught.value))


def test_the_result_counts_rows_and_samples_them(database):
    assert database.run(f"{series(300)} INSERT INTO t (a) SELECT i FROM n") == (300, (), ())
    assert database.run("SELECT a, b FROM t ORDER BY a") == (
        300,
        ("a", "b"),
        [(i, None) for i in range(1, 21)],
    )
    assert database.run("DELETE FROM t WHERE a = 1 RETURNING a") == (1, ("a",), [(1,)])
    assert database.run(f"{ADD_1}; SELECT a FROM t WHERE a < 0") == (0, ("a",), [])
    assert database.run("SELECT a FROM t; DELETE FROM t WHERE a > 100; VACUUM") == (200, (), ())
    assert database.run("DROP TABLE t") == (0, (), ())


def test_a_long_result_is_not_kept_and_its_late_error_is_raised(database):
    database.run("SELECT 1")
    source = (
        "SELECT range + 1 AS i FROM range(50000)"
        if database.engine == "duckdb"
        else f"{series(50000)} SELECT i FROM n"
    )
    tracemalloc.start()
    try:
        assert database.run(source).row_count == 50_000
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()
    if database.engine == "duckdb":
        late = "SELECT CASE WHEN range < 499999 THEN range ELSE error('overflow') END FROM range(500000)"
    else:
        late = f"SELECT abs(-9223372036854725808 - i) FROM ({source}) AS s"
    with pytest.raises(Exception, match=r"overflow|out of range"):
        database.run(f"{ADD_1}; {late}")
    assert database.committed() == []


def test_cancelling_stops_the_statement_and_undoes_the_script(database):
    def is_under_way():
        if database.engine == "postgres":
            return SqlCommand(SLEEPING, database.url)().row_count
        return time.process_time() > cpu_at_start + 0.3  # the slow statement runs in this process

    database.run("SELECT 1")
    cpu_at_start = time.process_time()
    with running(SqlCommand(f"{ADD_1}; {database.slow}", database.given)) as (run, future):
        wait_until(is_under_way)
        cancel_run(run)
        # The database's own words: a cancel that came before the statement would be a CronError.
        with pytest.raises(Exception, match=r"canceling statement|(?i:interrupted)"):
            future.result(20)
    database.run(ADD_2)
    assert database.committed() == [2]


def test_a_run_cancelled_beforehand_sends_nothing(database):
    with running(SqlCommand(ADD_1, database.given), cancelled=True) as (_, future), pytest.raises(CronError):
        future.result(20)
    assert database.committed() == []


def test_a_cancel_just_before_the_statement_starts_is_not_lost(database, monkeypatch):
    command = SqlCommand(database.slow, database.given)
    reached = []

    def dawdle(self, batch):
        reached.append(True)
        time.sleep(0.12)
        return self.execute(batch[0])

    monkeypatch.setattr(Session, "run_batch", dawdle)
    with running(command) as (run, future):
        wait_until(lambda: reached)
        cancel_run(run)
        with pytest.raises(Exception, match=r"(?i)cancel|interrupt"):
            future.result(20)
