from datetime import UTC, datetime, timedelta

from ontick import current_run

START = datetime(2030, 1, 1, tzinfo=UTC)
NEVER = "0 0 29 2 *"  # not while a test runs


def at(**units):
    return START + timedelta(**units)


def seconds(moment):
    return (moment - START).total_seconds()


def nothing():
    pass


def fail():
    raise ValueError("boom")


class Ticks(list):
    """A tick that notes the time for which it was scheduled, in seconds from START."""

    def __call__(self):
        self.append(seconds(current_run().scheduled_at))


def story(scheduler, name=None):
    """The history, oldest first, as (seconds from START, outcome)."""
    return [(seconds(run.scheduled_at), run.outcome) for run in scheduler.history(name, 10_000)[::-1]]


def outcomes(scheduler, name=None):
    return [outcome for _, outcome in story(scheduler, name)]


def slots(runs, period_ms):
    """The numbers of the `@every` slots that these runs account for, sorted."""
    spans = [(run.scheduled_at, run.last_scheduled_at) for run in runs]
    numbered = [[round(moment.timestamp() * 1000 / period_ms) for moment in span] for span in spans]
    return sorted(slot for first, last in numbered for slot in range(first, last + 1))


def assert_each_tick_once(runs, period_ms):
    numbers = slots(runs, period_ms)
    assert numbers == list(range(numbers[0], numbers[-1] + 1))
