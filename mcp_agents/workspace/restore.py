"""Making recorded changes in a folder that the user may have edited since.

First every path is planned, and one clash stops it all. Then the plan is stored, with a copy of
each file that it replaces. Only then are files written, each by one rename. So a kill at any moment
loses nothing, and the same command finds the stored plan and finishes it.
"""

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from mcp_agents import state
from mcp_agents.workspace import store
from mcp_agents.workspace.files import Tree, as_text, folders_above, open_tree, respelled
from mcp_agents.workspace.patches import merge, with_executable_bit
from mcp_agents.workspace.shell import Shell
from mcp_agents.workspace.versions import (
    Change,
    Record,
    Stamp,
    Survey,
    Version,
    read_versions,
    same,
)

DRAFT = ".mcp-agents-draft"  # A rename cannot leave its file system, so drafts lie beside files.


class Plan(msgspec.Struct):
    steps: list[Change] = []
    done: list[Change] = []  # A run that was killed has already made these.
    clashes: list[Change] = []


class Journal:
    """The last run of one command, such as the undo of one job."""

    def __init__(self, command: str) -> None:
        self._pointer = store.folder("hints") / state.digest(command)

    def load(self) -> Record | None:
        job_id = store.load(self._pointer, str)
        return Record.load(job_id) if job_id else None

    def begin(self, job_id: str, record: Record) -> None:
        record.is_finished = False
        record.save(job_id)
        store.save(self._pointer, job_id)


async def plan(
    top: Path, wanted: Sequence[Change], last_run: Record | None, shell: Shell, blobs: store.Blobs
) -> Plan:
    """How to make the `wanted` changes, all of which are kept, in the files as they are now."""
    result = Plan()
    current = await trio.to_thread.run_sync(_look, top, wanted, last_run, blobs)
    earlier = {step.path: step for step in last_run.changes} if last_run else {}
    for change in wanted:
        await trio.lowlevel.checkpoint()
        now, base, target = current[change.path], change.before, change.after
        step = earlier.get(change.path)
        if last_run and step and same(now, step.after):
            if not last_run.is_finished:
                result.done.append(step)
            continue
        if same(now, target):
            continue
        if now and not now.blob:  # No copy of this file could be kept.
            result.clashes.append(change)
            continue
        if same(now, base):
            target = _with_permissions(target, now)
        elif now and base and target and (merged := await merge(base, now, target, shell, blobs)):
            target = merged
        else:
            result.clashes.append(change)
            continue
        if not same(now, target):
            result.steps.append(Change(change.path, now, target, change.ignored, change.denied))
    blocked = await trio.to_thread.run_sync(_blocked, top, result.steps)
    result.clashes += [step for step in result.steps if step.path in blocked]
    result.steps = [step for step in result.steps if step.path not in blocked]
    return result


def _look(
    top: Path, wanted: Sequence[Change], last_run: Record | None, blobs: store.Blobs
) -> dict[str, Version | None]:
    with open_tree(top) as tree:
        earlier = last_run.changes if last_run else []
        for folder in {os.path.dirname(change.path) for change in (*wanted, *earlier)}:
            with suppress(OSError):
                tree.remove(os.path.join(folder, DRAFT))  # A run that was killed may have left it.
        current = read_versions(tree, (change.path for change in wanted), blobs, Survey())
    return current | dict.fromkeys(respelled(top, current))


def _with_permissions(target: Version | None, now: Version | None) -> Version | None:
    """Of a version that came from git, only the executable bit is known."""
    if now and target and not target.stamp and stat.S_ISREG(now.mode) and stat.S_ISREG(target.mode):
        return msgspec.structs.replace(target, mode=with_executable_bit(now.mode, target))
    return target


def _blocked(top: Path, steps: Sequence[Change]) -> set[str]:
    """The files that cannot be made, because something that stays is in their way."""
    going = {step.path for step in steps if not step.after}
    spellings = {path.lower() for path in going}
    blocked = set()
    with open_tree(top) as tree:
        for path in (step.path for step in steps if not step.before):
            obstacles = [
                folder.rstrip("/")
                for folder in folders_above(path)
                if folder and tree.lstat(folder) and not tree.is_folder(folder)
            ]
            if tree.is_folder(path):
                obstacles += [each for each in tree.walk(f"{path}/") if not each.endswith("/")]
            elif tree.lstat(path) and path.lower() not in spellings:
                obstacles.append(path)
            if not going.issuperset(obstacles):
                blocked.add(path)
    return blocked


def write(top: Path, steps: Sequence[Change], blobs: store.Blobs) -> None:
    with open_tree(top) as tree:
        for step in steps:
            if not step.after:
                _check_unchanged(tree, step)
                tree.remove(step.path)
        for step in steps:
            if step.after:
                _put(tree, step, step.after, blobs)


def remove_emptied_folders(top: Path, steps: Sequence[Change], kept: Path) -> None:
    """As git does. The folder `kept`, in which the turn ran, stays."""
    emptied = {folder for step in steps if not step.after for folder in folders_above(step.path)}
    with open_tree(top) as tree:
        for folder in sorted(emptied - {""}, reverse=True):
            if top / folder != kept:
                with suppress(OSError):
                    tree.remove(folder)


def _check_unchanged(tree: Tree, step: Change) -> None:
    found = tree.lstat(step.path)
    expected = step.before.stamp if step.before else None
    # To remove one of a file's hard links changes the ctime of the others.
    if (found and Stamp.of(found).without_ctime) != (expected and expected.without_ctime):
        raise OSError(f"{as_text(step.path)} was edited just now")


def _put(tree: Tree, step: Change, version: Version, blobs: store.Blobs) -> None:
    if tree.is_folder(step.path):
        for empty in [*tree.walk(f"{step.path}/"), f"{step.path}/"]:
            if empty.endswith("/"):
                tree.remove(empty)
    folder, name = tree.locate(step.path, create=True)
    try:
        if stat.S_ISLNK(version.mode):
            os.symlink(blobs.path(version.blob).read_bytes(), os.fsencode(DRAFT), dir_fd=folder)
        else:
            _write_draft(folder, version, blobs, is_exact=bool(version.stamp or step.before))
        _check_unchanged(tree, step)
        os.rename(DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with suppress(OSError):
            os.unlink(DRAFT, dir_fd=folder)
        raise


def _write_draft(folder: int, version: Version, blobs: store.Blobs, *, is_exact: bool) -> None:
    """Unless its mode is exact, the umask decides, as for a file that git checks out."""
    permissions = version.mode & 0o777
    created = permissions if is_exact else with_executable_bit(0o666, version)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(DRAFT, flags, created, dir_fd=folder), "wb") as draft:
        if is_exact:
            os.fchmod(draft.fileno(), permissions)
        with blobs.path(version.blob).open("rb") as content:
            shutil.copyfileobj(content, draft)
