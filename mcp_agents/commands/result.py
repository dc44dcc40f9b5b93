"""`mcp-agents result JOB`: a finished job's answer on stdout, and what goes with it on stderr."""

import argparse

from mcp_agents.commands import display, terminal
from mcp_agents.commands.parser import Parser
from mcp_agents.jobs.requests import Look


async def _show(options: argparse.Namespace, jobs: terminal.Jobs) -> int:
    head, _ = await jobs.locate(options.job)
    job = await jobs.look(Look(job_id=head.id))
    if not job.terminal:
        label = display.label(job)
        display.fail(f"{label} is {job.state}; see mcp-agents wait {label}")
    display.print_answer(job.result, exact=True)
    return display.report(job)


def main(arguments: list[str]) -> int:
    about = "Print a finished job's answer. Into a pipe or a file it goes byte for byte."
    parser = Parser("result", about)
    parser.add_argument("job", metavar="JOB", help=terminal.JOB_HELP)
    return terminal.run(parser, arguments, _show)
