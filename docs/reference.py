"""Prints the tool reference from the catalogs that the bridge serves. Run by `make catalog`."""

import json
from pathlib import Path

from mcp_agents.mcp.front import CATALOGS
from mcp_agents.mcp.generate import CATALOGUED
from mcp_agents.mcp.tool import ANNOTATIONS, expected

INTRODUCTION = """\
# Tool reference

Generated from the catalog by `make catalog`. Results are described on each provider's page and in
[jobs](jobs.md). The [browser](browser.md) provider has the tools of `chrome-devtools-mcp`.

After each name stands what its annotations tell the client: it *reads*, *consults* a model without
changing files, *manages* the bridge's own records, or *writes*. Required arguments are bold.
"""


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


def reference():
    lines = [INTRODUCTION.rstrip()]
    for provider in CATALOGUED:
        entries = Path(CATALOGS, f"{provider}.txt").read_text().splitlines()
        listing = next(entry for entry in entries if entry.split()[1] == "tools/list")
        lines.append(f"\n## `--provider {provider}`")
        for tool in json.loads(listing.split(" ", 2)[2])["tools"]:
            lines += tool_lines(tool)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
