"""Moving a store between formats 1 and 2, with real processes of ontick 0.1.0 on it."""

import contextlib
import io
import os
import signal
import subprocess
import tarfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from tests.support import run_python, start_python, wait_until

sqlalchemy = pytest.importorskip("sqlalchemy")

from ontick.store import db_version, migrate  # noqa: E402

FIRST_RELEASE = "bb9027d"
REFUSAL = "upgraded to format 2, which ontick 0.1 cannot use"

# It runs under both versions. In 0.1.0, the tick of a "held" job waits for a file with the job's name.
APP = """
    import logging, os, pathlib, sys, time
    from ontick import Scheduler, current_run

    url, folder, *names = sys.argv[1:]
    folder = pathlib.Path(folder)
    logging.basicConfig(filename=folder / f"{os.getpid()}.log")
    book = os.open(folder / "book", os.O_WRONLY | os.O_APPEND)
    version = "new" if hasattr(Scheduler, "enqueue") else "old"

    def note(event):
        run = current_run()
        line = f"{run.job} {run.scheduled_at.timestamp()} {run.attempt} {version} {event}\\n"
        os.write(book, line.encode())

    def tick():
        note("began")
        job = current_run().job
        while version == "old" and job.startswith("held") and not (folder / job).exists():
            time.sleep(0.01)
        note("ended")
        if job.endswith("failing"):
            raise RuntimeError("as planned")

    scheduler = Scheduler(store=url, time_zone="UTC", lease="4s", grace="0s")
    for name in names:
        if name.startswith("steady"):
            scheduler.add("* * * * * *", tick, name=name, missed="run_all", wait_for_completion=False)
        else:
            delay = "1h" if name.startswith("waiting") else "100ms"
            handler = lambda error: note("handled")
            scheduler.add("0 0 29 2 *", tick, name=name, retries=2, retry_delay=delay, error_handler=handler)
    scheduler.start()
    for name in names if version == "old" else ():
        if not name.startswith("steady"):
            scheduler.trigger(name)
    print(version)
    scheduler.run()
"""


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """The environment in which Python imports ontick 0.1.0."""
    try:
        command = ["git", "archive", FIRST_RELEASE, "src"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this needs a clone with the project's whole history")
    folder = tmp_path_factory.mktemp("first-release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for file in filter(tarfile.TarInfo.isfile, files):
            (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / file.name).write_bytes(files.extractfile(file).read())
    return os.environ | {"PYTHONPATH": str(folder / "src")}


class Apps(contextlib.ExitStack):
    def __init__(self, store, folder, old):
        super().__init__()
        self.store, self.folder, self.old = store, folder, old
        (folder / "book").touch()

    def start(self, version, *names):
        environment = self.old if version == "old" else None
        process = self.enter_context(start_python(APP, self.store.url, self.folder, *names, env=environment))
        self.callback(process.kill)
        assert process.stdout.readline() == f"{version}\n", process.stderr.read()
        return process

    def log_of(self, process):
        return (self.folder / f"{process.pid}.log").read_text()

    def book(self):
        """The job, scheduled time, attempt, version and event of each line."""
        return [line.split() for line in (self.folder / "book").read_text().split("\n")[:-1]]

    def story(self, job):
        return [" ".join(line[2:]) for line in self.book() if line[0] == job]


@pytest.fixture
def apps(store, tmp_path, old):
    with Apps(store, tmp_path, old) as apps:
        yield apps


def endings(scheduler, job):
    return [(run.attempt, run.outcome, run.is_final) for run in scheduler.history(job)[::-1]]


def whole(version, *attempts):
    return [f"{attempt} {version} {event}" for attempt in attempts for event in ("began", "ended")]


def test_an_upgrade_beside_old_processes_doubles_and_loses_nothing(store, apps):
    steady = [f"steady-{number}" for number in range(5)]
    by_hand = ["held", "held-failing", "waiting-failing", "held-killed", "held-stopped"]
    busy = apps.start("old", *steady, "held", "held-failing")
    killed = apps.start("old", "held-killed")
    stopped = apps.start("old", "held-stopped")
    idle = apps.start("old", *steady, "waiting-failing")
    wait_until(lambda: all(map(apps.story, steady + by_hand)))

    new = apps.start("new", *steady, *by_hand)
    admin = store.scheduler()
    killed.kill()
    stopped.send_signal(signal.SIGTERM)
    # A tick that an old process is in the middle of still keeps its job from overlapping.
    assert admin.trigger("held").outcome == "overlapped"
    wait_until(lambda: "2 new ended" in apps.story("held-killed"))  # by now a whole lease has passed
    assert apps.story("held") == apps.story("held-failing") == ["1 old began"]
    assert [run.state for run in admin.in_progress("held")] == ["running"]
    assert REFUSAL in apps.log_of(idle)

    for name in ("held", "held-failing"):
        (apps.folder / name).touch()
    wait_until(lambda: REFUSAL in apps.log_of(busy))
    for name in steady:
        admin.pause(name)
    assert apps.story("waiting-failing") == whole("old", 1)
    hurry = "UPDATE ontick_queue SET run_at = 0 WHERE job = 'waiting-failing'"
    wait_until(lambda: store.sql(hurry) or not admin.in_progress(), 40)
    assert apps.story("held") == whole("old", 1)
    assert endings(admin, "held") == [(1, "overlapped", True), (1, "succeeded", True)]
    for name in ("held-killed", "held-stopped"):
        assert apps.story(name) == ["1 old began", *whole("new", 2)]
        assert endings(admin, name) == [(1, "abandoned", False), (2, "succeeded", True)]
    for name in ("held-failing", "waiting-failing"):
        assert apps.story(name) == [*whole("old", 1), *whole("new", 2, 3), "3 new handled"]
        assert endings(admin, name) == [(1, "failed", False), (2, "failed", False), (3, "failed", True)]
        assert len({run.id for run in admin.history(name)}) == 1

    done, versions = defaultdict(Counter), defaultdict(set)
    for job, at, _, version, event in apps.book():
        done[job][int(float(at))] += event == "ended"
        versions[job].add(version)
    for name in steady:
        assert versions[name] == {"old", "new"}
        assert done[name] == Counter(range(min(done[name]), max(done[name]) + 1))
        history = admin.history(name, 1000)
        assert Counter(run.scheduled_at.timestamp() for run in history) == done[name]
        assert {run.outcome for run in history} == {"succeeded"}

    for process in (busy, idle, new):
        assert "out of touch" not in apps.log_of(process)
        process.send_signal(signal.SIGTERM)
        assert process.wait(20) in (0, -signal.SIGTERM)


def test_an_old_process_is_told_why_it_cannot_start_or_trigger(store, old):
    script = """
        import sys
        from ontick import Scheduler
        scheduler = Scheduler(store=sys.argv[1])
        scheduler.register({"name": "report", "cron_time": "@yearly", "task": "report"})
        print("registered")
        input()
        for action in (lambda: scheduler.trigger("report"), Scheduler(store=sys.argv[1]).start):
            try:
                action()
            except OSError as error:
                print(error)
    """
    with start_python(script, store.url, env=old, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == "registered\n", process.stderr.read()
        migrate(store.url)
        trigger, start = process.communicate("\n", 30)[0].splitlines()
    assert REFUSAL in trigger
    assert "upgrade ontick" in start


def test_waiting_ticks_retries_and_pauses_go_up_and_come_back_down(store, old):
    script = """
        import sys, time
        from ontick import Scheduler, current_run
        scheduler = Scheduler(store=sys.argv[1], time_zone="UTC")

        @scheduler.task("work")
        def work(fails=False):
            if fails and current_run().attempt == 1:
                raise RuntimeError("as planned")

        def wait_for(name, runs):
            while len(scheduler.history(name)) < runs:
                time.sleep(0.01)

        if not scheduler.jobs:
            common = {"cron_time": "0 0 29 2 *", "task": "work"}
            retrying = {"payload": {"fails": True}, "retries": 1, "retry_delay": "1h"}
            scheduler.register({"name": "retrying", **retrying, **common})
            scheduler.register({"name": "waiting", "queue": "slow", "priority": 5, **common})
            scheduler.register({"name": "paused", "time_zone": "Asia/Tokyo", **common})
            scheduler.pause("paused")
            scheduler.trigger("retrying")
            with scheduler:
                wait_for("retrying", 1)
            scheduler.trigger("waiting")
        else:
            with scheduler:
                wait_for("retrying", 2)
                wait_for("waiting", 1)
                wait_for("added", 1)
            for job in sorted(scheduler.jobs, key=lambda job: job.name):
                runs = [f"{run.attempt} {run.outcome}" for run in scheduler.history(job.name)]
                print(job.name, job.is_paused, runs)
    """
    assert run_python(script, store.url, env=old).stderr.count("Traceback") == 1
    assert db_version(store.url) == 1

    admin = store.scheduler()
    assert {job.name: job.is_paused for job in admin.jobs} == {
        "retrying": False,
        "waiting": False,
        "paused": True,
    }
    waiting = {run.job: run for run in admin.in_progress()}
    assert {name: (run.state, run.attempt, run.payload) for name, run in waiting.items()} == {
        "retrying": ("waiting", 2, {"fails": True}),
        "waiting": ("waiting", 1, None),
    }
    assert [(run.attempt, run.is_final) for run in admin.attempts(waiting["retrying"].id)] == [
        (1, False),
        (2, False),
    ]
    admin.register({"name": "added", "cron_time": "@yearly", "task": "work", "lock": "new", "retries": 1})
    admin.trigger("added")
    admin.enqueue("work")

    migrate(store.url, 1)
    assert store.sql("SELECT job FROM ontick_claims WHERE run_at > scheduled_at + 3e9") == [("retrying",)]
    store.sql("UPDATE ontick_claims SET run_at = scheduled_at")
    reopened = run_python(script, store.url, env=old)
    assert (reopened.stderr, reopened.stdout.splitlines()) == (
        "",
        [
            "added False ['1 succeeded']",
            "paused True []",
            "retrying False ['2 succeeded', '1 failed']",
            "waiting False ['1 succeeded']",
        ],
    )


def schema_of(store):
    inspector = sqlalchemy.inspect(store.engine)
    if store.is_postgres:
        indexes = store.sql("SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'")
        triggers = store.sql("SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal")
        indexes += store.sql(
            "SELECT concat(relname, reloptions) FROM pg_class WHERE relname LIKE 'ontick%' AND relkind = 'r'"
        )
    else:
        named = "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL AND type = :type"
        indexes, triggers = store.sql(named, type="index"), store.sql(named, type="trigger")
    tables = {
        table: (
            inspector.get_pk_constraint(table)["constrained_columns"],
            [
                (column["name"], str(column["type"]), column["nullable"] and not column.get("primary_key"))
                for column in inspector.get_columns(table)
            ],
        )
        for table in inspector.get_table_names()
    }
    return tables, {" ".join(sql.replace('"', "").split()) for (sql,) in indexes + triggers}


def test_a_version_has_one_schema_however_it_was_reached(store, old):
    script = "import sys, ontick.store; ontick.store.migrate(sys.argv[1])"
    assert run_python(script, store.url, env=old).stderr == ""
    as_released = schema_of(store)
    migrate(store.url, 2)
    upgraded = schema_of(store)
    migrate(store.url, 1)
    assert schema_of(store) == as_released
    migrate(store.url, 0)
    assert schema_of(store) == ({}, set())
    migrate(store.url, 1)
    assert schema_of(store) == as_released
    migrate(store.url, 0)
    migrate(store.url, 2)
    assert schema_of(store) == upgraded


def test_a_format_2_database_opens_whole_and_has_the_schema_that_is_made_today(store):
    migrate(store.url, 2)
    made_today = schema_of(store)
    migrate(store.url, 0)
    script = (Path(__file__).parent / f"format-2.{store.engine.dialect.name}.sql").read_text()
    with contextlib.closing(store.engine.raw_connection()) as connection:
        driver = connection.driver_connection
        (driver.execute if store.is_postgres else driver.executescript)(script)
        driver.commit()
    assert schema_of(store) == made_today

    scheduler = store.scheduler()
    assert {job.name: job.is_paused for job in scheduler.jobs} == {
        "acme": False,
        "backup": True,
        "flaky": False,
    }
    assert [(run.job, run.outcome, run.is_final, run.result) for run in scheduler.history()] == [
        ("flaky", "failed", False, None),
        ("acme", "succeeded", True, "hello, acme"),
    ]
    waiting = {run.job: run for run in scheduler.in_progress()}
    assert {name: (run.reason, run.attempt, run.payload) for name, run in waiting.items()} == {
        "flaky": ("trigger", 2, None),
        "greet": ("enqueue", 1, {"tenant": "initech"}),
    }
    scheduler.task("greet")(lambda tenant: f"hello, {tenant}")
    assert scheduler.enqueue("greet", {"tenant": "other"}, key="welcome").id == waiting["greet"].id
    scheduler.add("0 0 29 2 *", print, name="flaky", retries=1)
    store.sql("UPDATE ontick_queue SET run_at = 0")
    with scheduler:
        wait_until(lambda: all(scheduler.get_run(run.id).outcome == "succeeded" for run in waiting.values()))
