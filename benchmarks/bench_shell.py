"""What `ShellCommand` costs over bare `subprocess`, which ends no descendants and keeps no output."""

import subprocess
import time

from benchmarks.report import Result
from ontick.testing import running
from ontick.ticks.shell import ShellCommand, output_to

LINES = 500_000


def compare(work, ours, bare, rounds):
    best = {ours: float("inf"), bare: float("inf")}
    for _ in range(rounds):
        for call in best:
            start = time.perf_counter()
            call()
            best[call] = min(best[call], (time.perf_counter() - start) * 1000)
    return Result(work, "ms", best[ours], {"subprocess": best[bare]})


def discard(stream, line):
    pass


def lines_to_a_sink():
    with output_to(discard):
        ShellCommand("seq", [LINES])()


def lines_from_a_pipe():
    with subprocess.Popen(["seq", str(LINES)], stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            discard("stdout", line.removesuffix("\n"))


def in_a_run(command):
    def call():
        with running():
            command()

    return call


def measure():
    yield compare(
        "run `true`", in_a_run(ShellCommand("true")), lambda: subprocess.run(["true"], check=True), 300
    )
    yield compare(
        "run `sleep 0.02` with a timeout",
        ShellCommand("sleep 0.02", timeout="1m"),
        lambda: subprocess.run(["sleep", "0.02"], check=True, timeout=60),
        20,
    )
    yield compare(f"hand {LINES:,} lines of output to a function", lines_to_a_sink, lines_from_a_pipe, 5)
