"""Inputs that have broken other cron libraries. The answers in known_traps.json are model-labelled."""

import json
from datetime import datetime
from itertools import islice
from pathlib import Path

import pytest

from ontick import CronTime, validate_cron_expression

CASES = json.loads(Path(__file__).with_name("known_traps.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['expr']} {case['zone']}")
def test_known_trap(case):
    if case["expected"] == "invalid":
        assert not validate_cron_expression(case["expr"]), case["why"]
        return
    cron_time = CronTime(case["expr"], case["zone"])
    start = datetime.fromisoformat(case["after"])
    runs = list(islice(cron_time.iter_from(start), 3))
    assert [run.isoformat() for run in runs] == case["expected"], case["why"]
    assert [cron_time.get_next_date_from(t).isoformat() for t in [start, *runs[:2]]] == case["expected"]
    assert [cron_time.get_previous_date_from(t).isoformat() for t in runs[1:]] == case["expected"][:2]
