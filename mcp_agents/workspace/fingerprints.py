"""Whether git would say of a nested repository what it said before, told without running git.

To ask git safely takes four processes, and most nested repositories stay as they are for weeks.
"""

import hashlib
import os
from collections.abc import Iterator
from operator import attrgetter

import msgspec
import trio

from mcp_agents import user_files
from mcp_agents.workspace.areas import Area
from mcp_agents.workspace.files import Tree
from mcp_agents.workspace.git import Repository
from mcp_agents.workspace.versions import Stamp

MOST_FILES = 10_000  # In a larger repository, git is the quicker.
_IN_GIT_DIR = "HEAD index commondir config.worktree info/sparse-checkout reftable/tables.list"
_IN_COMMON_DIR = "config info/exclude info/attributes packed-refs reftable/tables.list"
_STAMP_FIELDS = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")

Stats = list[tuple[str, os.stat_result]]


class Fingerprinter:
    """`moment` is a time, in nanoseconds, before git was asked. It runs in a thread."""

    def __init__(self, tree: Tree, moment: int) -> None:
        self._tree, self._moment = tree, moment
        variables = sorted(each for each in os.environ.items() if each[0].startswith("GIT_CONFIG"))
        self._seed = ascii(variables).encode()
        self._users_files = list(map(str, user_files.read_by_git()))

    def of(self, area: Area) -> str:
        """Empty if the area is too large or unreadable, or may have changed since the moment."""
        digest, count = hashlib.sha256(self._seed), 0
        try:
            for stats in filter(None, self._stats(area)):
                count += len(stats)
                newest = max((found for _, found in stats), key=attrgetter("st_ctime_ns"))
                if count > MOST_FILES or not Stamp.of(newest).is_settled(self._moment):
                    return ""
                digest.update(os.fsencode("\0".join(path for path, _ in stats)))
                digest.update(msgspec.json.encode([_STAMP_FIELDS(found) for _, found in stats]))
        except OSError:
            return ""
        return digest.hexdigest()

    def is_untouched(self, area: Area) -> bool:
        return bool(area.fingerprint) and self.of(area) == area.fingerprint

    def _stats(self, area: Area) -> Iterator[Stats]:
        """Of git's settings, and then of each folder's entries."""
        assert area.repository and area.listing
        # Git follows links to these files.
        settings = filter(os.path.exists, [*self._users_files, *_own_files(area.repository)])
        yield [(file, os.stat(file)) for file in settings]
        # A folder's own stamp shows that a name has left it, or that a skipped folder has come.
        if top := self._tree.lstat(area.prefix):
            yield [(area.prefix, top)]
        skipped = {f"{area.prefix}.git/", *area.listing.unentered}
        pending = [area.prefix]
        while pending:
            trio.from_thread.check_cancelled()
            stats = [each for each in self._tree.stats(pending.pop()) if each[0] not in skipped]
            pending += [path for path, _ in stats if path.endswith("/")]
            yield stats


def _own_files(repository: Repository) -> list[str]:
    return [
        *(f"{repository.git_dir}/{name}" for name in _IN_GIT_DIR.split()),
        *(f"{repository.common_dir}/{name}" for name in _IN_COMMON_DIR.split()),
        *repository.sources,
    ]
