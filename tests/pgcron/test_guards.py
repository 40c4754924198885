"""What the server is asked before a job is scheduled: about roles, databases and background workers."""

import re

import pytest

from ontick import CronError
from ontick.pgcron import Change, Definition, Drift, PgCron
from ontick.pgcron.definition import begins_transaction
from tests.pgcron.support import Server, definition, execute, in_database, write
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("project")

ROWS = "SELECT username, database, active FROM cron.job ORDER BY 1"


def refusal(cron):
    """The message with which a sync is refused, which a dry run must give too."""
    messages = set()
    for dry_run in True, False:
        with pytest.raises(CronError) as caught:
            cron.schedule_all_jobs(dry_run=dry_run)
        messages.add(str(caught.value))
    [message] = messages
    return message


def follow_grants(server, message):
    server.execute("".join(re.findall("GRANT .*?;", message)))


def test_a_second_role_does_not_double_a_job(server):
    write()
    PgCron(server.app_url).schedule_all_jobs()
    superuser = PgCron(server.url)
    assert "'purge' is already a job of the role 'cron_app'" in refusal(superuser)
    with pytest.raises(CronError, match="run twice"):
        superuser.create_cron_job("purge")
    assert [drift.kind for drift in superuser.diff()] == ["missing", "role"]
    assert server.execute(ROWS) == [("cron_app", "postgres", True)]


def test_a_double_that_exists_is_reported_and_can_be_dropped(server, caplog):
    write()
    for url in server.url, server.app_url:
        PgCron(url).schedule_all_jobs()
    superuser = PgCron(server.url)
    assert superuser.diff() == [Drift("purge", "role", actual="cron_app")]
    assert superuser.schedule_all_jobs() == []
    superuser.update_cron_job("purge", version=1)
    assert ["'cron_app'" in message for message in caplog.messages] == [True, True]
    superuser.drop_cron_job("purge")
    assert server.execute(ROWS) == [("cron_app", "postgres", True)]


def test_the_same_name_in_another_database_is_no_double(server):
    write()
    PgCron(server.app_url).schedule_all_jobs()
    write().write_text(in_database("template1"))
    superuser = PgCron(server.url)
    assert (superuser.schedule_all_jobs(), superuser.diff()) == ([Change("create", "purge", 1)], [])


def test_a_definition_that_names_its_role_is_kept_from_a_role_that_cannot_see_the_job(server):
    write().write_text(in_database("postgres", "'postgres'").replace("'postgres'", "current_database()", 1))
    PgCron(server.url).schedule_all_jobs()
    assert "defined as a job of the role 'postgres'" in refusal(PgCron(server.app_url))


@pytest.mark.parametrize("database", ["template1", "postgres"])
def test_a_job_in_a_named_database(server, database):
    cron = PgCron(server.app_url)
    write().write_text(in_database(database, "'cron_app'", "true"))
    follow_grants(server, refusal(cron))
    cron.schedule_all_jobs()
    assert (server.execute(ROWS), cron.diff()) == ([("cron_app", database, True)], [])

    write(version=2).write_text(in_database(database, "active => false"))
    assert cron.diff() == [Drift("purge", "active")]
    follow_grants(server, refusal(cron))
    cron.schedule_all_jobs()
    assert (server.execute(ROWS), cron.diff()) == ([("cron_app", database, False)], [])


def test_a_database_that_is_not_there_or_not_the_jobs_own(server):
    cron = PgCron(server.url)
    write().write_text(in_database("shpo"))
    assert "'shpo', which does not exist" in refusal(cron)
    server.execute(definition())
    write().write_text(in_database("template1"))
    assert "runs in another database, 'postgres', and is not moved" in refusal(cron)


def test_a_named_database_needs_pg_cron_1_4():
    assert Definition("a", "@daily", "SELECT 1", database="shop").requirements()[-1].version == (1, 4)


def test_a_role_that_cannot_read_the_mode_may_keep_a_transaction_but_not_add_one(server):
    cron, command = PgCron(server.app_url), "BEGIN; SELECT 1; COMMIT;"
    write(command=command)
    message = refusal(cron)
    assert "if cron.use_background_workers is on" in message
    execute(server.app_url, definition(schedule="@daily", command=command))
    assert cron.schedule_all_jobs() == [Change("update", "purge", 1)]
    write(command=command * 2)
    follow_grants(server, message)
    assert cron.schedule_all_jobs() == [Change("update", "purge", 1)]


def test_background_workers_fail_just_the_commands_that_are_refused(new_cluster):
    commands = [
        "BEGIN; SELECT 1; COMMIT;",
        "/* first */ start transaction; SELECT 1; END",
        "SELECT 1; SAVEPOINT a",
        "SELECT 1; COMMIT",
        "DO $$ BEGIN PERFORM 1; COMMIT; END $$",
        "SELECT '; BEGIN' -- ; BEGIN",
    ]
    with (
        new_cluster(pg_cron=True, **{"cron.use_background_workers": "on"}) as cluster,
        Server(cluster) as server,
    ):
        cron = PgCron(server.url)
        write(command=commands[0])
        assert "as cron.use_background_workers is on; remove BEGIN" in refusal(cron)
        for number, command in enumerate(commands):
            server.execute(definition(number, "@reboot", command))
        cluster.restart()
        wait_until(lambda: sum(run.status in ("failed", "succeeded") for run in cron.runs()) == len(commands))
        failed = sorted(commands[int(run.name)] for run in cron.runs(failed=True))
        assert failed == sorted(filter(begins_transaction, commands)) == sorted(commands[:3])
        [check] = [check for check in cron.checks() if check.status == "failed"]
        assert check.detail.endswith("as in '0', '1', '2'")
