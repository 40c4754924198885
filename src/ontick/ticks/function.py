"""Turning what users pass as a callback into something that is called with no arguments."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from os.path import basename
from sys import intern
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from ontick.errors import CronError
from ontick.ticks.base import Tick

if TYPE_CHECKING:
    from inspect import Signature

Callback: TypeAlias = Callable[..., object] | str | Mapping[str, Any]
Call: TypeAlias = Callable[[], object]

# The CO_ flags of `inspect`, which is slow to import.
_VARARGS, _GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x04, 0x20, 0x80, 0x200


def do_nothing() -> None:
    """Stands in where a `Call` is needed, and there is nothing to do."""


def to_callable(callback: Callback, role: str) -> Callable[..., object]:
    """Read the text and mapping forms of a callback. `role` is the argument's name, for errors."""
    if callable(callback):
        return callback
    if isinstance(callback, Mapping) and "sql" in callback:
        from ontick.ticks.sql import SqlCommand

        return SqlCommand.parse(callback)
    if isinstance(callback, str | Mapping):
        from ontick.ticks.shell import ShellCommand

        return ShellCommand.parse(callback)
    was_called = callback is None or is_awaitable(callback)
    hint = "; pass the function itself, without calling it" if was_called else ""
    raise CronError(f"{role} must be a function, a command or SQL, not {type(callback).__name__}{hint}")


def count_parameters(function: Callable[..., object], role: str, offered: Sequence[str]) -> int:
    """How many of the `offered` arguments a function requires."""
    if _takes_nothing(function):  # as most ticks do, and reading a signature costs as much as making a job
        return 0
    parameters = signature.parameters.values() if (signature := _signature(function)) else ()
    required = [
        p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if len(required) > len(offered) or any(p.kind is p.KEYWORD_ONLY for p in required):
        raise CronError(
            f"{role} {label(function)} requires ({', '.join(p.name for p in required)}), but is given "
            f"at most ({', '.join(offered)}), by position; bind the rest with functools.partial"
        )
    return len(required)


def check_takes(function: Callable[..., object], role: str, argument: str) -> None:
    """Refuse a callback that cannot be called with one argument."""
    if not callable(function):
        raise CronError(f"{role} must be a function, not {type(function).__name__}")
    refuse_generator(function, role)
    try:
        if signature := _signature(function):
            signature.bind(None)
    except TypeError:
        raise CronError(f"{role} {label(function)} must take one argument, the {argument}") from None


def _takes_nothing(function: object) -> bool:
    if isinstance(function, FunctionType) and not function.__dict__:  # a decorator leaves its mark there
        return not (function.__code__.co_argcount or function.__code__.co_kwonlyargcount)
    return is_command(function)


def _signature(function: Callable[..., object]) -> "Signature | None":
    import inspect

    # A decorator's wrapper has the last word, unless it passes on whatever it is given.
    code = getattr(function, "__code__", None)
    passes_on = not isinstance(code, CodeType) or bool(code.co_flags & _VARARGS)
    try:
        return inspect.signature(function, follow_wrapped=passes_on)
    except (ValueError, TypeError):  # some built-ins and mocks do not say
        return None


def bind(function: Callable[..., object], role: str, context: object, on_complete: Call | None) -> Call:
    """Give a callback as many of (context, on_complete) as it requires."""
    refuse_generator(function, role)
    count = count_parameters(function, role, ("context", "on_complete"))
    return partial(function, *(context, on_complete)[:count]) if count else function


def refuse_generator(function: Callable[..., object], role: str) -> None:
    if _code_flags(function) & (_GENERATOR | _ASYNC_GENERATOR):
        raise CronError(
            f"{role} is a generator ({label(function)}), so calling it would run none of its code"
        )


def is_coroutine_function(function: Callable[..., object]) -> bool:
    return bool(_code_flags(function) & _COROUTINE)


def _code_flags(function: Callable[..., object]) -> int:
    return code.co_flags if (code := code_of(function)) else 0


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
    if code := code_of(function):
        return intern(f"{getattr(function, '__module__', '')}.{code.co_qualname}:{code.co_firstlineno}")
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def is_awaitable(value: object) -> TypeGuard[Awaitable[object]]:
    return hasattr(type(value), "__await__")


def is_command(function: object) -> bool:
    """Whether this is one of ontick's own ticks, such as a `ShellCommand`."""
    return isinstance(function, Tick)


def label(function: Callable[..., object]) -> str:
    """What to call a job that was given no name."""
    if isinstance(function, partial):
        return label(function.func)
    if isinstance(function, FunctionType) and function.__name__ == "<lambda>":
        return f"<lambda {basename(function.__code__.co_filename)}:{function.__code__.co_firstlineno}>"  # noqa: PTH119
    return str(function) if is_command(function) else getattr(function, "__name__", type(function).__name__)


def in_turn_after(earlier: Call, call: Call) -> Call:
    calls = earlier.args if isinstance(earlier, partial) and earlier.func is in_turn else [earlier]
    return partial(in_turn, *calls, call)


def in_turn(*calls: Call) -> object:
    """Call each when the one before has ended. From the first coroutine on, the result is a coroutine."""
    result = None
    for index, call in enumerate(calls, 1):
        result = call()
        if is_awaitable(result) and calls[index:]:
            return _then(result, calls[index:])
    return result


async def _then(first: Awaitable[object], rest: Sequence[Call]) -> object:
    import asyncio

    await first
    result = await asyncio.to_thread(in_turn, *rest)
    return await result if is_awaitable(result) else result
