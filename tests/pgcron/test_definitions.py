import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ontick import CronError
from ontick.pgcron import Definition, latest_definitions, parse_definition, read_definition
from ontick.pgcron.calls import definition_text
from tests.pgcron.support import definition, write

pytestmark = pytest.mark.usefixtures("project")

FORMS = [
    "select CRON.Schedule('a', '0 3 * * *', 'SELECT ''x''')",
    "-- why\n/* a /* nested */ comment */ ;SELECT cron.schedule('a', '0 3 * * *', $$ $1 $a$ \\n$$);; -- end",
    "SELECT \"cron\".\"schedule\"('a'::text, '0 3 * * *', $j$a$$j$) AS id;",
    "SELECT cron.schedule(command => 'c:\\', job_name := 'a', schedule => '0 3 * * *')",
    "SELECT cron.schedule('a', '0 3 * * *', 'SELECT '\n  '1')",
    "SELECT cron.schedule('a', '0 3 * * *', $a$ $A$ $b$ x $b$ $A$ $a$)",
    r"SELECT cron.schedule('a', '0 3 * * *', E'x\n\t\\ \' '' \x41\101\u00e9\q\a\b\f\U0001F600')",
    r"SELECT cron.schedule('a', '0 3 * * *', E'\xc3\xa9 \303\251 \ud83d\ude00')",
]


@pytest.mark.parametrize("sql", FORMS)
def test_a_definition_is_read_as_the_server_reads_it(server, sql):
    server.execute(sql)
    job = parse_definition(sql)
    assert [(job.name, job.schedule, job.command)] == server.jobs()


@given(st.lists(st.sampled_from([*"$'\\\r\n\t%;é_ ", "$job", "$job$", "$job_$", "--", "/*"])).map("".join))
def test_what_is_written_is_read_back(text):
    job = Definition("a" + text, "0 3 * * *", "x" + text.replace("/*", "/**/"))
    assert parse_definition(definition_text(job)) == job


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("-- nothing", "no statement"),
        (definition() + "DROP TABLE users;", "line 6: a definition holds one statement"),
        ("SELECT cron.schedule('a', '* * * * *', 'x') WHERE false", "no other clause"),
        ("SELECT cron.schedule('a', '* * * * *', 'x') FROM t", "no other clause"),
        ("SELECT cron.schedule('a', '* * * * *', 'x'), 1", "no other clause"),
        ("SELECT cron.schedule('a', '* * * * *', 'x') UNION SELECT 1", "no other clause"),
        ("SELECT cron.schedule('a', '* * * * *', format('%s', 1))", "command must be plain text"),
        ("SELECT cron.schedule('a', '* * * * *', U&'\\0061')", "command must be plain text"),
        ("SELECT cron.schedule('abc'::char(1), '* * * * *', 'x')", "job_name must be plain text"),
        ("SELECT cron.schedule(\"a\", '* * * * *', 'x')", "job_name must be plain text"),
        ("SELECT cron.schedule('a', '* * * * *', 'x'" + "::text" * 3000 + ")", "must be plain text"),
        ("SELECT cron.schedule('* * * * *', 'x')", "needs (job_name, schedule, command)"),
        ("SELECT cron.schedule(jobname => 'a', schedule => '', command => '')", "did you mean 'job_name'"),
        ("SELECT cron.schedule('a', job_name => 'b', command => '')", "given twice"),
        ("SELECT cron.schedule_in_database('a', '* * * * *', 'x')", "command, database) but has 3"),
        ("SELECT cron.schedule_in_database('a', '* * * * *', 'x', NULL)", "database must be plain text"),
        ("SELECT cron.schedule_in_database('a', '* * * * *', 'x', 'd', NULL, 0)", "true or false"),
        ("SELECT cron.alter_job(1, active => false)", "no call to cron.schedule"),
        ("SELECT cron.unschedule('a')", "not cron.unschedule"),
        ("SELECT schedule('a', '* * * * *', 'x')", "no call to cron.schedule"),
        ("DELETE FROM sessions", "starts with SELECT, not 'DELETE'"),
        ("SELECT cron.schedule('a', '* * * * *', $job$x)", "not closed"),
        ("SELECT cron.schedule('a',\n'* * * * *', 'x'", "line 2: not valid SQL"),
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "not valid SQL"),
        (definition(command="SELECT 1\0"), "NUL"),
        (definition(command=" \n"), "is empty"),
        (definition(command="-- later\n;"), "is empty"),
        (definition(command="SELECT 1 /*"), "never closed"),
        (definition(name=""), "name is empty"),
        (definition(command="x" * 2_000_000), "at most 2,000,000"),
    ],
    ids=lambda text: text[:60].replace("\0", ""),
)
def test_anything_else_is_refused(sql, cause):
    with pytest.raises(CronError, match=re.escape(cause)) as caught:
        parse_definition(sql)
    assert "\x1b" not in str(caught.value)


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("DELETE FROM t; vacuum t", False),
        ("VACUUM; ANALYZE", False),
        ("-- tidy\nVACUUM (ANALYZE) t;\nVACUUM t;", False),
        ("SELECT 1; CREATE UNIQUE INDEX /* slowly */ CONCURRENTLY ON t (n)", False),
        ("SELECT 1; REINDEX TABLE CONCURRENTLY t", False),
        ("SELECT 1; DROP INDEX CONCURRENTLY t_n_idx", False),
        ("VACUUM t; -- and no more\n;", True),
        ("SELECT '; VACUUM'; SELECT 1 -- ; VACUUM", True),
        ("DO $$ BEGIN RAISE NOTICE $a$; VACUUM $a$; END $$; SELECT 1", True),
        ("SELECT 1; REFRESH MATERIALIZED VIEW CONCURRENTLY v", True),
    ],
)
def test_a_command_is_refused_if_the_server_would_fail_it_for_being_a_transaction(scratch, command, runs):
    if runs:
        scratch.execute(Definition("job", "@daily", command).command)
        return
    with pytest.raises(CronError, match="a job of its own"):
        Definition("job", "@daily", command)
    with pytest.raises(Exception, match="cannot run inside a transaction block"):
        scratch.execute(command)


