"""The tools that read and stop jobs, for any agent and for a job in any bridge of the project."""

from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Any, Literal

import trio
from msgspec import Meta

from mcp_agents.errors import ToolError
from mcp_agents.jobs import store
from mcp_agents.jobs.job import status_interval
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.requests import Cancel, Look
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jobs.store import RETENTION_DAYS
from mcp_agents.jsonl import Json
from mcp_agents.mcp import notify, views
from mcp_agents.mcp.calls import HEARTBEAT, hand_out, views_of
from mcp_agents.mcp.tool import Arguments, Call, Count, Reply, Text, Tool
from supervisors import open_companions

MAX_LISTED = 50
LONGEST_POLL_SECONDS, UNPACED_POLL_SECONDS = 60, 10
Mode = Literal["all", "any"]


class JobId(Arguments):
    jobId: Text


class Page(JobId):
    offset: Count = 0


class Poll(JobId):
    cursor: Annotated[int, Meta(ge=0, description="From the last status")]
    wait_ms: Annotated[int, Meta(ge=0, le=60_000, description="At most 60000")] | None = None


class Wait(Arguments):
    jobIds: Annotated[list[Text], Meta(min_length=1, max_length=32)]
    mode: Mode = "all"
    wait_ms: Annotated[int, Meta(ge=0, le=7_200_000, description="Default 240000")] = 240_000


async def status(runtime: Runtime, asked: Poll, call: Call) -> Reply:
    record = await runtime.jobs.look(Look(job_id=asked.jobId))
    if not record.terminal:
        if asked.cursor > record.cursor:
            message = f"the job's cursor is {record.cursor}; poll with that"
            raise ToolError("status_cursor_ahead", message, jobId=record.id, cursor=record.cursor)
        if call.progress:
            await call.progress(record.progress)
        pace = status_interval(runtime.driver, runtime.settings)
        usual = min(pace, LONGEST_POLL_SECONDS) if pace else UNPACED_POLL_SECONDS
        seconds = usual if asked.wait_ms is None else asked.wait_ms / 1000
        poll = Look(job_id=record.id, until="cursor", cursor=asked.cursor, seconds=seconds)
        record = await runtime.jobs.look(poll)
    if record.error:
        hand_out(runtime, record)
    return views_of(runtime).status(record)


async def result(runtime: Runtime, asked: Page, call: Call) -> Reply:
    record = await runtime.jobs.look(Look(job_id=asked.jobId))
    if record.error:
        hand_out(runtime, record)
    reply = views_of(runtime).result(record, asked.offset)
    if record.terminal and reply.data:
        hand_out(runtime, record, is_whole=reply.data["done"])
    return reply


async def commentary(runtime: Runtime, asked: Page, call: Call) -> Reply:
    record = await runtime.jobs.look(Look(job_id=asked.jobId, with_commentary=True))
    return views_of(runtime).commentary(record, asked.offset)


async def cancel(runtime: Runtime, asked: JobId, call: Call) -> Reply:
    record, _ = await runtime.jobs.send(Cancel(job_id=asked.jobId))
    notify.withdraw(record)
    return views_of(runtime).status(record)


def is_over(records: Collection[Record], mode: Mode, *, can_ask_person: bool = False) -> bool:
    """Whether a wait for these jobs has something to tell the model."""
    enough = any if mode == "any" else all
    needs_model = not can_ask_person and any(each.is_asking for each in records)
    return needs_model or enough(each.terminal for each in records)


async def collect(runtime: Runtime, records: Collection[Record]) -> Reply:
    """What a wait returns: the jobs as they are now."""
    whole = [await runtime.jobs.look(Look(job_id=each.id)) for each in records]
    reply = views_of(runtime).waited(whole)
    for record, entry in zip(whole, (reply.data or {})["jobs"], strict=True):
        if record.terminal:
            hand_out(runtime, record, is_whole=entry.get("done", True))
    return reply


async def wait(runtime: Runtime, asked: Wait, call: Call) -> Reply:
    found = [await runtime.jobs.look(Look(job_id=job_id)) for job_id in asked.jobIds]
    seen = {record.id: record for record in found}
    is_due = is_over(seen.values(), asked.mode, can_ask_person=call.elicit is not None)
    if call.takes_tasks and asked.wait_ms and not is_due:
        if len(seen) == 1:
            return Reply("", task=views.task(found[0].id, found[:1]))
        with suppress(ToolError):  # Without a store, the call itself can still wait.
            wait_id = await runtime.engine.store.save_wait(store.Wait(list(seen), asked.mode))
            return Reply("", task=views.task(wait_id, list(seen.values())))
    with trio.move_on_after(asked.wait_ms / 1000):
        await _follow(runtime, seen, asked.mode, call)
    return await collect(runtime, seen.values())


async def _follow(runtime: Runtime, seen: dict[str, Record], mode: Mode, call: Call) -> None:
    """Keep `seen` up to date and the caller informed, until the wait is over."""
    over, changed = trio.Event(), trio.Event()

    async def follow(record: Record) -> None:
        while not (record.terminal or record.is_asking):
            look = Look(job_id=record.id, until="phase", phase=record.phase, seconds=HEARTBEAT)
            seen[record.id] = record = await runtime.jobs.look(look)
            changed.set()
        if is_over(seen.values(), mode):
            over.set()

    async def send_progress() -> None:
        nonlocal changed
        while call.progress:
            changed = trio.Event()
            await call.progress(views.phases(seen.values()))
            await trio.sleep(runtime.settings.progress_interval)
            await changed.wait()

    async with open_companions() as nursery:
        nursery.start_soon(send_progress)
        for record in seen.values():
            nursery.start_soon(follow, record)
        await over.wait()


def _row(record: Record) -> Json:
    return views.present(
        {
            "jobId": record.id,
            "tool": record.tool,
            "title": record.title or None,
            "state": record.state,
            "createdAt": views.iso(record.created),
            "threadId": record.thread_id,
            "detached": record.detached or None,
            "code": record.error and record.error["code"],
        }
    )


async def jobs(runtime: Runtime, asked: Arguments, call: Call) -> Reply:
    records, older, troubles = await runtime.jobs.newest(MAX_LISTED)
    if troubles and not records:
        raise troubles[0]
    notes: Json = {"olderJobs": older} if older else {}
    if troubles:
        notes["warnings"] = [f"some jobs may be missing: {each.message}" for each in troubles]
    empty = f"No jobs in the last {RETENTION_DAYS} days."
    return views.listing("jobs", list(map(_row, records)), empty, **notes)


def job_tools(name: str) -> list[Tool[Any]]:
    """These need nothing of the agent."""
    return [
        Tool(
            f"{name}-status",
            "A job's state and threadId. Returns when its cursor moves.",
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
            "Page any finished turn's answer: continue from nextOffset until done. "
            f"Kept {RETENTION_DAYS} days.",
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
    ]


def collecting_tools(name: str) -> list[Tool[Any]]:
    return [
        Tool(
            f"{name}-wait",
            "Wait for all (default) or any of up to 32 jobs and get their answers in one call. "
            "Returns early if one needs an answer. Giving up stops no job, but if you get a task, "
            "stopping that does.",
            "reads",
            Wait,
            wait,
        ),
        Tool(
            f"{name}-jobs",
            "List this repository's turns, newest first, including those of earlier connections.",
            "reads",
            Arguments,
            jobs,
        ),
    ]
