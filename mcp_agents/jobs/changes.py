"""Undo, apply and discard. Each is a stored job of its own, so that it can be shown and undone."""

from collections.abc import Sequence

import trio

from mcp_agents import workspace
from mcp_agents.agents import events
from mcp_agents.errors import ToolError
from mcp_agents.jobs.engine import Plan
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.turns.outcome import Answered, Changed, Placed
from mcp_agents.turns.request import TITLE_LENGTH
from mcp_agents.workspace import ChangedFile, Worktree


class _Report:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.count = 0

    def warn(self, text: str) -> None:
        self._job.emit(events.Warned(text))

    def changed(self, files: list[ChangedFile]) -> None:
        self.count = len(files)
        self._job.emit(Changed(files))

    @property
    def files(self) -> str:
        return "1 file" if self.count == 1 else f"{self.count} files"


async def start_undo(runtime: Runtime, tool: str, target: Record, paths: Sequence[str]) -> Job:
    async def undo(job: Job) -> None:
        report, may_write = _Report(job), runtime.project.contains
        await workspace.undo(target.id, paths, report, job_id=job.id, may_write=may_write)
        text = f"Undid the changes to {report.files}. To get them back, undo job {job.id}."
        job.emit(Answered(text if report.count else "Nothing was left to undo."))

    runtime.project.check_ceiling("workspace-write", "an undo")
    title = f"Undo {target.id[:8]}: {target.title}"
    return await runtime.engine.start(
        Plan(work=undo, tool=tool, background=False, title=title[:TITLE_LENGTH], cwd=target.cwd)
    )


async def start_apply(runtime: Runtime, tool: str, worktree: Worktree) -> Job:
    async def apply(job: Job) -> None:
        job.emit(Placed(worktree.path, None, worktree))
        report, may_write = _Report(job), runtime.project.contains
        await workspace.apply(worktree, report, job_id=job.id, may_write=may_write)
        text = (
            f"Applied the changes to {report.files} in {worktree.origin}, uncommitted. The "
            f"worktree stays until it is discarded. To take them back, undo job {job.id}."
        )
        job.emit(Answered(text if report.count else "The checkout already has all the changes."))

    runtime.project.check_ceiling("workspace-write", "an apply")
    title = f"Apply {worktree.branch}"
    return await runtime.engine.start(
        Plan(work=apply, tool=tool, background=False, title=title, cwd=worktree.path)
    )


async def start_discard(runtime: Runtime, tool: str, worktree: Worktree) -> Job:
    async def discard(job: Job) -> None:
        await workspace.discard(worktree, _Report(job), job_id=job.id)
        text = f"Removed the worktree of {worktree.branch}. Job {job.id} has its whole diff."
        job.emit(Answered(text))

    title = f"Discard {worktree.branch}"
    return await runtime.engine.start(
        Plan(work=discard, tool=tool, background=False, title=title, cwd=worktree.path)
    )


async def worktree_of(runtime: Runtime, job: Record) -> Worktree:
    """`job` must have been loaded with its outcome."""
    if job.thread_id:
        for home in await runtime.project.all_threads():
            if home.knows(job.thread_id) and (worktree := home.load(job.thread_id).worktree):
                return worktree
    for ledger in await trio.to_thread.run_sync(workspace.all_worktrees):
        if ledger.worktree.path == (job.outcome.worktree or {}).get("path"):
            return ledger.worktree
    message = "that job has no worktree; a turn in the checkout needs no apply, and can be undone"
    raise ToolError("worktree_not_found", message, jobId=job.id)
