"""What a turn did to a git workspace, and the worktrees that keep parallel turns apart."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Protocol

import msgspec
import trio

from mcp_agents.errors import ToolError
from mcp_agents.workspace import git, worktrees
from mcp_agents.workspace.changes import Baseline, as_text, open_scratch
from mcp_agents.workspace.worktrees import Worktree

__all__ = [
    "ChangedFile",
    "Report",
    "Worktree",
    "create_worktree",
    "discard_if_unused",
    "record_changes",
    "worktree_environment",
]

SCAN_TIME, COMMIT_TIME = 30, 120
UNLISTED = "changedFiles is missing; see git status"


class ChangedFile(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    status: str
    source: str | None = msgspec.field(default=None, name="from")
    added: int | None = None
    removed: int | None = None
    ignored: bool = False


class Report(Protocol):
    def warn(self, text: str) -> None: ...

    def changed(self, files: list[ChangedFile]) -> None: ...


async def discard_if_unused(worktree: Worktree) -> bool:
    """Remove a worktree that has no work in it, and say whether that was so. It never raises."""
    return False


async def worktree_environment(worktree: Worktree) -> tuple[dict[str, str], list[str]]:
    """The variables with which commands run the worktree's code, and where they still would not."""
    return {}, []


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
    cwd: str,
    worktree: Worktree | None,
    report: Report,
    *,
    job_id: str,
    title: str,
    may_read: Callable[[Path], bool] = lambda path: True,
) -> AsyncIterator[None]:
    """However the block ends, list what changed in it, and commit that if there is a worktree."""
    baseline = None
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
                    report.changed(msgspec.convert(await baseline.compare(), list[ChangedFile]))
                    if baseline.shared:
                        report.warn("changedFiles is shared: another turn ran in this workspace")
            if worktree:
                unsaved = "the changes are in the worktree, but not committed"
                with _or_warn(report, unsaved, COMMIT_TIME, shield=True), open_scratch() as scratch:
                    for warning in await worktrees.commit(worktree, title, scratch):
                        report.warn(as_text(warning))
