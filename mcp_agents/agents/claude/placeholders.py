"""The empty files with which Claude's sandbox blocks absent names while a command runs.

They are kept out of the user's `git add -A` meanwhile, and removed if Claude was cut short. Each
folder has a ledger of them, which the turns there lock together. Only the last to leave clears up,
because removing a mount point lifts another sandbox's guard on it.
"""

import fcntl
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from mcp_agents import state
from mcp_agents.agents import git_exclude
from mcp_agents.workspace import git

# The sandbox blocks these in `cwd` of its own accord.
BUILT_IN = (
    ".bash_profile",
    ".bashrc",
    ".gitconfig",
    ".gitmodules",
    ".idea",
    ".mcp.json",
    ".profile",
    ".ripgreprc",
    ".vscode",
    ".zprofile",
    ".zshrc",
)
SCRATCH = ".claude/.cc-writes"  # Claude Code makes this folder in any mode, and leaves it empty.


@asynccontextmanager
async def open_ledger(ledgers: Path, folder: Path, blocked: Iterable[Path]) -> AsyncIterator[None]:
    """`blocked` are the paths in `folder` that may get a placeholder. Leave when Claude is gone."""
    ledger = state.private_dir(ledgers) / state.digest(folder)
    while (lock := state.try_lock(ledger, shared=True)) is None:
        await trio.sleep(0.01)
    try:
        expected = _absent(folder, blocked)
        with ledger.open("ab") as file:
            entries = (folder, *expected, *_absent(folder, [folder / SCRATCH]))
            file.write(b"".join(os.fsencode(path) + b"\0" for path in entries))
        with suppress(OSError):  # Git cannot add anything to a repository that we cannot write.
            git_exclude.exclude(folder, expected)
        yield
    finally:
        os.close(lock)
        _settle(ledger)


def sweep(ledgers: Path) -> None:
    """Clear up after bridges that were killed."""
    for ledger in ledgers.glob("*"):
        _settle(ledger)


def _absent(folder: Path, paths: Iterable[Path]) -> list[Path]:
    """Those of `paths`, and of the folders on the way to them, that have nothing real."""
    steps = {step for path in paths for step in (path, *path.parents) if folder in step.parents}
    return sorted(path for path in steps if not os.path.lexists(path) or git.is_placeholder(path))


def _settle(ledger: Path) -> None:
    """Clear up, unless a turn still holds the ledger. Its first entry is its folder."""
    with suppress(OSError):
        if not ledger.stat().st_size or (lock := state.try_lock(ledger)) is None:
            return
        with open(lock, "r+b", buffering=0) as file:
            paths = [Path(os.fsdecode(entry)) for entry in file.read().split(b"\0")[:-1]]
            if paths:
                _clear(folder=paths[0], listed=set(paths))
            file.truncate(0)


def _clear(folder: Path, listed: set[Path]) -> None:
    for path in sorted(listed - {folder}, reverse=True):
        with suppress(OSError):  # The user has put something of their own there.
            if git.is_placeholder(path):
                path.unlink()
            else:
                _remove_folder(path)
    git_exclude.include_again(folder)


def _remove_folder(path: Path) -> None:
    """Not while another agent's turn holds it, as `os_sandbox.hold_in_place` does."""
    held = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.rmdir()
    finally:
        os.close(held)
