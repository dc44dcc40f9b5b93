"""The manual keeps up with the code."""

import re

from docs import reference
from tests.support.world import REPOSITORY

PAGES = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]


def test_the_references_of_tools_and_flags_are_current():
    stale = [path.name for path, make in reference.PAGES.items() if path.read_text() != make()]
    assert stale == [], "run `make catalog`"
    assert "`--max-depth` N | 2 |" in reference.flags_page()


def test_every_error_code_is_described():
    source = "".join(path.read_text() for path in (REPOSITORY / "mcp_agents").rglob("*.py"))
    manual = "".join(page.read_text() for page in PAGES)
    codes = set(re.findall(r'(?:ToolError|\.code)\(\s*f?"(?:\{[\w.]+\})?(\w+)"', source))
    assert len(codes) > 40
    assert [code for code in codes if f"{code}`" not in manual] == []


def test_every_link_leads_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^):#]+)[#)]", page.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
