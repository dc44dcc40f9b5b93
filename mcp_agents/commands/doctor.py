"""`mcp-agents doctor`: say what would stop a call, and how to mend it. No model is asked."""

import shutil
import sys
import textwrap
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
import trio

from mcp_agents.commands import checks, codex_daemon, display, entry_checks, turn_checks
from mcp_agents.commands.clients import CLIENTS, SCOPES, optional_entries
from mcp_agents.commands.findings import Finding
from mcp_agents.commands.output import quieten_the_bridge, show
from mcp_agents.commands.parser import Parser

STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}
STATUS_WIDTH = 5
MARGIN = 26  # The details begin in this column.


async def _examine() -> list[Finding]:
    optional = dict.fromkeys(client for scope in SCOPES for client in optional_entries(scope))
    groups = [checks.codex(), checks.claude()]
    groups += map(turn_checks.turns, dict.fromkeys(client.provider for client in optional))
    groups.append(checks.private_state())
    groups += [entry_checks.entries(client) for client in (*CLIENTS.values(), *optional)]
    groups.append(codex_daemon.check())
    found: list[list[Finding]] = [[] for _ in groups]

    async def collect(group: AsyncIterator[Finding], into: list[Finding]) -> None:
        into += [finding async for finding in group]

    async with trio.open_nursery() as nursery:
        for group, into in zip(groups, found, strict=True):
            nursery.start_soon(collect, group, into)
    return [finding for group in found for finding in group]


def _wrapped(text: str) -> str:
    if not sys.stdout.isatty() or text.startswith("mcp-agents "):  # A command is for copying.
        return text
    text = text.replace(f" {Path.home()}/", " ~/")
    width = max(shutil.get_terminal_size().columns - MARGIN, 30)
    lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return f"\n{' ' * MARGIN}".join(lines)


def _show(finding: Finding) -> None:
    status = finding.status.ljust(STATUS_WIDTH), STYLES[finding.status]
    show(status, f"{finding.check} ".ljust(MARGIN - STATUS_WIDTH), _wrapped(finding.detail))
    if finding.fix:
        show(("fix: ".rjust(MARGIN), "bold"), _wrapped(finding.fix))


def main(arguments: list[str]) -> int:
    parser = Parser("doctor")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    options = parser.parse(arguments)
    quieten_the_bridge()
    findings = trio.run(_examine)
    failures = sum(finding.status == "fail" for finding in findings)
    if options.json:
        display.print_json({"ok": not failures, "checks": msgspec.to_builtins(findings)})
    else:
        for finding in findings:
            _show(finding)
        tally = f"{failures} of {len(findings)} checks" if failures else "No check"
        show(f"\n{tally} failed.")
    return 1 if failures else 0
