"""Finding runs, what their pages say of them, and rerunning and cancelling them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ontick import JobConfig, RetryLater, current_run
from tests.contract.support import NEVER, fail, ignore, in_memory, nothing
from tests.dashboard.support import client_of, form_of, listed_ids, values, words
from tests.support import wait_until


class Orders:
    """A task that fails until it is mended."""

    def __init__(self):
        self.sent, self.is_mended = [], False

    def __call__(self, order_id):
        if not self.is_mended:
            fail()
        self.sent.append(order_id)


@pytest.fixture
def orders(scheduler, clock):
    """Thirty orders have been given up, each after two attempts."""
    orders = Orders()
    scheduler.task("send", retries=1, error_handler=ignore)(orders)
    orders.ids = scheduler.enqueue_many("send", [{"order_id": 70_000 + number} for number in range(30)])
    clock.advance("1m")
    orders.is_mended = True
    return orders


def following(web, page):
    [address] = values(page, r'rel="next" href="(.*?)"')
    return web.get(f"/{address}")


def test_a_run_is_found_by_a_value_in_its_payload_or_meta(scheduler, web, orders):
    waiting = scheduler.enqueue(
        "send", {"order_id": 1}, at="1h", meta={"tenant": "acme", "token": "hunter22"}
    )
    for match in (" 70013 ", json.dumps({"order_id": 70013})):
        page = web.get("/runs", params={"match": match})
        assert listed_ids(page) == [orders.ids[13]] * 2
        assert '{"order_id": 70013}' in words(page)
    assert listed_ids(web.get("/task?name=send&match=acme")) == [waiting.id]
    assert 'Meta { "tenant": "acme", "token": "***" }' in words(web.get(f"/run?id={waiting.id}"))


def test_runs_that_were_given_up_are_counted_until_they_are_rerun(scheduler, web, orders, clock):
    scheduler.enqueue("send", {"order_id": 1})
    clock.advance("1h")
    assert "30 runs were given up, and not rerun" in words(web.get("/"))
    new = scheduler.rerun(orders.ids[0])
    clock.advance("1s")
    assert "29 runs were given up" in words(web.get("/task?name=send"))
    assert sorted(listed_ids(web.get("/runs?outcome=given_up"))) == sorted(orders.ids[1:])
    assert f"A rerun of run {orders.ids[0]}" in words(web.get(f"/run?id={new.id}"))
    assert "Rerun all 29" in words(web.get("/rerun-many?name=send"))
    assert "Queued 1 run." in words(web.post("/rerun-all", data={"name": "send", "match": "70007"}))
    rest = words(web.post("/rerun-all", data={"name": "send", "count": 29}))
    assert "Queued 28 runs. 1 other had already been rerun." in rest
    clock.advance("1s")
    assert sorted(orders.sent) == [1, *range(70_000, 70_030)]
    assert "All is well" in words(web.get("/"))


def test_two_people_who_rerun_the_same_runs_rerun_each_once(onlooker, web, orders, clock):
    ids = values(web.get("/rerun-many?name=send"), r'name="id" value="(.*?)"')
    with ThreadPoolExecutor(2) as people:
        pages = list(people.map(lambda _: client_of(onlooker).post("/rerun-many", data={"id": ids}), "ab"))
    clock.advance("1s")
    assert sorted(orders.sent) == list(range(70_000, 70_030))
    assert sum(int(page.url.params["count"]) for page in pages) == 30


def test_rerun_all_takes_only_the_runs_that_its_page_counted(scheduler, web, orders, clock):
    orders.is_mended = False
    button = form_of(web.get("/rerun-many?name=send&since=1h"))
    assert "Queued 30 runs." in words(web.post("/rerun-all", data=button))
    clock.advance("1m")
    assert scheduler.count_given_up("send") == 30
    assert "Queued 0 runs. 30 others had already been rerun." in words(web.post("/rerun-all", data=button))


def test_the_failures_of_a_deleted_job_are_not_rerun_as_anothers(scheduler, web, clock):
    scheduler.task(fail, error_handler=ignore)
    config = JobConfig("* * * * *", name="job", task="fail")
    scheduler.register(config)
    clock.advance("150s")
    scheduler.unregister("job")
    refusal = web.post("/rerun-all", data=form_of(web.get("/rerun-many?name=job")))
    assert "Queued 0 runs, but 2 could not be: their job is gone" in words(refusal, 400)
    scheduler.register(config)
    clock.advance("1m")
    [offer] = values(web.get("/job?name=job"), r'href="(rerun-many.*?)"')
    assert "Queued 1 run." in words(web.post("/rerun-all", data=form_of(web.get(f"/{offer}"))))


@in_memory
def test_a_bulk_rerun_says_what_was_done_when_the_rest_cannot_be(scheduler, web, orders, monkeypatch):
    refusal = words(web.post("/rerun-many", data={"id": ["0", orders.ids[0]]}), 400)
    assert "Queued 1 run, but 1 could not be: there is no run with the id '0'" in refusal
    rerun = scheduler.rerun

    def rerun_until_the_database_goes(id, once):
        if id == orders.ids[4]:
            raise OSError("the connection was lost")
        return rerun(id, once=once)

    monkeypatch.setattr(scheduler, "rerun", rerun_until_the_database_goes)
    page = web.post("/rerun-many", data={"id": orders.ids[1:]})
    assert "Queued 3 of 29 runs, and then: the connection was lost" in words(page, 503)


def test_work_that_was_done_is_repeated_only_after_a_question(scheduler, web, orders, clock):
    old = orders.ids[0]
    new = web.post("/rerun", data={"id": old}).url.params["id"]
    clock.advance("1s")
    assert f"already rerun as {new}" in words(web.post("/rerun", data={"id": old}), 400)
    assert "has succeeded" in words(web.post("/rerun", data={"id": new}), 400)
    for address in (f"/run?id={old}&attempt=1", f"/run?id={new}"):
        assert 'action="rerun"' not in web.get(address).text
    assert f"already rerun as run {new}" in words(web.get(f"/rerun?id={old}"))
    assert orders.sent == [70_000]
    web.post("/rerun", data={"id": old, "again": "1"})
    clock.advance("1s")
    assert orders.sent == [70_000] * 2


def test_every_waiting_run_is_reached_and_all_can_be_cancelled(scheduler, web, clock):
    scheduler.task("send")(lambda number: None)
    ids = scheduler.enqueue_many("send", [{"number": number} for number in range(130)], at="1h")
    clock.advance("1s")
    assert "0 running, 130 waiting" in words(web.get("/task?name=send"))
    first = web.get("/in-progress?name=send")
    second = following(web, first)
    assert [*listed_ids(first), *listed_ids(second), *listed_ids(following(web, second))] == ids
    assert "Cancel 1 waiting run of send?" in words(web.get("/cancel-all?name=send&match=7"))
    assert "Cancelled 1 run." in words(web.post("/cancel-all", data={"name": "send", "match": "7"}))
    assert "Cancelled 129 runs." in words(web.post("/cancel-all", data={"name": "send"}))
    assert scheduler.in_progress() == []
    assert len(values(web.get("/rerun-many?name=send&outcome=cancelled"), 'name="id" value')) == 130


@in_memory
def test_a_long_backlog_is_counted_and_listed_only_on_pages_that_are_about_it(scheduler, web):
    scheduler.task(nothing)
    scheduler.enqueue_many(nothing, [{}] * 50_001, at="1h")
    for address in ("/", "/in-progress?name=nothing"):
        assert "50,000+ waiting" in words(web.get(address))
    assert "List the runs in progress" in words(web.get("/task?name=nothing"))
    for address in ("/tasks", "/cancel-all?name=nothing"):
        assert "50,001" in words(web.get(address))


def test_a_task_is_paused_and_shows_its_rate_and_its_postponed_runs(scheduler, web, clock):
    @scheduler.task(rate="1/m")
    def call():
        if current_run().attempt == 1:
            raise RetryLater("1h")

    first, second = scheduler.enqueue_many(call, [{}, {}])
    clock.advance("1s")
    shown = words(web.get("/task?name=call"))
    for text in ("Rate 1/m", "Postponed", "Waits for its postponed time", "Waits for its rate of 1/m"):
        assert text in shown
    assert "no failure" in words(web.get(f"/run?id={first}&attempt=1"))
    assert "call Paused" in words(web.post("/pause", data={"name": "call", "of": "task"}))
    assert "its task to be resumed" in words(web.get(f"/run?id={second}"))
    assert "1 paused task" in words(web.get("/"))
    web.post("/resume", data={"name": "call", "of": "task"})
    assert scheduler.paused_tasks == []


def test_steps_and_every_host_are_shown(scheduler, web, clock):
    scheduler.add("* * * * *", [nothing, fail], name="job", every_host=True, error_handler=ignore)
    clock.advance("1m")
    shown = words(web.get("/job?name=job"))
    for text in ("Every host yes", scheduler.history()[0].host):
        assert text in shown
    assert "in step 2 of 2 (fail)" in words(web.get(f"/run?id={scheduler.history()[0].id}"))


@pytest.mark.parametrize("limit", [None, "200ms"])
def test_a_function_that_was_asked_to_stop_is_still_running(place, gate, limit):
    scheduler = place.started()
    scheduler.add(NEVER, lambda: gate.wait(), name="job", time_limit=limit, error_handler=ignore)
    web, run = client_of(scheduler), scheduler.trigger("job")
    wait_until(lambda: scheduler.get_run(run.id).state == "running")
    if not limit:
        web.post("/cancel", data={"id": run.id})
    wait_until(lambda: scheduler.get_run(run.id).outcome)
    page = web.get(f"/run?id={run.id}")
    assert "asked to stop, but it is still running" in words(page)
    assert "<button class=" not in page.text
    assert web.post("/rerun", data={"id": run.id}).status_code == 400
    overlapped = web.post("/trigger", data={"name": "job"}).url
    wait_until(lambda: "an earlier run of its job was still in progress" in words(web.get(overlapped)))
    gate.set()
    wait_until(lambda: 'action="rerun"' in web.get(f"/run?id={run.id}").text)
    assert "Nothing was cancelled" in words(web.post("/cancel", data={"id": run.id}))
