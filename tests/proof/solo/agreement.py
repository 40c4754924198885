"""Playing one script in memory and on a store. Each must keep to the books, and the two must agree."""

from contextlib import closing

from ontick.testing import VirtualClock
from tests.proof.solo.app import App, ThinnedHistoryError
from tests.proof.stage import START, Stage


def check(script, stores):
    in_memory = play(script, None)
    if stores is None:
        return
    in_store = play(script, stores.new())
    for step, mine, theirs in zip([*script, "the end"], in_memory, in_store, strict=False):
        if mine["tie"] or theirs["tie"]:
            return  # From here on they may differ, although each has kept to the books.
        for topic in mine:
            difference = f"after {step}, {topic} differs\n  memory: {mine[topic]}\n  store:  {theirs[topic]}"
            assert mine[topic] == theirs[topic], difference


def play(script, store):
    """Returns what could be seen after each step and at the end, as far as the books can follow."""
    stage, seen = Stage(VirtualClock(START)), []
    with stage.watching_the_log(), stage.without_chance(), stage.clock, closing(App(stage, store)) as app:
        try:
            for step in script:
                seen.append(app.perform(step))
            return [*seen, app.wind_up()]
        except ThinnedHistoryError:
            return seen
        except Exception as error:
            error.add_note("That was on the store." if store else "That was in memory.")
            raise
