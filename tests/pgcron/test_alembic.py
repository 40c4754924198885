"""A project made by `alembic init`, whose migrations are the generator's."""

import io
from pathlib import Path

import pytest

from ontick import CronError
from ontick.pgcron import PgCron, generate, import_jobs
from tests.pgcron.support import AWKWARD, execute, python, write

command = pytest.importorskip("alembic.command")
Config = pytest.importorskip("alembic.config").Config

V1 = ("purge", "0 3 * * *", "SELECT 1")
V2 = ("purge", "0 4 * * *", AWKWARD)


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


@pytest.fixture(autouse=True)
def migrations(project):
    command.init(Config("alembic.ini"), "migrations")
    edit("migrations/env.py", "fileConfig(config.config_file_name)", "pass")  # leaves pytest's logging alone
    paths = [generate("purge", alembic="alembic.ini", drop=drop)[1] for drop in (False, False, True)]
    write()
    write("purge", 2, *V2[1:])
    return paths


def config(url):
    config = Config("alembic.ini", output_buffer=io.StringIO())
    config.set_main_option("sqlalchemy.url", url.replace("postgresql:", "postgresql+psycopg:"))
    return config


def revision(path):
    return path.name.partition("_")[0]


def offline(direction, revisions, url="postgresql://"):
    settings = config(url)
    direction(settings, revisions, sql=True)
    return settings.output_buffer.getvalue()


def test_up_and_down(server, request):
    request.addfinalizer(lambda: server.execute("DROP TABLE alembic_version"))
    for expected in ([V1], [V2], []):
        command.upgrade(config(server.url), "+1")
        assert server.jobs() == expected
    for expected in ([V2], [V1], []):
        command.downgrade(config(server.url), "-1")
        assert server.jobs() == expected


def test_undoing_an_import_or_an_adoption_leaves_the_jobs_as_they_were(server, migrations, request):
    request.addfinalizer(lambda: server.execute("DROP TABLE alembic_version"))
    before = [('a """ \\x', "@daily", AWKWARD), ("b", "@hourly", "SELECT 2")]
    for job in before:
        server.execute("SELECT cron.schedule(%s, %s, %s)", job)
    cron = PgCron(server.url)
    first, second = cron.jobs()
    import_jobs([second], alembic="alembic.ini")
    _, copy, _ = generate(first.name, alembic="alembic.ini", live=[first])
    edit(copy, "@daily", "@weekly")
    for _ in "on the server that had them", "and on a new one":
        command.upgrade(config(server.url), "head")
        assert [job.schedule for job in cron.jobs()] == ["@weekly", "@hourly"]
        command.downgrade(config(server.url), "base")
        assert server.jobs() == before
        server.execute("DELETE FROM cron.job")


def test_a_failed_migration_takes_its_jobs_with_it(server):
    write("purge", 2, "0 0 4 * * *")
    with pytest.raises(CronError, match="first five fields"):
        command.upgrade(config(server.url), "head")
    assert server.jobs() == []


@pytest.mark.parametrize(("index", "argument"), [(1, "version=2, "), (2, "")])
def test_reversing_without_revert_to_version_fails(migrations, index, argument):
    edit(migrations[index], f"{argument}revert_to_version={index}, reverse", f"{argument}reverse")
    command.upgrade(config("sqlite:///test.db"), "head")
    with pytest.raises(CronError, match="cannot be reversed"):
        command.downgrade(config("sqlite:///test.db"), "base")


def test_offline_up_and_down(server, migrations):
    second = revision(migrations[1])
    assert server.psql(offline(command.upgrade, second)).stderr == ""
    assert server.jobs() == [V2]
    assert server.psql(offline(command.downgrade, f"{second}:base")).stderr == ""
    assert server.jobs() == []
    server.execute("DROP TABLE IF EXISTS alembic_version")


def test_an_offline_script_makes_the_same_checks(server, migrations, postgres_url):
    update = offline(command.upgrade, f"{revision(migrations[0])}:{revision(migrations[1])}")
    assert "ERROR:  'purge' cannot be updated" in server.psql(update).stderr

    elsewhere = server.psql(offline(command.upgrade, "head"), postgres_url)
    assert (elsewhere.returncode, elsewhere.stderr.count("WARNING:")) == (0, 3)

    write(schedule="10 seconds")
    server.execute("UPDATE pg_extension SET extversion = '1.4-1' WHERE extname = 'pg_cron'")
    assert "needs pg_cron 1.5" in server.psql(offline(command.upgrade, "head")).stderr
    assert "DO" not in offline(command.upgrade, "head", "sqlite://")


def test_an_offline_script_refuses_a_role_that_may_not_log_in(server):
    server.execute("ALTER ROLE cron_app NOLOGIN; GRANT CREATE ON SCHEMA public TO cron_app")
    assert "may not log in" in server.psql("SET ROLE cron_app;" + offline(command.upgrade, "head")).stderr


def test_an_offline_script_does_not_double_a_job(server):
    execute(server.app_url, "SELECT cron.schedule('purge', '@daily', 'SELECT 1')")
    assert "ERROR:  'purge' is already a job of" in server.psql(offline(command.upgrade, "head")).stderr


@pytest.mark.parametrize("part", ["imports", "upgrades", "downgrades"])
def test_a_template_that_would_leave_out_a_part_gives_no_migration(migrations, part):
    edit("migrations/script.py.mako", f"{part} if {part}", "'' if False")
    with pytest.raises(CronError, match=r"op\.create_cron_job\('report', version=1\)"):
        generate("report", alembic="alembic.ini")
    assert list(Path().rglob("*report*.py")) == list(Path().rglob("report*.sql")) == []


def test_options_come_from_env_py(postgres_url, server):
    Path("db/cron").rename("jobs")
    options = "ontick_pgcron={'directory': 'jobs', 'required': True}"
    edit("migrations/env.py", "target_metadata=target_metadata", options)
    with pytest.raises(CronError, match="pg_cron is not installed"):
        command.upgrade(config(postgres_url), "head")
    assert (
        "ERROR:  create_cron_job('purge')"
        in server.psql(offline(command.upgrade, "head"), postgres_url).stderr
    )


def test_the_alembic_command_shows_that_a_test_database_got_no_jobs():
    edit(
        "migrations/env.py",
        "    pass",
        "    import ontick.pgcron.alembic; fileConfig(config.config_file_name)",
    )
    edit("alembic.ini", "driver://user:pass@localhost/dbname", "sqlite:///test.db")
    result = python("-m", "alembic", "upgrade", "head")
    assert (result.returncode, result.stderr.count("pg_cron is not installed")) == (0, 3)
