"""Every relative link in the docs leads somewhere, and nothing is left out of them."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import napari_scndb

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[i + 1].content for i, t in enumerate(parsed) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def dead_links(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        scheme, _, path, _, anchor = urlsplit(unquote(link))
        target = page.parent / path if path else page
        if not scheme and (not target.exists() or (anchor and anchor not in anchors(target))):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert not list(dead_links(page))


def test_the_check_sees_each_kind_of_dead_link(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](a.md#d) [3](b.md) ![4](c.png) `[5](e.md)`")
    assert list(dead_links(page)) == ["a.md#d", "b.md", "c.png"]


def test_the_reference_has_every_public_name():
    listed = re.findall(r"\.\. auto\w+:: (\w+)", (ROOT / "docs/reference.rst").read_text("utf-8"))
    assert sorted(listed) == napari_scndb.__all__


def test_every_picture_is_shown():
    text = " ".join(page.read_text("utf-8") for page in PAGES)
    assert not [file.name for file in ROOT.glob("docs/images/*") if f"/{file.name})" not in text]


def test_the_citation_and_the_changelog_have_this_version():
    assert f"\nversion: {napari_scndb.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {napari_scndb.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
