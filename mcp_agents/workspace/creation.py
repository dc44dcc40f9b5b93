"""Making a worktree. It starts as a copy of the user's files, committed or not.

They are copied, not checked out, so that no filter has to run and each file has the user's bytes.
"""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import trio

from mcp_agents import state
from mcp_agents.errors import ToolError
from mcp_agents.workspace import git, store, toolchains, worktrees
from mcp_agents.workspace.baseline import private_paths
from mcp_agents.workspace.branch import install_index
from mcp_agents.workspace.files import (
    holds_home,
    is_below,
    name_some,
    on_disk,
    open_tree,
)
from mcp_agents.workspace.git import Repository
from mcp_agents.workspace.leftovers import Remade
from mcp_agents.workspace.recording import Report
from mcp_agents.workspace.shell import Shell, open_shell
from mcp_agents.workspace.stand_in import StandIn, new_stand_in
from mcp_agents.workspace.versions import BYTES_PER_SNAPSHOT
from mcp_agents.workspace.worktrees import BRANCH_PREFIX, CLEANUP_SECONDS, Ledger, Worktree

INCLUDE_FILE = ".worktreeinclude"


class Inventory(msgspec.Struct):
    """The user's files, by what becomes of them. Paths of folders end in a slash."""

    wanted: set[str] = set()  # They are tracked, or named in `.worktreeinclude`.
    untracked: set[str] = set()
    ignored: set[str] = set()

    def leave_out(self, private: set[str]) -> None:
        for paths in (self.wanted, self.untracked, self.ignored):
            paths -= {path for path in paths if path in private or is_below(path, private)}


async def create_worktree(
    cwd: str, parent: Path, report: Report, hidden: Sequence[Path] = ()
) -> tuple[Worktree, str]:
    """A new worktree in `parent`, and the folder in it that corresponds to `cwd`.

    The real paths in `hidden` are not copied, since a sandbox would not hide the copies.
    """
    real = on_disk(Path(cwd).resolve())
    try:
        async with store.open_scratch() as scratch, open_shell(scratch, real) as shell:
            origin = await git.discover(real, shell.run)
            if not origin or not origin.head:
                message = (
                    "worktree needs cwd to be in a git repository with a commit; make one, or "
                    "call again without worktree"
                )
                raise ToolError("worktree_needs_commit", message)
            worktree = _choose_names(origin, parent)
            try:
                return worktree, await _build(worktree, origin, real, shell, report, hidden)
            except BaseException:  # Nobody has worked in it, and nobody would hear of it.
                await _clean_up(worktree, shell)
                raise
    except git.FAILURES as error:
        message = f"the worktree could not be made ({error}); fix that, or call without worktree"
        raise ToolError("worktree_failed", message) from None


def _choose_names(origin: Repository, parent: Path) -> Worktree:
    name = secrets.token_hex(4)
    return Worktree(
        path=str(on_disk(state.private_dir(parent).resolve()) / name),
        branch=BRANCH_PREFIX + name,
        git_dir=str(origin.common_dir / "worktrees" / name),
        common_dir=str(origin.common_dir),
        origin=str(origin.top),
        base=origin.head,
    )


async def _clean_up(worktree: Worktree, interrupted: Shell) -> None:
    with trio.move_on_after(CLEANUP_SECONDS, shield=True), suppress(*git.FAILURES):
        await interrupted.stop()
        async with open_shell(interrupted.scratch, Path(worktree.origin)) as shell:
            await worktrees.remove(worktree, shell)


