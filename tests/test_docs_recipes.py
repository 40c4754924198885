"""The code of the how-to pages does what they say, in memory and on a store."""

import os
import sqlite3
import sysconfig
import threading
from contextlib import closing
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest

from ontick import GiveUp, Scheduler
from ontick.testing import VirtualClock
from tests.support import wait_until
from tests.test_docs_commands import blocks


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


@pytest.fixture(params=[None, "sqlite:///jobs.db"], ids=["memory", "store"])
def recipe(request):
    """Runs the page's first block, and then the one that has some text in it."""

    def run(text, change=("", "")):
        first, *others = blocks("docs/recipes.md", "python")
        [block] = [each for each in others if text in each]
        names = {"__name__": "recipes"}
        exec(first.replace("Scheduler()", f"Scheduler(store={request.param!r})"), names)
        exec(block.replace(*change), names)
        return SimpleNamespace(**names)

    return run


def test_the_pipeline_runs_its_steps_on_trading_days(recipe, capsys):
    pytest.importorskip("holidays")
    Path("extract.py").write_text("import os; print('extracted', os.environ['ONTICK_SCHEDULED_DATE'])")
    with closing(sqlite3.connect("prices.db")) as prices:
        prices.execute("CREATE TABLE loaded (day text PRIMARY KEY)")
        with VirtualClock("2027-05-28T12:00Z") as clock, recipe("XNYS").scheduler as scheduler:
            clock.advance(days=5)  # over a weekend and Memorial Day
        assert prices.execute("SELECT day FROM loaded").fetchall() == [("2027-05-28",), ("2027-06-01",)]
    assert "extracted 2027-06-01" in scheduler.history()[0].output
    assert "loaded 2027-06-01" in capsys.readouterr().out


def test_the_last_step_follows_its_own_parts(recipe, capsys):
    page = recipe("def publish", change=("resize(photo): ...", "resize(photo): 1 / photo"))
    with VirtualClock() as clock, page.scheduler:
        page.upload("broken", [1, 0])
        page.upload("sound", [1, 2])
        page.scheduler.enqueue("resize", {"photo": 3}, meta={"album": "sound"}, at="5s")
        clock.advance("4s")
        assert capsys.readouterr().out == ""
        with pytest.raises(ZeroDivisionError):
            clock.advance("4s")
        with pytest.raises(GiveUp):
            clock.advance("1m")
        clock.advance("1m")
    assert capsys.readouterr().out == "published sound\n"


def test_one_tenant_holds_three_workers(recipe):
    page = recipe("def export", change=("row): ...", "row): tenant == 'small' or release.wait(60)"))
    page.export.__globals__["release"] = release = threading.Event()
    page.scheduler.configure(worker_count=4)
    for row in range(30):
        page.enqueue_export("big", row)
    page.enqueue_export("small", 0)
    with page.scheduler:
        [finished] = wait_until(page.scheduler.history)
        wait_until(lambda: page.scheduler.count_in_progress() == (3, 27))
        release.set()
    assert finished.payload["tenant"] == "small"


def test_a_typed_payload_arrives_as_its_model(recipe, capsys):
    pytest.importorskip("pydantic")
    page = recipe("validate_call")
    with VirtualClock() as clock, page.scheduler:
        page.enqueue_reminder(page.Invoice(number=7, due=date(2030, 3, 1)))
        clock.advance()
    assert capsys.readouterr().out == "invoice 7 is due on 01 March\n"


def test_progress_is_seen_while_the_run_goes_on(recipe):
    page = recipe("def progress", change=("page, count)", "page, count); page == 2 and release.wait(60)"))
    page.progress.__globals__["release"] = release = threading.Event()
    run = page.scheduler.enqueue("import_pages", {"count": 3})
    assert page.progress(run.id) == "not started"
    with page.scheduler:
        wait_until(lambda: page.progress(run.id).endswith("page 2 of 3"))
        release.set()


def test_a_renamed_job_and_task_lose_and_double_nothing():
    old = Scheduler(store="sqlite:///jobs.db")
    old.task("mail")(lambda order_id: None)
    old.add("@hourly", lambda: None, name="sync")
    [block] = [each for each in blocks("docs/deploying.md", "python") if "old name" in each]
    exec(block, names := {})
    new = names["scheduler"]

    with VirtualClock("2030-01-01T00:30Z") as clock:
        with old:
            clock.advance("1s")
            new.start()
            clock.advance("1h")  # Both are alive.
            old.enqueue("mail", {"order_id": 7}, at="10m")
            old.trigger("sync")
        assert new.enqueue(names["send_receipt"], {"order_id": 8}).job == "send_receipt"
        clock.advance("20m")
    assert sorted((run.job, run.reason, run.outcome) for run in new.history()) == [
        ("mail", "enqueue", "succeeded"),
        ("send_receipt", "enqueue", "succeeded"),
        ("sync", "trigger", "succeeded"),
        ("sync_orders", "schedule", "succeeded"),
    ]
