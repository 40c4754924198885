"""The context managers that a `Scheduler` enters around each attempt."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack
from typing import Any, TypeAlias

from ontick.errors import CronError
from ontick.run import Live, Run
from ontick.ticks.function import Call, count_parameters, do_nothing

Wrapper: TypeAlias = Callable[..., object] | AbstractContextManager[Any]


class Around:
    def __init__(self, wrappers: Iterable[Wrapper]) -> None:
        if not isinstance(wrappers, Iterable):
            raise CronError("around must be a list of context managers, or of functions that return one")
        self.factories = [_factory(wrapper) for wrapper in wrappers]

    def call(self, live: Live, tick: Call) -> object:
        run = live.view()
        with ExitStack() as stack:
            for factory in self.factories:
                stack.enter_context(factory(run))
            return tick()

    async def wait(self, live: Live, tick: Awaitable[object]) -> object:
        run = live.view()
        async with AsyncExitStack() as stack:
            stack.callback(getattr(tick, "close", do_nothing))  # in case a wrapper fails before it is awaited
            for factory in self.factories:
                manager = factory(run)
                if hasattr(manager, "__aenter__"):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            return await tick


def _factory(wrapper: Any) -> Callable[[Run], Any]:
    if hasattr(wrapper, "gen"):  # what calling a @contextmanager function gives
        raise CronError(
            "around was given a context manager that works only once; pass its function, uncalled"
        )
    if hasattr(type(wrapper), "__enter__") or hasattr(type(wrapper), "__aenter__"):
        return lambda run: wrapper
    if not callable(wrapper):
        raise CronError(f"around takes context managers, or functions that return one, not {wrapper!r}")
    return wrapper if count_parameters(wrapper, "around", ("run",)) else lambda run: wrapper()
