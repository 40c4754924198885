"""Commands as real processes: their output, their failures, and every way of ending them."""

import os
import pickle
import signal
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from freezegun import freeze_time
from hypothesis import given
from hypothesis import strategies as st

from ontick import ShellCommand
from ontick.testing import running
from ontick.ticks.process import family
from ontick.ticks.process.output import LONGEST_LINE, Lines
from ontick.ticks.process.tail import TAIL_CHARACTERS
from ontick.ticks.shell import CommandError, CommandTimeoutError, output_to
from tests.support import cancel_run, run_python, start_python, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX programs and signals")


def sh(script, **options):
    return ShellCommand(script, shell=True, **options)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def lines():
    seen = []
    with output_to(lambda stream, line: seen.append((stream, line))):
        yield seen


@pytest.fixture
def this_run():
    with running(job="job") as run:
        yield run


@pytest.fixture
def cancel(this_run):
    """Run a script that prints process ids, cancel it then, and give back the error and the ids."""

    def cancel(script):
        pids = []

        def sink(stream, line):
            if stream == "stdout":
                pids.extend(line.split())
                with ThreadPoolExecutor() as elsewhere:
                    elsewhere.submit(cancel_run, this_run)

        with output_to(sink), pytest.raises(CommandError, match="was cancelled") as caught:
            sh(script)()
        return caught.value, pids

    return cancel


def test_output_streams_to_the_parents_while_the_command_runs(tmp_path):
    script = "echo out; echo err >&2; until [ -e seen ]; do sleep 0.01; done"
    source = f"from ontick import ShellCommand; print(ShellCommand({script!r}, shell=True)())"
    with start_python(source, cwd=tmp_path) as parent:
        early = parent.stdout.readline(), parent.stderr.readline()
        (tmp_path / "seen").touch()
        assert early == ("out\n", "err\n")
        assert parent.stdout.read() == "CommandResult(exit_code=0, stderr='err')\n"


def test_a_sink_gets_the_lines_instead(lines, capfd):
    sh(r"printf 'a\r\n\n\377b'; echo c >&2")()
    assert [line for stream, line in lines if stream == "stdout"] == ["a", "", "\ufffdb"]
    assert [line for stream, line in lines if stream == "stderr"] == ["c"]
    assert capfd.readouterr() == ("", "")


