"""What a turn did to a git workspace, and the worktrees that keep parallel turns apart."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Protocol

import trio

from mcp_agents.errors import ToolError
from mcp_agents.workspace import git, worktrees
from mcp_agents.workspace.changes import Baseline, as_text, open_scratch
from mcp_agents.workspace.worktrees import Worktree

__all__ = ["Report", "Worktree", "create_worktree", "record_changes"]

SCAN_TIME, COMMIT_TIME = 30, 120
UNLISTED = "changedFiles is missing; see git status"


class Report(Protocol):
    @property
    def facts(self) -> dict[str, Any]: ...

    def warn(self, warning: str) -> None: ...


async def create_worktree(cwd: str, parent: Path, report: Report) -> tuple[Worktree, str]:
    """A new worktree in `parent`, and the folder in it that corresponds to `cwd`."""
    real = Path(cwd).resolve()
    try:
        origin = await git.discover(real)
        if not origin or not origin.head:
            message = "worktree needs cwd to be in a git repository with a commit; make one, or "
            raise ToolError("worktree_needs_commit", message + "call again without worktree")
        with open_scratch() as scratch:
            status = await git.StandIn(origin, scratch / "origin").status()
            worktree = await worktrees.add(origin, origin.head, parent, scratch)
        report.facts["worktree"] = worktree.describe()
        inside = (worktree.path / real.relative_to(origin.top)).resolve()
        if not inside.is_relative_to(worktree.path):
            raise git.GitError("in HEAD, cwd is a link that leads out of the repository")
        inside.mkdir(parents=True, exist_ok=True)  # It may hold nothing that is committed.
    except git.FAILURES as error:
        message = f"git could not make the worktree ({error}); fix that, or call without worktree"
        raise ToolError("worktree_failed", message) from None
    if status.dirty or status.staged:
        report.warn("the worktree starts from HEAD, without the checkout's uncommitted changes")
    if Path(worktree.path, ".gitmodules").exists():
        report.warn("submodules are not checked out in the worktree")
    return worktree, str(inside)


@contextmanager
def _or_warn(report: Report, consequence: str, seconds: float, *, shield: bool) -> Iterator[None]:
    try:
        with trio.fail_after(seconds, shield=shield):
            yield
    except Exception as error:  # Nothing here is worth the agent's answer.
        report.warn(as_text(f"{consequence} ({str(error) or f'git took over {seconds} s'})"))


@asynccontextmanager
async def record_changes(
    cwd: str, worktree: Worktree | None, report: Report
) -> AsyncIterator[None]:
    """However the block ends, list what changed in it, and commit that if there is a worktree."""
    baseline = None
    if worktree:
        report.facts["worktree"] = worktree.describe()
    with ExitStack() as stack:
        with _or_warn(report, UNLISTED, SCAN_TIME, shield=False):
            real = Path(cwd).resolve()
            if repository := await (worktree.open() if worktree else git.discover(real)):
                taking = Baseline(repository, stack.enter_context(open_scratch()))
                await taking.take()
                baseline = taking if worktree or not taking.ignores(real) else None
        try:
            yield
        finally:
            if baseline:
                with _or_warn(report, UNLISTED, SCAN_TIME, shield=True):
                    report.facts["changedFiles"] = await baseline.compare()
                    if baseline.shared:
                        report.warn("changedFiles is shared: another turn ran in this workspace")
            if worktree:
                unsaved = "the changes are in the worktree, but not committed"
                thread = report.facts.get("threadId")
                message = "Save the work of a delegated turn" + f"\n\nThread: {thread}" * bool(
                    thread
                )
                with _or_warn(report, unsaved, COMMIT_TIME, shield=True), open_scratch() as scratch:
                    for warning in await worktrees.commit(worktree, message, scratch):
                        report.warn(as_text(warning))
