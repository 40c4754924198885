"""`Steps`: a tick that is made of several, which run in order."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from threading import Thread
from types import AsyncGeneratorType, GeneratorType
from typing import NamedTuple

from ontick.errors import CronError
from ontick.run import current_control
from ontick.ticks.base import Tick, is_awaitable
from ontick.words import plural


class Step(NamedTuple):
    """One of a tick's steps. Its name holds no secret."""

    name: str
    call: Callable[..., object]


class Steps:
    """Calls each step when the one before has succeeded. The result is that of the last.

    The steps run on the caller's thread until one returns something to await. The call then returns a
    coroutine, which awaits that and carries out the rest.

    A step's error is raised as it is, with a note that names the step. `summarise` shows that note.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = tuple(steps)
        self.ticks = [step.call for step in self.steps if isinstance(step.call, Tick)]
        self.functions = [step for step in self.steps if not isinstance(step.call, Tick)]
        self.uses_window = any(tick.uses_window for tick in self.ticks)
        self.wait_for_completion = any(tick.wait_for_completion for tick in self.ticks)

    def wrap_functions(self, wrap: Callable[[Callable[..., object]], Callable[..., object]]) -> "Steps":
        """The same steps, with `wrap(function)` in place of each one that is a function."""
        steps = []
        for name, call in self.steps:
            if isinstance(call, Tick):
                steps.append(Step(name, call))
            else:
                steps.append(Step(name, wrap(call)))
        return Steps(steps)

    def given(self, payload: Mapping[str, object]) -> "Steps":
        """The same steps, with these keyword arguments for each one that is a function."""
        return self.wrap_functions(lambda function: partial(function, **payload))

    def __call__(self, /, **payload: object) -> object:
        if payload:
            return self.given(payload)()
        result = None
        for index in range(len(self.steps)):
            with self._naming(index):
                result = self._begin(index)
            if is_awaitable(result):
                return self._go_on_from(index, result)
        return result

    async def _go_on_from(self, index: int, awaitable: Awaitable[object]) -> object:
        with self._naming(index):
            result = await awaitable
        for later in range(index + 1, len(self.steps)):
            with self._naming(later):
                result = await _call_in_thread(partial(self._begin, later))
                if is_awaitable(result):
                    result = await result
        return result

    def _begin(self, index: int) -> object:
        control = current_control()
        if control and control.check():
            raise InterruptedError("the run was cancelled before the step began")
        if control and control.keeps_output:
            control.write(f"--- {self._title(index)}\n")
        result = self.steps[index].call()
        if isinstance(result, GeneratorType | AsyncGeneratorType):
            raise CronError("the step returned a generator, so none of its code has run")
        return result

    @contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            note = f"in {self._title(index)}"
            if getattr(error, "__notes__", [])[-1:] != [note]:  # the same error may be raised by many runs
                with suppress(AttributeError):  # a frozen error takes no note
                    error.add_note(note)
            raise

    def _title(self, index: int) -> str:
        return f"step {index + 1} of {len(self.steps)} ({self.steps[index].name})"

    def __str__(self) -> str:
        first, *rest = self.steps
        if not rest:
            return first.name
        return f"{first.name} and {plural(len(rest), 'more step')}"

    def __repr__(self) -> str:
        return f"<Steps {', '.join(step.name for step in self.steps)}>"


async def _call_in_thread(call: Callable[[], object]) -> object:
    """Like `asyncio.to_thread`, but a task that is cancelled lasts until the call has ended.

    Otherwise the run would be over, and its lock free, while one of its steps still ran. The thread is a
    new one, as the loop's own few are the application's, and stop with the main script.
    """
    import asyncio
    from concurrent.futures import Future

    loop = asyncio.get_running_loop()
    outcome: Future[object] = Future()
    ended = asyncio.Event()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ended.set)

    Thread(target=copy_context().run, args=(work,), name="ontick-step", daemon=True).start()
    try:
        await ended.wait()
    except asyncio.CancelledError:
        await ended.wait()
        if outcome.exception() is None and asyncio.iscoroutine(unawaited := outcome.result()):
            unawaited.close()
        raise
    return outcome.result()
