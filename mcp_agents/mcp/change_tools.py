"""The tools that show a job's changes, take them back, or bring them in from a worktree."""

from pathlib import Path
from typing import Annotated, Any

import trio
from msgspec import Meta

from mcp_agents import workspace
from mcp_agents.errors import ToolError
from mcp_agents.jobs import changes
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.requests import Look
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jsonl import summarize
from mcp_agents.mcp import views
from mcp_agents.mcp.budget import ENVELOPE_BYTES, REPLY_BYTES, cut, size
from mcp_agents.mcp.calls import attend, views_of
from mcp_agents.mcp.job_tools import JobId
from mcp_agents.mcp.tool import Call, Count, Reply, Text, Tool
from mcp_agents.turns import guard
from mcp_agents.turns.threads import Policy

LARGEST_PATCH = 32 << 20


class Undo(JobId):
    paths: Annotated[list[Text], Meta(min_length=1)] | None = None


class Diff(Undo):
    offset: Count = 0


async def diff(runtime: Runtime, asked: Diff, call: Call) -> Reply:
    job, _ = await runtime.jobs.find(asked.jobId)
    project = runtime.project
    policy = Policy(cwd=job.cwd or str(project.root.path))
    terms = await trio.to_thread.run_sync(
        guard.terms_for, policy, project.root.path, project.settings
    )

    def may_read(path: Path) -> bool:
        return project.contains(path) and terms.may_read(path)

    async with workspace.open_patch(job.id, asked.paths or (), may_read) as patch:
        if patch.file.stat().st_size > LARGEST_PATCH:
            raise ToolError("result_too_large", "the diff is over 32 MiB; ask for some paths")
        text = await trio.to_thread.run_sync(
            lambda: patch.file.read_bytes().decode(errors="replace")
        )
    if asked.offset > len(text):
        place = {"jobId": job.id, "offset": asked.offset, "endOffset": len(text)}
        raise ToolError("result_offset_out_of_range", f"the diff ends at {len(text)}", **place)

    def render(page: str) -> Reply:
        end = asked.offset + len(page)
        fields = {
            "jobId": job.id,
            "nextOffset": end,
            "endOffset": len(text),
            "done": end == len(text),
        }
        if patch.warnings:
            fields["warnings"] = patch.warnings
        data = fields | {"offset": asked.offset, "text": page}
        return Reply(page or "(no changes to show)", data, summarize(fields))

    return render(cut(text, asked.offset, REPLY_BYTES - ENVELOPE_BYTES - size(render(""))))


async def _answer(runtime: Runtime, job: Job, call: Call) -> Reply:
    record = await attend(runtime, job, call)
    if record.error:
        raise views.failure(record)
    return views_of(runtime).answer(record)


async def _worktree(runtime: Runtime, asked: JobId) -> workspace.Worktree:
    return await changes.worktree_of(runtime, await runtime.jobs.look(Look(job_id=asked.jobId)))


async def undo(runtime: Runtime, asked: Undo, call: Call) -> Reply:
    target, _ = await runtime.jobs.find(asked.jobId)
    job = await changes.start_undo(runtime, call.tool, target, asked.paths or ())
    return await _answer(runtime, job, call)


async def apply(runtime: Runtime, asked: JobId, call: Call) -> Reply:
    job = await changes.start_apply(runtime, call.tool, await _worktree(runtime, asked))
    return await _answer(runtime, job, call)


async def discard(runtime: Runtime, asked: JobId, call: Call) -> Reply:
    job = await changes.start_discard(runtime, call.tool, await _worktree(runtime, asked))
    return await _answer(runtime, job, call)


def change_tools(name: str) -> list[Tool[Any]]:
    return [
        Tool(f"{name}-diff", "Page the patch of what one job changed.", "reads", Diff, diff),
        Tool(
            f"{name}-undo",
            "Take back a job's file changes, keeping later edits. An undo can be undone.",
            "writes",
            Undo,
            undo,
        ),
        Tool(
            f"{name}-apply",
            "Bring the changes in a job's worktree into the checkout, uncommitted.",
            "writes",
            JobId,
            apply,
        ),
        Tool(
            f"{name}-discard",
            "Remove a job's worktree and branch. Its diff is kept.",
            "writes",
            JobId,
            discard,
        ),
    ]
