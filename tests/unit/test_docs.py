"""The manual keeps up with the code."""

import re

from docs.reference import reference
from mcp_agents.flags import FLAGS, MILLISECOND_VARIABLES
from tests.support.world import REPOSITORY

PAGES = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]


def test_the_tool_reference_is_current():
    assert (REPOSITORY / "docs/tools.md").read_text() == reference(), "run `make catalog`"


def test_every_flag_and_variable_is_described():
    page = (REPOSITORY / "docs/flags.md").read_text()
    assert [name for name in (*FLAGS, *MILLISECOND_VARIABLES) if f"`{name}`" not in page] == []


def test_every_error_code_is_described():
    source = "".join(path.read_text() for path in (REPOSITORY / "mcp_agents").rglob("*.py"))
    manual = "".join(page.read_text() for page in PAGES)
    codes = set(re.findall(r'ToolError\(\s*f?"(?:\{[\w.]+\})?(\w+)"', source))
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
