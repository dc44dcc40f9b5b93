"""A file at one moment, a change between two moments, and the record of a job's changes."""

import os
import stat
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

from mcp_agents.errors import InvalidArguments
from mcp_agents.workspace import store
from mcp_agents.workspace.files import Tree, as_text, folders_above
from mcp_agents.workspace.git import PLACEHOLDERS

BYTES_PER_SNAPSHOT, FILES_PER_SNAPSHOT = 512 << 20, 50_000
# A file that is written twice within one tick of its file system's clock may keep its stamp.
SECOND_NS = 10**9
FINE_TICK_NS, COARSE_TICK_NS = SECOND_NS // 10, 2 * SECOND_NS


class Stamp(NamedTuple):
    inode: int
    size: int
    mtime: int
    ctime: int

    @classmethod
    def of(cls, found: os.stat_result) -> Stamp:
        return cls(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    @property
    def without_ctime(self) -> tuple[int, int, int]:
        return self.inode, self.size, self.mtime

    def is_settled(self, moment: int) -> bool:
        """Whether any write after `moment` would give the file another stamp."""
        has_fraction = self.ctime % SECOND_NS != 0
        return self.ctime < moment - (FINE_TICK_NS if has_fraction else COARSE_TICK_NS)


class Version(msgspec.Struct, frozen=True, array_like=True):
    """A file or a link. Where there is neither, the version is None."""

    mode: int
    size: int = 0
    blob: str = ""  # It is empty if the content was not kept.
    stamp: Stamp | None = None  # It is None if the content came from git or from a merge.

    @property
    def git_mode(self) -> int:
        if not stat.S_ISREG(self.mode):
            return stat.S_IFMT(self.mode)
        return 0o100755 if self.mode & stat.S_IXUSR else 0o100644


NESTED_REPOSITORY = Version(stat.S_IFDIR)


def same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.blob and other.blob:
        return (one.git_mode, one.blob) == (other.git_mode, other.blob)
    return one.stamp is not None and one.stamp == other.stamp


class Survey(msgspec.Struct, frozen=True):
    """Some files at one moment. A later one need not read those that have stayed the same."""

    taken: int = 0  # This is when it began, in nanoseconds.
    files: dict[str, Version | None] = {}

    def still_valid(self, path: str, stamp: Stamp, blobs: store.Blobs) -> Version | None:
        known = self.files.get(path)
        if not known or known.stamp != stamp or not stamp.is_settled(self.taken):
            return None
        return known if blobs.has(known.blob, known.size) else None


def read_versions(
    tree: Tree,
    paths: Iterable[str],
    blobs: store.Blobs,
    earlier: Survey,
    ignored: Collection[str] = (),
) -> dict[str, Version | None]:
    """Keep these files. Past the limits, the ignored and then the largest get only a stamp.

    It runs in a thread.
    """
    versions: dict[str, Version | None] = dict.fromkeys(sorted(paths))
    stamped = []
    for path in versions:
        trio.from_thread.check_cancelled()
        with suppress(PermissionError):
            found = tree.lstat(path)
            if found and (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
                versions[path] = Version(found.st_mode, found.st_size, stamp=Stamp.of(found))
                stamped.append((path in ignored, found.st_size, path, found))
    room = BYTES_PER_SNAPSHOT
    chosen: dict[str, os.stat_result] = {}
    for _, size, path, found in sorted(stamped):
        if size <= room and len(chosen) < FILES_PER_SNAPSHOT:
            room -= size
            chosen[path] = found
    for path, found in sorted(chosen.items()):
        trio.from_thread.check_cancelled()
        stamp = Stamp.of(found)
        if known := earlier.still_valid(path, stamp, blobs):
            versions[path] = known
            continue
        try:
            content = tree.read(path, found.st_mode)
        except OSError:  # It may not be read, or has just gone.
            continue
        with content:
            blob, size = blobs.add(content)
        versions[path] = Version(found.st_mode, size, blob, stamp)
    return versions


def forget_placeholders(versions: dict[str, Version | None], tracked: Collection[str] = ()) -> None:
    """They are a sandbox's, which may be another turn's, and count as absent."""
    for path, version in versions.items():
        if version and (version.mode, version.size) in PLACEHOLDERS and path not in tracked:
            versions[path] = None


class Change(msgspec.Struct, omit_defaults=True):
    path: str
    before: Version | None
    after: Version | None
    ignored: bool = False
    denied: bool = False
    lines: tuple[int, int] | None = None  # These were added and removed.

    @property
    def is_kept(self) -> bool:
        return all(version.blob for version in (self.before, self.after) if version)

    def reversed(self) -> Change:
        return msgspec.structs.replace(self, before=self.after, after=self.before, lines=None)


class Record(msgspec.Struct, kw_only=True):
    top: Path
    cwd: Path
    origin: Path  # Where `top` is a worktree, the denials of this checkout hold too.
    changes: list[Change]
    caveats: list[str] = []  # Whoever sees or undoes these changes is told.
    # An undo or an apply is recorded before it writes.
    is_finished: bool = True
    # An apply, and each undo that follows from it, moves this worktree's mark of what is applied.
    worktree: str | None = None
    applied: list[Change] = []

    def save(self, job_id: str) -> None:
        store.save(store.folder("records") / job_id, self)

    @staticmethod
    def exists(job_id: str) -> bool:
        return (store.folder("records") / job_id).exists()

    @classmethod
    def load(cls, job_id: str) -> Record | None:
        return store.load(store.folder("records") / job_id, cls)


class ChangedFile(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    status: str
    source: str | None = msgspec.field(default=None, name="from")
    added: int | None = None
    removed: int | None = None
    ignored: bool = False


def _identities(version: Version) -> list[object]:
    """What a file keeps when it is moved: its content, and most of its stamp."""
    if not version.size:
        return []
    stamp = version.stamp and version.stamp.without_ctime
    return [each for each in (version.blob, stamp) if each]


def renames(changes: Sequence[Change]) -> dict[str, Change]:
    """For each added file that has the content of a deleted one, that deletion."""
    deletions: dict[object, list[Change]] = {}
    for change in reversed(changes):
        if change.before and not change.after:
            for identity in _identities(change.before):
                deletions.setdefault(identity, []).append(change)
    sources: dict[str, Change] = {}
    used = set()
    for change in changes:
        if change.after and not change.before:
            for identity in _identities(change.after):
                twins = deletions.get(identity, [])
                while twins and change.path not in sources:
                    if (twin := twins.pop()).path not in used:
                        used.add(twin.path)
                        sources[change.path] = twin
    return sources


def listing(changes: Sequence[Change]) -> list[ChangedFile]:
    sources = renames(changes)
    moved = {source.path for source in sources.values()}
    return [_entry(change, sources) for change in changes if change.path not in moved]


def _entry(change: Change, sources: Mapping[str, Change]) -> ChangedFile:
    path = as_text(change.path)
    if source := sources.get(change.path):
        ignored = change.ignored or source.ignored
        return ChangedFile(path, "renamed", as_text(source.path), ignored=ignored)
    status = "modified"
    if not change.before:
        status = "added"
    elif not change.after:
        status = "deleted"
    added, removed = change.lines or (None, None)
    return ChangedFile(path, status, None, added, removed, change.ignored)


def select(record: Record, paths: Sequence[str]) -> list[Change]:
    """The changes at or below these paths, or all for none. A rename is taken whole."""
    if not paths:
        return record.changes
    wanted = {os.path.relpath(record.top / path, record.top) for path in paths}
    chosen, matched = set(), set()
    for change in record.changes:
        names = (change.path, *folders_above(change.path))
        spellings = {spell(name.rstrip("/") or ".") for name in names for spell in (str, as_text)}
        if found := wanted & spellings:
            matched |= found
            chosen.add(change.path)
    if matched != wanted:
        problem = "has a path that this job did not change; give those of its changedFiles"
        raise InvalidArguments(("paths", problem))
    for path, source in renames(record.changes).items():
        if chosen & {path, source.path}:
            chosen |= {path, source.path}
    return [change for change in record.changes if change.path in chosen]
