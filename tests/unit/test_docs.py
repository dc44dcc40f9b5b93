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


def anchors(page):
    """As GitHub makes them from the headings. A comment in a code block is no heading."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, link)
        for page in (*PAGES, REPOSITORY / "CHANGELOG.md", REPOSITORY / "CONTRIBUTING.md")
        for link in re.findall(r"\]\(([^):]+)\)", page.read_text())
    ]
    assert any("#" in link for _, link in links)
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []
