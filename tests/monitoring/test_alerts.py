import asyncio
import logging
import threading

import pytest

from ontick import CronError, RetryLater, Scheduler
from ontick.testing import VirtualClock
from tests.contract.support import NEVER, START, at, fail, ignore, in_memory, logged, nothing, on_stores
from tests.monitoring.support import EACH_MINUTE, Inbox, Switch
from tests.support import run_python, wait_until

BEGAN, ENDED = ("failing", "sync", "began"), ("failing", "sync", "ended")


def add_switch(scheduler, name="sync", schedule=EACH_MINUTE, **options):
    tick = Switch(**options)
    scheduler.add(schedule, tick, name=name, error_handler=ignore)
    return tick


def test_a_problem_is_told_once_when_it_begins_and_once_when_it_ends(place, clock, inbox):
    tick = add_switch(place.started(alerts=[inbox]))
    clock.advance("66s")
    assert [each.message for each in inbox] == ["Job 'sync' is failing: ValueError: boom"]
    clock.advance("4m")
    tick.is_broken = False
    clock.advance("1m")
    assert inbox.story() == [BEGAN, ENDED]
    assert inbox[1].message.startswith("Job 'sync' is no longer failing, after 5m")
    assert at(60) <= inbox[0].since == inbox[1].since < at(62)
    assert at(360) <= inbox[1].ended_at < at(366)


@in_memory
def test_a_stuck_job_is_told(place, clock, inbox):
    scheduler = place.started(alerts=[inbox])
    scheduler.add("0-5 1 * * *", lambda: clock.advance("10m"), name="slow")
    clock.advance("2h")
    assert inbox.story() == [("stuck", "slow", "began"), ("stuck", "slow", "ended")]


@on_stores
def test_one_host_tells_a_shared_receiver_and_each_tells_its_own(place, clock):
    shared, own, tick = Inbox(), [], Switch()
    for alerts in ([shared], [shared, own.append], [shared]):
        place.started(alerts=alerts).add(EACH_MINUTE, tick, name="sync", error_handler=ignore)
    clock.advance("130s")
    clock.advance()
    tick.is_broken = False
    clock.advance("70s")
    clock.advance()  # on a virtual clock, this is when a host looks at what the others have run
    assert shared.story() == Inbox(own).story() == [BEGAN, ENDED]


@on_stores
def test_a_restart_repeats_nothing_and_loses_no_end(place, clock, inbox):
    for is_broken in (True, True, False):
        scheduler = place.started(alerts=[inbox])
        add_switch(scheduler).is_broken = is_broken
        clock.advance("70s")
        scheduler.stop()
    assert inbox.story() == [BEGAN, ENDED]


@on_stores
def test_hosts_that_race_tell_once(place, inbox, monkeypatch):
    monkeypatch.setattr("ontick.runtime.alerting.LOOK_EVERY", 0.01)
    monkeypatch.setattr("ontick.runtime.alerting.REST_PER_LOOK", 1)
    tick, hosts = Switch(), [place.started(alerts=[inbox]) for _ in range(3)]
    for host in hosts:
        host.add(NEVER, tick, name="sync")
    hosts[0].trigger("sync")
    wait_until(lambda: inbox)
    tick.is_broken = False
    hosts[1].trigger("sync")
    wait_until(lambda: len(inbox) > 1)
    threads = [threading.Thread(target=host.stop) for host in hosts]  # each takes a last look
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert inbox.story() == [BEGAN, ENDED]


@in_memory
@pytest.mark.parametrize(("schedule", "period"), [(EACH_MINUTE, "1m"), ("0 * * * *", "1h")])
def test_a_flapping_job_is_told_twice(place, clock, inbox, schedule, period):
    tick = add_switch(place.started(alerts=[inbox]), schedule=schedule)
    for turn in range(100):
        tick.is_broken = turn % 2 == 0
        clock.advance(period)
    assert inbox.story() == [BEGAN, ENDED, BEGAN]
    mended = clock.now()
    clock.advance("3h")
    assert (inbox.story()[3:], inbox[3].ended_at) == ([ENDED], mended)

    clock.advance("6h")  # after which it is forgotten, and its next end is told at once
    for tick.is_broken in (True, False):
        clock.advance(period)
    assert inbox.story()[4:] == [BEGAN, ENDED]


@in_memory
def test_thousands_of_failing_jobs_make_one_alert(place, clock, inbox):
    scheduler, tick = place.started(alerts=[inbox]), Switch()
    for number in range(2000):
        scheduler.add("@hourly", tick, name=f"tenant-{number}", error_handler=ignore)
    clock.advance("1h")
    tick.is_broken = False
    clock.advance("1h")
    assert inbox.story() == [("failing", "", "began"), ("failing", "", "ended")]
    assert inbox[0].message.startswith("2,000 jobs are failing: 'tenant-0', 'tenant-1', ")
    assert inbox[0].message.endswith("and 1,990 more. Job 'tenant-0' is failing: ValueError: boom")
    assert inbox[1].message.startswith("2,000 jobs are no longer failing: ")


@in_memory
def test_jobs_that_fail_one_by_one_make_no_flood_and_none_is_left_out(place, clock, inbox):
    scheduler = place.started(alerts=[inbox])
    for number in range(120):
        add_switch(scheduler, f"tenant-{number}", f"{number % 2 * 30} {number // 2} 1 * * *")
    clock.advance("3h")
    assert len(inbox) == 10 + 12
    assert sum(1 if each.job else int(each.message.split()[0]) for each in inbox) == 120


@in_memory
def test_a_failed_alert_is_retried_in_order_and_holds_up_no_other_receiver(place, clock, inbox, caplog):
    def flaky(problem):
        if clock.now() < at(minutes=4):
            raise ConnectionError("down")
        late(problem)

    late = Inbox()
    tick = add_switch(place.started(alerts=[flaky, inbox]))
    clock.advance("1m")
    tick.is_broken = False
    clock.advance("1m")
    assert (inbox.story(), late) == ([BEGAN, ENDED], [])
    clock.advance("5m")
    assert late == inbox
    assert "An alert to flaky failed (ConnectionError: down); retrying in 10s" in caplog.text


@in_memory
def test_an_alert_that_never_arrives_is_given_up(place, clock, caplog):
    tries = []
    add_switch(place.started(alerts=[lambda problem: tries.append(1) or fail()]), schedule="0 1 1 1 *")
    clock.advance("2d")
    assert len(tries) == 9
    assert "giving up: Job 'sync' is failing" in logged(caplog)[-1]


@on_stores
def test_another_host_sends_what_one_could_not(place, clock, inbox):
    def receiver(is_able):
        return lambda problem: inbox(problem) if is_able else fail()

    first = place.started(alerts=[receiver(False)])
    add_switch(first, schedule="1 0 * * *")
    clock.advance("65s")
    first.stop()
    place.started(alerts=[receiver(True)])
    clock.advance("30s")
    assert inbox.story() == [BEGAN]


def test_a_receiver_that_hangs_delays_no_tick_and_no_other_receiver(inbox):
    gate, tick = threading.Event(), Switch()
    with Scheduler(alerts=[lambda problem: gate.wait(30), inbox]) as scheduler:
        scheduler.add(NEVER, tick, name="sync")
        scheduler.trigger("sync")
        wait_until(lambda: inbox)
        tick.is_broken = False
        scheduler.trigger("sync")
        wait_until(lambda: inbox.story() == [BEGAN, ENDED])
        gate.set()


def test_a_failure_just_before_a_shutdown_is_told(place, inbox):
    scheduler = place.started(alerts=[inbox])
    scheduler.add(NEVER, fail, name="sync", error_handler=lambda error: scheduler.stop())
    scheduler.trigger("sync")
    wait_until(lambda: not scheduler.status().running)
    scheduler.stop()
    assert inbox.story() == [BEGAN]


def test_a_coroutine_is_awaited_in_the_scheduler_s_loop_and_retried():
    loops = []

    async def tell(problem):
        loops.append(asyncio.get_running_loop())
        if len(loops) == 1:
            fail()

    async def main():
        with VirtualClock(START) as clock:
            async with Scheduler(alerts=[tell]) as scheduler:
                add_switch(scheduler)
                await clock.aadvance("10m")
        assert loops == [asyncio.get_running_loop()] * 2

    asyncio.run(main())


@in_memory
def test_a_quiet_virtual_year_sets_no_alarm(place, clock, inbox, monkeypatch):
    from ontick.memory.ledger import MemoryLedger

    looks, problems = [], MemoryLedger.problems
    monkeypatch.setattr(MemoryLedger, "problems", lambda self: looks.append(1) or problems(self))
    scheduler = place.started(alerts=[inbox])
    scheduler.add("@daily", nothing)
    add_switch(scheduler, schedule="@monthly")
    clock.advance(days=365)
    assert (inbox.story(), len(looks) < 30) == ([BEGAN], True)


def test_configure_adds_receivers(inbox):
    other = Inbox()
    scheduler = Scheduler(alerts=[inbox])
    scheduler.configure(alerts=[other])
    with VirtualClock(START) as clock, scheduler:
        add_switch(scheduler)
        clock.advance("1m")
        with pytest.raises(CronError, match="already running"):
            scheduler.configure(alerts=[print])
    assert inbox.story() == other.story() == [BEGAN]


