"""The web example, tested as its users would test theirs."""

import asyncio
import runpy
from pathlib import Path

import pytest

from ontick import CronError
from ontick.testing import VirtualClock

fastapi = pytest.importorskip("fastapi")


def load(monkeypatch, store):
    monkeypatch.setenv("ONTICK_STORE", store)
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "web_app.py"))


def test_it_runs_on_a_virtual_clock_without_its_store(monkeypatch):
    example = load(monkeypatch, "")

    async def serve():
        with VirtualClock("2030-01-01T00:00Z") as clock:
            async with example["lifespan"](example["app"]):
                example["set_schedule"]("acme", "@every 2s")
                await clock.aadvance("4s")
                example["delete_schedule"]("acme")
                await clock.aadvance("4s")

    asyncio.run(serve())
    assert [run["outcome"] for run in example["recent_runs"]("acme")] == ["succeeded"] * 2
    with pytest.raises(fastapi.HTTPException, match="404"):
        example["delete_schedule"]("acme")


def test_it_blames_a_request_for_its_schedule_but_not_for_an_outage(monkeypatch, tmp_path):
    pytest.importorskip("sqlalchemy")
    example = load(monkeypatch, f"sqlite:///{tmp_path}/absent/jobs.db")
    with pytest.raises(CronError) as bad:
        example["set_schedule"]("acme", "often")
    assert example["app"].exception_handlers[CronError](None, bad.value).status_code == 422
    with pytest.raises(OSError, match="unable to open") as outage:
        example["set_schedule"]("acme", "@daily")
    assert not isinstance(outage.value, tuple(example["app"].exception_handlers))
