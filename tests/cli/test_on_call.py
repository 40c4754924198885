"""`ps`, `logs`, `history`, `cancel`, `rerun`, `backfill` and `enqueue`, beside a running scheduler."""

import json
import logging
import subprocess
import time
from threading import Event

import pytest

from ontick import GiveUp, RetryLater, Scheduler, current_run
from ontick.cli import main
from ontick.cli.output import plain_text
from ontick.cli.transcript import overlap
from tests.cli.support import COMMAND, cli_runner, environment
from tests.support import wait_until

log = logging.getLogger("app")


class App:
    def __init__(self, url):
        self.url, self.go, self.is_broken = url, Event(), True
        self.scheduler = scheduler = Scheduler(store=url, time_zone="Asia/Tokyo", grace="0s")
        scheduler.add("0 3 1 1 *", self.report, name="report", retries=1, retry_delay="1ms")
        scheduler.add("0 3 1 1 *", self.slow, name="slow")
        scheduler.task("mail")(lambda to: log.warning("to %s", to))

    def report(self):
        log.warning(
            "for %d, \x1b[31mattempt\x1b]0;title\x07 %d",
            current_run().scheduled_at.year,
            current_run().attempt,
        )
        if self.is_broken:
            raise KeyError("gone") from OSError("no disk")

    def slow(self):
        log.warning("begun")
        while not (self.go.is_set() or current_run().is_cancelled):
            time.sleep(0.01)
        log.warning("ended")

    def ontick(self, *arguments, code=0):
        result = cli_runner().invoke(main, [*arguments, "--store", self.url], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def data(self, *arguments, code=0):
        return json.loads(self.ontick(*arguments, "--json", code=code).stdout)

    def begin_slow(self):
        id = self.scheduler.trigger("slow").id
        wait_until(lambda: self.scheduler.get_run(id).output)
        return id


@pytest.fixture
def app(tmp_path):
    app = App(f"sqlite:///{tmp_path / 'jobs.db'}")
    with app.scheduler:
        yield app
        app.go.set()


def test_a_hanging_run_is_seen_and_cancelled(app):
    assert app.ontick("ps").stderr == "Nothing is running or waiting.\n"
    id = app.begin_slow()
    [behind] = app.data("jobs", "trigger", "slow", "--scheduled-at", "2020-01-01 03:00")
    assert behind["scheduled_at"] == "2020-01-01T03:00:00+09:00"
    heading, first, second = app.ontick("ps", "slow").stdout.splitlines()
    assert (first.split()[0], first[heading.index("STATE") :].split()[0]) == (id, "running")
    assert second[heading.index("WAITS FOR") :] == "an earlier run of its job"
    assert "There are more" in app.ontick("ps", "-n", "1").stderr
    assert "see: ontick ps" in app.ontick("history", "slow").stderr
    assert app.ontick("logs", "slow").stdout == "WARNING app: begun\n"
    assert "was not run" in app.ontick("jobs", "trigger", "slow", code=1).stderr

    cancelled = app.ontick("cancel", behind["id"], "999", id, code=2)
    assert cancelled.stderr == "Error: there is no run with the id '999'\n"
    assert cancelled.stdout.splitlines()[0].endswith(": cancelled")
    wait_until(lambda: not app.data("ps"))
    assert {run["id"] for run in app.data("history", "--outcome", "cancelled")} == {id, behind["id"]}


def test_a_failure_is_explained_and_run_again(app):
    waited = app.ontick("jobs", "trigger", "report", "--scheduled-at", "2020-01-01T03:00", "--wait", code=1)
    assert waited.stdout.count("KeyError: 'gone'") == waited.stdout.count("OSError: no disk") == 2
    assert "for 2020, attempt ]0;title  2\n" in waited.stdout
    last, first = app.data("history", "report", "--outcome", "failed", "--since", "1h")
    assert (first["is_final"], last["is_final"], last["id"]) == (False, True, first["id"])
    assert app.ontick("logs", last["id"]).stdout == app.ontick("logs", "report").stdout == waited.stdout
    assert "no disk" in app.data("logs", "report")[1]["traceback"]
    assert app.ontick("cancel", last["id"]).stdout.endswith("; it had already ended\n")

    app.is_broken = False
    [again] = app.data("rerun", last["id"], "--wait")
    assert (again["outcome"], again["scheduled_at"]) == ("succeeded", last["scheduled_at"])
    assert app.data("history", "--since", "2999-01-01") == app.data("history", "--before", "2001-01-01") == []


def test_output_is_followed_from_another_process(app):
    id = app.begin_slow()
    command = [*COMMAND, "logs", "slow", "--follow", "--store", app.url]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as process:
        first = process.stdout.readline()
        app.go.set()
        rest, headings = process.communicate(timeout=30)
    assert (first, rest, process.returncode) == ("WARNING app: begun\n", "WARNING app: ended\n", 0)
    assert [line.split(": ")[1].split()[0] for line in headings.splitlines()] == ["running", "succeeded"]
    assert headings.startswith(f"Run {id} of slow")


def test_a_backfill_fills_only_the_holes(app):
    app.is_broken = False
    app.ontick("jobs", "trigger", "report", "--scheduled-at", "2021-01-01 03:00", "--wait")
    backfill = ("backfill", "report", "2020-01-01", "2022-01-01")
    assert (
        app.ontick(*backfill, "--dry-run").stdout == "2020-01-01 03:00:00+09:00\n2022-01-01 03:00:00+09:00\n"
    )
    assert len(app.data(*backfill, "--dry-run", "--rerun")) == 3
    assert (len(app.data("history")), app.data("ps")) == (1, [])
    assert "Added 2 runs" in app.ontick(*backfill).stderr
    wait_until(lambda: not app.data("ps"))
    assert [run["scheduled_at"][:4] for run in app.data("history")] == ["2022", "2020", "2021"]
    assert "nothing to run" in app.ontick(*backfill).stderr


def test_a_task_is_enqueued(app):
    assert app.ontick("enqueue", "mail", "--payload", '{"to": 7}', "--wait").stdout == "WARNING app: to 7\n"
    assert "waits for its time" in app.ontick("enqueue", "mail", "--at", "1h").stderr
    assert app.ontick("logs", "mail").stdout == "WARNING app: to 7\n"
    assert "has the task 'mial'" in app.ontick("enqueue", "mial").stderr


def test_a_job_may_be_named_like_an_id(app):
    app.go.set()
    [run] = app.data("jobs", "trigger", "slow", "--wait")
    app.scheduler.add("@yearly", lambda: None, name=run["id"])
    assert "add --id or --name" in app.ontick("logs", run["id"], code=2).stderr
    assert "begun" in app.ontick("logs", run["id"], "--id").stdout
    assert "has not run yet" in app.ontick("logs", run["id"], "--name").stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("ps reprot", "did you mean 'report'?"),
        ("history mial", "did you mean 'mail'?"),
        ("logs reprot", "did you mean 'report'?"),
        ("logs 999", "no run with the id '999'"),
        ("rerun report", "no run with the id 'report'"),
        ("wait 999", "no run with the id '999'"),
        ("ps --after 999", "no run with the id '999'"),
        ("ps --matching {order_id:7}", "it is not JSON"),
        ("cancel", "or else --all NAME"),
        ("cancel 1 --all mail", "or else --all NAME"),
        ("cancel 1 --matching 7", "--matching goes with --all"),
        ("cancel --all mial", "did you mean 'mail'?"),
        ("cancel --all mail --matching {}", "matching must be"),
        ("cancel --all mail --matching=", "matching must be"),
        ("rerun --all mial", "did you mean 'mail'?"),
        ("rerun --all mail --wait", "does not go with --all"),
        ("rerun 1 --since 1h", "--since goes with --all"),
        ("history --given-up --outcome failed", "either --given-up or --outcome"),
        ('enqueue mail --payload {"to":1} --replace', "key"),
        ('enqueue mail --payload {"to":1} --meta 7', "meta must be"),
        ("history --since yesterday", "neither a duration"),
        ("backfill report 2021-01-01 2020-01-01", "before its start"),
        ("backfill report March", "must be a date"),
        ("jobs trigger report --scheduled-at soon", "must be a date"),
    ],
)
def test_a_mistake_is_named(app, command, cause):
    assert cause in app.ontick(*command.split(), code=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "seen"),
    [
        ("", "a\n", 0),
        ("a\n", "a\nb\n", 2),
        ("a\nb\na\nc\n", "a\nc\nd\n", 4),
        ("a\n", "b\n", 0),
        ("a\n", "a\na\n", 2),
    ],
)
def test_following_skips_what_it_has_shown(old, new, seen):
    assert overlap(old, new) == seen


