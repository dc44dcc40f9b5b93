"""Where snapshots are kept: each content once, under its SHA-256, and the records that name it.

blobs/      contents
records/    what one job changed
open/       the baselines of turns that are running, or whose bridge was killed
worktrees/  the baseline of each worktree
scratch/    the working files of a diff, a review or a new worktree
hints/      what only saves time or finishes a repeated command, and so goes first
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import trio

from mcp_agents import state

DAY = 86400
KEPT_SECONDS, KEPT_BYTES = 30 * DAY, 2 << 30
_BLOB_NAME = re.compile(rb'"([0-9a-f]{64})"')


def folder(name: str) -> Path:
    """Not in the temporary directory, which sandboxed commands may write to."""
    return state.state_root() / "snapshots" / name


def save(path: Path, value: object) -> None:
    # The standard encoder, unlike msgspec's, keeps a name that is not UTF-8.
    data = json.dumps(msgspec.to_builtins(value, enc_hook=str), separators=(",", ":")).encode()
    state.private_dir(path.parent)
    state.write_atomically(path, data)


def _as_path(kind: type, value: Any) -> Path:
    return Path(value)


def load[T](path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind, dec_hook=_as_path)
    except FileNotFoundError, NotADirectoryError, ValueError, msgspec.ValidationError:
        return None


class Blobs:
    def __init__(self) -> None:
        self._folder = folder("blobs")
        self.bytes_added = 0

    def path(self, blob: str) -> Path:
        return self._folder / blob

    def has(self, blob: str, size: int) -> bool:
        """A power cut can leave a blob shorter than its name promises."""
        try:
            return os.stat(f"{self._folder}/{blob}").st_size == size
        except FileNotFoundError:
            return False

    def add(self, content: BinaryIO) -> tuple[str, int]:
        """Keep all of a seekable file, and return its name and size."""
        blob, size = _digest(content)
        if self.has(blob, size):
            return blob, size
        draft = state.private_dir(self._folder) / f".{secrets.token_hex(8)}"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as copy:
                blob, size = _digest(content, copy)  # The file may have changed meanwhile.
            draft.replace(self.path(blob))
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
        self.bytes_added += size
        return blob, size


def _digest(content: BinaryIO, copy: BinaryIO | None = None) -> tuple[str, int]:
    content.seek(0)
    digest = hashlib.sha256()
    while chunk := content.read(256 << 10):
        digest.update(chunk)
        if copy:
            copy.write(chunk)
    return digest.hexdigest(), content.tell()


@asynccontextmanager
async def open_blobs() -> AsyncIterator[Blobs]:
    """No sweep runs in the block. Before it ends, save whatever names the blobs that you need."""
    path = state.private_dir(folder("")) / "lock"
    while (lock := state.try_lock(path, shared=True)) is None:
        await trio.sleep(0.01)
    blobs = Blobs()
    try:
        yield blobs
    finally:
        if blobs.bytes_added:
            with suppress(OSError), folder("usage").open("a") as usage:
                print(blobs.bytes_added, file=usage)
        os.close(lock)


async def remove_folder(path: Path) -> None:
    with trio.CancelScope(shield=True):
        await trio.to_thread.run_sync(shutil.rmtree, path, True)


@asynccontextmanager
async def open_locked_folder(parent: Path, name: str) -> AsyncIterator[tuple[Path, int]]:
    """A new folder and its lock. It is removed after the block, unless this process is killed."""
    path = Path(tempfile.mkdtemp(prefix=".", dir=state.private_dir(parent)))
    descriptor = state.try_lock(path / "lock")
    assert descriptor is not None
    with open(descriptor) as lock:
        try:
            path = path.rename(parent / name)  # Under its name, it is never seen unlocked.
            yield path, lock.fileno()
        finally:
            await remove_folder(path)


@asynccontextmanager
async def open_scratch() -> AsyncIterator[Path]:
    """A folder for the block. Those that dead processes left are removed first."""
    for other in folder("scratch").glob("[!.]*"):
        if not state.is_locked(other / "lock"):
            await remove_folder(other)
    async with open_locked_folder(folder("scratch"), secrets.token_hex(8)) as (path, _):
        yield path


async def sweep_if_due() -> None:
    if _is_sweep_due():
        with suppress(OSError):
            await trio.to_thread.run_sync(_sweep)


def _is_sweep_due() -> bool:
    """`usage` has the total at the last sweep, then a line for each addition."""
    try:
        total = sum(map(int, folder("usage").read_text().split()))
        return total > KEPT_BYTES or time.time() - folder("swept").stat().st_mtime > DAY
    except OSError, ValueError:
        return True


def _sweep() -> None:
    """Drop what is too old or past the limit, oldest first. It gives way to any other user."""
    if (lock := state.try_lock(folder("lock"))) is None:
        return
    with open(lock):
        oldest = time.time() - KEPT_SECONDS
        for turn in folder("open").glob("*"):
            with suppress(FileNotFoundError):
                if turn.stat().st_mtime < oldest and not state.is_locked(turn / "lock"):
                    shutil.rmtree(turn)
        unclaimed = {blob.name: blob.stat().st_size for blob in folder("blobs").glob("*")}
        total = 0
        for pinned in (*folder("open").glob("*/*.json"), *folder("worktrees").glob("*/*.json")):
            with suppress(FileNotFoundError):
                total += sum(unclaimed.pop(blob, 0) for blob in _blobs_named_in(pinned))
        is_full = False
        for file in (*_newest_first(folder("records")), *_newest_first(folder("hints"))):
            blobs, found = _blobs_named_in(file), file.stat()
            size = found.st_size + sum(unclaimed.get(blob, 0) for blob in blobs)
            is_old = found.st_mtime < oldest
            is_full = is_full or (not is_old and total + size > KEPT_BYTES)
            if is_old or is_full:
                file.unlink()
                continue
            total += size
            for blob in blobs:
                unclaimed.pop(blob, None)
        for blob in unclaimed:
            (folder("blobs") / blob).unlink()
        state.write_atomically(folder("usage"), b"%d\n" % total)
        folder("swept").touch()


def _newest_first(parent: Path) -> list[Path]:
    return sorted(parent.glob("*"), key=lambda file: file.stat().st_mtime_ns, reverse=True)


def _blobs_named_in(file: Path) -> set[str]:
    return {name.decode() for name in _BLOB_NAME.findall(file.read_bytes())}
