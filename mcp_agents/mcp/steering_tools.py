"""The tools that look into running turns and speak to them, wherever in the project they run."""

import os
from typing import Annotated, Any

from msgspec import Meta

from mcp_agents.agents.events import Answers, Decision
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jobs import requests
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.record import Record, Request
from mcp_agents.jobs.requests import Look
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jsonl import Json
from mcp_agents.mcp import forms, views
from mcp_agents.mcp.tool import Arguments, Call, Reply, Text, Tool
from mcp_agents.turns.project import FULL_ACCESS

STEER_SECONDS = 120  # A turn that is still starting takes a message only once it runs.


class Steer(Arguments):
    threadId: Text
    prompt: str


class Peek(Arguments):
    cwd: Text | None = None
    threadId: Text | None = None
    requestId: Text | None = None


class InteractionFilter(Arguments):
    threadId: Text | None = None
    jobId: Text | None = None


class Answer(Arguments):
    questionId: Text
    answers: list[str]


class Resolution(Arguments):
    interactionId: Text
    decision: Annotated[Decision, Meta(description="For an approval")] | None = None
    answers: Annotated[list[Answer], Meta(description="For questions")] | None = None

    def __post_init__(self) -> None:
        if (self.decision is None) == (self.answers is None):
            raise ValueError("must have exactly one of decision and answers")
        if self.answers and len({each.questionId for each in self.answers}) < len(self.answers):
            raise ValueError("must not answer a questionId twice")


async def steer(runtime: Runtime, asked: Steer, call: Call) -> Reply:
    thread_id = asked.threadId
    runtime.project.check_depth(call.depth)
    if not asked.prompt.strip():
        raise InvalidArguments(("prompt", "must be non-blank text"))
    on_thread = [each for each in await runtime.jobs.running() if each.thread_id == thread_id]
    for record in sorted(on_thread, key=lambda each: each.created):
        runtime.project.check_sandbox(record.sandbox or "read-only")
        message = requests.Steer(job_id=record.id, text=asked.prompt, seconds=STEER_SECONDS)
        try:
            _, response = await runtime.jobs.send(message)
        except ToolError as error:
            if error.code == runtime.driver.code("turn_not_active"):
                continue  # A review that was asked of the thread may run beside its turn.
            raise
        if response.record:
            data = {"threadId": thread_id, "accepted": True, "turnId": response.turn_id}
            text = f"The running turn on thread {thread_id} took the message."
            return Reply(text, views.present(data))
    raise requests.not_active(runtime.driver, thread_id)


def _peek_row(job: Job, name: str) -> Json:
    record = job.snapshot()
    row: Json = {"tool": record.tool, "state": "canceling" if record.terminal else record.state}
    if not job.is_background:
        row["requestId"] = job.request_id
    row["jobId"] = job.id
    row |= {"threadId": record.thread_id} if record.thread_id else {"threadIdUnknown": True}
    # Only the tools that start a thread are told a folder. The others take their thread's.
    is_inferred = record.tool.removesuffix("-start").removesuffix("-thread") != name
    row |= {"cwd": record.cwd, "cwdInferred": is_inferred} if record.cwd else {"cwdUnknown": True}
    if record.sandbox:
        row["sandbox"] = record.sandbox
    return row | {"elapsedSeconds": int(record.elapsed), "lastActivitySeconds": int(record.quiet)}


async def peek(runtime: Runtime, asked: Peek, call: Call) -> Reply:
    root = runtime.project.root.path
    cwd = asked.cwd and os.path.realpath(root / asked.cwd.replace("\0", ""))

    def matches(row: Json) -> bool:
        return (
            cwd in (None, row.get("cwd", cwd))  # A turn that cannot be placed is never hidden.
            and asked.threadId in (None, row.get("threadId"))
            and asked.requestId in (None, row.get("requestId"))
        )

    working = runtime.engine.working()
    rows = list(filter(matches, (_peek_row(job, runtime.name) for job in working)))
    return views.listing(
        "turns",
        rows,
        "No matching turn runs in this bridge. That does not prove that the work has finished: "
        "it may run in another one.",
        count=len(rows),
        canceling=sum(row["state"] == "canceling" for row in rows),
        ambiguous=asked != Peek() and len(rows) > 1,
        abandonedTurnsProcessWide=sum(job.record.terminal for job in working),
    )


async def _waiting(runtime: Runtime, wanted: InteractionFilter) -> list[tuple[Record, Request]]:
    """A blocking call's requests belong to its own caller, and are left out."""
    found, prefix = [], (wanted.jobId or "").strip().lower()
    for head in await runtime.jobs.running():
        on_thread = wanted.threadId in (None, head.thread_id)
        if head.background and on_thread and head.id.startswith(prefix):
            record = await runtime.jobs.look(Look(job_id=head.id))
            found += [(record, request) for request in record.requests]
    return found


async def interactions(runtime: Runtime, asked: InteractionFilter, call: Call) -> Reply:
    rows = [
        forms.row(request) | {"threadId": record.thread_id, "jobId": record.id}
        for record, request in await _waiting(runtime, asked)
    ]
    return views.listing("interactions", rows, "Nothing waits for an answer.", count=len(rows))


async def settle(
    runtime: Runtime, record: Record, request: Request, reply: Decision | Answers
) -> bool:
    """Give a job the answer to its request, and say whether the job still ran."""
    if reply in ("accept", "acceptForSession") and request.interaction.leaves_sandbox:
        runtime.project.check_ceiling(FULL_ACCESS, "an accepted escalation")
    if reply not in ("decline", "cancel"):
        runtime.project.check_ceiling(record.sandbox or "read-only", "answering this job")
    resolution = requests.Resolve(job_id=record.id, request_id=request.id, reply=reply)
    return (await runtime.jobs.send(resolution))[1].record is not None


async def resolve(runtime: Runtime, asked: Resolution, call: Call) -> Reply:
    wanted = asked.interactionId
    reply = asked.decision or {each.questionId: each.answers for each in asked.answers or ()}
    for record, request in await _waiting(runtime, InteractionFilter()):
        if request.id == wanted and await settle(runtime, record, request, reply):
            return Reply(f"Resolved {wanted}.", {"interactionId": wanted, "resolved": True})
    raise requests.interaction_not_found(runtime.name, wanted)


def peek_tool(name: str) -> Tool[Peek]:
    about = "List the turns running in this bridge, blocking ones included."
    return Tool(f"{name}-peek", about, "reads", Peek, peek)


def steer_tool(name: str) -> Tool[Steer]:
    about = "Add a message to the turn that is running on a thread."
    return Tool(f"{name}-steer", about, "writes", Steer, steer)


def interaction_tools(name: str) -> list[Tool[Any]]:
    return [
        Tool(
            f"{name}-interactions",
            "List the approvals and questions that jobs are waiting on.",
            "reads",
            InteractionFilter,
            interactions,
        ),
        Tool(
            f"{name}-interaction-resolve",
            "Settle one, with either decision or answers. Accepting may let a command run "
            "outside the sandbox.",
            "writes",
            Resolution,
            resolve,
        ),
    ]