async def _build(
    worktree: Worktree,
    origin: Repository,
    cwd: Path,
    shell: Shell,
    report: Report,
    hidden: Sequence[Path],
) -> str:
    assert origin.head
    top = Path(worktree.path)
    Ledger(worktree).save()
    adding = "worktree", "add", "--no-checkout", "-b", worktree.branch, worktree.path, origin.head
    await origin.change_refs(shell, *adding)
    inventory = Inventory()
    await _take_inventory(inventory, origin, "", shell)
    await trio.to_thread.run_sync(inventory.leave_out, private_paths(origin.top, hidden))
    if holds_home(origin.top):
        # In a repository of dotfiles, the rest of HOME is no part of the work.
        is_home = cwd == origin.top
        inventory.untracked = {
            path
            for path in inventory.untracked
            if not is_home and cwd in (origin.top / path).parents
        }
    left_out = await trio.to_thread.run_sync(_copy_files, inventory, origin.top, top)
    await toolchains.copy_into(worktree, inventory.untracked | inventory.ignored, shell)
    if left_out:
        report.warn(
            "these nested repositories, and unreadable or huge files, are not in the worktree: "
            + name_some(left_out)
        )

    # The user's index has the marks of a sparse checkout and of files assumed to be unchanged.
    own = StandIn(await worktree.open(shell), shell.new_file(), shell)
    await trio.to_thread.run_sync(own.create, origin.git_dir)
    await own.run("read-tree", "--reset", origin.head)
    await own.run("update-index", "-q", "--ignore-submodules", "--refresh")
    await trio.to_thread.run_sync(install_index, own)

    inside = (top / cwd.relative_to(origin.top)).resolve()
    if not inside.is_relative_to(top):
        raise git.GitError("cwd is a link that leads out of the repository")
    inside.mkdir(parents=True, exist_ok=True)  # It may hold nothing that was copied.
    await worktrees.mark_start(worktree, shell)
    return str(inside)


async def _take_inventory(
    inventory: Inventory, repository: Repository, prefix: str, shell: Shell
) -> None:
    stand_in = await new_stand_in(repository, shell)
    status = await stand_in.status(prefix=prefix)
    inventory.untracked |= status.untracked
    inventory.ignored |= status.ignored
    listings = [await stand_in.run("ls-files", "-z")]
    if (repository.top / INCLUDE_FILE).is_file():
        options = "--others", "--ignored", f"--exclude-from={INCLUDE_FILE}"
        listings.append(await stand_in.run("ls-files", "-z", *options))
    inventory.wanted.update(prefix + path for each in listings for path in each.split("\0")[:-1])
    for submodule in git.gitlinks(await stand_in.run("ls-files", "--stage", "-z")):
        if inner := await git.discover_at(repository.top / submodule, shell.run):
            await _take_inventory(inventory, inner, f"{prefix}{submodule}/", shell)


def _copy_files(inventory: Inventory, origin: Path, top: Path) -> set[str]:
    """Returns what was left out and would be missed."""
    remade = Remade(origin)
    generated = toolchains.generated_in_packages(origin, inventory.ignored)
    extra = {path for path in inventory.untracked | generated if path not in remade}
    included = inventory.wanted - inventory.untracked
    left_out = {path for path in extra | included if path.endswith("/")}
    sizes = {}
    for path in extra - left_out:
        with suppress(FileNotFoundError):
            if not git.is_any_placeholder(origin / path):
                sizes[path] = os.lstat(origin / path).st_size
    room = BYTES_PER_SNAPSHOT
    for path in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[path]
        if room >= 0 or path in inventory.wanted:
            included.add(path)
        else:
            left_out.add(path)
    return left_out | _copy(sorted(included - left_out), origin, top)


def _copy(paths: Iterable[str], origin: Path, top: Path) -> set[str]:
    """Returns those that may not be read."""
    unreadable = set()
    with open_tree(origin) as source, open_tree(top) as target:
        for path in paths:
            trio.from_thread.check_cancelled()
            try:
                if not (found := source.lstat(path)):
                    continue
                if stat.S_ISDIR(found.st_mode):  # A submodule's folder must exist, even if empty.
                    target.locate(f"{path}/.", create=True)
                elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                    with source.read(path, found.st_mode) as content:
                        _write(content, found, *target.locate(path, create=True))
            except PermissionError:
                unreadable.add(path)
            except FileExistsError:  # The disk ignores case, and git has the name in two spellings.
                pass
    return unreadable


def _write(content: BinaryIO, found: os.stat_result, folder: int, name: str) -> None:
    if stat.S_ISLNK(found.st_mode):
        os.symlink(content.read(), os.fsencode(name), dir_fd=folder)
        return
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(name, flags, 0o600, dir_fd=folder), "wb") as copy:
        shutil.copyfileobj(content, copy)
        copy.flush()
        os.fchmod(copy.fileno(), found.st_mode & 0o777)
        # Git reads again every file that is as new as its index.
        os.utime(copy.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
