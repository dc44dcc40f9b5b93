"""`mcp-agents --help`."""

import shutil
import textwrap

from mcp_agents import flags
from mcp_agents.commands import COMMANDS
from mcp_agents.commands.output import show

EXAMPLES = """\
  mcp-agents setup && mcp-agents doctor
  mcp-agents run codex --sandbox workspace-write "Fix the failing test"
  mcp-agents --provider codex --max-sandbox read-only
  mcp-agents --provider claude --transport http --http-port 8766

The state directory is ${XDG_STATE_HOME:-~/.local/state}/mcp-agents."""
INDENT = 34


def _row(name: str, meaning: str) -> None:
    width = min(max(shutil.get_terminal_size().columns, 60), 100)
    lines = textwrap.wrap(meaning, width - INDENT, break_on_hyphens=False)
    name = f"  {name}  ".ljust(INDENT)
    if len(name) == INDENT:
        show(name + lines.pop(0))
    else:  # A long name has a line to itself.
        show(name.rstrip())
    for line in lines:
        show(" " * INDENT + line)


def main(arguments: list[str]) -> int:
    show("An MCP bridge through which Claude Code and Codex delegate work to each other.\n")
    show(("Usage\n", "bold"), "  mcp-agents [FLAGS]\n  mcp-agents COMMAND [--help]")
    show("  mcp-agents --help | --version")
    show(("\nCommands", "bold"))
    for command, (_, meaning) in COMMANDS.items():
        _row(command, meaning)
    for group in flags.GROUPS:
        show((f"\n{group.title}", "bold"))
        for flag in group.flags:
            default = f" (default: {flag.default})" if flag.default else ""
            _row(f"{flag.name} {flag.value}".strip(), flag.meaning + default)
    show(("\nExamples\n", "bold"), EXAMPLES)
    return 0