@given(
    st.lists(st.sampled_from([0, 1, LONGEST_LINE, LONGEST_LINE + 1, 2 * LONGEST_LINE]), max_size=3),
    st.sampled_from([1001, 2 * LONGEST_LINE + 1, 10**6]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_lines_do_not_depend_on_how_the_bytes_arrive(lengths, chunk, ending):
    data = "".join("é" * length + ending for length in lengths).encode()
    seen = []
    feed = Lines("stdout", lambda _, line: seen.append(line))
    for start in range(0, len(data), chunk):
        feed(data[start : start + chunk])
    feed(b"")
    pieces = [min(n - start, LONGEST_LINE) for n in lengths for start in range(0, n or 1, LONGEST_LINE)]
    assert seen == ["é" * length for length in pieces]


def test_a_flood_without_newlines_takes_little_memory():
    sizes = []
    tracemalloc.start()
    try:
        with output_to(lambda _, line: sizes.append(len(line))):
            result = sh("head -c 50000000 /dev/zero >&2")()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (sum(sizes), max(sizes), len(result.stderr)) == (50_000_000, LONGEST_LINE, TAIL_CHARACTERS)
    assert peak < 10_000_000


def test_input_larger_than_a_pipe_is_fed_while_output_is_read(lines):
    ShellCommand("cat", input="ünïcode\n" * 50_000)()
    assert lines == [("stdout", "ünïcode")] * 50_000


def test_input_need_not_be_read():
    assert ShellCommand("true", input=bytes(1_000_000))().exit_code == 0


def test_the_parents_stdin_is_not_the_commands():
    source = "from ontick import ShellCommand; ShellCommand('cat', timeout='20s')(); print('done')"
    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as stdin, os.fdopen(write_end, "w"):
        assert run_python(source, stdin=stdin).stdout == "done\n"


def test_a_failure_has_the_code_and_the_tail_of_stderr():
    with pytest.raises(CommandError, match=r"(?s)^seq exited with code 3: .*4999\n5000$") as caught:
        sh("seq 5000 >&2; exit 3 # secret", env={"A": "secret"})()
    assert caught.value.exit_code == 3
    assert caught.value.stderr.endswith("5000")
    assert len(caught.value.stderr) <= TAIL_CHARACTERS
    assert "secret" not in str(caught.value)


def test_death_by_signal_is_named():
    with pytest.raises(CommandError, match="was killed by SIGKILL") as caught:
        sh("kill -9 $$")()
    assert caught.value.exit_code == -9


@pytest.mark.parametrize(
    ("command", "cwd", "message"),
    [
        ("./absent", ".", "the program './absent'.* was not found"),
        ("true", "absent", "working directory '.*absent' cannot be entered"),
        ("./plain", ".", "Permission denied"),
        ("./headless", ".", "needs a first line such as #!"),
    ],
)
def test_a_command_that_cannot_start_says_why(tmp_path, command, cwd, message):
    (tmp_path / "plain").touch()
    (tmp_path / "headless").write_text("echo\n")
    (tmp_path / "headless").chmod(0o755)
    with pytest.raises(CommandError, match=message) as caught:
        ShellCommand(command, cwd=tmp_path / cwd)()
    assert caught.value.exit_code is None


def test_errors_survive_pickling():
    copy = pickle.loads(pickle.dumps(CommandTimeoutError("slow", -15, "tail")))
    assert (type(copy), str(copy), copy.exit_code, copy.stderr) == (CommandTimeoutError, "slow", -15, "tail")


@pytest.mark.parametrize("script", ["sleep 600", "exec sleep 600 2>&-", "yes >&2"])
def test_a_timeout_is_a_timeout_error_even_in_frozen_time(script):
    with (
        freeze_time(),
        output_to(lambda *_: None),
        pytest.raises(TimeoutError, match="after 100ms") as caught,
    ):
        sh(script, timeout="100ms")()
    assert caught.value.exit_code == -signal.SIGTERM


def test_a_timeout_holds_when_nobody_reads_the_parents_stderr():
    source = """
        from ontick import ShellCommand
        try:
            ShellCommand("yes >&2", shell=True, timeout="300ms")()
        except TimeoutError:
            print("timed out")
    """
    with start_python(source) as parent:
        assert parent.stdout.readline() == "timed out\n"


def test_cancelling_ends_the_whole_group(cancel):
    error, pids = cancel("sleep 600 & echo $$ $!; wait")
    assert error.exit_code == -signal.SIGTERM
    assert [is_gone(pid) for pid in pids] == [True, True]


def test_a_command_may_clean_up_but_is_still_cancelled(cancel):
    error, _ = cancel("trap 'echo tidied >&2; exit 0' TERM; echo $$; while :; do sleep 0.01; done")
    assert error.exit_code == 0
    assert error.stderr.endswith("tidied")


@pytest.mark.parametrize(
    "script", ["trap '' TERM; echo $$; sleep 600", "sh -c \"trap '' TERM; echo \\$\\$; sleep 600\" & wait"]
)
def test_whatever_ignores_term_is_killed(cancel, monkeypatch, script):
    monkeypatch.setattr(family, "KILL_AFTER", 0.1)
    _, [pid] = cancel(script)
    assert is_gone(pid)


def test_a_process_that_left_the_group_with_the_pipes_does_not_hold_the_call(cancel):
    leave = "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    _, [pid] = cancel(f"'{sys.executable}' -c '{leave}' & wait")
    assert not is_gone(pid)
    os.kill(int(pid), signal.SIGKILL)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and GNU timeout")
def test_cancelling_reaches_a_program_that_made_its_own_group(cancel):
    _, [pid] = cancel("timeout 600 sh -c 'echo $$; exec sleep 600'; true")
    assert is_gone(pid)


def test_a_command_that_had_finished_when_the_cancel_came_has_succeeded(this_run):
    def cancel_late(_, pid):
        wait_until(lambda: is_gone(pid))
        cancel_run(this_run)

    with output_to(cancel_late):
        assert sh("echo $$")().exit_code == 0


def test_a_cancelled_run_starts_nothing(this_run, tmp_path):
    cancel_run(this_run)
    with pytest.raises(CommandError, match="before it started"):
        ShellCommand("touch ran", cwd=tmp_path)()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_exception_in_the_calling_thread_ends_the_command(error):
    pids = []

    def sink(_, line):
        pids.append(int(line))
        raise error

    with output_to(sink), pytest.raises(error):
        sh("echo $$; exec sleep 600")()
    assert not psutil.pid_exists(*pids)


def test_a_background_process_outlives_the_call_and_is_still_heard(lines, tmp_path):
    sh("(until [ -e go ]; do sleep 0.01; done; echo late >&2) & echo early", cwd=tmp_path)()
    so_far = list(lines)
    (tmp_path / "go").touch()
    assert so_far == [("stdout", "early")]
    wait_until(lambda: ("stderr", "late") in lines)


def test_a_background_flood_does_not_hold_the_call(tmp_path):
    with output_to(lambda *_: None):
        sh("yes >&2 & echo $! > pid; sleep 0.05", cwd=tmp_path)()
    pid = int((tmp_path / "pid").read_text())
    assert not is_gone(pid)
    os.kill(pid, signal.SIGKILL)


def test_commands_need_no_thread(lines, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr("threading.Thread.start", refuse)
    sh("sleep 600 & printf $!")()
    [(_, pid)] = lines
    assert not is_gone(pid)
    os.kill(int(pid), signal.SIGKILL)


@pytest.mark.parametrize("prelude", ["pass", "vars(os).pop('pidfd_open', None)"])
def test_no_descriptor_or_zombie_is_left(prelude):
    result = run_python(
        f"""
        import contextlib, os, psutil
        from ontick.ticks.shell import CommandError, ShellCommand, output_to
        {prelude}
        ShellCommand("true")()  # opens the one pipe that stays, to the watchdog
        me = psutil.Process()
        before = me.num_fds()
        for line in ["true", "false", "./absent", "cat", "sleep 600"] * 3:
            with output_to(lambda *_: None), contextlib.suppress(CommandError):
                ShellCommand(line, input="x", timeout="50ms")()
        print(me.num_fds() - before, me.children())
        """
    )
    assert (result.stdout, result.stderr) == ("0 []\n", "")


def test_a_variable_that_the_script_uses_is_masked_if_it_is_named_like_a_secret(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "swordfish-7")
    with pytest.raises(CommandError, match=r"\*\*\* \*\*\* eu-west-1"):
        sh(
            "echo ${SHOP_PASSWORD} $API_TOKEN $REGION >&2; exit 1",
            env={"API_TOKEN": "t0ken-8", "REGION": "eu-west-1"},
        )()


def test_the_secrets_that_a_command_is_given_are_masked_when_another_program_prints_them():
    with pytest.raises(CommandError) as caught:
        sh(
            "A_KEY='inline one' B_KEY=inline-2 printenv A_KEY B_KEY C_KEY >&2; exit 1",
            env={"C_KEY": "given-3"},
        )()
    assert caught.value.stderr.split() == ["***"] * 3
