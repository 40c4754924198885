"""`CeleryTask` against a real worker and a throwaway Redis on a Unix socket."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from ontick import CronError, CronJob, Outcome, testing
from ontick.testing import VirtualClock
from tests.support import is_listening, run_python, wait_until

celery = pytest.importorskip("celery")
redis = pytest.importorskip("redis")

from ontick import CeleryTask  # noqa: E402

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
PASSWORD = "hunter2"

WORKER = """
import sys
from celery import Celery

app = Celery("worker", broker=sys.argv[1], backend=sys.argv[1])

@app.task(name="add", bind=True)
def add(self, x, y):
    self.backend.client.incr(f"ran:{self.request.id}")
    return x + y

app.worker_main(["worker", "--pool=solo", "--without-mingle", "--without-gossip", "--without-heartbeat"])
"""


@pytest.fixture(scope="module", autouse=True)
def no_outside_broker():
    """Celery lets the environment overrule an app's broker."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            patch.delenv(name)
        yield


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def redis_at(path, port=0):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server: apt install redis-server, or brew install redis")
    options = ["--bind", "127.0.0.1", "--port", str(port), "--unixsocket", path, "--requirepass", PASSWORD]
    path.unlink(missing_ok=True)
    with running("redis-server", *options, "--save", "", "--dir", path.parent):
        wait_until(lambda: is_listening(path))
        yield


def url_of(path, password=PASSWORD):
    return f"redis+socket://:{password}@{path}"


def new_app(url, **settings):
    return celery.Celery(broker=url, set_as_current=False, **settings)


@contextmanager
def socket_path():
    with tempfile.TemporaryDirectory() as directory:  # pytest's own paths can be too long for a socket
        yield Path(directory, "redis")


@pytest.fixture(scope="module")
def broker():
    with socket_path() as path, redis_at(path), running(sys.executable, "-c", WORKER, url_of(path)):
        yield path


@pytest.fixture
def app(broker):
    with new_app(url_of(broker), backend=url_of(broker)) as app:
        yield app


def tick(task, job="job", at=NOON):
    with testing.running(at, job):
        return task()


def result_of(app, task_id):
    wait_until(lambda: app.backend.get_state(task_id) == "SUCCESS", timeout=60)
    return app.backend.get_result(task_id)


def failure_of(task):
    with pytest.raises(ConnectionError, match="add could not be sent to the Celery broker") as caught:
        tick(task)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None
    return str(caught.value)


def test_a_task_sent_by_name_runs_under_the_ticks_id(app):
    task = CeleryTask("add", [1], {"y": 2}, app=app)
    assert tick(task) == task.id_for("job", NOON)
    assert result_of(app, task.id_for("job", NOON)) == 3


def test_a_task_object_keeps_its_own_options_unless_overruled(app):
    @app.task(name="add", queue="unserved", shared=False)
    def add(x, y):
        raise AssertionError("this belongs on the worker")

    tick(CeleryTask(add, [2, 2]))
    assert app.backend.client.llen("unserved") == 1
    assert result_of(app, tick(CeleryTask(add, [2, 3], queue="celery"))) == 5


def test_a_job_sends_each_of_its_ticks(app):
    task = CeleryTask("add", [20, 22], app=app)
    with VirtualClock(NOON) as clock:
        job = CronJob("@hourly", task, start=True, time_zone="Asia/Tokyo", name="sum")
        clock.advance(hours=2)
        job.stop()
    ids = [task.id_for("sum", NOON + timedelta(hours=hours)) for hours in (1, 2)]
    assert job.last_run.result == ids[-1]
    assert [result_of(app, task_id) for task_id in ids] == [42, 42]


def test_an_unreachable_broker_is_a_failed_run_whose_log_has_no_password(caplog):
    errors = []
    with socket_path() as path:
        job = CronJob("@hourly", CeleryTask("add", app=new_app(url_of(path))), error_handler=errors.append)
        job.fire_on_tick()
    assert job.last_run.outcome == Outcome.failed
    assert [type(error) for error in errors] == [ConnectionError]
    assert PASSWORD not in caplog.text


def test_celery_runs_a_tick_twice_if_it_is_sent_twice(app):
    task = CeleryTask("add", [3, 3], app=app)
    [task_id] = {tick(task), tick(task)}
    wait_until(lambda: app.backend.client.get(f"ran:{task_id}") == b"2", timeout=60)


def test_outside_a_tick_each_call_has_a_new_id(app):
    task = CeleryTask("add", [4, 4], app=app)
    assert [result_of(app, task_id) for task_id in {task(), task()}] == [8, 8]


