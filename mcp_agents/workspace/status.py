"""What `git status --porcelain=v2 -z` says."""

import re
from typing import NamedTuple

import msgspec

from mcp_agents.workspace.files import is_below

GITLINK = 0o160000  # A submodule has this mode in the index.
REMADE_MARKS = "pyvenv.cfg", "CACHEDIR.TAG"  # A tool can make a folder that has one of these again.


class Tracked(NamedTuple):
    """What the index has for a path."""

    mode: int
    blob: str


class Status(msgspec.Struct):
    """The path of a folder ends in a slash. Among the untracked, that is a nested repository."""

    changed: dict[str, Tracked] = {}  # These differ from the index, or the index from HEAD.
    deleted: set[str] = set()  # These are among the changed.
    untracked: set[str] = set()
    ignored: set[str] = set()
    unentered: set[str] = set()  # Git did not look into these ignored folders.
    unreadable: set[str] = set()  # Git was not allowed to look into these.

    @classmethod
    def parse(cls, output: str, prefix: str = "") -> Status:
        status = cls()
        for line in output.split("\0")[:-1]:
            if line[0] == "!":
                # Many projects ignore `*.pyc`, and mean the folder that those are in.
                above, cache, _ = line[2:].partition("__pycache__/")
                status.ignored.add(prefix + above + cache)
                if line.endswith("/"):
                    status.unentered.add(prefix + line[2:])
            elif line[0] == "?":
                status.untracked.add(prefix + line[2:])
            else:
                is_unmerged = line[0] == "u"
                *fields, path = line.split(" ", 10 if is_unmerged else 8)
                in_work_tree, mode, blob = fields[1][1], fields[4], fields[7]
                status.changed[prefix + path] = Tracked(int(mode, 8), blob)
                if in_work_tree == "D":
                    status.deleted.add(prefix + path)
        status._fold_caches()
        return status

    def _fold_caches(self) -> None:
        """A cache or a venv often ignores itself, and git then lists what is in it."""
        marked = (path.rpartition("/")[0] for path in self.ignored if path.endswith(REMADE_MARKS))
        caches = {f"{folder}/" for folder in marked if f"{folder}/.gitignore" in self.ignored}
        self.ignored = caches | {path for path in self.ignored if not is_below(path, caches)}

    def note_unreadable(self, complaints: str, prefix: str) -> None:
        """Git names such a folder only in a warning."""
        folders = re.findall(r"(?ms)^warning: could not open directory '(.*?/)': ", complaints)
        self.unreadable = {prefix + folder for folder in folders}

    def add_files_behind_links(self, index: str, prefix: str) -> None:
        """Where a folder has become a loop of links, git only complains of the files it had."""
        links = {f"{path}/" for path in self.untracked | self.ignored | self.changed.keys()}
        for mode, blob, path in re.findall(r"(\d+) (\w+) \d\t([^\0]+)", index):
            if is_below(prefix + path, links):
                self.changed[prefix + path] = Tracked(int(mode, 8), blob)
                self.deleted.add(prefix + path)
