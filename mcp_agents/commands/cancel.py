"""`mcp-agents cancel JOB`: stop a job or a blocking turn, in whichever bridge it runs."""

import argparse

import trio

from mcp_agents.commands import terminal
from mcp_agents.commands.usage import Parser
from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, overview
from mcp_agents.jobs.record import TERMINAL

WAIT_MS = 3000


async def _cancel(options: argparse.Namespace) -> None:
    found = await terminal.find(options.stores, options.job)
    outcome = f"had already ended ({found.state})"
    if found.state not in TERMINAL:
        request = control.Request(overview.CANCEL, {"jobId": found.job.id, "wait_ms": WAIT_MS})
        try:
            reply = await control.ask(found.address, request)
        except control.Unreachable:
            outcome = "ended with its bridge"
        except ToolError as error:
            terminal.fail(error.message)
        else:
            outcome = terminal.fail(reply.text) if reply.is_error else reply.text
    print(found.label, outcome)


def main(arguments: list[str]) -> int:
    about = "Stop a job or a blocking turn, and its commands. Files it has changed stay changed."
    parser = Parser("cancel", about)
    parser.add_argument("job", metavar="JOB", help=terminal.JOB_HELP)
    trio.run(_cancel, terminal.parse(parser, arguments))
    return 0