def test_hosts_agree_on_the_id_and_different_work_never_shares_one():
    app = new_app("memory://")
    task = CeleryTask("add", [1], {"a": 1, "b": 2}, app=app)
    same = CeleryTask("add", (1,), {"b": 2, "a": 1}, app=app)
    assert task.id_for("job", NOON) == same.id_for("job", NOON.astimezone(ZoneInfo("Asia/Tokyo")))
    assert (
        task.id_for("job", NOON) == "49080001-946f-5a85-8f7f-cfb208bebeda"
    )  # a rolling upgrade must not change it
    repeated = datetime(2030, 11, 3, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    ids = [
        *(task.id_for("job", at) for at in (NOON, NOON + timedelta(seconds=1))),
        *(task.id_for("job", at) for at in (repeated, repeated.replace(fold=1))),
        task.id_for("other", NOON),
        CeleryTask("sub", [1], {"a": 1, "b": 2}, app=app).id_for("job", NOON),
        CeleryTask("add", [2], {"a": 1, "b": 2}, app=app).id_for("job", NOON),
    ]
    assert len(set(ids)) == len(ids)


def test_a_broker_that_is_down_fails_the_send_until_it_is_back():
    with socket_path() as path:
        task = CeleryTask("add", [1, 1], app=new_app(url_of(path), backend=url_of(path)))
        for _ in range(2):
            assert "connecting to" in failure_of(task)
            with redis_at(path):
                assert tick(task) == task.id_for("job", NOON)


def test_a_second_broker_is_tried_if_the_first_is_down():
    with socket.socket() as down, socket_path() as path:  # Celery fails over only between TCP addresses
        down.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        urls = [f"redis://:{PASSWORD}@127.0.0.1:{number}" for number in (down.getsockname()[1], port)]
        with redis_at(path, port), redis.Redis(unix_socket_path=str(path), password=PASSWORD) as second:
            tick(CeleryTask("add", [5, 5], app=new_app(urls)))
            assert second.llen("celery") == 1


@pytest.mark.parametrize("scheme", ["redis", "amqp"])
def test_a_silent_broker_fails_the_send(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        app = new_app(f"{scheme}://user:{PASSWORD}@127.0.0.1:{silent.getsockname()[1]}/0")
        assert "time" in failure_of(CeleryTask("add", app=app, broker_timeout="100ms")).lower()


def test_a_wrong_password_is_not_repeated(broker):
    app = new_app(url_of(broker, f"{PASSWORD}-wrong"))
    assert "password" in failure_of(CeleryTask("add", app=app))


def test_an_unreadable_url_is_not_repeated():
    with socket.create_server(("127.0.0.1", 0)) as ours:
        app = new_app(f"redis://127.0.0.1:{PASSWORD}/x@127.0.0.1:{ours.getsockname()[1]}")
        with pytest.raises(CronError, match="percent-encode") as caught:
            CeleryTask("add", app=app)()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_an_eager_app_runs_the_task_in_place():
    app = new_app("memory://", task_always_eager=True)
    seen = []

    @app.task(name="note", bind=True, shared=False)
    def note(self):
        seen.append(self.request.id)

    assert [tick(CeleryTask(note)), tick(CeleryTask("note", app=app))] == seen


def test_only_the_tasks_name_is_shown():
    task = CeleryTask("add", ["secret"], app=new_app("memory://"))
    assert (str(task), repr(task)) == ("add", "<CeleryTask add>")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": print}, "must be a Celery task or the name of one"),
        ({"app": None}, "needs its Celery app"),
        ({"args": "abc"}, "args must be a list"),
        ({"kwargs": [1]}, "kwargs must be a mapping"),
        ({"kwargs": {"a": {(1, 2): 3}}}, "cannot be written as JSON"),
        ({"task_id": "mine"}, "sets task_id itself"),
        ({"broker_timeout": 5}, "text with a unit"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises(CronError, match=message):
        CeleryTask(**{"task": "add", "app": new_app("memory://"), **arguments})


def test_without_celery_the_error_names_the_extra():
    result = run_python("import sys; sys.modules['celery'] = None; from ontick import *; CeleryTask('a')")
    assert "in __init__" in result.stderr
    assert 'pip install "ontick[celery]"' in result.stderr


def test_a_database_can_be_the_broker(tmp_path):
    pytest.importorskip("sqlalchemy")
    with new_app(f"sqla+sqlite:///{tmp_path}/broker.db") as app:
        task_id = tick(CeleryTask("add", [1, 2], app=app))
        with app.connection_for_read() as connection, connection.SimpleQueue("celery") as queue:
            message = queue.get(block=False)
            message.ack()
    assert (message.headers["id"], message.payload[0]) == (task_id, [1, 2])


def test_a_database_broker_that_is_away_is_a_connection_error(tmp_path):
    pytest.importorskip("sqlalchemy")
    with new_app(f"sqla+sqlite:///{tmp_path}/absent/broker.db") as app:
        assert "unable to open database file" in failure_of(CeleryTask("add", app=app))


def test_a_send_leaves_no_connection_to_a_database_broker(postgres_url):
    psycopg = pytest.importorskip("psycopg")
    pytest.importorskip("sqlalchemy")
    with new_app(postgres_url.replace("postgresql:", "sqla+postgresql+psycopg:")) as app:
        for _ in range(20):
            tick(CeleryTask("add", app=app))
        with psycopg.connect(postgres_url) as database:
            [(sent, connections)] = database.execute(
                "SELECT (SELECT count(*) FROM kombu_message), count(*) FROM pg_stat_activity"
                " WHERE datname = current_database()"
            )
    assert sent == 20
    assert connections <= 3
