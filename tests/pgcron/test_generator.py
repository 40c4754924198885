from pathlib import Path

import pytest

from ontick import CronError
from ontick.pgcron import Job, generate, latest_definitions, read_definition
from tests.pgcron.support import write

pytestmark = pytest.mark.usefixtures("project")


def test_the_first_version_is_refused_until_it_has_a_command():
    [path] = generate("purge")
    assert path == Path("db/cron/purge_v01.sql")
    with pytest.raises(CronError, match="is empty"):
        read_definition(path)
    path.write_text(path.read_text().replace("$job$$job$", "$job$VACUUM$job$"))
    assert read_definition(path).command == "VACUUM"


def test_the_next_version_is_a_copy_of_the_last():
    write(version=1)
    last = write(version=9, command="SELECT 9")
    last.write_bytes(last.read_bytes().replace(b"\n", b"\r\n"))
    write("purge_more", 20)
    [path] = generate("purge")
    assert (path.name, path.read_bytes()) == ("purge_v10.sql", last.read_bytes())


def test_a_job_can_be_dropped_and_brought_back():
    write(command="SELECT 9")
    generate("purge", drop=True)
    assert latest_definitions() == []
    with pytest.raises(CronError, match="no current definition"):
        generate("purge", drop=True)
    generate("purge")
    assert [(job.version, job.command) for job in latest_definitions()] == [(3, "SELECT 9")]


def test_a_live_job_is_the_starting_point_unless_a_file_has_it(caplog):
    def next_command(command):
        [path] = generate("purge", live=[Job(1, "other", "@daily", "x"), Job(2, "purge", "@yearly", command)])
        return read_definition(path).command

    assert next_command("SELECT 1") == "SELECT 1"
    write(version=2, command="SELECT 2")
    assert next_command("SELECT 1") == "SELECT 2"  # the server is only behind
    assert next_command("SELECT 'hotfix'") == "SELECT 'hotfix'"
    assert ["no file matches" in message for message in caplog.messages] == [True]


def test_a_live_job_with_no_file_is_saved_before_it_is_dropped():
    saved, _ = generate("purge", drop=True, live=[Job(1, "purge", "@daily", "SELECT 7")])
    assert (read_definition(saved).command, latest_definitions()) == ("SELECT 7", [])


@pytest.mark.parametrize("name", ["", "../up", "a/b", "a\\b", ".hidden", 'a"""b', "a\n"])
def test_a_name_must_do_as_a_file_name(project, name):
    with pytest.raises(CronError, match="will not do"):
        generate(name)
    assert list(project.iterdir()) == []


def test_no_version_is_left_behind_when_the_migration_cannot_be_written():
    pytest.importorskip("alembic")
    with pytest.raises(CronError, match="alembic init"):
        generate("purge", alembic="alembic.ini")
    assert latest_definitions() == []
