"""The soak's own book of what ticks did. It is a file, so it owes nothing to the store."""

import os
import time
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from ontick import current_run


class Entry(NamedTuple):
    id: str
    job: str
    event: str  # "began", "ended", "postponed", or "handled" for a call of the error_handler
    process: int
    at: float
    token: str


class Ledger:
    def __init__(self, path):
        self._path = path

    def note(self, event, token="-"):
        run = current_run()
        with self._path.open("a") as file:  # one short write, so those of processes do not mix
            file.write(f"{run.id} {run.job} {event} {os.getpid()} {time.time()} {token}\n")

    def by_run(self):
        entries = defaultdict(list)
        for id, job, event, process, at, token in map(str.split, self._path.read_text().splitlines()):
            entries[id].append(Entry(id, job, event, int(process), float(at), token))
        return entries


def audit(entries, attempts, is_excused):
    """Compare the ledger with history's attempts at each run.

    `is_excused(entry)` says whether its process died or lost the store before it could report that tick.
    """
    problems, repeats = (
        [f"run {id} began, and is not in history" for id in entries.keys() - attempts.keys()],
        0,
    )
    for id, mine in entries.items():
        outcomes = [attempt.outcome for attempt in attempts.get(id, ())]
        events = Counter(entry.event for entry in mine)
        binding = Counter(entry.event for entry in mine if not is_excused(entry))
        story = f"run {id} of {mine[0].job}: {outcomes}, {dict(events)}"
        done = [entry for entry in mine if entry.event == "ended"]
        repeats += len(done) > 1
        if not all(map(is_excused, done[:-1])):
            problems.append(f"done twice: {story}")
        if events["began"] > len(outcomes):
            problems.append(f"began more often than history says: {story}")
        if outcomes[-1:] == ["succeeded"] and not done:
            problems.append(f"succeeded without ending: {story}")
        is_given_up = outcomes[-1:] in (["failed"], ["timed_out"], ["abandoned"])
        # A handler is called just after the commit, so a process that dies then may not get to it.
        last_starts = [entry for entry in mine if entry.event == "began"][-1:]
        may_be_lost = outcomes[-1:] != ["abandoned"] and any(map(is_excused, last_starts))
        if binding["handled"] > is_given_up or (is_given_up and not events["handled"] and not may_be_lost):
            problems.append(f"its handler was not called once if it was given up: {story}")
    print(f"{len(entries):,} runs in the ledger, {repeats:,} done again after a crash or a lost connection")
    return problems


def events_of(entries, job):
    return sorted((each for mine in entries.values() for each in mine if each.job == job), key=lambda e: e.at)


def overlaps(events, is_excused):
    """The runs that began before the one before had ended."""
    return [
        f"runs {first.id} and {second.id} of {first.job} ran together"
        for first, second in pairwise(events)
        if first.event == second.event == "began" and not (is_excused(first) or is_excused(second))
    ]


def beyond_the_rate(events, rate):
    """A run begins a moment after it is let start, so three seconds may hold the starts of four."""
    starts = [each.at for each in events if each.event == "began"]
    return [
        f"{4 * rate + 1} runs began in {last - first:.1f} seconds, at a rate of {rate} a second"
        for first, last in zip(starts, starts[4 * rate :], strict=False)
        if last - first < 3
    ]


def back_too_soon(entries, postponement):
    """The runs that began again before the time for which they had postponed themselves."""
    return [
        f"run {first.id} was back after {second.at - first.at:.3f} seconds"
        for mine in entries.values()
        for first, second in pairwise(mine)
        if first.event == "postponed" and second.at < first.at + postponement
    ]


def lost_in_a_merge(entries, requests):
    """Each request has an id and a time. Whichever run took it in must have begun after that."""
    return [
        f"run {id} took in a request with its key, and did not begin after it"
        for id, at in requests
        if not any(each.event == "began" and each.at >= at for each in entries.get(id, ()))
    ]
