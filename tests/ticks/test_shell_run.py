"""What a command learns from its run, and what the run keeps of it."""

import signal
import sys
import traceback
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from ontick import ShellCommand
from ontick.masking import remember
from ontick.testing import running
from ontick.ticks.base import TickTerminatedError
from ontick.ticks.process import output
from ontick.ticks.process.tail import TAIL_CHARACTERS
from ontick.ticks.shell import CommandError, output_to
from tests.support import start_python
from tests.ticks.test_shell import sh
from tests.ticks.test_shell_forms import printed

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX programs")


def failure_of(command):
    with running(), pytest.raises(CommandError) as caught:
        command()
    return caught.value


def test_a_command_is_told_about_its_run():
    at, before = (datetime(2030, 1, day, 3, tzinfo=ZoneInfo("Europe/Berlin")) for day in (2, 1))
    names = ("JOB", "RUN_ID", "ATTEMPT", "SCHEDULED_AT", "PREVIOUS_SCHEDULED_AT")
    with running(at, "nightly $(load)", before) as run:
        values = printed(ShellCommand("printenv", [f"ONTICK_{name}" for name in names]))
    assert values == [
        "nightly $(load)",
        run.id,
        "1",
        "2030-01-02T03:00:00+01:00",
        "2030-01-01T03:00:00+01:00",
    ]


def test_the_date_is_that_of_the_jobs_zone():
    with running(datetime(2030, 1, 1, 21, tzinfo=ZoneInfo("America/New_York"))):
        assert printed("printenv ONTICK_SCHEDULED_DATE") == ["2030-01-01"]


@pytest.mark.parametrize(
    ("command", "uses_window"),
    [
        (sh('load --since "${ONTICK_PREVIOUS_SCHEDULED_AT}"'), True),
        (ShellCommand("printenv", ["ONTICK_PREVIOUS_SCHEDULED_AT"]), True),
        (ShellCommand("load", env={"SINCE": "$ONTICK_PREVIOUS_SCHEDULED_AT"}), True),
        (ShellCommand("sh", input="echo $ONTICK_PREVIOUS_SCHEDULED_AT"), True),
        (sh("load --until $ONTICK_SCHEDULED_AT"), False),
    ],
)
def test_a_command_that_names_the_previous_instant_uses_its_window(command, uses_window):
    assert command.uses_window is uses_window


@pytest.mark.parametrize(
    ("script", "is_terminated"),
    [
        ("kill -TERM $$", True),
        ("kill -HUP $$", True),
        ("exit 130", True),
        ("kill -KILL $$", False),
        ("exit 1", False),
    ],
)
def test_death_by_a_signal_to_stop_is_told_apart(script, is_terminated):
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as under nohup, which commands inherit
        script = script.replace("kill -HUP $$", "exit 129")
    assert isinstance(failure_of(sh(script)), TickTerminatedError) is is_terminated


def test_a_commands_own_timeout_is_not_such_a_death():
    assert not isinstance(failure_of(sh("sleep 9", timeout="50ms")), TickTerminatedError)


def test_relayed_output_is_masked_with_or_without_a_run(capfd):
    command = sh(
        'echo "using $DB_PASSWORD"; printf %s "$DB_PASSWORD" >&2', env={"DB_PASSWORD": "relayed-hunter2"}
    )
    command()
    with running():
        command()
    assert capfd.readouterr() == ("using ***\n" * 2, "***" * 2)


@pytest.mark.parametrize("padding", [0, 2 * output.LONGEST_LINE - 9, 100_000])
def test_a_secret_that_arrives_in_pieces_is_masked(padding, capfd):
    remember("piecemeal-hunter2")
    receive = output.receiver("stdout", lambda: False)
    for chunk in (b"." * padding, b"piece", b"meal-hun", b"ter2 50%\r"):
        receive(chunk)
    assert capfd.readouterr().out == "." * padding + "*** 50%\r"


def test_a_run_with_no_previous_instant_does_not_inherit_one(monkeypatch):
    monkeypatch.setenv("ONTICK_PREVIOUS_SCHEDULED_AT", datetime.now(UTC).isoformat())
    with running():
        assert printed("printenv ONTICK_PREVIOUS_SCHEDULED_AT") == [""]


def test_both_streams_reach_the_run_in_order_while_the_command_runs(tmp_path):
    so_far = []

    def answer(_, line):
        so_far.append(run.output)
        (tmp_path / line).touch()

    script = "w() { until [ -e $1 ]; do sleep 0.01; done; }; echo a; w a; echo é >&2; w é; echo c; w c"
    with running() as run, output_to(answer):
        sh(script, cwd=tmp_path, timeout="20s")()
    assert so_far == ["a\n", "a\né\n", "a\né\nc\n"]


def test_kept_output_still_passes_through_unchanged(capfdbinary):
    with running() as run:
        sh(r"printf 'a\377' > /dev/stdout")()
        sh("printf b > /dev/stderr")()
    assert run.output == "a\ufffdb"
    assert capfdbinary.readouterr() == (b"a\xff", b"b")


def test_a_timeout_holds_when_nobody_reads_the_parents_stdout():
    source = """
        import sys
        from ontick import ShellCommand
        from ontick.testing import running
        try:
            with running():
                ShellCommand("yes", timeout="300ms")()
        except TimeoutError:
            print("timed out", file=sys.stderr)
    """
    with start_python(source) as parent:
        assert parent.stderr.readline() == "timed out\n"


@pytest.mark.parametrize(
    ("stderr", "stdout", "cause"),
    [
        ("warning: locale is not set", "FATAL: disk full", ": FATAL: disk full"),
        ("mysqldump: [Warning] Using a password\nAccess denied", "", ": Access denied"),
        ("a.py:1: DeprecationWarning: old\n  old()", "no such table", ": no such table"),
        ("no such table", "1\n2\n\n3\n4", ": no such table\n2\n3\n4"),
        ("WARNING the cache is cold", "", ""),
    ],
)
def test_the_error_names_the_cause_and_not_a_warning(stderr, stdout, cause):
    error = failure_of(sh('echo "$E" >&2; echo "$O"; exit 1', env={"E": stderr, "O": stdout}))
    assert (str(error), error.stderr) == (f"echo exited with code 1{cause}", stderr)


@pytest.mark.parametrize("padding", [0, TAIL_CHARACTERS - 30], ids=["whole", "where the tail is cut"])
def test_secrets_in_what_a_command_wrote_are_masked(padding):
    remember("a-remembered-hunter2")
    text = "postgresql://app:hunter2@db a-remembered-hunter2 " + "x" * padding
    error = failure_of(sh('echo "$T" >&2; echo "$T"; exit 1', env={"T": text}))
    assert "***" in str(error)
    assert "hunter2" not in f"{error} {error.stderr} {sh('printenv T >&2', env={'T': text})()}"


@pytest.mark.parametrize(
    "program", ["mysqldump -phunter2", "PASSWORD=hunter2", "https://example.com/hunter2"]
)
def test_a_command_line_given_as_the_program_is_never_shown(program):
    error = failure_of(ShellCommand(program, ["shop"]))
    assert "was not found" in str(error)
    assert "hunter2" not in "".join(traceback.format_exception(error))
    assert error.__context__ is None
