"""The two ways for a tool to run a turn: it waits for the answer, or it returns a job."""

from pathlib import Path

import trio
from msgspec.structs import asdict, replace

from mcp_agents.errors import ProtocolError, ToolError
from mcp_agents.jobs.detach import start_detached
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.record import Record, Request
from mcp_agents.jobs.runtime import Order, Runtime, Stage
from mcp_agents.mcp import conventions, forms, notify, views
from mcp_agents.mcp.tool import Call, Reply
from mcp_agents.turns.request import TurnRequest
from supervisors import open_companions

HEARTBEAT = 30  # Clients give up on a call that has sent no progress for some minutes.
NO_ANSWER = -32001
# Another client may hide a task from its caller and wait for the end, which no start must do.
WORKS_ON_BESIDE_A_TASK = "claude-code"


def views_of(runtime: Runtime) -> views.Views:
    return views.Views(runtime.settings.provider)


async def run_blocking(
    runtime: Runtime, turn: TurnRequest, call: Call, timeout: float | None = None
) -> Reply:
    order = Order(
        tool=call.tool,
        turn=replace(turn, depth=call.depth),
        background=False,
        timeout=timeout,
        can_ask=call.elicit is not None,
    )
    record = await attend(runtime, await runtime.start_turn(order), call)
    if not record.error:
        return views_of(runtime).answer(record)
    error = views.failure(record)
    if error.code in conventions.of(runtime.settings.provider).unanswered_codes:
        raise ProtocolError(NO_ANSWER, error.code, error.message, **error.fields)
    raise error


async def attend(runtime: Runtime, job: Job, call: Call) -> Record:
    """Show the caller a job's progress and its requests, and stop the job if the caller leaves."""
    job.request_id = call.request_id
    try:
        async with open_companions() as nursery:
            nursery.start_soon(_send_progress, job, call, runtime.settings.progress_interval)
            while not (record := await job.wait_until(lambda record: record.requests)).terminal:
                await _elicit(job, record.requests[0], call, runtime.driver.label)
    finally:
        job.cancel()  # This does nothing to a job that has ended.
    runtime.engine.mark_read(job.id)
    return record


async def _elicit(job: Job, request: Request, call: Call, label: str) -> None:
    async def ask() -> None:
        assert call.elicit
        try:
            filled = await call.elicit(forms.form(request.interaction, label, job.id))
        except ToolError as error:
            job.stop(error)
        else:
            if pending := job.pending.get(request.id):  # The agent may have just moved on.
                pending.resolve(forms.reply_in(filled, request.interaction))

    async with open_companions() as nursery:  # The form is withdrawn if the agent moves on.
        nursery.start_soon(ask)
        await job.wait_until(lambda record: request not in record.requests)


async def _send_progress(job: Job, call: Call, interval: float) -> None:
    sent = job.record.progress
    while call.progress:
        with trio.move_on_after(HEARTBEAT):
            await job.wait_until(lambda record: record.progress != sent)
        if job.record.terminal:
            return
        await call.progress(sent := job.record.progress)
        await trio.sleep(interval)


async def run_in_background(
    runtime: Runtime,
    turn: TurnRequest,
    call: Call,
    *,
    detach: bool,
    wake: bool = False,
    stage: Stage = "accepted",
) -> Reply:
    """At the stage `accepted`, a failure to set the work up is the error of the call itself."""
    order = Order(tool=call.tool, turn=replace(turn, depth=call.depth), background=True)
    caller, notice = await _caller_to_wake(runtime, turn, call) if wake else (None, None)
    if detach:
        record = await start_detached(runtime, order, stage, asdict(caller) if caller else None)
    else:
        record = await runtime.start_in_background(order, stage)
        if caller:
            notify.arrange(runtime, record, caller)
    if stage == "accepted" and record.error and not record.accepted:
        hand_out(runtime, record)
        raise views.failure(record)
    if call.takes_tasks and call.client == WORKS_ON_BESIDE_A_TASK:
        return Reply("", task=views.task(record.id, [record]))
    return views_of(runtime).started(record, notice)


async def _caller_to_wake(
    runtime: Runtime, turn: TurnRequest, call: Call
) -> tuple[notify.Caller | None, str]:
    """Also returns the sentence with which the start's result says whether it will be woken."""
    workspaces = runtime.project.root.path, Path(turn.cwd or runtime.project.root.path)
    try:
        caller = await trio.to_thread.run_sync(notify.find_caller, call.meta, *workspaces)
    except notify.CannotWake as reason:
        return None, f"you will not be woken, as {reason}; use {runtime.name}-wait"
    return caller, "you may end your turn: you will be woken, unless you have read the result"


def hand_out(runtime: Runtime, record: Record, *, is_whole: bool = True) -> None:
    """Note that a caller is being given the result of a job that has ended, or a part of it."""
    notify.withdraw(record)
    if is_whole:
        runtime.engine.mark_read(record.id)
