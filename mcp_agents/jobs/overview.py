"""What a runtime tells its user's terminal. Unlike a status, it may hold commands and paths."""

import os
from pathlib import Path

import msgspec
import trio

from mcp_agents.jobs.engine import Engine
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.record import Record
from mcp_agents.tools import Json, Reply
from supervisors import Node, snapshot

REQUEST, CANCEL = "overview", "terminal-cancel"
TAIL = 4000


class Activity(msgspec.Struct, rename="camel"):
    id: str
    tool: str
    state: str
    background: bool
    detached: bool
    thread_id: str | None
    cwd: str | None
    sandbox: str | None
    elapsed_seconds: float
    last_activity_seconds: float
    message: str
    commentary: str  # its end
    commentary_end: int  # how much has been said in all
    command: str = ""
    waiting_for_input: bool = False


class Overview(msgspec.Struct, rename="camel"):
    pid: int
    provider: str
    project: str
    jobs: list[Activity]  # those still running
    tree: Node


def of_record(record: Record) -> Activity:
    return Activity(
        id=record.id,
        tool=record.tool,
        state=record.state,
        background=True,
        detached=record.detached,
        thread_id=record.thread_id,
        cwd=record.cwd,
        sandbox=record.sandbox,
        elapsed_seconds=round(record.elapsed, 1),
        last_activity_seconds=round(record.quiet, 1),
        message=record.message,
        commentary=record.commentary[-TAIL:],
        commentary_end=record.commentary_end,
    )


def _activity(job: Job) -> Activity:
    record = job.snapshot()
    return msgspec.structs.replace(
        of_record(record),
        state="canceling" if record.terminal else record.state,
        background=job.background,
        waiting_for_input=bool(job.interactions),
        message=job.latest,
        command=job.command[:TAIL],
    )


def describe(provider: str, project: Path, jobs: Engine) -> Reply:
    activities = [_activity(job) for job in jobs.working()]
    overview = Overview(os.getpid(), provider, str(project), activities, snapshot())
    return Reply("", msgspec.to_builtins(overview))


async def cancel(jobs: Engine, arguments: Json) -> Reply:
    """Stop any turn, a blocking one too. The text is its state after at most `wait_ms`."""
    if not (job := jobs.get(arguments["jobId"])):
        return Reply("ended")
    job.cancel("the user canceled the turn from the terminal")
    with trio.move_on_after(arguments["wait_ms"] / 1000):
        await job.wait_ended()
    return Reply(job.record.state)
