"""`mcp-agents worktrees`: the worktrees of every project."""

import os
import time

from mcp_agents import workspace
from mcp_agents.commands import display
from mcp_agents.commands.parser import Parser
from mcp_agents.workspace.worktrees import Ledger, last_changed

HEADINGS = ("BRANCH", "AGE", "STATE", "CHECKOUT", "TASK")


def _state(ledger: Ledger) -> str:
    if not os.path.isdir(ledger.worktree.path):
        return "missing"
    return "applied" if ledger.was_applied else "open"


def _cells(ledger: Ledger) -> tuple[str, ...]:
    worktree, changed = ledger.worktree, last_changed(ledger.worktree)
    age = display.duration(max(time.time() - changed, 0)) if changed else ""
    task = display.one_line(ledger.title)
    return (
        display.one_line(worktree.branch),
        age,
        _state(ledger),
        display.place(worktree.origin),
        task,
    )


def _fields(ledger: Ledger) -> dict[str, str]:
    more = {"checkout": ledger.worktree.origin, "state": _state(ledger), "title": ledger.title}
    return ledger.worktree.describe() | more


def main(arguments: list[str]) -> int:
    parser = Parser("worktrees", "List the worktrees that delegated turns have made, oldest first.")
    parser.add_argument("--json", action="store_true", help="print every field, as JSON")
    options, ledgers = parser.parse(arguments), workspace.all_worktrees()
    if options.json:
        display.print_json(list(map(_fields, ledgers)))
    elif not ledgers:
        print("No worktrees.")
    else:
        rows = [HEADINGS, *map(_cells, ledgers)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
        display.print_answer("\n".join(lines))
    return 0
