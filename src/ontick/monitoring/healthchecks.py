"""One request of Healthchecks' pinging protocol."""

import ssl
from base64 import b64encode
from functools import cache
from http import HTTPStatus
from string import punctuation
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, Request, build_opener
from uuid import NAMESPACE_URL, uuid5

from ontick.errors import CronError, summarise
from ontick.masking import mask
from ontick.monitoring.variables import fill_in
from ontick.run import Outcome, Run

TIMEOUT = 10.0
LONGEST_BODY = 10_000  # bytes; all that a self-hosted Healthchecks keeps
# Seconds to wait after a 429 that names no time, and at most. Healthchecks counts pings by the minute.
USUAL_PAUSE = 60.0
LONGEST_PAUSE = 3600.0


class PingError(Exception):
    """A ping did not arrive. The text never quotes its URL.

    Args:
        why: What went wrong.
        is_temporary: Another try may succeed.
        pause: If the server is getting too many pings, the seconds for which it wants no more.
    """

    def __init__(self, why: str, *, is_temporary: bool, pause: float | None = None) -> None:
        super().__init__(why)
        self.is_temporary = is_temporary
        self.pause = pause


def send(url: str, run: Run) -> None:
    """Tell the monitor that a run has started, or how it has ended."""
    try:
        _opener().open(_request(fill_in(url), run), timeout=TIMEOUT).close()
    except HTTPError as error:
        error.close()
        raise _refusal(error) from None
    except OSError as error:
        cause = error.reason if isinstance(error, URLError) else error
        raise PingError(getattr(cause, "strerror", None) or mask(str(cause)), is_temporary=True) from None
    except CronError as error:
        raise PingError(str(error), is_temporary=False) from None
    except Exception as error:  # urllib's text for these quotes the URL
        why = f"its URL or the answer is malformed ({type(error).__name__})"
        raise PingError(why, is_temporary=False) from None


def _refusal(answer: HTTPError) -> PingError:
    why = f"the server answered {answer.code}"
    if answer.code != HTTPStatus.TOO_MANY_REQUESTS:
        return PingError(why, is_temporary=answer.code >= 500)
    seconds = answer.headers.get("Retry-After", "").strip()
    pause = float(seconds) if seconds.isdecimal() else USUAL_PAUSE
    return PingError(why, is_temporary=True, pause=min(pause, LONGEST_PAUSE))


def _request(url: str, run: Run) -> Request:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise CronError("its URL must start with https:// or http://")
    # A run's id is unique only within its store or process, and `rid` must be a UUID.
    rid = uuid5(NAMESPACE_URL, ascii((run.job, run.id, run.scheduled_at.timestamp())))
    credentials, _, host = parts.netloc.rpartition("@")
    target = parts._replace(
        netloc=host,
        path=quote(parts.path.rstrip("/") + _endpoint(run), punctuation) or "/",
        query=quote(f"{parts.query}&rid={rid}".removeprefix("&"), punctuation),
        fragment="",
    )
    headers = {"Content-Type": "text/plain; charset=utf-8", "User-Agent": "ontick"}
    request = Request(target.geturl(), _body(run), headers)
    if credentials:
        user, _, password = credentials.partition(":")
        pair = unquote_to_bytes(f"{user}:{password}")
        request.add_unredirected_header("Authorization", f"Basic {b64encode(pair).decode()}")
    return request


def _endpoint(run: Run) -> str:
    """The protocol has only two endings. A cancelled tick has not done its work, so it is no success."""
    if run.outcome is None:
        return "/start"
    if run.outcome is Outcome.succeeded:
        return ""
    return "/fail"


def _body(run: Run) -> bytes:
    """The end of a finished run's output, and why it did not succeed."""
    if run.outcome is None:
        return b""
    parts = [run.output]
    if run.error is not None:
        parts.append(run.traceback or summarise(run.error))
    elif run.outcome is not Outcome.succeeded:
        parts.append(f"The run was {run.outcome}.")
    text = mask("\n\n".join(part.rstrip() for part in parts if part))
    end = text.encode(errors="replace")[-LONGEST_BODY:]
    return end.decode(errors="ignore").encode()  # The cut may have split a character.


class _PostAgain(HTTPRedirectHandler):
    """Follows a redirect with the same POST. urllib would refuse, or send a GET with no body."""

    def redirect_request(
        self, req: Request, fp: Any, code: int, msg: str, headers: Any, newurl: str
    ) -> Request:
        old, new = urlsplit(req.full_url), urlsplit(newurl)
        if new.scheme not in ("https", old.scheme):
            fp.close()
            raise CronError(f"the server redirects from {old.scheme} to {new.scheme}")
        request = Request(newurl, req.data, req.headers)
        credentials = req.get_header("Authorization")
        if credentials and new.netloc == old.netloc:
            request.add_unredirected_header("Authorization", credentials)
        return request


@cache
def _opener() -> OpenerDirector:
    """It is shared, as loading the certificates costs far more than a ping."""
    return build_opener(HTTPSHandler(context=ssl.create_default_context()), _PostAgain)
