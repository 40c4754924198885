"""What the docs' examples cannot show: that the reference is complete, and that links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest

import ontick

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = " ".join((ROOT / "docs" / "api.md").read_text().split())


def written(name, function):
    """A signature as the reference writes it."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


@pytest.mark.parametrize("name", ontick.__all__)
def test_the_reference_has_every_public_name(name):
    assert re.search(rf"\b{name}[(:`]", REFERENCE)


@pytest.mark.parametrize(
    "name", ["CronTime", "CronJob", "Scheduler", "ShellCommand", "SqlCommand", "CeleryTask"]
)
def test_the_reference_has_the_true_signatures(name):
    cls = getattr(ontick, name)
    methods = [(method, value) for method, value in inspect.getmembers(cls, callable) if method[0] != "_"]
    signatures = [written(name, cls), *(written(f".{method}", value) for method, value in methods)]
    assert [signature for signature in signatures if signature not in REFERENCE] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("name", ["CronTime", "CronJob", "Scheduler", "Run"])
def test_the_reference_has_every_property(name):
    properties = inspect.getmembers(getattr(ontick, name), inspect.isdatadescriptor)
    assert [each for each, _ in properties if each[0] != "_" and f" .{each} " not in REFERENCE] == []
