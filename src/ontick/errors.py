"""The errors that ontick raises, and the wording they share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress


class CronError(ValueError):
    """A schedule, a job or a setting cannot be used as given."""


class ExclusiveParametersError(CronError):
    """Two arguments were given that rule each other out."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of an error message that suggests the nearest choice, or nothing if none is near."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in choices}
    near = get_close_matches(word.lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[near[0]]!r}?" if near else ""


def summarise(error: BaseException) -> str:
    """An error's type and message, or only its type if it cannot say more."""
    with suppress(Exception):
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of an optional dependency, so that its absence names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error.name} is not installed; add it with: pip install "ontick[{extra}]"', name=error.name
        ) from None
