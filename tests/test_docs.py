"""The docs' relative links lead somewhere, and their list of settings is the code's."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from taskyard_common.service.setting_names import NAMES
from taskyard_gateway.settings import Settings as GatewaySettings
from taskyard_scheduler.settings import Settings as SchedulerSettings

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
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    relative = [(page, link) for page in pages for link in links(page) if not link.scheme]
    assert relative
    broken = [
        f"{page.relative_to(ROOT)}: {link.geturl()}"
        for page, link in relative
        if not leads_somewhere(page, link)
    ]
    assert not broken, "\n".join(broken)


def test_the_documented_settings_are_those_that_services_accept():
    page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| ([^|]*)", page, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) <= set(NAMES) <= set(re.findall(r"`(\w+)`", page))
    assert {*GatewaySettings.model_fields, *SchedulerSettings.model_fields} <= set(NAMES)
