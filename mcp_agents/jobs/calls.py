"""From a provider's plan to a tool: one that waits for the answer, or one that returns a job."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import trio

from mcp_agents import children
from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, views
from mcp_agents.jobs.engine import MAX_ACTIVE
from mcp_agents.jobs.interactions import Interaction
from mcp_agents.jobs.job import Job, Plan
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jsonl import FRAME_LIMIT
from mcp_agents.tools import Call, Json, Reply, summarize
from supervisors import open_companions, spawn_independent

Planner = Callable[[Any, Any], Plan]
Handler = Callable[[Any, Any, Call], Awaitable[Reply]]
HEARTBEAT = 30  # Clients give up on a call that has sent no progress for some minutes.


class Commission(msgspec.Struct):
    """What the owner of a detached job is told."""

    settings: Json
    project: str
    is_boundary: bool
    request: control.Request


def plain_answer(name: str, record: Record) -> Reply:
    warnings = record.facts.get("warnings")
    return Reply(record.result, footer=summarize({"warnings": warnings}) if warnings else "")


def blocking(planner: Planner, render: Callable[[str, Record], Reply] = views.answer) -> Handler:
    async def run(runtime: Runtime, arguments: object, call: Call) -> Reply:
        runtime.check_depth()
        job = await runtime.jobs.start(call.tool, planner(runtime, arguments), background=False)
        job.request_id, job.can_ask = call.request_id, call.elicit is not None
        try:
            async with open_companions() as nursery:
                nursery.start_soon(_send_progress, job, call, runtime.settings.progress_interval)
                while not job.record.terminal:
                    await job.wait_until(lambda: job.record.terminal or _unanswered(job))
                    if interaction := _unanswered(job):
                        await _elicit(job, interaction, call)
        finally:
            job.cancel()  # nothing, unless the caller has given up
        if job.record.error:
            raise views.failure(job.record)
        reply = render(runtime.name, job.record)
        if reply.data and views.size(reply) > FRAME_LIMIT - views.ENVELOPE_BYTES:
            # It is sent in two forms, and a client may drop a server whose frame is too long.
            await runtime.jobs.store.save(job.record)
            return views.result(runtime.name, job.record, 0)
        return reply

    return run


def _unanswered(job: Job) -> Interaction | None:
    return next((each for each in job.interactions.values() if not each.resolved.is_set()), None)


async def _elicit(job: Job, interaction: Interaction, call: Call) -> None:
    async def ask() -> None:
        assert call.elicit
        try:
            filled = await call.elicit(interaction.form(job.dialect.label))
        except ToolError as error:
            job.stop(error)
        else:
            interaction.resolve_with(filled)

    async with open_companions() as nursery:  # The form is withdrawn if the agent moves on.
        nursery.start_soon(ask)
        await job.wait_until(lambda: job.record.terminal or _unanswered(job) is not interaction)


async def _send_progress(job: Job, call: Call, interval: float) -> None:
    sent = job.latest
    while call.progress:
        with trio.move_on_after(HEARTBEAT):
            await job.wait_until(lambda: job.latest != sent)
        if job.record.terminal:
            return
        await call.progress(sent := job.latest)
        await trio.sleep(interval)


def background(planner: Planner, *, until_accepted: bool = True) -> Handler:
    """With `until_accepted`, a failure to set the work up is the error of the call itself."""

    async def run(runtime: Runtime, arguments: Any, call: Call) -> Reply:
        runtime.check_depth()
        plan = planner(runtime, arguments)
        if getattr(arguments, "detach", False):
            return await _detach(runtime, call.tool, arguments)
        job = await runtime.jobs.start(call.tool, plan, background=True)
        try:
            if until_accepted:
                await job.wait_until(lambda: job.accepted or job.record.terminal)
            await trio.lowlevel.checkpoint_if_cancelled()
        except trio.Cancelled:
            job.cancel()  # Nobody has its id.
            raise
        if until_accepted and job.record.error and not job.accepted:
            runtime.jobs.mark_read(job.id)
            raise views.failure(job.record, jobId=job.id)
        if not job.record.terminal:
            job.record.cursor = 0  # The caller has missed nothing so far.
        return views.started(runtime.name, job.snapshot(), job.dialect.collector)

    return run


async def _detach(runtime: Runtime, tool: str, arguments: Any) -> Reply:
    if children.keepers_above():
        raise ToolError(
            "detach_not_allowed",
            "this bridge runs under a delegated agent, and all that it starts ends with that "
            "agent; call again without detach",
        )
    stored = await runtime.jobs.store.heads(unfinished=True)
    active = sum(record.detached and record.state != "starting" for record in stored)
    if (active := active + runtime.owners_starting) >= MAX_ACTIVE:
        raise runtime.jobs.capacity_error(active, active)
    runtime.owners_starting += 1
    attached = msgspec.to_builtins(msgspec.structs.replace(arguments, detach=False))
    project = runtime.project
    request = control.Request(tool, attached)
    commission = Commission(vars(runtime.settings), str(project.root), project.is_boundary, request)
    try:
        # -P: the bridge runs in the user's repository, from which nothing may be imported.
        stream = spawn_independent([sys.executable, "-P", "-m", "mcp_agents.commands.owner"])
        with trio.move_on_after(runtime.jobs.dialect.timeout + control.PATIENCE):
            return await control.exchange(stream, commission)
    except control.Unreachable:
        pass
    finally:
        runtime.owners_starting -= 1
    message = f"the job's owner ended before it answered; see {runtime.name}-jobs before you retry"
    raise ToolError(f"{runtime.name}_outcome_unknown", message)
