"""`mcp-agents --help`, and what the commands for people share: their parser and their output."""

import argparse
import re
import shutil
import textwrap
from typing import NoReturn

from mcp_agents import flags
from mcp_agents.settings import DEFAULT_EFFORT, DEFAULT_MODEL, Settings

COMMANDS = {
    "setup": "Register the bridge in Claude Code and Codex",
    "doctor": "Check the installation; spends no tokens",
    "ps": "List the turns and jobs of every bridge",
    "watch": "Follow what delegated agents are doing",
    "result": "Print a job's result",
    "cancel": "Stop a job",
    "http-auth-headers": "Print the HTTP daemon's request headers",
}
# Each line is a flag, its value, two spaces and its meaning. Defaults come from `Settings`.
GROUPS = {
    "Every provider": f"""\
--provider NAME  {", ".join(flags.PROVIDERS)}
--transport NAME  stdio, or http for a shared daemon
--timeout SECONDS  Limit on one turn (default: 7200; claude_code 900, browser 600, gemini 300)
--max-sandbox MODE  Refuse work that needs more than read-only or workspace-write
--max-depth N  Refuse work under this many delegated agents""",
    "HTTP daemon (codex, claude, gemini)": """\
--http-port N  Port on 127.0.0.1
--http-token-file PATH  Bearer token (default: http/bearer-token in the state directory)
--http-runtime-idle-timeout SECONDS  Stop an idle project's runtime; 0 for never""",
    "Codex (codex, codex-legacy)": f"""\
--model NAME  (default: {DEFAULT_MODEL}, or your own if Codex lacks it)
--model_reasoning_effort NAME  (default: {DEFAULT_EFFORT})
--allowed-models A,B  The only models that callers may choose
--sandbox_mode MODE  No effect: each call names its sandbox
--approval_policy NAME  untrusted, on-request or never
--goal TEXT  Standing objective for new threads
--codex-workspace-network BOOL  Network access under workspace-write
--codex_idle_timeout SECONDS  Stop a silent turn; 0 for never
--codex_cancel_grace SECONDS  How long a stopped turn may take to end
--codex_status_interval SECONDS  Pace of a job's status changes
--codex-state-root PATH  Threads and jobs (default: codex in the state directory)
--codex-session-retention-days N  Delete unused threads; 0 for never
--codex-mcp-servers A,B  Your MCP servers that threads may use
--codex-shared-home  Use your own Codex home, with its keyring login and its threads""",
    "Claude": """\
--claude-model NAME  Unless a call names one
--claude-effort NAME  Unless a call names one""",
    "Browser": """\
--browser_lease_command COMMAND  Acquires and releases a Chrome; required
--browser_command COMMAND  Starts chrome-devtools-mcp (default: a local install, or npx)
--browser_idle_timeout SECONDS  Release an unused lease; 0 for never
--browser_viewport WxH  Passed to the lease command
--browser_app_port N  Your app's port, passed to the lease command
--browser_log_file PATH  The log of chrome-devtools-mcp
--browser_allowed_url_pattern PATTERN  Limit where Chrome may go; repeatable""",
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


def _default(flag: str) -> str:
    value = getattr(Settings, flags.setting_of(flag))
    return f" (default: {str(value).lower()})" if value and flag not in flags.SWITCHES else ""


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
    for title, rows in GROUPS.items():
        show((f"\n{title}", "bold"))
        for name, meaning in (row.split("  ") for row in rows.splitlines()):
            _row(name, meaning + _default(name.split()[0]))
    show(("\nExamples\n", "bold"), EXAMPLES)
    return 0
