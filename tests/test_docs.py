"""What the docs' examples cannot show: that the reference is complete, and that links lead somewhere."""

import inspect
import re
import tomllib
from pathlib import Path

import pytest

import ontick

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))


def documented(page):
    """The names whose docstrings the site puts on a page."""
    return re.findall(r"^::: (.*)", page.read_text("utf-8"), re.MULTILINE)


@pytest.mark.parametrize("name", ontick.__all__)
def test_the_reference_has_every_public_name(name):
    assert f"ontick.{name}" in documented(ROOT / "docs" / "api.md")


@pytest.mark.parametrize("name", ["CronTime", "CronJob", "Scheduler", "Run"])
def test_every_member_and_parameter_is_explained(name):
    cls = getattr(ontick, name)
    members = {key: getattr(cls, key) for key in vars(cls) if not key.startswith("_")}
    unexplained = []
    for key, member in {name: cls, **members}.items():
        docstring = inspect.getdoc(member)
        if not docstring:
            unexplained.append(key)
        elif callable(member):
            parameters = inspect.signature(member).parameters.keys() - {"self"}
            unexplained += [f"{key}({each})" for each in parameters if f"{each}: " not in docstring]
    assert unexplained == []


def test_the_site_and_the_readme_list_every_page():
    navigation = str(tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"])
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in MANUAL if f"'{page.name}'" not in navigation] == []
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in readme] == ["index.md"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {*slugs, *documented(page)}


@pytest.mark.parametrize("page", [ROOT / "README.md", *MANUAL], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