def test_stored_text_keeps_only_its_lines_and_tabs():
    assert plain_text("\x1b[2J\x1b[1ma\tb\r\n10%\r20%\x08\x9bc\n") == "a\tb\n10%\n20%  c\n"


def test_waiting_runs_are_found_paged_and_cancelled_together(app):
    assert app.ontick("jobs", "pause", "mail").stdout == "Paused mail\n"
    assert "These tasks are paused: mail" in app.ontick("jobs", "list").stderr
    ours = app.scheduler.enqueue_many(
        "mail", [{"to": number} for number in range(5)], meta={"tenant": "acme"}
    )
    [other] = app.data("enqueue", "mail", "--payload", '{"to": "ada"}', "--meta", '{"tenant": "zed"}')
    acme = ("--matching", '{"tenant": "acme"}')
    assert "its task to be resumed" in app.ontick("ps", "--matching", "ada").stdout

    first = app.ontick("ps", "mail", *acme, "-n", "3", "--json")
    rest = app.data("ps", "mail", *acme, *first.stderr.split()[-2:])
    assert [run["id"] for run in json.loads(first.stdout) + rest] == ours

    assert app.ontick("cancel", "--all", "mail", *acme).stdout == "Cancelled 5 waiting runs of mail\n"
    assert app.data("cancel", "--all", "mail", *acme) == {"cancelled": 0}
    assert "has ended" in app.ontick("ps", "--after", ours[0], code=2).stderr
    assert "is still waiting after" in app.ontick("wait", other["id"], "--timeout", "0s", code=124).stderr
    app.ontick("jobs", "resume", "mail")
    assert ": succeeded after" in app.ontick("wait", other["id"]).stdout
    assert app.data("wait", ours[0], code=1)[0]["outcome"] == "cancelled"
    assert [run["payload"] for run in app.data("history", "--matching", "3")] == [{"to": 3}]


