"""What a runtime tells its user's terminal. Unlike a status, it may hold commands and paths."""

import os
from pathlib import Path

import msgspec

from mcp_agents.jobs.engine import Engine
from mcp_agents.jobs.job import Job
from mcp_agents.tools import Reply
from supervisors import Node, snapshot

REQUEST = "overview"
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
    waiting_for_input: bool
    message: str
    command: str
    commentary: str  # its end


class Overview(msgspec.Struct, rename="camel"):
    pid: int
    provider: str
    project: str
    jobs: list[Activity]  # those still running
    tree: Node


def _activity(job: Job) -> Activity:
    record = job.snapshot()
    return Activity(
        id=job.id,
        tool=record.tool,
        state="canceling" if record.terminal else record.state,
        background=job.background,
        detached=record.detached,
        thread_id=record.thread_id,
        cwd=record.cwd,
        sandbox=record.sandbox,
        elapsed_seconds=round(record.elapsed, 1),
        last_activity_seconds=round(record.quiet, 1),
        waiting_for_input=bool(job.interactions),
        message=job.latest,
        command=job.command[:TAIL],
        commentary=record.commentary[-TAIL:],
    )


def describe(provider: str, project: Path, jobs: Engine) -> Reply:
    activities = [_activity(job) for job in jobs.working()]
    overview = Overview(os.getpid(), provider, str(project), activities, snapshot())
    return Reply("", msgspec.to_builtins(overview))
