"""What lies in a worktree that no apply brings and no record keeps, so that a discard loses it."""

import os
from contextlib import suppress
from pathlib import Path

import trio

from mcp_agents.workspace.baseline import Baseline
from mcp_agents.workspace.comparison import Comparison
from mcp_agents.workspace.files import first_few, folders_above, name_some, open_tree
from mcp_agents.workspace.status import REMADE_MARKS
from mcp_agents.workspace.worktrees import Ledger, Worktree

FILES_NAMED_PER_FOLDER = 5
_REMADE_NAMES = {"node_modules", "__pycache__"}


class Remade:
    """Tells installed packages and caches, which a tool can make again, from somebody's work."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._known = {"": False}

    def __contains__(self, path: str) -> bool:
        return self.folder_of(path) is not None

    def folder_of(self, path: str) -> str | None:
        for folder in folders_above(f"{path}."):
            if folder not in self._known:
                place = self._top / folder
                is_marked = any(os.path.exists(place / mark) for mark in REMADE_MARKS)
                self._known[folder] = is_marked or place.name in _REMADE_NAMES
            if self._known[folder]:
                return folder
        return None


def find_leftovers(baseline: Baseline, comparison: Comparison) -> set[str]:
    """Those written since the baseline. A folder with many stands for them all."""
    remade = Remade(baseline.top)
    unkept = (change for change in comparison.changes if change.after and not change.after.blob)
    leftovers = {change.path for change in unkept if change.path not in remade}
    with open_tree(baseline.top) as tree:
        for folder in comparison.ignored_folders:
            written: list[str] = []
            pending = [folder]
            while pending and len(written) <= FILES_NAMED_PER_FOLDER:
                trio.from_thread.check_cancelled()
                path = pending.pop()
                with suppress(OSError):
                    if path.endswith("/"):
                        pending += [] if path in remade else tree.entries(path)
                    elif (found := tree.lstat(path)) and found.st_ctime_ns > baseline.survey.taken:
                        written.append(path)
            leftovers.update(written if len(written) <= FILES_NAMED_PER_FOLDER else [folder])
    return leftovers


async def name_leftovers(worktree: Worktree, baseline: Baseline, comparison: Comparison) -> str:
    """A sentence that the caller must be given, or "" if there are none."""
    leftovers = await trio.to_thread.run_sync(find_leftovers, baseline, comparison)
    if not leftovers:
        return ""
    Ledger.of(worktree).note_named(first_few(leftovers))
    return (
        "apply will not bring these ignored files, nested repositories or huge files, and discard "
        f"will delete them; copy what you need from the worktree: {name_some(leftovers)}"
    )
