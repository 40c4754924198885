"""The templates, with the functions and filters that they can use."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from ontick.dashboard import masked, wording
from ontick.dashboard.links import link
from ontick.words import plural

_TEMPLATES = Environment(
    loader=PackageLoader("ontick.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(link=link, OUTCOMES=wording.OUTCOMES)
_TEMPLATES.filters.update(
    lasting=wording.lasting,
    until=wording.until,
    plural=plural,
    thousands="{:,}".format,
    moment=wording.moment,
    relative=wording.relative,
    status=wording.status,
    explanation=wording.explanation,
    arguments=wording.arguments,
    option=wording.option,
    sentence=wording.sentence,
    error=masked.error,
    masked_text=masked.text,
    masked_json=masked.shown,
)


def render(template: str, status: int, /, **values: Any) -> Response:
    text = _TEMPLATES.get_template(template).render(**values)
    return HTMLResponse(text.encode(errors="replace"), status)
