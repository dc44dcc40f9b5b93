"""What can be done with a job's changes: show them, undo them, apply them or discard them."""

import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

from mcp_agents.errors import ToolError
from mcp_agents.workspace import git, restore, store, worktrees
from mcp_agents.workspace.claims import Claim, open_claim
from mcp_agents.workspace.comparison import compare
from mcp_agents.workspace.files import PathFilter, as_text, name_some
from mcp_agents.workspace.leftovers import Remade, find_leftovers, name_leftovers
from mcp_agents.workspace.patches import count_lines, write_patch
from mcp_agents.workspace.recording import SCAN_SECONDS, Report, anything, find_record, recover
from mcp_agents.workspace.restore import Journal
from mcp_agents.workspace.shell import Shell, open_shell
from mcp_agents.workspace.versions import Change, Record, listing, renames, same, select
from mcp_agents.workspace.worktrees import CLEANUP_SECONDS, Ledger, Worktree

PATHS_IN_AN_ERROR = 100


@asynccontextmanager
async def _failing_as(verb: str) -> AsyncIterator[None]:
    try:
        yield
    except git.FAILURES as error:
        message = f"the {verb} failed ({error}); nothing is lost, so fix that and run it again"
        raise ToolError(f"{verb}_failed", message) from None


def _listed(paths: Iterable[str]) -> list[str]:
    return [as_text(path) for path in sorted(paths)[:PATHS_IN_AN_ERROR]]


class Patch(NamedTuple):
    file: Path
    warnings: list[str]


@asynccontextmanager
async def open_patch(
    job_id: str, paths: Sequence[str] = (), may_read: PathFilter | None = None
) -> AsyncIterator[Patch]:
    """A job's own patch, in a file that lasts for the block.

    With `may_read` it is for a model, and has no content of ignored, denied or binary files.
    """
    async with AsyncExitStack() as stack:
        async with _failing_as("diff"), store.open_blobs() as blobs:
            scratch = await stack.enter_async_context(store.open_scratch())
            record = await find_record(job_id)
            shown, warnings = await trio.to_thread.run_sync(_to_show, record, paths, may_read)
            async with open_shell(scratch, record.top, record.origin) as shell:
                file = await write_patch(shown, shell, blobs, binary=may_read is None)
        yield Patch(file, warnings)


def _to_show(
    record: Record, paths: Sequence[str], may_read: PathFilter | None
) -> tuple[list[Change], list[str]]:
    changes, warnings = select(record, paths), list(record.caveats)
    if unkept := [change.path for change in changes if not change.is_kept]:
        warnings.append(f"not shown, as no copy is kept: {name_some(unkept)}")
    withheld = set()
    if may_read:
        for change in changes:
            places = {record.top / change.path, record.origin / change.path}
            if change.ignored or change.denied or not all(map(may_read, places)):
                withheld.add(change.path)
        withheld |= {path for path, source in renames(changes).items() if source.path in withheld}
    if withheld:
        warnings.append(f"not shown, as they are ignored or denied: {name_some(withheld)}")
    shown = [change for change in changes if change.is_kept and change.path not in withheld]
    return shown, warnings


class _Writer(NamedTuple):
    """What an undo, an apply or a discard works with."""

    verb: str
    claim: Claim
    shell: Shell
    blobs: store.Blobs
    report: Report


@asynccontextmanager
async def _open_writer(
    verb: str, job_id: str, report: Report, regions: Sequence[Path], *related: Path
) -> AsyncIterator[_Writer]:
    """It writes in the first of `regions`, and no turn may be writing in any."""
    async with _failing_as(verb), open_claim(job_id) as claim:
        claim.announce(regions[0])
        for region in regions:
            await claim.require_quiet(region)
            for abandoned in claim.others_in(region):
                with suppress(*git.FAILURES):
                    await recover(abandoned)
        opened = open_shell(claim.place, *regions, *related)
        async with opened as shell, store.open_blobs() as blobs:
            yield _Writer(verb, claim, shell, blobs, report)


async def _only_kept(changes: Sequence[Change], writer: _Writer) -> list[Change]:
    unkept = {change.path for change in changes if not change.is_kept}
    for path, source in (await trio.to_thread.run_sync(renames, changes)).items():
        if unkept & {path, source.path}:
            unkept |= {path, source.path}
    if unkept:
        writer.report.warn(f"left as they are, as no copy is kept: {name_some(unkept)}")
    return [change for change in changes if change.path not in unkept]


