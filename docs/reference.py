"""Writes the manual's reference tables from the code's own. Run by `make catalog`."""

import json
import re
from pathlib import Path

from mcp_agents import flags
from mcp_agents.mcp.front import CATALOGS
from mcp_agents.mcp.generate import CATALOGUED
from mcp_agents.mcp.tool import ANNOTATIONS, expected
from mcp_agents.settings import Settings

DOCS = Path(__file__).parent
INTRODUCTION = """\
# Tool reference

Generated from the catalog by `make catalog`. Results are described on each provider's page and in
[jobs](jobs.md). The [browser](browser.md) provider has the tools of `chrome-devtools-mcp`.

After each name stands what its annotations tell the client: it *reads*, *consults* a model without
changing files, *manages* the bridge's own records, or *writes*. Required arguments are bold.
"""
GENERATED_PART = re.compile(r"(?<=<!-- make catalog -->\n).*(?=<!-- end -->)", re.DOTALL)


def tool_lines(tool):
    effect = next(name for name, hints in ANNOTATIONS.items() if hints == tool["annotations"])
    yield f"\n### `{tool['name']}` ({effect})\n\n{tool['description']}"
    schema = tool["inputSchema"]
    if schema["properties"]:
        yield "\n| Argument | Value | Notes |\n|---|---|---|"
    for name, value in schema["properties"].items():
        shown = f"**`{name}`**" if name in schema.get("required", ()) else f"`{name}`"
        default = f"; default `{json.dumps(value['default'])}`" if "default" in value else ""
        yield f"| {shown} | {expected(value)}{default} | {value.get('description', '')} |"


def tools_page():
    lines = [INTRODUCTION.rstrip()]
    for provider in CATALOGUED:
        entries = Path(CATALOGS, f"{provider}.txt").read_text().splitlines()
        listing = next(entry for entry in entries if entry.split()[1] == "tools/list")
        lines.append(f"\n## `--provider {provider}`")
        for tool in json.loads(listing.split(" ", 2)[2])["tools"]:
            lines += tool_lines(tool)
    return "\n".join(lines) + "\n"


def flag_lines():
    for group in flags.GROUPS:
        yield f"\n## {group.title}\n\n| Flag | Default | Meaning |\n|---|---|---|"
        for flag in group.flags:
            meaning = re.sub(r"--[\w-]+", r"`\g<0>`", flag.meaning)
            variable = f". Variable: `{flag.variable}`" if flag.variable else ""
            yield f"| `{flag.name}` {flag.value} | {flag.default} | {meaning}{variable} |"
    yield "\n## Codex's further limits\n"
    yield "These variables take whole milliseconds. A bad value gives a warning and the default.\n"
    yield "| Variable | Default | Meaning |\n|---|---|---|"
    for variable, (setting, meaning) in flags.MILLISECOND_VARIABLES.items():
        seconds = getattr(Settings, setting)
        yield f"| `{variable}` | {'' if seconds is None else seconds * 1000} | {meaning} |"


def flags_page():
    tables = "\n".join(flag_lines()) + "\n\n"
    return GENERATED_PART.sub(lambda found: tables, (DOCS / "flags.md").read_text())


PAGES = {DOCS / "tools.md": tools_page, DOCS / "flags.md": flags_page}

if __name__ == "__main__":
    for path, make in PAGES.items():
        path.write_text(make())
