"""How soon the dashboard's pages answer from a large store, and what an open tab costs the scheduler.

The store is that of bench_on_call.py. In it, the twenty jobs on the timeline's first page are given a
thousand runs each.
"""

import logging
import statistics
import tempfile
import time
from contextlib import closing, contextmanager, nullcontext
from http.cookiejar import CookieJar
from threading import Event, Thread
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from benchmarks.bench_on_call import NUMBERS, TENANT, milliseconds, seed
from benchmarks.report import Result, detail
from ontick import JobConfig, Scheduler, current_run
from ontick.dashboard.server import Server
from ontick.store.db.database import Database
from tests.postgres import Cluster

SECONDS = 8
# Every eleventh of the latest runs, so that a job's are scattered over the table as they would be in use.
GIVE_RUNS = """
    UPDATE {runs} SET job = 'busy-' || (id / 11 % 20), reason = 'schedule'
    WHERE id IN (SELECT (SELECT max(id) FROM {runs}) - 11 * n FROM numbers)
"""
PAGES = [
    *("", "?span=day", "?span=week", "?q=typo", "?page=4000", "problems", "processes", "tasks"),
    *("jobs", "jobs?q=tenant-9999", "jobs?order=next_run", "jobs?state=active", "jobs?page=3000"),
    *("job?name=busy-1", f"job?name={TENANT}&outcome=failed", "backfill?name=busy-1", "edit?name=busy-1"),
    *("runs", "runs?outcome=failed", "runs?name=mail", "runs?name=sync", "runs?name=mail&outcome=timed_out"),
    *("run?id=10000001", "rerun-many", "rerun-many?name=broken", "jobs?state=failing", "jobs?q=tenant"),
    *("task?name=mail", "task?name=broken", "task?name=broken&outcome=given_up", "in-progress"),
    *("in-progress?name=sync", "cancel-all?name=mail", "new"),
]


@contextmanager
def served(scheduler):
    """A function that fetches one of the pages."""
    server = Server(scheduler, "127.0.0.1", 0)
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    with server.in_background():
        browser.open(server.link).close()
        yield lambda page: browser.open(server.link.partition("?")[0] + page).read()


def seed_with_busy_jobs(url):
    seed(url)
    scheduler = Scheduler(store=url)
    for number in range(20):
        scheduler.register(JobConfig("*/4 * * * *", name=f"busy-{number}", task="report"))
    with closing(Database(url)) as database, database.transaction("schema") as tx:
        tx.run(NUMBERS % 20_000 + GIVE_RUNS)
        tx.run("UPDATE {jobs} SET history_from = 0")  # so that the jobs are older than their runs


def pages(store, url):
    with served(Scheduler(store=url)) as fetch:
        times = {page: milliseconds(lambda page=page: fetch(page)) for page in PAGES}
        searching = milliseconds(lambda: fetch("runs?match=70043"))
    slowest = max(times, key=times.get)
    yield Result(f"{store}: the overview", "ms", times[""], target="under 200 ms", met=times[""] < 200)
    work = f"{store}: the slowest of {len(times)} pages, `/{slowest}`"
    yield Result(work, "ms", times[slowest], target="under 200 ms", met=times[slowest] < 200)
    yield Result(f"{store}: a search of every run for a value that none has", "ms", searching)


@contextmanager
def open_tab(fetch):
    """Refresh the overview as the page's script does."""
    closed = Event()

    def refresh():
        took = 0.0
        while not closed.wait(max(2, 20 * took)):
            began = time.perf_counter()
            fetch("")
            took = time.perf_counter() - began

    Thread(target=refresh).start()
    try:
        yield
    finally:
        closed.set()


def lateness(url, has_tab):
    """The median and the 99th percentile, in milliseconds. The dashboard shares the scheduler's process."""
    scheduler, late = Scheduler(store=url), []

    def tick():
        late.append(time.time() - current_run().scheduled_at.timestamp())

    for number in range(20):
        scheduler.add(f"@every {190 + number}ms", tick, name=f"job-{number}")
    with scheduler, served(scheduler) as fetch, open_tab(fetch) if has_tab else nullcontext():
        fetch("")
        time.sleep(1)
        late.clear()
        time.sleep(SECONDS)
        cuts = statistics.quantiles(late[:], n=100)
    return cuts[49] * 1000, cuts[98] * 1000


def cost_of_a_tab(store, new_url):
    alone, watched = lateness(new_url(), has_tab=False), lateness(new_url(), has_tab=True)
    for index, which in enumerate(("median", "99th percentile")):
        work = f"{store}: lateness of 100 ticks a second with a tab open, {which}"
        yield detail(Result(work, "ms", watched[index], {"with none": alone[index]}))


def measure():
    logging.disable()
    yield from cost_of_a_tab("Memory", lambda: None)
    with tempfile.TemporaryDirectory() as directory, Cluster() as cluster:
        for store, new_url in (
            ("SQLite", lambda: f"sqlite:///{tempfile.mkdtemp(dir=directory)}/jobs.db"),
            ("PostgreSQL", cluster.new_database),
        ):
            yield from cost_of_a_tab(store, new_url)
            seed_with_busy_jobs(url := new_url())
            yield from pages(store, url)
    logging.disable(logging.NOTSET)
