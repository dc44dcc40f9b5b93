"""A workspace is made of areas: its repository, the nested ones, and folders outside git.

Paths start at the workspace's top, and those of folders end in a slash.
"""

import os
import re
from collections import deque
from collections.abc import Collection
from pathlib import Path

import msgspec
import trio

from mcp_agents.workspace.files import Tree
from mcp_agents.workspace.git import Repository
from mcp_agents.workspace.shell import Shell, read_output, read_output_bytes
from mcp_agents.workspace.stand_in import StandIn
from mcp_agents.workspace.versions import Version

# In `ls-files -v --stage -z`, this finds the submodules and the files that have a mark.
_UNUSUAL_ENTRY = re.compile(rb"\0(?!H 1[02])(.) (\d+) [^\t]*\t([^\0]+)")


class Listing(msgspec.Struct, frozen=True):
    """All in a repository that git could not give back."""

    uncommitted: set[str]
    ignored: set[str]
    unwatched: set[str]  # These are submodules, and files whose changes git would not report.
    unentered: set[str]  # Git did not look into these folders.
    unreadable: set[str] = set()


class Area(msgspec.Struct, frozen=True):
    """One repository, or one folder outside git, less the areas inside it."""

    prefix: str
    repository: Repository | None
    scope: str = ""  # Only this folder of the repository is looked at.
    # A nested repository's listing and stand-in hold for as long as its fingerprint stays the same.
    listing: Listing | None = None
    fingerprint: str = ""
    stand_in: dict[str, Version] = {}


async def list_repository(area: Area, git: StandIn, shell: Shell) -> Listing:
    commands = [git.status_command(area.scope), git.command("ls-files", "-v", "--stage", "-z")]
    if git.skipped_filters:  # Git may hold only an encrypted form of such a file.
        unfiltered = [":(exclude,attr:!filter)"]
        if "lfs" not in git.skipped_filters:
            unfiltered.append(":(exclude,attr:filter=lfs)")
        commands.append(git.command("ls-files", "-z", "--", *unfiltered))
    output, index, *filtered = await shell.run_together(*commands)
    status = await git.read_status(output, area.prefix)

    def read_listing() -> Listing:
        paths = _unwatched(index, is_sparse=git.repository.is_set("core.sparsecheckout"))
        paths += [path for each in filtered for path in read_output(each).split("\0")[:-1]]
        unwatched = {area.prefix + path for path in paths if path.startswith(area.scope)}
        nested = {path for path in status.untracked | unwatched if path.endswith("/")}
        uncommitted = status.changed.keys() | status.untracked
        unentered = status.unentered | nested
        return Listing(uncommitted, status.ignored, unwatched, unentered, status.unreadable)

    return await trio.to_thread.run_sync(read_listing)


def _unwatched(index: Path, *, is_sparse: bool) -> list[str]:
    paths = []
    for tag, mode, path in _UNUSUAL_ENTRY.findall(b"\0" + read_output_bytes(index)):
        is_assumed_unchanged, is_skipped = tag.islower(), tag == b"S"
        if mode == b"160000":
            paths.append(f"{os.fsdecode(path)}/")
        elif is_assumed_unchanged or (is_skipped and not is_sparse):
            paths.append(os.fsdecode(path))
    return paths


def list_folder(
    tree: Tree, start: str, skipped: Collection[str], room: int
) -> tuple[set[str], set[str]]:
    """Its files, nearest first, and nested repositories; then the folders that were not listed.

    It runs in a thread, and lists at most `room` files.
    """
    found: set[str] = set()
    unseen: set[str] = set()
    pending = deque([start])
    while pending:
        trio.from_thread.check_cancelled()
        folder = pending.popleft()
        try:
            entries = set(tree.entries(folder))
        except PermissionError:
            unseen.add(folder)
            continue
        except FileNotFoundError, NotADirectoryError:
            continue
        dot_git = entries & {f"{folder}.git", f"{folder}.git/"}
        # Claude's sandbox may put an empty .git where there is none.
        is_repository = any(not path.endswith("/") or tree.entries(path) for path in dot_git)
        files = {path for path in entries if not path.endswith("/")}
        if is_repository and folder != start:
            found.add(folder)
        elif len(files) > room or room == 0:
            unseen.add(folder)
        else:
            room -= len(files)
            found |= files - dot_git
            pending += sorted(path for path in entries - files - dot_git if path not in skipped)
    return found, unseen
