"""The tools that look into running turns and speak to them, wherever in the project they run."""

import os
from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, views
from mcp_agents.jobs.interactions import Decision
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jobs.tools import as_request
from mcp_agents.tools import Arguments, Call, Json, Reply, Text, Tool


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


async def _elsewhere(runtime: Runtime, call: Call) -> list[Record]:
    """The running jobs of the project's other bridges."""
    records = []
    if not call.remote:
        with suppress(ToolError):  # A broken store must not cut us off from our own jobs.
            records = await runtime.jobs.store.heads(unfinished=True)
    return [each for each in records if each.owner != runtime.jobs.owner and runtime.sees(each)]


async def steer(runtime: Runtime, arguments: Steer, call: Call) -> Reply:
    thread_id = arguments.threadId
    runtime.check_depth()
    for job in runtime.jobs.working():
        if job.record.thread_id == thread_id and job.steer and not job.stop_reason:
            data = {"threadId": thread_id, "accepted": True} | await job.steer(arguments.prompt)
            return Reply(f"The running turn on thread {thread_id} took the message.", data)
    for record in await _elsewhere(runtime, call):
        if record.thread_id == thread_id:
            runtime.check_sandbox(record.sandbox or "read-only", "that turn")
            with suppress(control.Unreachable):
                return await control.ask(record.owner, as_request(call, arguments))
    raise not_active(runtime.name, thread_id)


def not_active(name: str, thread_id: str) -> ToolError:
    message = f"no turn that can be steered is running on that thread; use {name}-reply"
    return ToolError(f"{name}_turn_not_active", message, threadId=thread_id)


def _row(job: Job) -> Json:
    record = job.snapshot()
    row: Json = {"tool": record.tool, "state": "canceling" if record.terminal else record.state}
    row |= {"jobId": job.id} if job.background else {"requestId": job.request_id}
    row |= {"threadId": record.thread_id} if record.thread_id else {"threadIdUnknown": True}
    inferred = record.tool.removesuffix("-start") != job.dialect.name
    row |= {"cwd": record.cwd, "cwdInferred": inferred} if record.cwd else {"cwdUnknown": True}
    row |= {"sandbox": record.sandbox} if record.sandbox else {}
    return row | {"elapsedSeconds": int(record.elapsed), "lastActivitySeconds": int(record.quiet)}


async def peek(runtime: Runtime, arguments: Peek, call: Call) -> Reply:
    cwd = arguments.cwd and os.path.realpath(runtime.project.root / arguments.cwd.replace("\0", ""))

    def matches(row: Json) -> bool:
        return (
            cwd in (None, row.get("cwd", cwd))  # A turn that cannot be placed is never hidden.
            and arguments.threadId in (None, row.get("threadId"))
            and arguments.requestId in (None, row.get("requestId"))
        )

    working = runtime.jobs.working()
    rows = list(filter(matches, map(_row, working)))
    return views.listing(
        "turns",
        rows,
        "No matching turn runs in this bridge. That does not prove that the work has finished: "
        "it may run in another one.",
        count=len(rows),
        canceling=sum(row["state"] == "canceling" for row in rows),
        ambiguous=arguments != Peek() and len(rows) > 1,
        abandonedTurnsProcessWide=sum(job.record.terminal for job in working),
    )


def _askers(runtime: Runtime) -> list[Job]:
    # A blocking call's questions belong to its own caller.
    return [job for job in runtime.jobs.working() if job.background]


async def interactions(runtime: Runtime, arguments: InteractionFilter, call: Call) -> Reply:
    def wanted(record: Record) -> bool:
        on_thread = arguments.threadId in (None, record.thread_id)
        return on_thread and arguments.jobId in (None, record.id)

    found = [
        interaction.describe() | {"threadId": job.record.thread_id, "jobId": job.id}
        for job in _askers(runtime)
        for interaction in job.interactions.values()
        if wanted(job.record) and not interaction.resolved.is_set()
    ]
    for record in filter(wanted, await _elsewhere(runtime, call)):
        with suppress(control.Unreachable):
            reply = await control.ask(record.owner, as_request(call, arguments, jobId=record.id))
            found += (reply.data or {}).get("interactions", [])
    return views.listing("interactions", found, "Nothing waits for an answer.", count=len(found))


async def resolve(runtime: Runtime, arguments: Resolution, call: Call) -> Reply:
    wanted = arguments.interactionId
    if arguments.decision in ("accept", "acceptForSession"):
        runtime.check_sandbox("danger-full-access", "an accepted escalation")
    for job in _askers(runtime):
        if interaction := job.interactions.get(wanted):
            answers = {each.questionId: each.answers for each in arguments.answers or ()}
            interaction.resolve(arguments.decision or answers)
            return Reply(f"Resolved {wanted}.", {"interactionId": wanted, "resolved": True})
    for owner in {record.owner for record in await _elsewhere(runtime, call)}:
        with suppress(control.Unreachable):
            reply = await control.ask(owner, as_request(call, arguments))
            if (reply.data or {}).get("code") != "interaction_not_found":
                return reply
    message = f"it has expired or been settled; see {runtime.name}-interactions"
    raise ToolError("interaction_not_found", message, interactionId=wanted[:100])


def steering_tools(name: str) -> dict[str, Tool]:
    """By suffix, for each provider to pick and order."""
    tools = [
        Tool(
            f"{name}-peek",
            "List the turns running in this bridge, blocking ones included.",
            "reads",
            Peek,
            peek,
        ),
        Tool(
            f"{name}-steer",
            "Add a message to the turn that is running on a thread.",
            "writes",
            Steer,
            steer,
        ),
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
    return {tool.name.removeprefix(f"{name}-"): tool for tool in tools}
