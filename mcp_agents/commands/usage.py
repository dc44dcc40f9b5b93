"""`mcp-agents --help`, and what the commands for people share: their parser and their output."""

import argparse
import re
import shutil
import textwrap
from typing import NoReturn

from mcp_agents import flags

COMMANDS = {
    "setup": "Register the bridge in Claude Code and Codex",
    "doctor": "Check the installation; spends no tokens",
    "ps": "List the turns and jobs of every bridge",
    "watch": "Follow what delegated agents are doing",
    "result": "Print a job's result",
    "cancel": "Stop a job",
    "http-auth-headers": "Print the HTTP daemon's request headers",
}
EXAMPLES = """\
  mcp-agents setup && mcp-agents doctor
  mcp-agents --provider codex --max-sandbox workspace-write
  mcp-agents --provider claude --transport http --http-port 8766

The state directory is ${XDG_STATE_HOME:-~/.local/state}/mcp-agents."""
INDENT = 34


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, about: str = "") -> None:
        about = about or COMMANDS[command]
        super().__init__(f"mcp-agents {command}", description=about, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise flags.UsageError(message)

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        options, strays = self.parse_known_args(arguments)
        if strays:
            raise flags.unknown(strays[0], re.findall(r"--[\w-]+", self.format_usage()))
        return options


def show(*parts: str | tuple[str, str]) -> None:
    """One line of plain or (text, style) parts. No text can address the terminal."""
    from rich.console import Console
    from rich.text import Text

    from mcp_agents.children import printable

    line = Text()
    for text, style in ((part, "") if isinstance(part, str) else part for part in parts):
        line.append(printable(text).encode(errors="replace").decode(), style)
    Console().print(line, soft_wrap=True)


def _row(name: str, meaning: str) -> None:
    width = min(max(shutil.get_terminal_size().columns, 60), 100)
    lines = textwrap.wrap(meaning, width - INDENT, break_on_hyphens=False)
    name = f"  {name}  ".ljust(INDENT)
    show(name + lines.pop(0) if len(name) == INDENT else name.rstrip())
    for line in lines:
        show(" " * INDENT + line)


def main(arguments: list[str]) -> int:
    show("An MCP bridge through which Claude Code and Codex delegate work to each other.\n")
    show(("Usage\n", "bold"), "  mcp-agents [FLAGS]\n  mcp-agents COMMAND [--help]")
    show("  mcp-agents --help | --version")
    show(("\nCommands", "bold"))
    for command, meaning in COMMANDS.items():
        _row(command, meaning)
    for group in flags.GROUPS:
        show((f"\n{group.title}", "bold"))
        for flag in group.flags:
            default = f" (default: {flag.default})" if flag.default else ""
            _row(f"{flag.name} {flag.value}".strip(), flag.meaning + default)
    show(("\nExamples\n", "bold"), EXAMPLES)
    return 0
