"""The errors that ontick raises, and the wording they share."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from ontick.masking import mask


class CronError(ValueError):
    """A schedule, a job or a setting cannot be used as given."""


class ExclusiveParametersError(CronError):
    """Two arguments were given that rule each other out."""


class UnknownJobError(CronError):
    """No job has the name that was given."""


class UnknownRunError(CronError):
    """No run has the id that was given, or it has left history."""

    def __str__(self) -> str:
        return f"there is no run with the id {self.args[0]!r}"


class RecordedError(Exception):
    """An error read from history. Its text is the original's type and message."""


class RetryLater(Exception):
    """Raised by a tick to be run again later. Its outcome is `postponed`, which uses up no retry.

    Example:
        if response.status_code == 429:
            raise RetryLater("2m")

    Args:
        at: A duration from now, or a datetime. A naive one is in the run's zone, and a past one means now.
    """

    def __init__(self, at: timedelta | datetime | str) -> None:
        super().__init__(at)
        self.at = at


class GiveUp(Exception):
    """Raised by a tick that cannot succeed. It has `failed` for good, whatever retries are left.

    Args:
        why: The error's message.
    """

    def __init__(self, why: str = "") -> None:
        super().__init__(why)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of an error message that suggests the nearest choice, or nothing if none is near."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): str(choice) for choice in choices}
    near = get_close_matches(word.lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[near[0]]!r}?" if near else ""


def unknown_job(name: str, names: Collection[str]) -> UnknownJobError:
    """`names` are those to suggest. Leave out registered jobs: their names are data, maybe other tenants'."""
    hint = did_you_mean(name, names) if isinstance(name, str) and len(names) <= 1000 else ""
    return UnknownJobError(f"there is no job named {name!r}{hint}")


def summarise(error: BaseException, secrets: Collection[str] = ()) -> str:
    """An error's type and message, or only its type if it cannot say more. `secrets` are masked too."""
    with suppress(BaseException):  # `__str__` is the user's code
        text = str(error)
        if not isinstance(error, RecordedError):
            text = f"{type(error).__name__}{_step_of(error)}: {text}"
        return mask(text.removesuffix(": "), secrets)
    return type(error).__name__


def _step_of(error: BaseException) -> str:
    """The note that an error gets if one of a tick's steps raises it, after a space; or else nothing."""
    for note in reversed(getattr(error, "__notes__", [])):
        if note.startswith("in step "):
            return f" {note}"
    return ""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of an optional dependency, so that its absence names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error.name} is not installed; add it with: pip install "ontick[{extra}]"', name=error.name
        ) from None
