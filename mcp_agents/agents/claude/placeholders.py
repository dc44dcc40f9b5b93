"""The empty files with which Claude's sandbox blocks absent names while a command runs.

They are kept out of the user's `git add -A` meanwhile, and removed if Claude was cut short. Each
folder has a ledger of them, which the turns there lock together. Only the last to leave clears up,
because removing a mount point lifts another sandbox's guard on it.
"""

import fcntl
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import trio

from mcp_agents import layout, state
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
            _exclude(folder, expected)
        yield
    finally:
        os.close(lock)
        _settle(ledger)


def sweep(ledgers: Path) -> None:
    """Clear up after bridges that were killed."""
    for ledger in ledgers.glob("*"):
        _settle(ledger)


def _absent(folder: Path, paths: Iterable[Path]) -> list[Path]:
    steps = {step for path in paths for step in (path, *path.parents) if folder in step.parents}
    return sorted(path for path in steps if not os.path.lexists(path) or git.is_placeholder(path))


def _settle(ledger: Path) -> None:
    with suppress(OSError):
        if not ledger.stat().st_size or (lock := state.try_lock(ledger)) is None:
            return
        with open(lock, "r+b", buffering=0) as file:
            paths = [Path(os.fsdecode(entry)) for entry in file.read().split(b"\0")[:-1]]
            for path in sorted(set(paths) - set(paths[:1]), reverse=True):
                with suppress(OSError):  # The user has put something of their own there.
                    if git.is_placeholder(path):
                        path.unlink()
                    else:
                        path.rmdir()
            for folder in paths[:1]:
                _include_again(folder)
            file.truncate(0)


def _markers(folder: Path) -> tuple[bytes, bytes]:
    name = f"mcp-agents {state.digest(folder)[:12]}"
    return f"\n# {name}: placeholders of a running turn\n".encode(), f"# {name}: end\n".encode()


def _exclude_file(folder: Path) -> Path:
    return layout.common_git_dir(layout.checkout_of(folder)) / "info/exclude"


@contextmanager
def _open_locked(path: Path) -> Iterator[BinaryIO]:
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Another bridge holds it only for one short write.
        yield file


def _exclude(folder: Path, paths: list[Path]) -> None:
    top = layout.checkout_of(folder)
    if not paths or not layout.is_checkout(top):
        return
    # All worktrees share the file, and a real file in another one must stay visible.
    others = layout.checkouts(top) - {top}
    names = [path.relative_to(top) for path in paths if "\n" not in str(path)]
    names = [name for name in names if all(_absent(each, [each / name]) for each in others)]
    lines = "".join("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", str(name)) + "\n" for name in names)
    opening, closing = _markers(folder)
    _exclude_file(folder).parent.mkdir(exist_ok=True)
    with _open_locked(_exclude_file(folder)) as file:
        file.seek(0, os.SEEK_END)
        file.write(opening + os.fsencode(lines) + closing)


def _include_again(folder: Path) -> None:
    opening, closing = _markers(folder)
    if _exclude_file(folder).is_file() and opening in _exclude_file(folder).read_bytes():
        with _open_locked(_exclude_file(folder)) as file:
            block = re.escape(opening) + rb"(/.*\n)*" + re.escape(closing)
            kept = re.sub(block, b"", file.read())
            file.seek(0)
            file.write(kept)
            file.truncate()
