"""Turning what users pass as a callback into something that is called with no arguments."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias

from ontick.errors import CronError
from ontick.ticks.base import Tick, is_awaitable
from ontick.ticks.steps import Step, Steps

if TYPE_CHECKING:
    from inspect import Signature

OneCallback: TypeAlias = Callable[..., object] | str | Mapping[str, Any]
Callback: TypeAlias = OneCallback | Sequence[OneCallback]
Call: TypeAlias = Callable[[], object]

# The CO_ flags of `inspect`, which is slow to import.
_VARARGS = 0x04
_GENERATOR = 0x20
_COROUTINE = 0x80
_ASYNC_GENERATOR = 0x200


def do_nothing() -> None:
    """Stands in where a `Call` is needed, and there is nothing to do."""


def to_callable(callback: Callback, role: str) -> Callable[..., object]:
    """Read the text, mapping and list forms of a callback. `role` is the argument's name, for errors."""
    if callable(callback):
        return callback
    if isinstance(callback, Mapping) and "sql" in callback:
        from ontick.ticks.sql import SqlCommand

        return SqlCommand.parse(callback)
    if isinstance(callback, str | Mapping):
        from ontick.ticks.shell import ShellCommand

        return ShellCommand.parse(callback)
    if isinstance(callback, list | tuple):
        return to_steps(callback, role, to_callable)
    was_called = callback is None or is_awaitable(callback)
    hint = "; pass the function itself, without calling it" if was_called else ""
    raise CronError(f"{role} must be a function, a command or SQL, not {type(callback).__name__}{hint}")


def to_steps(items: Sequence[Any], role: str, read: Callable[[Any, str], Callable[..., object]]) -> Steps:
    """Read a list as steps. `read(item, role)` reads each of them."""
    if not items:
        raise CronError(f"{role} is an empty list, and needs at least one step")
    if _may_be_one_command(items):
        raise CronError(
            f"{role} is a list of steps, but looks like the words of one command; write one command as "
            "{'command': program, 'args': [...]}, or the first of several as {'command': program}"
        )
    calls = [read(item, f"step {number} of {role}") for number, item in enumerate(items, 1)]
    return Steps(step for call in calls for step in _steps_of(call))


def _may_be_one_command(items: Sequence[object]) -> bool:
    """Whether a list could be a program and its arguments, as `subprocess` takes them."""
    if len(items) < 2 or not all(isinstance(item, str | int | float | os.PathLike) for item in items):
        return False
    starts_with_program = len(str(items[0]).split()) == 1
    return starts_with_program or any(str(item).startswith("-") for item in items)


def followed_by(earlier: Call, later: Call) -> Steps:
    """The steps of one tick, and then those of another."""
    return Steps([*_steps_of(earlier), *_steps_of(later)])


def _steps_of(function: Callable[..., object]) -> Sequence[Step]:
    if isinstance(function, Steps):
        return function.steps
    return [Step(label(function), function)]


def uses_window(function: Callable[..., object]) -> bool:
    """Whether a tick is, or has among its steps, SQL or a command that names `previous_scheduled_at`."""
    return isinstance(function, Tick | Steps) and function.uses_window


def waits_for_completion(function: Callable[..., object]) -> bool:
    """Whether a tick is SQL, or has SQL among its steps, and so by default never overlaps itself."""
    return isinstance(function, Tick | Steps) and function.wait_for_completion