async def _carry_out(writer: _Writer, record: Record, plan: restore.Plan, journal: Journal) -> None:
    """Refuse a plan that has clashes, or else store and make it."""
    if plan.clashes:
        paths = sorted(change.path for change in plan.clashes)
        way_out = "name the other paths, or edit these by hand"
        if writer.verb == "apply":
            way_out = "make them agree in the checkout or the worktree, then apply again"
        message = f"nothing was changed, as later edits clash in {name_some(paths)}; {way_out}"
        raise ToolError(f"{writer.verb}_conflict", message, conflicts=_listed(paths))
    record.changes = sorted(plan.steps + plan.done, key=lambda change: change.path)
    with suppress(*git.FAILURES):
        await count_lines(record.changes, writer.shell, writer.blobs)

    def write() -> None:
        journal.begin(writer.claim.job_id, record)
        restore.write(record.top, plan.steps, writer.blobs)
        restore.remove_emptied_folders(record.top, record.changes, record.cwd)
        if record.worktree and (ledger := Ledger.named_after(record.worktree)):
            ledger.note_applied(record.applied)
            ledger.save()
        record.is_finished = True
        record.save(writer.claim.job_id)

    await trio.lowlevel.checkpoint()
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(write)
        writer.report.changed(await trio.to_thread.run_sync(listing, record.changes))


async def _only_inside(
    top: Path, changes: Sequence[Change], may_write: PathFilter, report: Report
) -> list[Change]:
    def outside() -> set[str]:
        # A link is replaced and not followed, so only the place of its folder counts.
        return {each.path for each in changes if not may_write((top / each.path).parent)}

    if paths := await trio.to_thread.run_sync(outside):
        report.warn(
            f"left alone, as they are outside this connection's project: {name_some(paths)}"
        )
    return [each for each in changes if each.path not in paths]


async def undo(
    target_id: str,
    paths: Sequence[str],
    report: Report,
    *,
    job_id: str,
    may_write: PathFilter = anything,
) -> None:
    """Take back the changes of the job `target_id`. That is recorded under `job_id`."""
    async with _failing_as("undo"):
        target = await find_record(target_id)
    if not target.top.is_dir():
        message = f"{target.top} has been moved or removed; the job's diff can still be read"
        raise ToolError("cwd_not_found", message)

    chosen = await trio.to_thread.run_sync(select, target, paths)
    chosen = await _only_inside(target.top, chosen, may_write, report)
    async with _open_writer("undo", job_id, report, [target.top], target.origin) as writer:
        for caveat in target.caveats:
            report.warn(caveat)
        wanted = [change.reversed() for change in await _only_kept(chosen, writer)]
        journal = Journal(f"undo {target_id}")
        last_run = await trio.to_thread.run_sync(journal.load)
        plan = await restore.plan(target.top, wanted, last_run, writer.shell, writer.blobs)
        record = Record(
            top=target.top,
            cwd=target.cwd,
            origin=target.origin,
            changes=[],
            worktree=target.worktree,
        )
        undone = {change.path for change in wanted}
        record.applied = [step.reversed() for step in target.applied if step.path in undone]
        await _carry_out(writer, record, plan, journal)


def _require_folder(worktree: Worktree) -> None:
    if not os.path.isdir(worktree.path):
        message = (
            f"the worktree {worktree.path} has been removed; `mcp-agents diff JOB | git apply` "
            "brings back the changes of each of its jobs"
        )
        raise ToolError("worktree_gone", message)


async def apply(
    worktree: Worktree, report: Report, *, job_id: str, may_write: PathFilter = anything
) -> None:
    """Make in the checkout what the agent has changed in the worktree and is not yet there."""
    _require_folder(worktree)
    origin = Path(worktree.origin)
    async with _open_writer("apply", job_id, report, [origin, Path(worktree.path)]) as writer:
        start = await worktrees.start_of(worktree, writer.shell)
        comparison = await compare(start, worktree.place, writer.shell, writer.blobs)
        wanted = await trio.to_thread.run_sync(_not_yet_applied, worktree, comparison.changes)
        wanted = await _only_kept(await _only_inside(origin, wanted, may_write, report), writer)
        journal = Journal(f"apply {worktree.path}")
        last_run = await trio.to_thread.run_sync(_interrupted_apply, journal, wanted)
        plan = await restore.plan(origin, wanted, last_run, writer.shell, writer.blobs)
        # Each side may have a log or a cache of its own, which must not stop the rest.
        if own := {change.path for change in plan.clashes if change.ignored}:
            report.warn(f"not applied, as the checkout has its own: {name_some(own)}")
        plan.clashes = [change for change in plan.clashes if change.path not in own]
        record = Record(top=origin, cwd=origin, origin=origin, changes=[], worktree=worktree.name)
        record.applied = [change for change in wanted if change.path not in own]
        Ledger.of(worktree).save()
        await _carry_out(writer, record, plan, journal)
        if left := await name_leftovers(worktree, start, comparison):
            report.warn(left)


