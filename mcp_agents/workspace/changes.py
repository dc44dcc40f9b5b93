"""Which files differ between two moments.

Both are compared with the index as it was at the first, so commits and branch switches in between
mislead nothing. Git finds the candidates; those that were already dirty are compared here.
"""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from mcp_agents import state
from mcp_agents.workspace.git import (
    Entry,
    GitError,
    Repository,
    StandIn,
    Status,
    discover,
    gitlinks,
    scratch_root,
)

# Past these a file is judged by its size and times, so that no data set or build delays a turn.
HASHED_FILE, HASHED_IN_ALL, COST_OF_OPENING = 8 << 20, 32 << 20, 16 << 10

Change = dict[str, str]


@contextmanager
def open_scratch() -> Iterator[Path]:
    """A directory that is locked while in use. Also clears away those of dead bridges."""
    root = scratch_root()
    for other in root.glob("[!.]*"):
        if not state.is_locked(other / "lock"):
            shutil.rmtree(other, ignore_errors=True)
    path = Path(tempfile.mkdtemp(prefix=".", dir=root))
    with open(state.try_lock(path / "lock") or -1):
        try:
            path = path.rename(root / path.name[1:])  # so that it is never seen unlocked
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)


class File(NamedTuple):
    mode: int
    blob: str  # empty if it was not read
    stamp: tuple[int, ...] = ()  # inode, size, mtime, ctime

    def same_as(self, other: "File") -> bool:
        return self[:2] == other[:2] if self.blob and other.blob else self.stamp == other.stamp


DIRECTORY = File(0o160000, "directory")


def _inspect(git: StandIn, paths: Iterable[str], known: Mapping[str, File]) -> dict[str, File]:
    files, budget = {}, HASHED_IN_ALL
    for path in paths:
        with suppress(OSError):
            info = os.lstat(full := f"{git.top}/{path}")
            is_link = stat.S_ISLNK(info.st_mode)
            if path.endswith("/"):
                files[path] = DIRECTORY
            elif is_link or stat.S_ISREG(info.st_mode):
                mode = 0o120000 if is_link else 0o100755 if info.st_mode & 0o100 else 0o100644
                stamp = info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
                files[path] = File(mode, "", stamp)
                if path in known and known[path].stamp == stamp:
                    files[path] = known[path]
                elif info.st_size <= min(HASHED_FILE, budget):
                    budget -= info.st_size + COST_OF_OPENING
                    data = os.fsencode(os.readlink(full)) if is_link else Path(full).read_bytes()
                    blob = hashlib.new(git.algorithm, b"blob %d\0%b" % (len(data), data))
                    files[path] = File(mode, blob.hexdigest(), stamp)
    return files


async def _survey(
    git: StandIn, dirty: Mapping[str, Entry], known: Mapping[str, File]
) -> dict[str, File]:
    paths = [path for path, entry in dirty.items() if not entry.gone]
    return await trio.to_thread.run_sync(_inspect, git, paths, known, abandon_on_cancel=True)


def _below(path: str, folders: Collection[str]) -> bool:
    return any(path[: slash.end()] in folders for slash in re.finditer("/(?=.)", path))


class Baseline:
    """A repository and those inside it before a turn. Call `take`, and later `compare`."""

    _status: Status
    _files: dict[str, File]

    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._scratch = scratch
        self._nested: dict[str, Baseline] = {}
        place = scratch / state.digest(repository.top)
        self._git = StandIn(repository, place)
        self._taken = place.stat().st_ctime_ns
        # Each turn announces itself before it looks, so of two at least one sees the other.
        if len(watchers := list(scratch.parent.glob(f"*/{place.name}"))) > 1:
            for watcher in watchers:
                with suppress(FileNotFoundError):
                    (watcher.parent / "shared").touch()

    @property
    def shared(self) -> bool:
        """Whether another turn, of any bridge, has run on these files in the meantime."""
        return (self._scratch / "shared").exists()

    def ignores(self, folder: Path) -> bool:
        return _below(f"{folder.relative_to(self._git.top)}/.", self._status.ignored)

    async def take(self) -> None:
        git = self._git
        self._status = await git.status()
        self._files = await _survey(git, self._status.dirty, {})
        folders = {path for path in self._files if path.endswith("/")}
        if (git.top / ".gitmodules").exists():
            entries = await git.run("ls-files", "--stage", "-z")
            folders |= {f"{p}/" for p in gitlinks(entries)}
        for folder in folders:
            top = git.top / folder
            with suppress(GitError):  # One that git refuses is still seen to come or go.
                inner = await discover(top) if os.path.exists(top / ".git") else None
                if inner and inner.top == top:
                    await (nested := Baseline(inner, self._scratch)).take()
                    self._nested[folder] = nested

    async def compare(self) -> list[Change]:
        before, after = await self._versions()
        added = {path: after[path] for path in sorted(after.keys() - before.keys())}
        deleted = sorted(before.keys() - after.keys())
        changes = {
            path: {"status": "modified"}
            for path in before.keys() & after.keys()
            if not before[path].same_as(after[path])
        }
        changes |= {path: {"status": "deleted"} for path in deleted}
        sources: dict[object, list[str]] = {}
        for path in reversed(deleted):
            sources.setdefault(before[path].blob or before[path].stamp[:3], []).append(path)
        for path, file in added.items():
            changes[path] = {"status": "added"}
            has_content = file.stamp and file.stamp[1]
            if has_content and (twins := sources.get(file.blob) or sources.get(file.stamp[:3])):
                del changes[source := twins.pop()]
                changes[path] = {"status": "renamed", "from": as_text(source)}
        return [{"path": as_text(path), **changes[path]} for path in sorted(changes)]

    async def _versions(self) -> tuple[dict[str, File], dict[str, File]]:
        """Every file that may have changed, as it was and as it is. An absent one is left out."""
        earlier, now = self._status, (await self._git.status()).dirty
        now = {path: entry for path, entry in now.items() if not _below(path, self._nested)}
        after = await _survey(self._git, dict.fromkeys(earlier.dirty, Entry()) | now, self._files)
        before = dict(self._files)
        for path in now.keys() - earlier.dirty.keys():
            if (entry := now[path]).mode:
                before[path] = DIRECTORY if path.endswith("/") else File(entry.mode, entry.blob)
            elif path in after and (path in earlier.ignored or _below(path, earlier.ignored)):
                if after[path] is DIRECTORY or after[path].stamp[3] < self._taken:
                    del after[path]  # Only the ignore rules have changed.
                elif path in earlier.ignored:
                    before[path] = File(0, "")
        for folder, nested in self._nested.items():
            if (self._git.top / folder).is_dir():
                for ours, theirs in zip((before, after), await nested._versions(), strict=True):
                    ours.update({folder + path: file for path, file in theirs.items()})
        return before, after


def as_text(path: str) -> str:
    """JSON cannot carry the bytes of a name that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")
