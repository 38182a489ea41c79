"""The docs' links lead somewhere, the index reaches every page, and the generated pages are current."""

import re
import runpy
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = (child for token in parse(page) for child in token.children or [])
    targets = (each.attrGet("href") or each.attrGet("src") for each in inline)
    return [urlsplit(target) for target in targets if target]


def anchors(page):
    """As GitHub makes them: lower case, without punctuation, and with a hyphen for each space."""
    tokens = parse(page)
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or unquote(link.fragment) in anchors(target))


def test_relative_links_lead_somewhere():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
    relative = [(page, link) for page in pages for link in links(page) if not link.scheme]
    assert relative
    broken = [
        f"{page.relative_to(ROOT)}: {link.geturl()}"
        for page, link in relative
        if not leads_somewhere(page, link)
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / link.path).resolve() for link in links(index)}
    assert set(index.parent.rglob("*.md")) - listed == {index}


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is stale: run make docs"
