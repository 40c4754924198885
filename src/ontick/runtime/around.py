"""The context managers that a `Scheduler` enters around each attempt."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from ontick.errors import CronError
from ontick.interpreter.call_context import running_loop
from ontick.run import Live, Run
from ontick.runtime.loops import background_loop
from ontick.ticks.function import Call, count_parameters, do_nothing

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Wrapper: TypeAlias = Callable[..., object] | AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
Factory: TypeAlias = Callable[[Run], Any]


class Around:
    def __init__(self, wrappers: Iterable[Wrapper]) -> None:
        if not isinstance(wrappers, Iterable):
            raise CronError("around must be a list of context managers, or of functions that return one")
        self.factories = [_factory(wrapper) for wrapper in wrappers]

    def call(self, live: Live, tick: Call, loop: "AbstractEventLoop | None") -> object:
        """Call a plain function in this thread. A wrapper that is only asynchronous is entered on `loop`."""
        return _call_within(self.factories, live.view(), tick, loop)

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


def _call_within(
    factories: Sequence[Factory], run: Run, tick: Call, loop: "AbstractEventLoop | None"
) -> object:
    with ExitStack() as stack:
        for index, factory in enumerate(factories):
            manager = factory(run)
            if hasattr(manager, "__aenter__") and not hasattr(manager, "__enter__"):
                rest = partial(_call_within, factories[index + 1 :], run, tick, loop)
                return _call_within_async(manager, rest, loop)
            stack.enter_context(manager)
        return tick()


def _call_within_async(
    manager: AbstractAsyncContextManager[object], call: Call, loop: "AbstractEventLoop | None"
) -> object:
    """Call a function in this thread, while a task on an event loop stays inside the manager.

    The function sees the context variables that the manager sets, and the manager sees the function's error.
    """
    import asyncio

    if loop is None or loop is running_loop() or not loop.is_running():  # This thread could not wait for it.
        loop = background_loop()
    entered: Future[Context] = Future()
    outcome: Future[object] = Future()
    ended: Future[None] = Future()

    async def stay_inside() -> BaseException | None:
        """Returns the error that leaves the manager, since one such as `SystemExit` would stop the loop."""
        try:
            async with manager:
                entered.set_result(copy_context())
                await asyncio.shield(asyncio.wrap_future(ended))
                outcome.result()
        except BaseException as error:
            return error
        return None

    left = asyncio.run_coroutine_threadsafe(stay_inside(), loop)
    either: list[Future[Any]] = [entered, left]
    wait(either, return_when=FIRST_COMPLETED)
    if entered.done():
        try:
            outcome.set_result(entered.result().run(call))
        except BaseException as error:
            outcome.set_exception(error)
        ended.set_result(None)
    failure = left.result()
    if isinstance(failure, asyncio.CancelledError) and outcome.done():  # Its loop closed as the function ran.
        return outcome.result()
    if failure:
        raise failure
    return None if outcome.exception() else outcome.result()  # The manager may have swallowed an error.


def _factory(wrapper: Any) -> Factory:
    if hasattr(wrapper, "gen"):  # what calling a @contextmanager function gives
        raise CronError(
            "around was given a context manager that works only once; pass its function, uncalled"
        )
    if hasattr(type(wrapper), "__enter__") or hasattr(type(wrapper), "__aenter__"):
        return lambda run: wrapper
    if not callable(wrapper):
        raise CronError(f"around takes context managers, or functions that return one, not {wrapper!r}")
    return wrapper if count_parameters(wrapper, "around", ("run",)) else lambda run: wrapper()
