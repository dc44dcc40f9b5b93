"""The tools that read and stop jobs, for any provider and for a job in any bridge of the project.

A job in this runtime is read from memory, a finished one from the store, and for any other the
call is passed on to its owner.
"""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

import msgspec
import trio
from msgspec import Meta

from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, views
from mcp_agents.jobs.calls import HEARTBEAT, Handler
from mcp_agents.jobs.interactions import iso
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.tools import Arguments, Call, Count, Json, Reply, Text, Tool
from supervisors import open_companions

MAX_LISTED = 50
OWNER_RETRIES = 100


class JobId(Arguments):
    jobId: Text


class Page(JobId):
    offset: Count = 0


class Poll(JobId):
    cursor: Annotated[int, Meta(ge=0, description="From the last status")]
    wait_ms: Annotated[int, Meta(ge=0, le=60_000, description="At most 60000")] | None = None


class Wait(Arguments):
    jobIds: Annotated[list[Text], Meta(min_length=1, max_length=32)]
    mode: Literal["all", "any"] = "all"
    wait_ms: Annotated[int, Meta(ge=0, le=7_200_000, description="Default 240000")] = 240_000


async def find(runtime: Runtime, job_id: str) -> Record:
    job = runtime.jobs.get(job_id)
    record = job.snapshot() if job else await runtime.jobs.recall(job_id)
    if not record or not runtime.sees(record):
        message = "no such job in this project, or it ended over 24 hours ago; check the jobId"
        raise ToolError("job_not_found", message, jobId=job_id[:100])
    return record


async def _locate(runtime: Runtime, job_id: str, request: control.Request) -> Record | Reply:
    """The job if it is here or has ended, and otherwise its owner's reply to `request`."""
    for _ in range(OWNER_RETRIES):
        record = await find(runtime, job_id)
        if record.terminal or runtime.jobs.get(job_id):
            return record
        try:
            return await control.ask(record.owner, request)
        except control.Unreachable:  # Only its lock says that it has ended, and `find` checks that.
            await trio.sleep(control.PATIENCE / OWNER_RETRIES)
    raise control.unresponsive(record.owner)


def _on_job(handle: Callable[[Runtime, Any, Call, Record], Awaitable[Reply]]) -> Handler:
    async def run(runtime: Runtime, arguments: JobId, call: Call) -> Reply:
        found = await _locate(runtime, arguments.jobId, as_request(call, arguments))
        return found if isinstance(found, Reply) else await handle(runtime, arguments, call, found)

    return run


def as_request(call: Call, arguments: Arguments, **changes: object) -> control.Request:
    return control.Request(call.tool, msgspec.to_builtins(arguments) | changes)


@_on_job
async def status(runtime: Runtime, arguments: Poll, call: Call, record: Record) -> Reply:
    if arguments.cursor > record.cursor and not record.terminal:
        message = f"the job's cursor is {record.cursor}; poll with that"
        raise ToolError("status_cursor_ahead", message, jobId=record.id, cursor=record.cursor)
    if job := runtime.jobs.get(record.id):
        if call.progress:
            await call.progress(job.latest)
        usual = min(job.dialect.status_interval, 60) or 10
        with trio.move_on_after(usual if arguments.wait_ms is None else arguments.wait_ms / 1000):
            await job.wait_until(
                lambda: job.record.terminal or job.record.cursor != arguments.cursor
            )
        record = job.snapshot()
    if record.error:
        runtime.jobs.mark_read(record.id)
    return views.status(runtime.name, record)


@_on_job
async def result(runtime: Runtime, arguments: Page, call: Call, record: Record) -> Reply:
    if record.error:
        runtime.jobs.mark_read(record.id)
    reply = views.result(runtime.name, record, arguments.offset)
    if reply.data and reply.data.get("done"):
        runtime.jobs.mark_read(record.id)
    return reply


@_on_job
async def commentary(runtime: Runtime, arguments: Page, call: Call, record: Record) -> Reply:
    return views.commentary(record, arguments.offset)


@_on_job
async def cancel(runtime: Runtime, arguments: JobId, call: Call, record: Record) -> Reply:
    if job := runtime.jobs.get(record.id):
        job.cancel()
    return views.status(runtime.name, record)


