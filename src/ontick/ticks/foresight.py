"""Telling, before a tick has ever run, that it will give a coroutine.

Such a job stops when its event loop closes. Without this, it would keep the process alive until its first
tick, which may be months away.
"""

from collections.abc import Callable
from functools import partial
from types import FunctionType

from ontick.ticks.function import is_coroutine_function
from ontick.ticks.steps import Steps

_PREAMBLE = ("COPY_FREE_VARS", "MAKE_CELL", "RESUME", "PUSH_NULL", "EXTENDED_ARG")


def gives_coroutine(tick: Callable[..., object]) -> bool:
    """True for a coroutine function, a lambda such as `lambda: post("news")`, and steps that have either."""
    while isinstance(tick, partial):
        tick = tick.func
    if isinstance(tick, Steps):
        return any(gives_coroutine(step.call) for step in tick.steps)
    if isinstance(tick, FunctionType) and tick.__name__ == "<lambda>":
        called = _first_named_in(tick)
        return callable(called) and is_coroutine_function(called)
    return is_coroutine_function(tick)


def _first_named_in(function: FunctionType) -> object:
    """What the dotted name that begins a lambda stands for, or None. If its body is a call, that is called.

    None of the user's code is run to find it, not even a property.
    """
    import dis
    from inspect import getattr_static

    first, *rest = (each for each in dis.get_instructions(function) if each.opname not in _PREAMBLE)
    if first.opname == "LOAD_GLOBAL":
        found = function.__globals__.get(first.argval)
    elif first.opname == "LOAD_DEREF":
        found = _closed_over(function, first.argval)
    else:
        return None
    for instruction in rest:
        if instruction.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            break
        found = getattr_static(found, instruction.argval, None)
    return found


def _closed_over(function: FunctionType, name: str) -> object:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    try:
        return cells[name].cell_contents
    except (KeyError, ValueError):  # It is the lambda's own parameter, or has no value yet.
        return None
