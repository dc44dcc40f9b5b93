"""The two snapshots around a turn, also when its bridge is killed in between."""

import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import trio

from mcp_agents import state
from mcp_agents.errors import ToolError
from mcp_agents.workspace import branch, git, store
from mcp_agents.workspace.baseline import Baseline, baseline_file, load_baseline, take_baseline
from mcp_agents.workspace.claims import LAST_LOOK_SECONDS, Claim, open_claim
from mcp_agents.workspace.comparison import Comparison, compare
from mcp_agents.workspace.files import PathFilter, as_text, name_some, on_disk
from mcp_agents.workspace.leftovers import name_leftovers
from mcp_agents.workspace.patches import count_lines
from mcp_agents.workspace.shell import Shell, open_shell
from mcp_agents.workspace.versions import Change, ChangedFile, Record, listing
from mcp_agents.workspace.worktrees import Worktree

SCAN_SECONDS, COMMIT_SECONDS = 60, 120
UNRECORDED = "changedFiles is missing and this turn cannot be undone"
UNCOMMITTED = "the changes are in the worktree, but not on its branch"
SHARED = "changedFiles is shared: another turn wrote in this workspace at the same time"
_IF_UNFINISHED = 'test -e "$1" && shift && exec "$@"'

MayRead = PathFilter


class Report(Protocol):
    def warn(self, text: str) -> None: ...

    def changed(self, files: list[ChangedFile]) -> None: ...


def anything(path: Path) -> bool:
    return True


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
    may_read: PathFilter = anything,
    hidden: Sequence[Path] = (),
    owner: str | None = None,
    follows: str | None = None,
) -> AsyncIterator[None]:
    """However the block ends, record and report what changed in it, and commit that in a worktree.

    The real paths in `hidden` are left out. `owner` is the bridge's presence: if that bridge is
    killed, a keeper takes the second snapshot as soon as the agent has stopped. `follows` is the
    job whose work this one takes over, and which is thus no other writer.
    """
    async with AsyncExitStack() as stack:
        recording = None
        with _or_warn(report, UNRECORDED, SCAN_SECONDS, shield=False):
            begun = await _begin(stack, cwd, worktree, job_id, hidden, owner)
            await _announce(begun.claim, begun.baseline.region, owner, follows)
            recording = begun
        try:
            yield
        finally:
            if recording:
                await _end(stack, recording, worktree, report, title, may_read)
    with trio.CancelScope(shield=True):
        await store.sweep_if_due()


class _Recording(NamedTuple):
    claim: Claim
    shell: Shell
    baseline: Baseline


async def _begin(
    stack: AsyncExitStack,
    cwd: str,
    worktree: Worktree | None,
    job_id: str,
    hidden: Sequence[Path],
    owner: str | None,
) -> _Recording:
    """`stack` closes what this opens."""
    real = on_disk(Path(cwd).resolve())
    origin = Path(worktree.origin) if worktree else None
    claim = await stack.enter_async_context(open_claim(job_id))
    farewell = _last_look(claim, owner) if owner else None
    shell = await stack.enter_async_context(
        open_shell(claim.place, real, origin or real, locks=[claim.lock], farewell=farewell)
    )
    stack.callback(baseline_file(claim.place).unlink, missing_ok=True)
    repository = await (worktree.open(shell) if worktree else git.discover(real, shell.run))
    baseline = await take_baseline(real, repository, claim.place, shell, hidden, origin)
    return _Recording(claim, shell, baseline)


async def _end(
    stack: AsyncExitStack,
    recording: _Recording,
    worktree: Worktree | None,
    report: Report,
    title: str,
    may_read: PathFilter,
) -> None:
    claim, shell, baseline = recording
    changes: list[Change] = []
    with _or_warn(report, UNRECORDED, SCAN_SECONDS, shield=True):
        if not await shell.is_alive():  # A turn with full access can kill it.
            origin = Path(worktree.origin) if worktree else baseline.origin
            reopened = open_shell(claim.place, baseline.cwd, origin)
            shell = await stack.enter_async_context(reopened)
        record, comparison = await _finish(claim, baseline, shell, may_read)
        changes = record.changes
        report.changed(await trio.to_thread.run_sync(listing, changes))
        for warning in record.caveats + _not_undoable(baseline, changes):
            report.warn(warning)
        if worktree and (leftovers := await name_leftovers(worktree, baseline, comparison)):
            report.warn(leftovers)
    if worktree:
        with _or_warn(report, UNCOMMITTED, COMMIT_SECONDS, shield=True):
            for warning in await branch.commit(worktree, title, changes, shell, may_read):
                report.warn(warning)


