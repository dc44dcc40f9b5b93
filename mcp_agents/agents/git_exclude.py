"""Keeps a sandbox's placeholder files out of `git add -A`, by a marked block in `info/exclude`."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mcp_agents import layout, state


def _is_free(path: Path) -> bool:
    """Whether nothing is there, or only a placeholder: a file that is empty and read-only."""
    with suppress(OSError):
        found = path.lstat()
        return (found.st_size, found.st_mode & 0o222) == (0, 0)
    return True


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


def exclude(folder: Path, paths: list[Path]) -> None:
    """Have git ignore `paths`. `folder` is in the checkout, and names the block."""
    top = layout.checkout_of(folder)
    if not paths or not layout.is_checkout(top):
        return
    # All worktrees share the file, and a real file in another one must stay visible.
    others = layout.checkouts(top) - {top}
    names = [path.relative_to(top) for path in paths if "\n" not in str(path)]
    names = [name for name in names if all(_is_free(each / name) for each in others)]
    lines = "".join("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", str(name)) + "\n" for name in names)
    opening, closing = _markers(folder)
    _exclude_file(folder).parent.mkdir(exist_ok=True)
    with _open_locked(_exclude_file(folder)) as file:
        file.seek(0, os.SEEK_END)
        file.write(opening + os.fsencode(lines) + closing)


def include_again(folder: Path) -> None:
    """Remove each block that `exclude` wrote under this name."""
    opening, closing = _markers(folder)
    if _exclude_file(folder).is_file() and opening in _exclude_file(folder).read_bytes():
        with _open_locked(_exclude_file(folder)) as file:
            block = re.escape(opening) + rb"(/.*\n)*" + re.escape(closing)
            kept = re.sub(block, b"", file.read())
            file.seek(0)
            file.write(kept)
            file.truncate()
