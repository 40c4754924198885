"""One request of Healthchecks' pinging protocol."""

import ssl
from base64 import b64encode
from functools import cache
from string import punctuation
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import HTTPSHandler, OpenerDirector, Request, build_opener
from uuid import NAMESPACE_URL, uuid5

from ontick.errors import CronError, summarise
from ontick.masking import mask
from ontick.monitoring.variables import fill_in
from ontick.run import Run

TIMEOUT = 10.0
LONGEST_BODY = 10_000  # bytes; all that a self-hosted Healthchecks keeps


class PingError(Exception):
    """A ping did not arrive. The text never quotes its URL."""

    def __init__(self, why: str, *, may_pass: bool) -> None:
        super().__init__(why)
        self.may_pass = may_pass


def send(url: str, signal: str, run: Run) -> None:
    """`signal` is "/start", "/fail", or "" for a success."""
    try:
        _opener().open(_request(fill_in(url), signal, run), timeout=TIMEOUT).close()
    except HTTPError as error:
        error.close()
        raise PingError(f"the server answered {error.code}", may_pass=error.code >= 500) from None
    except OSError as error:
        cause = error.reason if isinstance(error, URLError) else error
        raise PingError(getattr(cause, "strerror", None) or mask(str(cause)), may_pass=True) from None
    except CronError as error:
        raise PingError(str(error), may_pass=False) from None
    except Exception as error:  # urllib's text for these quotes the URL
        why = f"its URL or the answer is malformed ({type(error).__name__})"
        raise PingError(why, may_pass=False) from None


def _request(url: str, signal: str, run: Run) -> Request:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise CronError("its URL must start with https:// or http://")
    # A run's id is unique only within its store or process, and `rid` must be a UUID.
    rid = uuid5(NAMESPACE_URL, ascii((run.job, run.id, run.scheduled_at.timestamp())))
    credentials, _, host = parts.netloc.rpartition("@")
    target = parts._replace(
        netloc=host,
        path=quote(parts.path.rstrip("/") + signal, punctuation) or "/",
        query=quote(f"{parts.query}&rid={rid}".removeprefix("&"), punctuation),
        fragment="",
    )
    headers = {"Content-Type": "text/plain; charset=utf-8", "User-Agent": "ontick"}
    request = Request(target.geturl(), b"" if signal == "/start" else _body(run), headers)
    if credentials:
        pair = unquote_to_bytes(credentials if ":" in credentials else f"{credentials}:")
        request.add_unredirected_header("Authorization", f"Basic {b64encode(pair).decode()}")
    return request


def _body(run: Run) -> bytes:
    """The end of the run's output and error."""
    error = run.traceback or ("" if run.error is None else summarise(run.error))
    text = mask("\n\n".join(part.rstrip() for part in (run.output, error) if part))
    return text.encode(errors="replace")[-LONGEST_BODY:].decode(errors="ignore").encode()


@cache
def _opener() -> OpenerDirector:
    """Shared, as loading the certificates costs far more than a ping."""
    return build_opener(HTTPSHandler(context=ssl.create_default_context()))
