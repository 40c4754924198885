"""How the commands show a run: as JSON, as a table's cell, and in a line."""

from ontick.cli.output import Coloured, to_cell
from ontick.errors import summarise
from ontick.masking import mask, masked_data
from ontick.run import Outcome, Run, State, record_of

_OUTCOME_COLOURS = {
    Outcome.succeeded: "green",
    Outcome.failed: "red",
    Outcome.timed_out: "red",
    Outcome.postponed: "dim",
}
_FIELDS = (
    *("id", "job", "state", "reason", "scheduled_at", "last_scheduled_at", "started_at", "finished_at"),
    *("outcome", "is_final", "duration", "attempt", "host", "waits_for", "starts_at", "rerun_id"),
    "original_id",
)


def error_of(run: Run) -> str | None:
    return None if run.error is None else summarise(run.error, record_of(run).secrets())


def fields_of(run: Run) -> dict[str, object]:
    return {field: getattr(run, field) for field in _FIELDS} | data_of(run) | {"error": error_of(run)}


def data_of(run: Run) -> dict[str, object]:
    """What it was enqueued with, with its secrets masked."""
    secrets = record_of(run).secrets()
    return {"payload": masked_data(run.payload, secrets), "meta": masked_data(run.meta, secrets)}


def all_fields_of(run: Run) -> dict[str, object]:
    traceback = None if run.traceback is None else mask(run.traceback)
    return fields_of(run) | {"traceback": traceback, "output": mask(run.output)}


def outcome_cell(outcome: Outcome | None) -> Coloured:
    if outcome is None:
        return Coloured(None, None)
    return Coloured(outcome, _OUTCOME_COLOURS.get(outcome, "yellow"))


def waiting_for(run: Run) -> str | None:
    return f"{run.waits_for}, at {to_cell(run.starts_at)}" if run.starts_at else run.waits_for


def rest_of_stretch(run: Run) -> str | None:
    """Words for the other ticks that a `missed` run stands for, if there are any."""
    if run.last_scheduled_at == run.scheduled_at:
        return None
    return f"with each tick through {to_cell(run.last_scheduled_at)}"


def describe(run: Run) -> str:
    """Which run it is, and how it stands."""
    if run.state is State.waiting:
        how = f"waiting for {waiting_for(run)}"
    elif run.state is State.running:
        how = f"running on {run.host} since {to_cell(run.started_at)}"
    elif run.duration is None:
        how = ", ".join(filter(None, [run.outcome, rest_of_stretch(run)]))
    else:
        how = f"{run.outcome} after {to_cell(run.duration)} on {run.host}"
    attempt = f", attempt {run.attempt}" if run.attempt > 1 else ""
    again = f"; rerun as {run.rerun_id}" if run.rerun_id and run.is_final else ""
    return to_cell(f"Run {run.id} of {run.job} for {to_cell(run.scheduled_at)}{attempt}: {how}{again}")