def _last_look(claim: Claim, owner: str) -> tuple[list[str], float]:
    """The keeper's farewell. It starts Python only if the baseline is still there."""
    program = [sys.executable, "-P", "-m", "mcp_agents.workspace.last_look", claim.job_id, owner]
    unfinished = str(baseline_file(claim.place))
    return ["/bin/sh", "-c", _IF_UNFINISHED, "sh", unfinished, *program], LAST_LOOK_SECONDS


async def _announce(claim: Claim, region: Path, owner: str | None, follows: str | None) -> None:
    claim.announce(region, owner)
    for other in claim.others_in(region):
        if other.job_id == follows:
            continue
        await other.wait_if_orphaned()
        if other.is_held:
            claim.share_with(other)
        else:
            with suppress(*git.FAILURES):
                await recover(other)  # Otherwise this turn's changes would count as its own.


def _not_undoable(baseline: Baseline, changes: list[Change]) -> list[str]:
    warnings = []
    if unkept := [change.path for change in changes if not change.is_kept]:
        warnings.append(f"these changes cannot be undone, as no copy is kept: {name_some(unkept)}")
    if baseline.unseen:
        folders = name_some([folder or "./" for folder in baseline.unseen])
        warnings.append(
            "changes in these folders, which are unreadable or past the limit of 50,000 files, are "
            f"not listed and cannot be undone: {folders}"
        )
    return warnings


async def _finish(
    claim: Claim, baseline: Baseline, shell: Shell, may_read: PathFilter, *caveats: str
) -> tuple[Record, Comparison]:
    async with store.open_blobs() as blobs:
        comparison = await compare(baseline, claim.place, shell, blobs)
        record = Record(
            top=baseline.top, cwd=baseline.cwd, origin=baseline.origin, changes=comparison.changes
        )
        record.caveats += caveats
        if claim.is_shared:
            record.caveats.append(SHARED)
        with suppress(*git.FAILURES):  # Outside a repository, git need not be installed.
            await count_lines(record.changes, shell, blobs)

        def save() -> None:
            for change in record.changes:
                change.denied = not may_read(record.top / change.path)
            record.save(claim.job_id)

        await trio.to_thread.run_sync(save)
    return record, comparison


async def finish_abandoned(claim: Claim, *caveats: str) -> None:
    """Take the second snapshot for a bridge that was killed. The claim's lock must be held."""
    baseline = await trio.to_thread.run_sync(load_baseline, claim.place)
    if baseline and not Record.exists(claim.job_id):
        async with open_shell(claim.place, baseline.top, baseline.origin) as shell:
            await _finish(claim, baseline, shell, anything, *caveats)
    await store.remove_folder(claim.place)


async def recover(claim: Claim) -> None:
    """Finish a turn whose keeper was killed as well as its bridge."""
    with suppress(FileNotFoundError):
        if (lock := state.try_lock(claim.place / "lock")) is not None:
            with open(lock):
                caveat = (
                    "the bridge was killed in this turn, so its changes include whatever else "
                    f"changed until {time.strftime('%Y-%m-%d %H:%M:%S')}"
                )
                await finish_abandoned(claim, caveat)


async def find_record(job_id: str) -> Record:
    claim = Claim.of(job_id)
    await claim.wait_if_orphaned()
    await recover(claim)
    if record := await trio.to_thread.run_sync(Record.load, job_id):
        return record
    if claim.is_held:
        message = f"job {job_id} is still writing; wait for it or cancel it, then try again"
        raise ToolError("workspace_busy", message)
    message = (
        f"job {job_id} has no snapshot: it could not write, ran before snapshots were taken, or "
        "its snapshot has expired; see git status"
    )
    raise ToolError("snapshot_not_found", message)