@pytest.fixture(scope="module")
def scratch(cluster):
    with pytest.importorskip("psycopg").connect(cluster.new_database(), autocommit=True) as connection:
        connection.execute(
            "CREATE TABLE t (n int); CREATE INDEX ON t (n);"
            " CREATE MATERIALIZED VIEW v AS TABLE t; CREATE UNIQUE INDEX ON v (n)"
        )
        yield connection


def test_text_that_was_read_with_its_byte_order_mark():
    assert parse_definition("\N{BYTE ORDER MARK}" + definition()).name == "purge"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-8", "\r")])
def test_a_file_as_people_save_it(encoding, newline):
    path = Path("purge_V1.SQL")
    path.write_text("-- é\n\n" + definition(command="SELECT\n'é'"), encoding=encoding, newline=newline)
    assert read_definition(path) == Definition("purge", "0 3 * * *", "SELECT\n'é'", 1, path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named_as_the_cause(encoding):
    Path("purge_v01.sql").write_text(definition(command="SELECT 'é'"), encoding=encoding)
    with pytest.raises(CronError, match=r"purge_v01\.sql: .*save it as UTF-8"):
        read_definition("purge_v01.sql")


def test_the_latest_version_is_the_highest_number():
    for name, version in [("purge", 99), ("purge", 100), ("purge_v2", 1), ("gone", 1)]:
        write(name, version)
    Path("db/cron/gone_v02.sql").write_text("SELECT cron.unschedule('gone');")
    Path("db/cron/README.md").touch()
    Path("db/cron/._purge_v101.sql").touch()
    assert [(job.name, job.version) for job in latest_definitions()] == [("purge", 100), ("purge_v2", 1)]


def test_every_bad_file_is_reported_at_once():
    write("good")
    write("six", schedule="0 0 3 * * *")
    write("one").rename("db/cron/other_v01.sql")
    write("stray").rename("db/cron/stray.sql")
    with pytest.raises(CronError) as caught:
        latest_definitions()
    stray, other, six = str(caught.value).splitlines()
    assert "such as stray_v01.sql" in stray
    assert "named for 'other' but its job is 'one'" in other
    assert "six_v01.sql: schedule '0 0 3 * * *'" in six


def test_two_files_for_one_version():
    write().with_name("purge_v1.sql").write_text(definition())
    with pytest.raises(CronError, match="also version 1"):
        latest_definitions()


def test_a_missing_directory_is_not_an_empty_one():
    with pytest.raises(CronError, match="cannot read the definitions in"):
        latest_definitions()
