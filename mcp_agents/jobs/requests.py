"""What can be asked of the runtime that owns a job, by its own calls or by another process."""

import os
from pathlib import Path
from typing import Literal

import trio
from msgspec import Struct
from msgspec.structs import replace

from mcp_agents.agents.api import Driver, TurnNotActive
from mcp_agents.agents.events import Answers, Decision
from mcp_agents.errors import ToolError
from mcp_agents.jobs.engine import Engine
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.record import Record
from mcp_agents.jsonl import Json
from supervisors import Node, snapshot

COMMENTARY_TAIL = 4000


class OnJob(Struct, tag=True, kw_only=True):
    job_id: str
    seconds: float = 0  # The owner may take this long, in all, to see what is waited for.


class Look(OnJob, kw_only=True):
    """Waiting always ends with the job."""

    until: Literal["ended", "asking", "cursor", "phase"] = "ended"
    cursor: int = 0
    phase: str = ""  # Waiting for another phase also ends when the job asks something.
    with_commentary: bool = False


class Cancel(OnJob, kw_only=True):
    why: str = "the turn was canceled"


class Steer(OnJob, kw_only=True):
    text: str


class Resolve(OnJob, kw_only=True):
    request_id: str
    reply: Decision | Answers


class Survey(Struct, tag=True):
    seconds: float = 0


JobRequest = Look | Cancel | Steer | Resolve


class Overview(Struct):
    """What a runtime tells its user's terminal. Unlike a status, it has commands and paths."""

    pid: int
    provider: str
    project: str
    state_dir: str
    jobs: list[Record]  # These still work. Each has only the end of its commentary.
    tree: Node


class Response(Struct):
    record: Record | None = None  # It is None for a job that is only in the store by now.
    turn_id: str | None = None  # A steered turn may have one.
    overview: Overview | None = None
    error: Json | None = None


async def respond(engine: Engine, request: JobRequest) -> Response:
    if not (job := engine.get(request.job_id)):
        return Response()
    turn_id = None
    match request:
        case Look():
            with trio.move_on_after(request.seconds):
                await job.wait_until(lambda record: _has_come(request, record))
        case Cancel():
            job.cancel(request.why)
            if request.seconds:
                with trio.move_on_after(request.seconds):
                    await job.wait_ended()
        case Steer():
            turn_id = await _steer(engine, job, request.text)
        case Resolve():
            if not (pending := job.pending.get(request.request_id)):
                raise interaction_not_found(engine.driver.name, request.request_id)
            pending.resolve(request.reply)
    record = job.snapshot()
    if not (record.terminal or (isinstance(request, Look) and request.with_commentary)):
        record = replace(record, commentary="")
    return Response(record, turn_id)


def _has_come(look: Look, record: Record) -> bool:
    if look.until == "cursor":
        return record.cursor != look.cursor
    if look.until == "phase" and record.phase != look.phase:
        return True
    return look.until != "ended" and record.is_asking


async def _steer(engine: Engine, job: Job, text: str) -> str | None:
    record = await job.wait_until(lambda record: record.accepted)
    try:
        if job.steer and not job.stop_reason:
            return await job.steer(text)
    except TurnNotActive:
        pass
    raise not_active(engine.driver, record.thread_id)


def not_active(driver: Driver, thread_id: str | None) -> ToolError:
    message = f"no turn that can be steered is running on that thread; use {driver.name}-reply"
    return ToolError(driver.code("turn_not_active"), message, threadId=thread_id)


def interaction_not_found(name: str, request_id: str) -> ToolError:
    message = f"it has expired or been settled; see {name}-interactions"
    return ToolError("interaction_not_found", message, interactionId=request_id[:100])


def survey(engine: Engine, project: Path) -> Response:
    def brief(record: Record) -> Record:
        live = {"phase": record.phase, "requests": record.requests}
        tail, command = record.commentary[-COMMENTARY_TAIL:], record.command[:COMMENTARY_TAIL]
        state = "canceling" if record.terminal else record.state
        return replace(record.head(), **live, commentary=tail, command=command, state=state)

    jobs = [brief(job.snapshot()) for job in engine.working()]
    places = str(project), str(engine.store.path.parent)
    overview = Overview(os.getpid(), engine.settings.provider, *places, jobs, snapshot())
    return Response(overview=overview)