def count_parameters(function: Callable[..., object], role: str, offered: Sequence[str]) -> int:
    """How many of the `offered` arguments a function requires."""
    if _takes_nothing(function):  # as most ticks do, and reading a signature costs as much as making a job
        return 0
    signature = signature_of(function)
    if signature is None:
        return 0
    required = [
        each
        for each in signature.parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if len(required) > len(offered) or any(each.kind is each.KEYWORD_ONLY for each in required):
        raise CronError(
            f"{role} {label(function)} requires ({', '.join(each.name for each in required)}), but is given "
            f"at most ({', '.join(offered)}), by position; bind the rest with functools.partial"
        )
    return len(required)


def check_takes(function: Callable[..., object], role: str, argument: str) -> None:
    """Refuse a callback that cannot be called with one argument."""
    if not callable(function):
        raise CronError(f"{role} must be a function, not {type(function).__name__}")
    refuse_generator(function, role)
    signature = signature_of(function)
    if signature is None:
        return
    try:
        signature.bind(None)
    except TypeError:
        raise CronError(f"{role} {label(function)} must take one argument, the {argument}") from None


def _takes_nothing(function: object) -> bool:
    if isinstance(function, FunctionType) and not function.__dict__:  # a decorator leaves its mark there
        return not (function.__code__.co_argcount or function.__code__.co_kwonlyargcount)
    return is_command(function)


def signature_of(function: Callable[..., object]) -> "Signature | None":
    """A function's parameters, or None if it does not say. Its annotations need not be defined."""
    import inspect

    # A decorator's wrapper has the last word, unless it passes on whatever it is given.
    code = getattr(function, "__code__", None)
    passes_on = not isinstance(code, CodeType) or bool(code.co_flags & _VARARGS)
    options: dict[str, Any] = {"follow_wrapped": passes_on}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # An annotation is evaluated only now, and may name what was imported only for a type checker.
        options["annotation_format"] = Format.FORWARDREF
    try:
        return inspect.signature(function, **options)
    except (ValueError, TypeError):  # some built-ins and mocks do not say
        return None


def bind(function: Callable[..., object], role: str, context: object, on_complete: Call | None) -> Call:
    """Give a callback as many of (context, on_complete) as it requires."""
    if isinstance(function, Steps):
        return function.wrap_functions(lambda step: bind(step, role, context, on_complete))
    refuse_generator(function, role)
    count = count_parameters(function, role, ("context", "on_complete"))
    if not count:
        return function
    return partial(function, *(context, on_complete)[:count])


def refuse_generator(function: Callable[..., object], role: str) -> None:
    if _code_flags(function) & (_GENERATOR | _ASYNC_GENERATOR):
        raise CronError(
            f"{role} is a generator ({label(function)}), so calling it would run none of its code"
        )


def is_coroutine_function(function: Callable[..., object]) -> bool:
    return bool(_code_flags(function) & _COROUTINE)


def _code_flags(function: Callable[..., object]) -> int:
    code = code_of(function)
    return code.co_flags if code else 0


def code_of(function: object) -> CodeType | None:
    """The code that a call would enter first; None for a built-in."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType):
        code = getattr(type(function).__call__, "__code__", None)
    return code if isinstance(code, CodeType) else None


def source_of(function: object) -> str:
    """Names the function that does the work, however it is bound or decorated.

    The lambdas or closures that one line makes are one function. The name is the same in every process.
    """
    for _ in range(100):  # `__wrapped__` can lead in a circle
        inner = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)
        if inner is None:
            break
        function = inner
    code = code_of(function)
    if code:
        return sys.intern(f"{getattr(function, '__module__', '')}.{code.co_qualname}:{code.co_firstlineno}")
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def is_command(function: object) -> bool:
    """Whether this is one of ontick's own ticks, such as a `ShellCommand`, or has one among its steps."""
    if isinstance(function, Steps):
        return bool(function.ticks)
    return isinstance(function, Tick)


def label(function: Callable[..., object]) -> str:
    """What to call a job that was given no name."""
    if isinstance(function, partial):
        return label(function.func)
    if isinstance(function, FunctionType) and function.__name__ == "<lambda>":
        file = os.path.basename(function.__code__.co_filename)  # noqa: PTH119
        return f"<lambda {file}:{function.__code__.co_firstlineno}>"
    if isinstance(function, Tick | Steps):
        return str(function)
    return getattr(function, "__name__", type(function).__name__)
