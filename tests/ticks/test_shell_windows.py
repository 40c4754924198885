"""The Windows side's quoting, which is plain text handling and so can be checked on any system."""

import pytest

from ontick import CronError
from ontick.ticks import command_line
from ontick.ticks.process import windows


def test_backslashes_belong_to_paths():
    line = r'"C:\Program Files\tool.exe" C:\data\ "a | b"'
    assert command_line.split(line, windows.ESCAPE) == [r"C:\Program Files\tool.exe", "C:\\data\\", "a | b"]
    with pytest.raises(CronError, match="shell=True"):
        command_line.split(r"dir C:\|more", windows.ESCAPE)


def test_cmd_gets_the_script_as_written_and_other_shells_get_dash_c():
    assert windows.through_shell('dir "a b" |', ["more", "c d"], "cmd.exe") == (
        '"cmd.exe" /d /s /c "dir "a b" | more "c d""'
    )
    assert windows.through_shell("ls", [], "pwsh") == ["pwsh", "-c", "ls"]


@pytest.mark.parametrize("argument", ["a&b", "%PATH%", 'a"b', "a\nb"])
def test_arguments_that_cmd_would_act_on_are_refused(argument):
    assert windows.directly(["tool.exe", argument]) == ["tool.exe", argument]
    with pytest.raises(CronError, match="would act on"):
        windows.directly(["tool.BAT", argument])
    with pytest.raises(CronError, match="would act on"):
        windows.through_shell("tool", [argument], "cmd.exe")