def test_cancelling_all_leaves_what_is_running_and_says_so(app):
    id = app.begin_slow()
    waiting = app.scheduler.trigger("slow", "2020-01-01")
    assert [run["id"] for run in app.data("ps", "--after", id)] == [waiting.id]
    assert "That leaves 1 running" in app.ontick("cancel", "--all", "slow").stderr
    assert [run["id"] for run in app.data("ps")] == [id]


def test_runs_that_were_given_up_are_listed_and_rerun_once(app):
    @app.scheduler.task(retries=5)
    def charge(order_id):
        if app.is_broken:
            raise GiveUp("the card has expired")

    for id in app.scheduler.enqueue_many(charge, [{"order_id": number} for number in range(3)]):
        app.ontick("wait", id, code=1)
    assert app.ontick("history", "--given-up").stdout.count("the card has expired") == 3
    assert "3 runs were given up" in app.ontick("health", code=1).stdout
    assert [(each["job"], each["count"]) for each in app.data("health", code=1)["problems"]] == [
        ("charge", 3)
    ]

    app.is_broken = False
    assert app.data("rerun", "--all", "charge", "--since", "2999-01-01") == {"rerun": 0}
    assert app.data("rerun", "--all", "charge", "--matching", '{"order_id": 1}') == {"rerun": 1}
    assert app.ontick("rerun", "--all", "charge").stdout == "Rerunning 2 runs of charge\n"
    assert (app.data("rerun", "--all", "charge"), app.data("history", "--given-up")) == ({"rerun": 0}, [])
    assert app.ontick("health").stdout.startswith("Healthy")


def test_a_waiting_run_is_replaced_and_its_data_is_shown_masked(app):
    keyed = ("enqueue", "mail", "--key", "k", "--at", "1h")
    [first] = app.data(*keyed, "--payload", '{"to": 1}')
    meta = '{"tenant": "acme", "token": "hunter22"}'
    [second] = app.data(*keyed, "--replace", "--payload", '{"to": "x-hunter22"}', "--meta", meta)
    assert (second["id"], second["meta"]) == (first["id"], {"tenant": "acme", "token": "***"})
    assert app.ontick("logs", first["id"]).stderr.splitlines()[1:] == [
        'payload: {"to": "x-***"}',
        'meta: {"tenant": "acme", "token": "***"}',
    ]


def test_a_postponed_run_is_waited_for_to_its_end(app):
    @app.scheduler.task
    def poll():
        if app.is_broken:
            app.is_broken = False
            raise RetryLater("10ms")

    attempts = app.data("enqueue", "poll", "--wait")
    assert [(each["outcome"], each["error"]) for each in attempts] == [
        ("postponed", None),
        ("succeeded", None),
    ]
    assert len(app.data("history", "--outcome", "postponed")) == 1
