"""Upgrading stores that ontick 0.1.0 and 0.2.0 have really used. Their source comes from the repository."""

import contextlib
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from ontick import current_run
from ontick.store import LATEST, StoreError, db_version, migrate
from tests.store.formats import contents_of, schema_of
from tests.support import start_python, wait_until

RELEASES = {"0.1": "bb9027d", "0.2": "0d01b52"}

# It does what it is sent, a line at a time, and answers each with the value or the error.
OLD_PROCESS = """
    import contextlib, json, logging, sys, threading, time
    from ontick import Scheduler, current_run
    from ontick.store.database import Database

    # `frozen.acquire()` keeps it from the store, as a frozen process is, but never within a transaction.
    frozen, transaction = threading.RLock(), Database.transaction

    @contextlib.contextmanager
    def unless_frozen(*args, **options):
        with frozen, transaction(*args, **options) as tx:
            yield tx

    Database.transaction = unless_frozen
    logged, began, release = [], [], threading.Event()
    logging.getLogger("ontick").addHandler(handler := logging.Handler())
    handler.emit = lambda record: logged.append(record.getMessage())
    scheduler = Scheduler(store=sys.argv[1], time_zone="UTC", lease="10m")

    @scheduler.task("work")
    def work(does="succeed"):
        began.append(current_run().job)
        if does == "hang":
            release.wait()
        if does == "fail":
            raise RuntimeError("as planned")
        return "old"

    def register(name, does="succeed", **options):
        config = {"name": name, "cron_time": "0 0 29 2 *", "task": "work", "payload": {"does": does}}
        scheduler.register(config | options)

    def shown(runs):
        return [[run.id, run.job, run.attempt, run.outcome, run.is_final, run.payload] for run in runs]

    for line in sys.stdin:
        try:
            print(json.dumps({"value": eval(line)}, default=repr), flush=True)
        except Exception as error:
            print(json.dumps({"error": f"{type(error).__name__}: {error}"}), flush=True)
"""


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """The directory from which each release is imported."""
    directories = {}
    for release, commit in RELEASES.items():
        try:
            command = ["git", "archive", commit, "src"]
            archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("this needs a clone with the project's whole history")
        folder = tmp_path_factory.mktemp("release")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            for file in filter(tarfile.TarInfo.isfile, files):
                (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / file.name).write_bytes(files.extractfile(file).read())
        directories[release] = folder / "src"
    return directories


