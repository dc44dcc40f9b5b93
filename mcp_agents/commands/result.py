"""`mcp-agents result JOB`: a finished job's answer on stdout, and what goes with it on stderr."""

import argparse
import sys

import trio

from mcp_agents.children import printable
from mcp_agents.commands import terminal
from mcp_agents.commands.usage import Parser
from mcp_agents.errors import ToolError
from mcp_agents.mcp.tool import summarize

FACTS = ("threadId", "changedFiles", "worktree", "warnings", "code", "partial")


async def _show(options: argparse.Namespace) -> None:
    found = await terminal.find(options.stores, options.job)
    if not found.stored:
        terminal.fail(f"{found.label} is a blocking call, whose answer goes only to its caller")
    store, record = found.stored
    if record.state == "completed":
        try:
            record = await store.load(record.id) or terminal.fail(f"{found.label} has expired")
        except ToolError as error:
            terminal.fail(error.message)
    if not record.terminal:
        terminal.fail(f"{found.label} is {record.state}; see mcp-agents watch {found.label}")
    if sys.stdout.isatty() and record.result:
        print(printable(record.result).removesuffix("\n"), flush=True)
    else:
        sys.stdout.buffer.write(record.result.encode())
        sys.stdout.buffer.flush()
    facts = record.facts | (record.error or {})
    if shown := {name: facts[name] for name in FACTS if facts.get(name)}:
        terminal.note(summarize(shown))
    if record.error:
        terminal.fail(f"{found.label} {record.state}: {record.error['message']}")


def main(arguments: list[str]) -> int:
    about = "Print a finished job's answer. Into a pipe or a file it goes byte for byte."
    parser = Parser("result", about)
    parser.add_argument("job", metavar="JOB", help=terminal.JOB_HELP)
    trio.run(_show, terminal.parse(parser, arguments))
    return 0