async def _observe(runtime: Runtime, job_id: str, wait_ms: int) -> tuple[Record | Json, bool]:
    """A job once it has ended or needs an answer, or after the wait; and whether it needs one.

    It is an entry, not a record, where only its owner has the job.
    """
    request = control.Request(f"{runtime.name}-wait", {"jobIds": [job_id], "wait_ms": wait_ms})
    found = await _locate(runtime, job_id, request)
    if job := runtime.jobs.get(job_id):
        with trio.move_on_after(wait_ms / 1000):
            await job.wait_until(lambda: job.record.terminal or job.interactions)
        return job.snapshot(), bool(job.interactions)
    if isinstance(found, Record):
        return found, False
    if found.is_error or not found.data:
        raise ToolError(**found.data or {})
    (entry,) = found.data["jobs"]
    record = await find(runtime, job_id)
    return (record if record.terminal else entry), entry.get("needsAnswer", False)


async def wait(runtime: Runtime, arguments: Wait, call: Call) -> Reply:
    job_ids = list(dict.fromkeys(arguments.jobIds))
    seen: dict[str, tuple[Record | Json, bool]] = {}
    enough = trio.Event()

    async def follow(job_id: str) -> None:
        seen[job_id] = await _observe(runtime, job_id, arguments.wait_ms)
        if seen[job_id][1] or arguments.mode == "any" or len(seen) == len(job_ids):
            enough.set()

    async def send_progress() -> None:
        while call.progress:
            await call.progress(f"{len(seen)} of {len(job_ids)} jobs have ended")
            await trio.sleep(HEARTBEAT / 3)

    async with open_companions() as nursery:
        nursery.start_soon(send_progress)
        for job_id in job_ids:
            nursery.start_soon(follow, job_id)
        await enough.wait()
    for job_id in job_ids:
        seen[job_id] = seen.get(job_id) or await _observe(runtime, job_id, 0)
    entries = views.wait_entries(runtime.name, [seen[job_id] for job_id in job_ids])
    for entry in entries:
        if entry.get("done") or entry.get("code"):
            runtime.jobs.mark_read(entry["jobId"])
    return views.waited(runtime.name, entries)


async def jobs(runtime: Runtime, arguments: Arguments, call: Call) -> Reply:
    own = {job.id: job.snapshot() for job in runtime.jobs.all() if job.background}
    rows: list[Json] = []
    notes: Json = {}
    try:
        records = {record.id: record for record in await runtime.jobs.store.heads()} | own
    except ToolError as error:
        if not own:
            raise
        records, notes = own, {"warnings": [f"only this bridge's jobs: {error.message}"]}
    visible = list(filter(runtime.sees, records.values()))
    for record in sorted(visible, key=lambda record: -record.created)[:MAX_LISTED]:
        row: dict[str, Any] = {
            "jobId": record.id,
            "tool": record.tool,
            "state": record.state,
            "createdAt": iso(record.created),
            "threadId": record.thread_id,
            "detached": record.detached or None,
            "code": record.error and record.error["code"],
        }
        rows.append({key: value for key, value in row.items() if value is not None})
    notes |= {"olderJobs": len(visible) - len(rows)} if len(visible) > len(rows) else {}
    return views.listing("jobs", rows, "No jobs in the last 24 hours.", **notes)


def job_tools(name: str) -> dict[str, Tool]:
    """By suffix, for each provider to pick and order."""
    tools = [
        Tool(
            f"{name}-status",
            f"Long-poll a job: returns when its cursor moves. {name}-wait takes fewer calls.",
            "reads",
            Poll,
            status,
        ),
        Tool(
            f"{name}-commentary",
            "Read what a job has said along the way, from an offset.",
            "reads",
            Page,
            commentary,
        ),
        Tool(
            f"{name}-result",
            "Read a finished job's answer. Continue from nextOffset until done. Kept 24 hours.",
            "reads",
            Page,
            result,
        ),
        Tool(
            f"{name}-cancel",
            "Stop a job and its commands. Files it has changed stay changed.",
            "manages",
            JobId,
            cancel,
        ),
        Tool(
            f"{name}-wait",
            "Wait for all (default) or any of up to 32 jobs and get their answers in one call. "
            "Returns early if one needs an answer. Giving up stops no job.",
            "reads",
            Wait,
            wait,
        ),
        Tool(
            f"{name}-jobs",
            "List this project's jobs, newest first, including those of earlier connections.",
            "reads",
            Arguments,
            jobs,
        ),
    ]
    return {tool.name.removeprefix(f"{name}-"): tool for tool in tools}
