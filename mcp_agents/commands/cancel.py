"""`mcp-agents cancel JOB`: stop a turn, in whichever bridge it runs."""

import argparse

from mcp_agents.commands import display, terminal
from mcp_agents.commands.parser import Parser
from mcp_agents.jobs.requests import Cancel

WAIT_SECONDS = 3


async def _cancel(options: argparse.Namespace, jobs: terminal.Jobs) -> None:
    job, _ = await jobs.locate(options.job)
    if job.terminal:
        print(display.label(job), f"had already ended ({job.state})")
    else:
        request = Cancel(job_id=job.id, why=terminal.CANCEL_REASON, seconds=WAIT_SECONDS)
        job, _ = await jobs.send(request)
        print(display.label(job), job.state)


def main(arguments: list[str]) -> int:
    about = "Stop a job or a blocking turn, and its commands. Files it has changed stay changed."
    parser = Parser("cancel", about)
    parser.add_argument("job", metavar="JOB", help=terminal.JOB_HELP)
    return terminal.run(parser, arguments, _cancel)
