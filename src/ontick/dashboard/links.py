"""The addresses of the dashboard's pages."""

from urllib.parse import urlencode

from starlette.responses import RedirectResponse, Response


def link(page: str, /, **parameters: object) -> str:
    """A relative address. All pages are in one directory, so it holds under any prefix and any proxy."""
    query = urlencode({key: value for key, value in parameters.items() if value not in (None, "")})
    page = page or "./"
    if query:
        return f"{page}?{query}"
    return page


def redirect(page: str, /, **parameters: object) -> Response:
    return RedirectResponse(link(page, **parameters), 303)
