"""`mcp-agents wait JOB...`: wait for jobs to end, and print their answers."""

import argparse

from mcp_agents.commands import display, terminal
from mcp_agents.commands.parser import Parser
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.requests import Look
lazy from mcp_agents.mcp import views

ROUND_SECONDS = 60  # A frozen owner is noticed at the end of a round.


async def _ended(jobs: terminal.Jobs, job_id: str) -> Record:
    while not (job := await jobs.look(Look(job_id=job_id, seconds=ROUND_SECONDS))).terminal:
        pass
    return job


async def _wait(options: argparse.Namespace, jobs: terminal.Jobs) -> int:
    job_ids = dict.fromkeys([(await jobs.locate(given))[0].id for given in options.jobs])
    ended = []
    for job_id in job_ids:
        ended.append(job := await _ended(jobs, job_id))
        if not options.json:
            display.print_answer(job.result)
            display.report(job)
    if options.json:
        display.print_json({"jobs": list(map(views.whole, ended))})
    return 1 if any(job.error for job in ended) else 0


def main(arguments: list[str]) -> int:
    about = (
        "Wait for jobs, and print their answers in the order given. The exit status is 0 only if "
        "all were completed. Ctrl-C stops no job."
    )
    parser = Parser("wait", about)
    parser.add_argument("jobs", nargs="+", metavar="JOB", help=terminal.JOB_HELP)
    parser.add_argument("--json", action="store_true", help="print every field, as JSON")
    return terminal.run(parser, arguments, _wait)
