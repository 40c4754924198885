"""What is kept of an error. The original is the application's, and is neither changed nor kept alive."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from traceback import StackSummary, format_exception, walk_stack
from types import FrameType, TracebackType
from typing import Any, NamedTuple

from ontick.errors import RecordedError, summarise
from ontick.masking import mask

LONGEST_SUMMARY = 4000
LONGEST_TRACEBACK = 64_000
_OURS = __file__.removesuffix("failure.py")


class Failure(NamedTuple):
    error: BaseException  # a copy with no frames
    summary: str
    traceback: str | None


def failure_of(error: BaseException, secrets: Collection[str]) -> Failure:
    """This calls the `str` of users' objects, so it belongs in the tick's own thread."""
    summary = shorten(summarise(error, secrets), LONGEST_SUMMARY)
    text, copy = None, RecordedError(summary)
    with suppress(BaseException):
        lines = format_exception(type(error), error, users_part(error))
        text = shorten(mask("".join(lines), secrets), LONGEST_TRACEBACK)
        if str(twin := _without_frames(error)) == str(error):
            copy = twin
    return Failure(copy, summary, text)


def users_part(error: BaseException) -> TracebackType | None:
    """An error's traceback, from where the runtime called the user's code."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename.startswith(_OURS):
        trace = trace.tb_next
    return trace


def failure_at(error: BaseException, stack: StackSummary | None = None) -> Failure:
    """For an error of ontick's own making, with the stack at which the tick was."""
    summary = summarise(error)
    text = stack and f"The tick was here (most recent call last):\n{''.join(stack.format())}{summary}\n"
    return Failure(error, summary, shorten(mask(text), LONGEST_TRACEBACK) if text else None)


def thread_stack(frame: FrameType | None) -> StackSummary:
    """The frames from where the runner called the tick down to this one."""
    frames = []
    for each, line in walk_stack(frame) if frame else ():
        if each.f_code.co_filename == f"{_OURS}runner.py":
            break
        frames.append((each, line))
    return StackSummary.extract(reversed(frames), lookup_lines=False)


def coroutine_stack(coroutine: object) -> StackSummary:
    def frames(awaited: object) -> Iterator[tuple[FrameType, int]]:
        while frame := getattr(awaited, "cr_frame", None):
            yield frame, frame.f_lineno
            awaited = getattr(awaited, "cr_await", None)

    return StackSummary.extract(frames(coroutine), lookup_lines=False)


def shorten(text: str, longest: int) -> str:
    """Keep both ends: a traceback or a command's error ends with what matters most."""
    return text if len(text) <= longest else f"{text[: longest // 2]} ... {text[-longest // 2 :]}"


def _without_frames(value: Any) -> Any:
    """Copy an error, and those among its arguments, without calling any `__init__` of the user's."""
    if type(value) in (list, tuple):
        return type(value)(map(_without_frames, value))
    if not isinstance(value, BaseException):
        return value
    base: Any = next(kind for kind in type(value).__mro__ if kind.__module__ == "builtins")
    arguments = _without_frames(base.__reduce__(value)[1])
    copy = base.__new__(type(value), *arguments)
    base.__init__(copy, *arguments)
    vars(copy).update({name: _without_frames(part) for name, part in vars(value).items()})
    return copy
