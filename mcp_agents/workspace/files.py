"""The files below one folder, reached without ever following a link."""

import errno
import io
import os
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

LIST_LENGTH = 200  # A list of paths gets this many of a warning's 500 characters.
_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

PathFilter = Callable[[Path], bool]


def as_text(path: str) -> str:
    """JSON cannot carry the bytes of a name that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def first_few(paths: Iterable[str]) -> list[str]:
    """As many as a sentence has room for, and at least one."""
    shown: list[str] = []
    for path in sorted(paths):
        if shown and len(", ".join([*shown, path])) > LIST_LENGTH:
            break
        shown.append(path)
    return shown


def name_some(paths: Collection[str]) -> str:
    shown = first_few(paths)
    listed, more = as_text(", ".join(shown)), len(paths) - len(shown)
    return f"{listed} and {more} more" if more else listed


def folders_above(path: str) -> Iterator[str]:
    """For `a/b/c` or `a/b/c/`: the top, which is "", then `a/` and `a/b/`."""
    yield ""
    end = 0
    while end := path.find("/", end, len(path) - 1) + 1:
        yield path[:end]


def is_below(path: str, folders: Collection[str]) -> bool:
    return bool(folders) and any(folder in folders for folder in folders_above(path))


def holds_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder)


def on_disk(real: Path) -> Path:
    """As the disk spells it. Where names ignore case, `realpath` keeps the caller's spelling."""
    spelled = Path(real.anchor)
    for name in real.parts[1:]:
        with suppress(OSError):
            if name != name.swapcase() and os.path.lexists(spelled / name.swapcase()):
                names = os.listdir(spelled)
                if name not in names:
                    name = next((each for each in names if each.lower() == name.lower()), name)
        spelled /= name
    return spelled


def respelled(top: Path, paths: Collection[str]) -> set[str]:
    """Where names ignore case, a file renamed from `a` to `A` still answers to `a`.

    Of the paths that differ from another only in case, these are the ones that are not on disk.
    """
    counts = Counter(path.lower() for path in paths)
    twins = (path for path in paths if counts[path.lower()] > 1)
    return {path for path in twins if on_disk(top / path) != top / path}


class Tree:
    """Paths start at the top. One that leads through a link counts as absent."""

    def __init__(self, top: Path, descriptor: int) -> None:
        self.top = top
        self._open = [("", descriptor)]  # These are the folders above the last path, in order.

    def close_below(self, depth: int) -> None:
        while len(self._open) > depth:
            os.close(self._open.pop()[1])

    def locate(self, path: str, *, create: bool = False) -> tuple[int, str]:
        """The path's folder, which stays open until the next call, and its last name."""
        *folders, last = path.split("/")
        for depth, name in enumerate(folders, 1):
            if depth < len(self._open) and self._open[depth][0] == name:
                continue
            self.close_below(depth)
            parent = self._open[-1][1]
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
            self._open.append((name, os.open(name, _AS_FOLDER, dir_fd=parent)))
        return self._open[len(folders)][1], last

    def lstat(self, path: str) -> os.stat_result | None:
        try:
            folder, name = self.locate(path.removesuffix("/"))
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise

    def is_folder(self, path: str) -> bool:
        found = self.lstat(path or ".")
        return found is not None and stat.S_ISDIR(found.st_mode)

    def read(self, path: str, mode: int) -> BinaryIO:
        """A file's content, or a link's target. The caller closes it."""
        folder, name = self.locate(path)
        if stat.S_ISLNK(mode):
            return io.BytesIO(os.readlink(os.fsencode(name), dir_fd=folder))
        # It must not block if a pipe has just taken the file's place.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        return open(descriptor, "rb")

    def entries(self, folder: str) -> list[str]:
        """The paths in `folder`. Those of folders end in a slash, as it does."""
        return [path for path, _ in self._scan(folder)]

    def stats(self, folder: str) -> list[tuple[str, os.stat_result]]:
        """Each of the entries, with its `lstat`."""
        return [(path, entry.stat(follow_symlinks=False)) for path, entry in self._scan(folder)]

    def _scan(self, folder: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        with os.scandir(self.locate(f"{folder}.")[0]) as entries:
            for entry in entries:
                ending = "/" if entry.is_dir(follow_symlinks=False) else ""
                yield f"{folder}{entry.name}{ending}", entry

    def walk(self, folder: str) -> Iterator[str]:
        """All that is below `folder`, each folder after its contents."""
        for path in self.entries(folder):
            if path.endswith("/"):
                yield from self.walk(path)
            yield path

    def remove(self, path: str) -> None:
        """A file, or an empty folder if the path ends in a slash."""
        folder, name = self.locate(path.removesuffix("/"))
        if path.endswith("/"):
            os.rmdir(name, dir_fd=folder)
            self.close_below(1)
        else:
            os.unlink(name, dir_fd=folder)


@contextmanager
def open_tree(top: Path) -> Iterator[Tree]:
    if top.resolve() != top:
        raise OSError(errno.ELOOP, "the folder has been replaced by a link", str(top))
    tree = Tree(top, os.open(top, _AS_FOLDER))
    try:
        yield tree
    finally:
        tree.close_below(0)