class OldProcess:
    def __init__(self, process, store):
        self.process, self.store = process, store

    def attempt(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return json.loads(answer)

    def do(self, *expressions):
        for expression in expressions:
            answer = self.attempt(expression)
            assert "error" not in answer, expression
        return answer["value"]

    def freeze(self):
        self.do("frozen.acquire()")

    def outlast_its_lease(self):
        table = {1: "processes", 2: "workers"}[db_version(self.store.url)]
        self.store.sql(f"UPDATE ontick_{table} SET expires_at = 0")


@pytest.fixture
def old(store, sources):
    """Starts a process of an older release."""

    def start(release):
        environment = os.environ | {"PYTHONPATH": str(sources[release])}
        process = start_python(OLD_PROCESS, store.url, env=environment, stdin=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.kill)
        return OldProcess(process, store)

    with contextlib.ExitStack() as stack:
        yield start


each_release = pytest.mark.parametrize("release", RELEASES)


def shown(runs):
    return [[run.id, run.job, run.attempt, run.outcome, run.is_final, run.payload] for run in runs]


def endings(runs):
    return [(run.attempt, run.outcome) for run in runs]


def finish_all(store, *, besides=0, **options):
    """Run what is in progress, with no more waiting. Returns the ids in the order in which they began."""
    scheduler, began = store.scheduler(**options), []
    scheduler.task("work")(lambda does="succeed": began.append(current_run().id))
    store.sql("UPDATE ontick_queue SET run_at = scheduled_at - 86400000000 WHERE state = 'scheduled'")
    with scheduler:
        wait_until(lambda: len(scheduler.in_progress()) == besides, 40)
    return began


@each_release
def test_an_upgrade_is_refused_untouched_while_an_older_scheduler_is_alive(store, old, release):
    process = old(release)
    process.do("scheduler.start()", "register('report')")
    process.freeze()
    before = schema_of(store), contents_of(store)
    for attempt in (store.scheduler().start, store.scheduler().history, lambda: migrate(store.url)):
        with pytest.raises(
            StoreError, match=rf"ontick {release} is running on it, in \S+:{process.process.pid};"
        ):
            attempt()
    assert (schema_of(store), contents_of(store)) == before

    process.do("frozen.release()", "scheduler.trigger('report')")
    wait_until(lambda: process.do("len(scheduler.history())"))
    process.do("scheduler.stop()")
    assert [run.result for run in store.scheduler().history()] == ["old"]


@each_release
def test_an_upgraded_store_has_the_schema_of_a_new_one(store, old, release):
    migrate(store.url)
    new = schema_of(store)
    migrate(store.url, 0)
    for version in (0, LATEST):
        old(release).do("register('report')")
        migrate(store.url, version)
        assert schema_of(store) == (new if version else ({}, set()))


@each_release
def test_an_older_process_that_thaws_fails_loudly_and_changes_nothing(store, old, release):
    process = old(release)
    process.do("scheduler.start()", "register('done')", "register('paused')", "register('held', 'hang')")
    process.do("scheduler.pause('paused')", "scheduler.trigger('done')", "scheduler.trigger('held')")
    wait_until(lambda: process.do("len(began) == 2 and len(scheduler.history()) == 1"))
    process.freeze()
    process.outlast_its_lease()
    admin = store.scheduler()
    [held], [done] = admin.in_progress(), admin.history()
    before = contents_of(store)

    process.do("frozen.release()", "release.set()")
    wait_until(lambda: process.do("logged"))
    calls = [
        "register('new')",
        "register('done', retries=5)",
        "register('done', cron_time='@daily')",
        "scheduler.unregister('done')",
        "scheduler.remove('done')",
        "scheduler.resume('paused')",
        "scheduler.trigger('done')",
        "scheduler.add('@daily', print, name='declared')",
    ]
    if release == "0.2":
        calls += [
            "scheduler.pause('done')",
            "scheduler.enqueue('work')",
            "scheduler.enqueue_many('work', [None])",
        ]
        calls += [f"scheduler.cancel('{held.id}')", f"scheduler.rerun('{done.id}')"]
    answers = {call: process.attempt(call) for call in calls}
    assert {call: each for call, each in answers.items() if "error" not in each} == {}
    process.do("scheduler.stop('0s')")
    assert "error" in process.attempt("scheduler.start()")
    assert "upgrade ontick" in process.attempt("Scheduler(store=sys.argv[1]).start()")["error"]
    assert contents_of(store) == before
    assert finish_all(store) == [held.id]
    if release == "0.2":
        assert "upgrade ontick" in process.attempt("scheduler.start()")["error"]
    else:  # This one change means the same in both formats, and so it works.
        process.do("scheduler.pause('done')")
        assert admin.get("done").is_paused


@each_release
def test_the_ticks_of_jobs_come_through_whole(store, old, release):
    process = old(release)
    process.do(
        "register('done', time_zone='Asia/Tokyo')",
        "register('failing', 'fail')",
        "register('retrying', 'fail', retries=1, retry_delay='1h')",
        "register('paused', 'fail', retries=1, retry_delay='1h')",
        "register('running', 'hang')",
        "register('waiting', queue='slow', priority=5)",
        "scheduler.start()",
        "[scheduler.trigger(name) for name in ('done', 'failing', 'retrying', 'paused', 'running')]",
    )
    wait_until(lambda: process.do("len(began) == 5 and len(scheduler.history()) == 4"))
    process.freeze()
    process.do("scheduler.pause('paused')", "scheduler.trigger('waiting')")
    process.process.kill()
    process.outlast_its_lease()

    admin = store.scheduler()
    assert [job.name for job in admin.jobs if job.is_paused] == ["paused"]
    assert (admin.get("waiting").queue, admin.get("waiting").priority) == ("slow", 5)
    assert admin.history("done")[0].scheduled_at.tzname() == "JST"
    assert [problem.job for problem in admin.problems() if problem.kind == "failing"] == ["failing"]
    runs = {run.job: run for run in admin.in_progress()}
    assert {name: run.payload["does"] for name, run in runs.items()} == {
        "retrying": "fail",
        "paused": "fail",
        "running": "hang",
        "waiting": "succeed",
    }

    finish_all(store, besides=1)
    assert [run.job for run in admin.in_progress()] == ["paused"]
    admin.resume("paused")
    finish_all(store)
    assert {name: endings(admin.attempts(run.id)) for name, run in runs.items()} == {
        "retrying": [(1, "failed"), (2, "succeeded")],
        "paused": [(1, "failed"), (2, "succeeded")],
        "running": [(1, "abandoned"), (2, "succeeded")],
        "waiting": [(1, "succeeded")],
    }
    assert admin.rerun(admin.history("failing")[0].id).payload == {"does": "fail"}


def test_enqueued_keyed_locked_and_backfilled_runs_keep_their_ids_and_their_order(store, old):
    process = old("0.2")
    process.do("scheduler.start()", "register('daily', cron_time='@daily', payload={'does': 'hang'})")

    def enqueue(does="succeed", **options):
        return process.do(f"scheduler.enqueue('work', {{'does': {does!r}}}, **{options!r}).id")

    enqueue()
    retrying = enqueue("fail", key="retrying", retries=1, retry_delay="1h")
    holder = enqueue("hang", lock="disk", key="running")
    process.do("scheduler.backfill('daily', '2020-01-01', '2020-01-03')")
    wait_until(lambda: process.do("len(began) == 4 and len(scheduler.history()) == 2"))
    locked_out = [enqueue(lock="disk") for _ in range(3)]
    later = enqueue(at="1h", key="later")
    process.freeze()
    ready = enqueue(priority=7)
    unknown = process.do("Scheduler(store=sys.argv[1]).enqueue('unknown', key='k').id")
    history, in_progress = process.do("shown(scheduler.history()), shown(scheduler.in_progress())")
    process.process.kill()
    process.outlast_its_lease()

    admin = store.scheduler()
    assert shown(admin.history()) == history
    assert sorted(shown(admin.in_progress())) == sorted(in_progress)
    assert [admin.enqueue("work", key=key).id for key in ("retrying", "later")] == [retrying, later]
    assert admin.enqueue("unknown", key="k").id == unknown
    follower = admin.enqueue("work", key="running").id
    assert int(follower) > max(int(id) for id, *_ in in_progress)

    began = finish_all(store, besides=1)
    assert sorted(began) == sorted([follower, *(id for id, *_ in in_progress if id != unknown)])
    assert [id for id in began if id in locked_out] == locked_out
    assert began.index(holder) < began.index(follower)
    backfilled = [run.scheduled_at.day for run in admin.history("daily", outcome="succeeded")]
    assert (backfilled, endings(admin.attempts(ready))) == ([3, 2, 1], [(1, "succeeded")])

    admin.task("unknown")(lambda: None)
    with admin:
        wait_until(lambda: admin.get_run(unknown).outcome == "succeeded")


def test_a_store_that_went_through_both_releases(store, old):
    first = old("0.1")
    first.do("register('retrying', 'fail', retries=1, retry_delay='1h')", "register('held', 'hang')")
    first.do("scheduler.start()", "scheduler.trigger('retrying')", "scheduler.trigger('held')")
    wait_until(lambda: first.do("len(began) == 2 and len(scheduler.history()) == 1"))
    first.freeze()
    second = old("0.2")
    history = second.do("shown(scheduler.history())")  # This upgrades it, beside the live process.
    with pytest.raises(StoreError, match=r"ontick 0\.1 is running"):
        migrate(store.url)

    store.sql("DELETE FROM ontick_processes")
    assert shown(store.scheduler().history()) == history
    assert len(finish_all(store)) == 2
    assert "zone_given" not in repr(contents_of(store))
