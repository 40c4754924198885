"""Reading what a user's function takes."""

import sys

from ontick.ticks.function import bind, check_takes, signature_of


def test_an_annotation_need_not_be_defined():
    annotation = "OnlyForTypeCheckers" if sys.version_info >= (3, 14) else "'OnlyForTypeCheckers'"
    names = {}
    exec(f"def tick(context: {annotation}) -> {annotation}: return context", names)
    assert list(signature_of(names["tick"]).parameters) == ["context"]
    assert bind(names["tick"], "on_tick", 7, None)() == 7
    check_takes(names["tick"], "listener", "run")
