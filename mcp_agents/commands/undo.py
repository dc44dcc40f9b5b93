"""`mcp-agents undo JOB [PATH...]`: take one job's changes back."""

import argparse

from mcp_agents.commands import changing, terminal
from mcp_agents.commands.diff import add_job_and_paths, from_the_top
from mcp_agents.commands.parser import Parser
from mcp_agents.jobs.changes import start_undo


async def _undo(options: argparse.Namespace, jobs: terminal.Jobs) -> int:
    target, store = await jobs.locate(options.job)
    paths = await from_the_top(target, options.paths)
    async with changing.open_runtime_of(store, options) as runtime:
        return await changing.see_through(await start_undo(runtime, "undo", target, paths))


def main(arguments: list[str]) -> int:
    about = (
        "Take back what one job changed, and keep what was edited since. On a clash nothing "
        "changes. An undo is a job too, and can be undone."
    )
    parser = Parser("undo", about)
    add_job_and_paths(parser)
    return terminal.run(parser, arguments, _undo)
