"""Saving definitions: what a job keeps when it is saved again, and which dates come too late."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from ontick.config.job_config import JobConfig
from ontick.errors import CronError
from ontick.runtime.home import comes_too_late, past_date_error
from ontick.schedule.zones import Zone
from ontick.store import claims, due, jobs, needs, processes
from ontick.store.database import Transaction, take_turn
from ontick.store.jobs import Stored
from ontick.store.timing import Timing, keeping_zone, read_timing, write_timing

log = logging.getLogger("ontick")


class Definition(NamedTuple):
    name: str
    need: str
    timing: str
    config: str | None = None

    @classmethod
    def of_code(cls, name: str, timing: str) -> Self:
        return cls(name, needs.of_code(name), timing)

    @classmethod
    def of_config(cls, config: JobConfig, default_zone: Zone | None) -> Self:
        text = json.dumps(config.to_dict(), separators=(",", ":"))
        return cls(config.name, needs.of_config(config), write_timing(*config.timing(default_zone)), text)

    def past_error(self) -> CronError:
        return past_date_error(self.name, read_timing(self.timing).cron_time)


class _Saved(NamedTuple):
    added: set[str]
    replaced: list[Stored]  # as they were
    past: list[Definition]  # one-off dates that were refused


def declare(
    tx: Transaction, definitions: Sequence[Definition], host: str, *, strict: bool = False
) -> list[Definition]:
    """Save jobs that are declared in code, and return those that were refused as past."""
    saved = _save(tx, definitions, host, paused=False, strict=strict)
    for old in saved.replaced:
        if old.config is not None:
            message = "Job %r was registered, and is replaced by the one declared in this process"
            log.warning(message, old.name, extra={"job": old.name})
    return saved.past


def register(tx: Transaction, config: JobConfig, definition: Definition, host: str) -> None:
    saved = _save(tx, [definition], host, paused=not config.start, strict=True)
    if any(old.config is None and processes.witnesses(tx, [old.need]) for old in saved.replaced):
        raise CronError(f"job {config.name!r} is declared by a running process, so it cannot be registered")
    if saved.past:
        raise definition.past_error()
    if saved.added and config.run_on_init and config.start:
        due.trigger(tx, config.name, read_timing(definition.timing), host)


def _save(
    tx: Transaction, definitions: Sequence[Definition], host: str, *, paused: bool, strict: bool
) -> _Saved:
    """Add or change jobs. A job keeps its pause, and its due tick unless its schedule has changed.

    A one-off date that is past is refused for a new job; with `strict`, also as a change to a known one.
    """
    if len(definitions) > 1:
        take_turn(tx.connection)  # or two processes that start together could lock rows in opposite orders
        known = jobs.by_name(tx, [each.name for each in definitions])
        definitions = [each for each in definitions if not _is_unchanged(each, known.get(each.name))]
    added = jobs.add(tx, [_new(tx, each, paused) for each in definitions if not _is_past(tx, each.timing)])
    wanted = {each.name: each for each in definitions if each.name not in added}
    found = {job.name: job for job in jobs.lock(tx, wanted)} if wanted else {}
    past = [each for name, each in wanted.items() if name not in found and _is_past(tx, each.timing)]
    replaced = [job for job in found.values() if not _is_unchanged(wanted[job.name], job)]
    changed = []
    for old in jobs.settle(tx, replaced, host):
        if row := _changed(tx, old, wanted[old.name], strict):
            changed.append(row)
        else:
            past.append(wanted[old.name])
    jobs.change(tx, changed)
    moved = [job for job in changed if (job.need, job.queue) != (found[job.name].need, found[job.name].queue)]
    claims.offer_again(tx, [job.name for job in moved])
    return _Saved(added, replaced, past)


def _new(tx: Transaction, definition: Definition, paused: bool) -> Stored:
    next_due = None if paused else _first_due(tx, read_timing(definition.timing), None)
    return _row(definition, paused, next_due, None)


def _changed(tx: Transaction, old: Stored, definition: Definition, strict: bool) -> Stored | None:
    """The row under its new definition; None if that is refused."""
    definition = definition._replace(timing=keeping_zone(definition.timing, old.timing))
    timing, next_due = read_timing(definition.timing), old.next_due
    if not _has_same_ticks(timing, old):
        next_due = _first_due(tx, timing, old.last_due)
        # A date no later than the job's last tick would never be handed out.
        if strict and timing.cron_time.real_date and (next_due is None or _is_past(tx, definition.timing)):
            return None
    return _row(definition, old.paused, None if old.paused else next_due, old.last_due)


def _row(definition: Definition, paused: bool, next_due: int | None, last_due: int | None) -> Stored:
    policy = read_timing(definition.timing).policy
    return Stored(*definition, policy.queue, policy.priority, paused, next_due, last_due)


def _first_due(tx: Transaction, timing: Timing, last_due: int | None) -> int | None:
    if timing.cron_time.real_date:  # a date that has passed is a late tick like any other
        return timing.due_after(last_due or 0)
    return timing.next_due(tx.now, last_due)


def _is_past(tx: Transaction, text: str) -> bool:
    timing = read_timing(text)
    return timing.cron_time.real_date and comes_too_late(timing.timeline, timing.policy, tx.now / 1e6)


def _is_unchanged(definition: Definition, old: Stored | None) -> bool:
    if old is None or (definition.need, definition.config) != (old.need, old.config):
        return False
    return old.timing in (definition.timing, keeping_zone(definition.timing, old.timing))


def _has_same_ticks(timing: Timing, old: Stored) -> bool:
    with suppress(CronError):
        return timing.same_ticks(read_timing(old.timing))
    return False
