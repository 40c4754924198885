"""Pickling a call for a new process, which finds a function by importing its module."""

import ast
import inspect
import io
import pickle
import pkgutil
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType
from typing import Any

from ontick.errors import CronError, summarise
from ontick.ticks.function import label
from ontick.ticks.isolation.guard import in_isolated_process
from ontick.ticks.steps import Steps

_TOP_LEVEL = "define it with def at the top level of a module, and bind any values with functools.partial"


def check_sendable(function: Callable[..., object], what: str) -> None:
    """Raise `CronError` unless another process could call this function, even before its name is bound.

    Args:
        function: A function, a `functools.partial` of one, another callable that pickles, or `Steps`.
        what: The subject of the error's message, such as "on_tick".
    """
    if in_isolated_process():  # its parent has checked the same declarations
        return
    if isinstance(function, Steps):
        for step in function.functions:
            check_sendable(step.call, what)
        return
    problem = _problem_with(function)
    if problem:
        raise CronError(f"{what} {label(function)} cannot be isolated: {problem}")


def check_script(name: str) -> None:
    """Raise `CronError` unless an isolated function's process could import the main script.

    That matters only where the function will run, and not in a script that imports it to enqueue it.
    """
    problem = None if in_isolated_process() else _problem_with_script()
    if problem:
        raise CronError(f"{name} cannot be isolated: {problem}")


def dumps(value: object) -> bytes:
    """Pickle a value, including a function whose name a later decorator gave to a wrapper."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def main_script() -> str | None:
    """The path that Python was started with. Python deletes `__file__` once past the script's last line."""
    main = sys.modules["__main__"]
    loader = getattr(main, "__loader__", None)
    if isinstance(loader, SourceFileLoader) and not main.__spec__:
        return loader.path
    return None


def _problem_with(function: Any) -> str | None:
    if isinstance(function, partial):
        arguments = (function.args, function.keywords)
        advice = "pass plain data, such as an id or a URL"
        return _problem_with(function.func) or _unpicklable(arguments, "its arguments", advice)
    is_sent_by_name = inspect.isfunction(function) or hasattr(function, "cache_info")
    if inspect.ismethod(function) or not is_sent_by_name:
        return _unpicklable(function, "its object", _TOP_LEVEL)
    if function.__name__ == "<lambda>":
        return f"it is a lambda; {_TOP_LEVEL}"
    if "<locals>" in function.__qualname__:
        return f"it is defined inside a function; {_TOP_LEVEL}. A decorator's wrapper needs functools.wraps"
    if not _is_importable(function.__module__):
        return f"another process cannot import its module, {function.__module__}; move it to one in a file"
    if any(inner is _named_by(function) for inner in _layers(function)[1:]):
        return f"it wraps the function that has its name; apply the decorator with @, or {_TOP_LEVEL}"
    return None


def _is_importable(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if name != "__main__":
        return spec is not None
    if spec is None:
        return main_script() is not None
    # multiprocessing does not import a package's __main__.py, as those seldom have a guard.
    return not f".{spec.name}".endswith(".__main__")


def _problem_with_script() -> str | None:
    path = getattr(sys.modules["__main__"], "__file__", None) or main_script()
    if path == "<stdin>":
        return "another process cannot import a script that was read from stdin; save it as a file"
    if path and _is_importable("__main__") and not _has_guard(path):
        return (
            f"its process imports {Path(path).name}, and so would run all of it again; put the lines that "
            'start the scheduler under `if __name__ == "__main__":`'
        )
    return None


@cache
def _has_guard(path: str) -> bool:
    """Whether a script looks at `__name__` in a condition. One that cannot be read is assumed to."""
    try:
        tree = ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return True
    tests = (node for node in ast.walk(tree) if isinstance(node, ast.Compare))
    return any(
        isinstance(node, ast.Name) and node.id == "__name__" for test in tests for node in ast.walk(test)
    )


def _unpicklable(value: object, what: str, advice: str) -> str | None:
    try:
        dumps(value)
    except Exception as error:
        return f"{what} cannot be pickled ({summarise(error)}); {advice}"
    return None


def _named_by(function: Any) -> object:
    """What has the function's name in its module now."""
    found: object = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found


def _layers(function: Any) -> list[object]:
    """A decorator's wrapper, what it wraps, and so on inwards."""
    layers: list[object] = []
    innermost = inspect.unwrap(function, stop=lambda layer: layers.append(layer))
    return [*layers, innermost]


def _find_layer(name: str, depth: int) -> object:
    return _layers(pkgutil.resolve_name(name))[depth]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """A function whose name now belongs to a wrapper is sent as that name, and its depth in there."""
        if isinstance(value, FunctionType):
            layers = _layers(_named_by(value))
            if value in layers[1:]:
                return _find_layer, (f"{value.__module__}:{value.__qualname__}", layers.index(value))
        return NotImplemented
