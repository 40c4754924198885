"""The ways a command is written down, and what is refused."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ontick import CronError, ShellCommand
from ontick.ticks import command_line
from ontick.ticks.shell import CommandTimeoutError, output_to

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX programs")


def printed(command):
    lines = []
    with output_to(lambda _, line: lines.append(line)):
        ShellCommand.parse(command)()
    return lines


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a  'b c'\t\"d e\" f\\ g ''", ["a", "b c", "d e", "f g", ""]),
        ("'|' \">\" '&&' \\; \"it's | \\\" >\"", ["|", ">", "&&", ";", "it's | \" >"]),
        ("$HOME ~ *.py #tag", ["$HOME", "~", "*.py", "#tag"]),
        ("/report?a=1&b=2 user=x;db=y", ["/report?a=1&b=2", "user=x;db=y"]),
        ("naïve 日本\r\n", ["naïve", "日本"]),
    ],
)
def test_a_line_is_split_like_a_shell_would_but_nothing_is_expanded(arguments, words):
    assert printed(f"printf '%s\\n' {arguments}") == words


@given(st.lists(st.text(st.characters(exclude_characters="\0"))))
def test_any_quoted_words_come_back(words):
    assert command_line.split(shlex.join(["program", *words]), "\\") == ["program", *words]


@settings(max_examples=500)
@given(st.text("ab '\"\\\t$"))
def test_words_and_refusals_are_those_of_shlex(arguments):
    line = f"program {arguments}".strip()
    try:
        expected = shlex.split(line)
    except ValueError:
        with pytest.raises(CronError, match="cannot be split"):
            command_line.split(line, "\\")
    else:
        assert command_line.split(line, "\\") == expected


@pytest.mark.parametrize(
    "line",
    [
        *("a | b", "a|b", "a >b", "a 2>&1", "a <b", "a `b`", "a $(b)", "A=1 b"),
        *("a && b", "a&&b", "a || b", "a; b", "a &", "a\nb", "rm a # not b"),
    ],
)
def test_shell_syntax_is_refused_with_a_hint(line):
    with pytest.raises(CronError, match="shell=True"):
        ShellCommand(line)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (" ", "command is empty"),
        ("'' a", "command is empty"),
        ("echo 'a", "no closing quotation"),
        ("echo a\\", "no escaped character"),
        pytest.param("x" * 131_073, "has 131,073 characters, and the limit is 131,072", id="long"),
        ("echo a\0", "NUL"),
        ("echo \ud800", "cannot encode"),
        (["echo"], "text or a mapping, not list"),
        ({}, "needs the key 'command'"),
        ({"command": ["echo", "a"]}, "arguments go in args"),
        ({"comand": "a"}, "did you mean 'command'"),
        ({"command": "a", "cwd": "/"}, "belongs in its 'options'"),
        ({"command": "a", "args": "-l"}, "args must be a list"),
        ({"command": "a", "args": ["b", None]}, r"args\[1\] must be text"),
        ({"command": "a", "options": []}, "options must be a mapping"),
        ({"command": "a", "options": {"timout": 1}}, "did you mean 'timeout'"),
        ({"command": "a", "options": {"uid": 1}}, "no option 'uid'; it takes cwd, env"),
        ({"command": "a", "options": {"timeout": -1}}, "milliseconds"),
        ({"command": "a", "options": {"timeout": float("nan")}}, "milliseconds"),
        ({"command": "a", "options": {"timeout": True}}, "timeout must be"),
        ({"command": "a", "options": {"stdio": "ignore"}}, "only be 'inherit'"),
        ({"command": "a", "options": {"shell": 1}}, "shell must be"),
        ({"command": "a", "options": {"input": 1}}, "input must be"),
        ({"command": "a", "options": {"env": ["A=1"]}}, "env must be a mapping"),
        ({"command": "a", "options": {"env": {"A=": "1"}}}, "each name in env"),
        ({"command": "a", "options": {"env": {"A": True}}}, r"env\['A'\] must be text"),
    ],
)
def test_bad_input_names_its_cause(value, message):
    with pytest.raises(CronError, match=message):
        ShellCommand.parse(value)


def test_timeout_is_milliseconds_only_in_the_mapping():
    with pytest.raises(CronError, match="text with a unit"):
        ShellCommand("true", timeout=5)
    for timeout in (50, "50ms"):
        with pytest.raises(CommandTimeoutError, match="after 50ms"):
            printed({"command": "sleep 60", "options": {"timeout": timeout}})
    assert printed({"command": "echo a", "options": {"timeout": 0, "stdio": "inherit", "cwd": None}}) == ["a"]


def test_with_args_or_as_a_path_the_command_is_only_the_program(tmp_path):
    program = tmp_path / "it's a program"
    program.write_text('#!/bin/sh\necho "$#" "$@"\n')
    program.chmod(0o755)
    assert printed(ShellCommand(program)) == printed(ShellCommand(program, shell=True)) == ["0"]
    assert printed({"command": str(program), "args": []}) == ["0"]
    assert printed(ShellCommand(str(program), [1, Path("a b"), "|"])) == ["3 1 a b |"]


def test_a_shell_runs_the_script_and_args_stay_text():
    assert printed(ShellCommand("echo $((1 + 2)) | tr 3 4", shell=True)) == ["4"]
    args = ["$(echo a)", "; echo b", "'"]
    assert printed(ShellCommand("printf '%s\\n'\n", args, shell=True)) == args


def test_a_named_shell_is_used():
    assert printed({"command": "print(6 * 7)", "options": {"shell": sys.executable}}) == ["42"]


def test_env_is_laid_over_the_environment_of_the_moment(monkeypatch):
    show = "import json, os; print(json.dumps([os.getenv(name) for name in 'ABCD']))"
    command = ShellCommand(sys.executable, ["-c", show], env={"B": "new", "C": None, "D": 4})
    for name in "ABC":
        monkeypatch.setenv(name, "old")
    assert json.loads(*printed(command)) == ["old", "new", None, "4"]
    assert printed(ShellCommand("/usr/bin/env", env=dict.fromkeys(os.environ) | {"A": "1"})) == ["A=1"]


def test_cwd(tmp_path):
    assert printed({"command": "pwd", "options": {"cwd": tmp_path}}) == [str(tmp_path.resolve())]


@pytest.mark.parametrize(
    ("command", "label"),
    [
        (ShellCommand("/usr/bin/mysql -psecret", env={"A": "secret"}, input="secret"), "mysql"),
        (ShellCommand("A=secret B='a secret' ./dump.sh|gzip", shell=True), "dump.sh"),
        (ShellCommand("cd /srv && exec make secret", shell=True), "make"),
        (ShellCommand("A=$(echo secret x) dump", shell=True), "shell"),
        (ShellCommand("A=a\\ secret dump", shell=True), "shell"),
        (ShellCommand("A=secret", shell=True), "shell"),
        (ShellCommand("/usr/bin/mysqldump -psecret", ["shop"]), "mysqldump"),
        (ShellCommand("mysqldump -pse/cret", []), "mysqldump"),
        (ShellCommand("'mysqldump -psecret' shop"), "mysqldump"),
        (ShellCommand("PASSWORD=secret", ["dump"]), "command"),
        (ShellCommand("https://example.com/secret"), "command"),
    ],
)
def test_only_the_programs_name_is_shown(command, label):
    assert (str(command), repr(command)) == (label, f"<ShellCommand {label}>")
