"""`mcp-agents --help`, and what the commands for people share: their parser and their output."""

import argparse
import re
import shutil
import textwrap
from typing import Any, NoReturn

from mcp_agents import flags
from mcp_agents.commands import COMMANDS

EXAMPLES = """\
  mcp-agents setup && mcp-agents doctor
  mcp-agents run codex --sandbox workspace-write "Fix the failing test"
  mcp-agents --provider codex --max-sandbox read-only
  mcp-agents --provider claude --transport http --http-port 8766

The state directory is ${XDG_STATE_HOME:-~/.local/state}/mcp-agents."""
INDENT = 34


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, about: str = "") -> None:
        about = about or COMMANDS[command][1]
        super().__init__(f"mcp-agents {command}", description=about, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise flags.UsageError(message)

    def parse(self, arguments: list[str]) -> argparse.Namespace:
        options, strays = self.parse_known_args(arguments)
        if strays:
            raise flags.unknown(strays[0], re.findall(r"--[\w-]+", self.format_usage()))
        return options

    def parse_with_flags(self, arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
        """Also takes the bridge's own flags, and returns those that were given as words."""
        own = re.findall(r"--[\w-]+", self.format_usage())
        for name, flag in flags.FLAGS.items():
            if name not in (*own, "--provider", "--transport"):
                how: dict[str, Any] = {"action": "append"}
                if not flag.value:
                    how = {"action": "append_const", "const": "true"}
                self.add_argument(name, dest=name, default=[], help=argparse.SUPPRESS, **how)
        options, strays = self.parse_known_intermixed_args(arguments)
        if strays:
            raise flags.unknown(strays[0], [*own, *flags.FLAGS])
        given = ((name, getattr(options, name, ())) for name in flags.FLAGS)
        return options, [f"{name}={value}" for name, values in given for value in values]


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
    for command, (_, meaning) in COMMANDS.items():
        _row(command, meaning)
    for group in flags.GROUPS:
        show((f"\n{group.title}", "bold"))
        for flag in group.flags:
            default = f" (default: {flag.default})" if flag.default else ""
            _row(f"{flag.name} {flag.value}".strip(), flag.meaning + default)
    show(("\nExamples\n", "bold"), EXAMPLES)
    return 0