def test_an_apprise_url_is_told_retried_and_kept_secret(place, clock, server, caplog, monkeypatch):
    pytest.importorskip("apprise")
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("HOOK_TOKEN", "t0ken-of-the-hook")
    server.statuses = [503]
    tick = add_switch(place.started(alerts=[f"json://{server.address}/${{HOOK_TOKEN}}"]))
    clock.advance("90s")
    tick.is_broken = False
    clock.advance("40s")
    assert server.paths() == ["/t0ken-of-the-hook"] * 3
    assert [(each.json()["type"], each.json()["title"]) for each in server.requests[1:]] == [
        ("failure", "ontick: sync (failing)"),
        ("success", "ontick: sync (failing, now over)"),
    ]
    assert server.requests[1].json()["message"] == "Job 'sync' is failing: ValueError: boom"
    assert "An alert to json:// failed" in caplog.text
    assert "t0ken" not in caplog.text


def test_the_store_does_not_hold_a_receiver_s_url(tmp_path, server):
    pytest.importorskip("apprise")
    with Scheduler(
        store=f"sqlite:///{tmp_path}/jobs.db", alerts=[f"json://{server.address}/s3cret"]
    ) as scheduler:
        scheduler.add(NEVER, fail, name="sync")
        scheduler.trigger("sync")
        wait_until(lambda: server.requests)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("jobs.db*"))
    assert (b"alerts " in stored, b"s3cret" in stored) == (True, False)


def test_an_alert_is_sent_as_the_program_exits(server):
    pytest.importorskip("apprise")
    program = """
        import sys, threading
        from ontick import Scheduler

        scheduler, failed = Scheduler(alerts=[sys.argv[1]]), threading.Event()
        scheduler.add("@yearly", lambda: 1 / 0, run_on_init=True, error_handler=lambda error: failed.set())
        scheduler.start()
        failed.wait()
    """
    result = run_python(program, f"json://{server.address}/")
    assert len(server.requests) == 1, result.stderr


@pytest.mark.parametrize(
    ("alerts", "message"),
    [
        ("json://127.0.0.1/s3cret", "must be a list"),
        ([3], "an alert must be a function"),
        ([lambda: None], "must take one argument, the problem"),
        (["s3cret@example.com"], "must be a function or an Apprise URL"),
        (["${ONTICK_TEST_UNSET}"], r"uses \$\{ONTICK_TEST_UNSET\}, which is not set"),
        (["nosuch://s3cret"], "cannot use the alert URL that starts with nosuch://"),
        (["http://127.0.0.1/s3cret"], "for a webhook, write json://"),
    ],
)
def test_a_bad_receiver_is_refused_without_being_quoted(alerts, message):
    pytest.importorskip("apprise")
    with pytest.raises(CronError, match=message) as caught:
        Scheduler(alerts=alerts)
    assert "s3cret" not in str(caught.value)


def test_every_run_that_is_given_up_is_counted_whatever_else_succeeds(place, clock, inbox):
    scheduler = place.started(alerts=[inbox])
    scheduler.task("mail", error_handler=ignore)(lambda number: 1 / (number % 10))
    for _ in range(8):
        scheduler.enqueue_many("mail", [{"number": number} for number in range(20)])
        clock.advance("1m")
    clock.advance("1h")
    assert [bool(each.ended_at) for each in inbox] == [False, False, False, True]
    assert inbox[1].message.endswith("given up since the last alert)")
    assert (inbox[2].count, inbox[3].count) == (16, 16)
    assert inbox[3].message == "Task 'mail' is no longer failing, after 22m, with 16 runs given up in all"


def test_runs_that_are_rerun_before_their_alert_is_due_are_counted_at_the_end(place, clock, inbox):
    scheduler, tick = place.started(alerts=[inbox]), Switch()
    scheduler.task("mail", error_handler=ignore)(tick)
    for _ in range(3):
        scheduler.enqueue("mail")
        clock.advance("10s")
    tick.is_broken = False
    scheduler.rerun_all("mail")
    clock.advance("10s")
    assert [(each.count, bool(each.ended_at)) for each in inbox] == [(1, False), (3, True)]


def test_a_shutdown_counts_the_runs_whose_alert_was_not_yet_due(place, clock, inbox):
    scheduler = place.started(alerts=[inbox])
    scheduler.task("mail", error_handler=ignore)(fail)
    for _ in range(3):
        scheduler.enqueue("mail")
        clock.advance("10s")
    scheduler.stop()
    assert [(each.count, each.ended_at) for each in inbox] == [(1, None), (3, None)]


def test_a_postponement_is_no_failure(place, clock, inbox, server):
    def poll():
        if clock.now() < at(minutes=10):
            raise RetryLater("5m")

    scheduler = place.started(alerts=[inbox])
    scheduler.task(poll, ping_url=server.url)
    scheduler.enqueue(poll)
    clock.advance("1h")
    assert (inbox, server.paths()) == ([], ["/start", "/start", "/start", "/"])
