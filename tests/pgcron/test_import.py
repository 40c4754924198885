from pathlib import Path

import pytest

from ontick import CronError
from ontick.pgcron import PgCron, generate, import_jobs, import_sql, latest_definitions
from tests.pgcron.support import AWKWARD, write

pytestmark = pytest.mark.usefixtures("project")

ROWS = "SELECT jobname::text, schedule, command, database, active FROM cron.job ORDER BY 1"


def schedule(name, command="SELECT 1"):
    return f"cron.schedule('{name}', '0 3 * * *', '{command}')"


def migrations(files):
    for name, sql in files.items():
        path = Path("migrations", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(sql, encoding="utf-8")
    return "migrations"


def commands():
    return {job.name: job.command for job in latest_definitions()} if Path("db/cron").exists() else {}


def test_a_servers_jobs_come_back_exactly_from_their_files(server):
    names = ["purge", "app:purge", "../up", ".hidden", "50%25", "a\nb", "é", "x_v02"]
    for name, command in zip(names, [AWKWARD, "SELECT\r\n'\\'", *["SELECT 1"] * 6], strict=True):
        server.execute("SELECT cron.schedule(%s, '0 3 * * *', %s)", [name, command])
    server.execute("UPDATE cron.job SET active = mod(jobid, 2) = 0")
    server.execute("UPDATE cron.job SET database = 'template1' WHERE mod(jobid, 3) = 1")
    cron, before = PgCron(server.url), server.execute(ROWS)
    imported = import_jobs(cron.jobs())
    assert ({path.parent for path in imported.paths}, imported.problems) == ({Path("db/cron")}, [])
    assert (cron.diff(), import_jobs(cron.jobs()).paths) == ([], [])
    assert generate("app:purge") == [Path("db/cron/app%3Apurge_v02.sql")]
    server.execute("DELETE FROM cron.job")
    cron.schedule_all_jobs()
    assert server.execute(ROWS) == before


def test_a_job_that_was_changed_by_hand_gets_a_new_version(server):
    write()
    server.execute(f"SELECT {schedule('purge', 'SELECT 2')}")
    assert import_jobs(PgCron(server.url).jobs()).paths == [Path("db/cron/purge_v02.sql")]


def test_a_live_job_that_no_definition_can_hold_is_left_out(server):
    server.execute(
        f"SELECT cron.schedule('six', '0 0 3 * * *', 'x'), cron.schedule('@daily', 'x'), {schedule('a')}"
    )
    six, unnamed = import_jobs(PgCron(server.url).jobs()).problems
    assert "'six': schedule '0 0 3 * * *': pg_cron would take the first five" in six
    assert list(commands()) == ["a"]
    server.execute(unnamed[unnamed.index("UPDATE") :].replace("...", "named"))
    assert import_jobs(PgCron(server.url).jobs()).paths == [Path("db/cron/named_v01.sql")]


START = f"SELECT {schedule('a')}; SELECT {schedule('a_2')}; SELECT {schedule('b')};\n"
NEW, AGAIN = schedule("c"), schedule("a", "SELECT 2")
HAS = "EXISTS (SELECT 1 FROM cron.job WHERE jobname = '{}')".format
HAS_PG_CRON = "EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cron')"
SCRIPTS = [
    f"CREATE EXTENSION IF NOT EXISTS pg_cron; GRANT USAGE ON SCHEMA cron TO public; select {AGAIN} AS id",
    f"-- SELECT {NEW};\n/* SELECT cron.unschedule('a'); */ SELECT cron.unschedule('b');",
    f"\\set ON_ERROR_STOP on\n\\echo 'here'\nBEGIN; SELECT * FROM {NEW}; COMMIT;",
    f"CREATE TEMP TABLE t (s text); COPY t FROM stdin;\nit's\n\\.\nSELECT {NEW};",
    """SELECT "cron"."unschedule"('a'), cron.schedule('d', '@daily', $$SELECT cron.unschedule('d')$$)""",
    "GRANT EXECUTE ON FUNCTION cron.unschedule(bigint) TO public",
    "SELECT cron.unschedule(jobid) FROM cron.job WHERE jobname IN ('a', 'b', 'z')",
    "SELECT cron.unschedule(j.jobname) FROM cron.job j WHERE j.jobname LIKE 'a\\_%' OR jobname = 'b'",
    "SELECT cron.unschedule(jobid) FROM cron.job WHERE jobname NOT LIKE 'a_%'",
    "SELECT cron.unschedule(jobid) FROM cron.job WHERE jobname NOT IN ('a')",
    "SELECT cron.unschedule(jobid) FROM cron.job WHERE jobname = ANY (ARRAY['a'])",
    f"SELECT cron.unschedule('a') WHERE {HAS('a')}; SELECT cron.unschedule('z') WHERE {HAS('z')}",
    f"SELECT {AGAIN} WHERE NOT {HAS('a')}; SELECT {NEW} WHERE NOT {HAS('c')}",
    "DELETE FROM cron.job WHERE jobname = 'a'; UPDATE cron.job SET nodename = ''",
    f"UPDATE cron.job SET active = false, database = 'template1' WHERE jobname = 'b'; SELECT {NEW}",
    f"UPDATE cron.job SET active = false; SELECT {AGAIN}",
    "SELECT cron.alter_job((SELECT jobid FROM cron.job WHERE jobname = 'a'), '@daily', NULL, active:=false)",
    "SELECT cron.alter_job(job_id := jobid, command := 'SELECT 3') FROM cron.job WHERE jobname = 'b'",
    f"SELECT cron.alter_job({NEW}, active := false, database := 'template1')",
    "SELECT cron.schedule_in_database('c', '@daily', 'SELECT 1', 'template1', NULL, false)",
    f"SELECT cron.schedule('a', '0 0 3 * * *', format('%s', 1)); SELECT {AGAIN}",
    f"DO $$ BEGIN IF {HAS('a')} THEN PERFORM cron.unschedule('a'); END IF; PERFORM {NEW}; END $$",
    f"DO $$ BEGIN IF {HAS('z')} THEN PERFORM {NEW}; ELSIF {HAS('a')} THEN PERFORM {AGAIN};"
    " ELSE PERFORM cron.unschedule('b'); END IF; END; $$ LANGUAGE plpgsql",
    f"DO $do$ BEGIN IF {HAS_PG_CRON} THEN BEGIN PERFORM cron.unschedule('a'); PERFORM cron.unschedule('z');"
    f" EXCEPTION WHEN OTHERS THEN NULL; END; PERFORM {AGAIN}; END IF; END $do$",
    f"DO $$ BEGIN IF NOT {HAS_PG_CRON} THEN RAISE NOTICE 'no cron.schedule()'; RETURN; END IF;"
    f" PERFORM {NEW}; IF to_regclass('cron.job') IS NOT NULL THEN RETURN; END IF; PERFORM {AGAIN}; END $$",
    "DO $$ DECLARE id bigint; BEGIN SELECT jobid INTO id FROM cron.job WHERE jobname = 'b' LIMIT 1;"
    f" IF id IS NOT NULL THEN PERFORM cron.unschedule(id); END IF; id := {NEW};"
    f" SELECT {AGAIN} INTO id; END $$",
    "DO $$ DECLARE r record; BEGIN FOR r IN SELECT jobid FROM cron.job WHERE jobname LIKE 'a%' LOOP"
    f" PERFORM cron.unschedule(r.jobid); END LOOP; PERFORM {NEW}; END $$",
    "DO LANGUAGE plpgsql 'BEGIN PERFORM cron.unschedule(''a''); END'",
]


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_an_import_gives_the_jobs_that_running_the_migrations_does(server, script):
    assert import_sql(migrations({"1.sql": START, "2.sql": script})).problems == []
    result = server.psql(START + script)
    assert result.returncode == 0, result.stderr
    assert PgCron(server.url).diff() == []


@pytest.mark.parametrize(
    ("script", "problem", "left_out"),
    [
        ("SELECT cron.schedule('a', '@daily', format('%s', 1))", "'a': command must be plain text", "a"),
        ("SELECT cron.schedule('a', '0 0 3 * * *', 'x')", "'a': schedule '0 0 3 * * *'", "a"),
        ("SELECT cron.schedule('@daily', 'x')", "has no name", ""),
        ("SELECT cron.unschedule(2)", "which jobs", ""),
        ("UPDATE cron.job SET active", "which jobs", ""),
        ("SELECT cron.unschedule((SELECT max(jobid) FROM cron.job))", "which jobs", ""),
        ("SELECT cron.unschedule(jobid) FROM cron.job LIMIT 1", "which jobs", ""),
        (f"SELECT {NEW}, CASE WHEN f() THEN cron.unschedule('a') END", "which jobs", ""),
        ("SELECT cron.unschedule(jobid) FROM cron.job WHERE command LIKE 'x%'", "which jobs", ""),
        ("SELECT cron.schedule(name, '@daily', 'x') FROM tenants", "which jobs", ""),
        ("INSERT INTO cron.job (schedule, command) VALUES ('@daily', 'x')", "which jobs", ""),
        ("UPDATE cron.job SET jobname = 'z' WHERE jobname = 'a'", "change of jobname", "a"),
        (f"SELECT {AGAIN} WHERE current_database() = 'prod'", "whether this statement runs", "a"),
        (f"DO $$ BEGIN IF f() THEN RETURN; END IF; PERFORM {AGAIN}; END $$", "whether this statement", "a"),
        ("DO $$ BEGIN IF f() THEN NULL; ELSE PERFORM cron.unschedule('b'); END IF; END $$", "whether", "b"),
        (f"DO $$ BEGIN EXECUTE $x$SELECT {NEW}$x$; END $$", "quoted text is not followed", ""),
        (f"CREATE FUNCTION f() RETURNS bigint AS $$SELECT {NEW}$$ LANGUAGE sql", "in a function", ""),
        ("SELECT cron.schedule_in_database('a', '@daily', 'x', 'shop', 'admin')", "two roles", "a"),
        ("SET search_path = cron; SELECT schedule('c', '@daily', 'x')", "leave out 'cron.'", ""),
        ("ROLLBACK TO SAVEPOINT one", "savepoint", ""),
        ("SELECT cron.schedule('c', '@daily', $$x", "not closed", ""),
    ],
)
def test_what_cannot_be_known_is_named_and_no_stale_job_is_written(script, problem, left_out):
    [message] = import_sql(migrations({"1.sql": f"{START}\n-- why\n{script}"})).problems
    assert message.startswith(f"{Path('migrations/1.sql')}:4: ")
    assert problem in message
    assert set(commands()) == {"a", "a_2", "b"} - {left_out}


def test_a_problem_in_a_block_has_its_own_line():
    [message] = import_sql(
        migrations({"1.sql": "\nDO\n$$\nBEGIN\n\n PERFORM cron.unschedule(1);\nEND$$"})
    ).problems
    assert "1.sql:6: " in message


DROP = "SELECT cron.unschedule('a');"


@pytest.mark.parametrize(
    "files",
    [
        {"V2__a.sql": START, "V10__b.sql": f"SELECT {AGAIN}", "U10__b.sql": DROP},
        {"V1__a.sql": START, "V1.1__b.sql": f"SELECT {AGAIN}"},
        {"V1__a.sql": START, "R__jobs.sql": f"SELECT {AGAIN}"},
        {"1.up.sql": START, "2_scale_down.SQL": f"SELECT {AGAIN}", "3.down.sql": DROP},
        {"1_a/up.sql": START, "2_b/up.sql": f"SELECT {AGAIN}", "3_c/down.sql": DROP},
        {"1-up.sql": START, "2-a-up.sql": f"SELECT {AGAIN}", "3-up.sql": "", "3-down.sql": DROP},
        {"1.sql": f"SELECT {AGAIN}", "2.rollback.sql": DROP},
        {"1.sql": f"-- Up Migration\nSELECT {AGAIN};\n-- Down Migration\n{DROP}"},
        {"1.sql": f"SELECT {AGAIN};\n---- create above / drop below ----\n{DROP}"},
        {"1.sql": f"BEGIN; SELECT {AGAIN}; COMMIT; BEGIN; {DROP} {START} ROLLBACK;"},
        {"1.sql": f"SELECT {AGAIN}", "2.sql": "BEGIN; UPDATE cron.job SET command = 'x'; ROLLBACK"},
        {"1.sql": f"-- migrate:up\nSELECT {AGAIN};\n-- migrate:down\n{DROP}"},
        {"1.sql": f"\N{BYTE ORDER MARK}-- +goose Up\r\nSELECT {AGAIN};\r\n-- +goose Down\r\n{DROP}"},
    ],
)
def test_migrations_are_taken_in_order_and_without_their_undoing(files):
    assert import_sql(migrations(files)).problems == []
    assert commands()["a"] == "SELECT 2"
    assert import_sql("migrations").paths == []


def test_a_file_with_a_condition_for_psql_gives_no_job():
    [message] = import_sql(migrations({"1.sql": f"\\if :is_live\nSELECT {NEW};\n\\endif\n"})).problems
    assert ("whether this statement runs" in message, commands()) == (True, {})


def test_a_sqitch_project_is_refused_as_its_order_is_not_that_of_its_names():
    with pytest.raises(CronError, match="give the files of its deploy/"):
        import_sql(migrations({"deploy/a.sql": START, "revert/a.sql": DROP}))


def test_a_path_that_cannot_be_read_gives_no_files():
    migrations({"1.sql": START})
    Path("migrations/2.sql").write_text(DROP, encoding="utf-16-le")
    Path("empty").mkdir()
    for path, cause in (
        ("migrations", r"2\.sql: .*UTF-8"),
        ("empty", "no .sql file"),
        ("gone", "gone: No such"),
    ):
        with pytest.raises(CronError, match=cause):
            import_sql(path)
    assert commands() == {}