def _interrupted_apply(journal: Journal, wanted: Sequence[Change]) -> Record | None:
    """What it wrote counts only for the files that the worktree has not changed since."""
    last_run = journal.load()
    if not last_run or last_run.is_finished:
        return None
    targets = {change.path: change.after for change in wanted}
    stale = {each.path for each in last_run.applied if not same(each.after, targets.get(each.path))}
    last_run.changes = [step for step in last_run.changes if step.path not in stale]
    return last_run


def _not_yet_applied(worktree: Worktree, changes: Sequence[Change]) -> list[Change]:
    remade, applied = Remade(Path(worktree.path)), Ledger.of(worktree).applied
    # A file that was applied and is no longer changed has gone back to how it began.
    wanted = {path: change.reversed() for path, change in applied.items()}
    for change in changes:
        if change.path in applied:
            wanted[change.path] = msgspec.structs.replace(change, before=applied[change.path].after)
        elif change.before or change.path not in remade:
            wanted[change.path] = change
    return [each for _, each in sorted(wanted.items()) if not same(each.before, each.after)]


async def discard(worktree: Worktree, report: Report, *, job_id: str) -> None:
    """Remove a worktree and its branch. All its changes are recorded under `job_id` first."""
    top = Path(worktree.path)
    async with _open_writer("discard", job_id, report, [top], Path(worktree.origin)) as writer:
        record = Record(top=top, cwd=top, origin=Path(worktree.origin), changes=[])
        if top.is_dir():
            record.changes = await _all_work(worktree, writer)
        await trio.to_thread.run_sync(record.save, job_id)
        for warning in await worktrees.remove(worktree, writer.shell):
            report.warn(warning)


async def _all_work(worktree: Worktree, writer: _Writer) -> list[Change]:
    """Raises `ToolError`, once, if there is more that the caller has not heard of."""
    if not os.path.isdir(worktree.common_dir):
        message = (
            f"its repository has left {worktree.origin}, so its diff cannot be kept; move that "
            f"back, or delete {worktree.path} yourself, then discard again"
        )
        raise ToolError("discard_failed", message)
    start = await worktrees.start_of(worktree, writer.shell)
    comparison = await compare(start, worktree.place, writer.shell, writer.blobs)
    leftovers = await trio.to_thread.run_sync(find_leftovers, start, comparison)
    if unnamed := leftovers - Ledger.of(worktree).named:
        Ledger.of(worktree).note_named(unnamed)
        message = (
            f"nothing was removed, as no diff would keep {name_some(unnamed)}; copy what you need "
            f"from {worktree.path}, then discard again"
        )
        raise ToolError("discard_would_lose_files", message, files=_listed(unnamed))
    if leftovers:
        writer.report.warn(f"deleted with the worktree: {name_some(leftovers)}")
    return comparison.changes


async def discard_if_unused(worktree: Worktree) -> bool:
    """Remove a worktree that has no work in it, and say whether that was so. It never raises."""
    with suppress(*git.FAILURES), trio.move_on_after(CLEANUP_SECONDS):
        async with _open_own_shell(worktree) as shell:
            if not await _has_work(worktree, shell):
                await worktrees.remove(worktree, shell)
                return True
    return False


async def _has_work(worktree: Worktree, shell: Shell) -> bool:
    if (await worktree.open(shell)).head != worktree.base:
        return True
    start = await worktrees.start_of(worktree, shell)
    async with store.open_blobs() as blobs:
        comparison = await compare(start, worktree.place, shell, blobs)

    def look() -> bool:
        changes = _not_yet_applied(worktree, comparison.changes)
        return bool(changes or find_leftovers(start, comparison))

    return await trio.to_thread.run_sync(look)


async def accept_setup(worktree: Worktree) -> None:
    """Say that what has changed in a new worktree so far is not the agent's work."""
    async with _failing_as("worktree"), _open_own_shell(worktree) as shell:
        with trio.move_on_after(SCAN_SECONDS):
            return await worktrees.mark_start(worktree, shell)
        raise git.GitError(f"git took over {SCAN_SECONDS} s")


@asynccontextmanager
async def _open_own_shell(worktree: Worktree) -> AsyncIterator[Shell]:
    async with store.open_scratch() as scratch, open_shell(scratch, Path(worktree.origin)) as shell:
        yield shell
