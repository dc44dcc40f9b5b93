"""Which files have changed since a baseline.

Each repository is compared with its index as it was then, so commits and branch switches in between
mislead nothing.
"""

from pathlib import Path
from typing import NamedTuple

import trio

from mcp_agents.workspace.areas import Area, list_folder
from mcp_agents.workspace.baseline import Baseline
from mcp_agents.workspace.committed import read_committed
from mcp_agents.workspace.files import is_below, open_tree, respelled
from mcp_agents.workspace.fingerprints import Fingerprinter
from mcp_agents.workspace.shell import GitError, Shell, for_each
from mcp_agents.workspace.status import GITLINK, Status, Tracked
from mcp_agents.workspace.store import Blobs
from mcp_agents.workspace.versions import (
    FILES_PER_SNAPSHOT,
    NESTED_REPOSITORY,
    Change,
    Version,
    forget_placeholders,
    read_versions,
    renames,
    same,
)


class Comparison(NamedTuple):
    changes: list[Change]
    ignored_folders: set[str]  # Git ignores these now.


async def compare(baseline: Baseline, place: Path, shell: Shell, blobs: Blobs) -> Comparison:
    scan = _Rescan(baseline, place, shell, blobs)
    await for_each(await trio.to_thread.run_sync(scan.touched_areas), scan.add)
    return await trio.to_thread.run_sync(scan.comparison)


class _Rescan:
    """Looks at a baseline's areas again. Its synchronous methods run in threads."""

    def __init__(self, baseline: Baseline, place: Path, shell: Shell, blobs: Blobs) -> None:
        self._baseline, self._place, self._shell, self._blobs = baseline, place, shell, blobs
        self._untracked: set[str] = set()
        self._ignored: set[str] = set()
        self._vanished: list[str] = []  # These areas have gone.
        self._committed: dict[str, Version] = {}  # These files were clean, and may have changed.

    def touched_areas(self) -> list[Area]:
        baseline, touched = self._baseline, []
        with open_tree(baseline.top) as tree:
            fingerprinter = Fingerprinter(tree, baseline.survey.taken)
            for area in baseline.areas:
                if not tree.is_folder(area.prefix):
                    self._vanished.append(area.prefix)
                elif area.listing and fingerprinter.is_untouched(area):
                    self._ignored |= self._news(area.listing.ignored, baseline.ignored)
                elif area.prefix not in baseline.unseen:
                    touched.append(area)
        return touched

    async def add(self, area: Area) -> None:
        if not area.repository:
            return await trio.to_thread.run_sync(self._list_folder, area)
        git = self._baseline.stand_in(area, self._place, self._shell)
        if area.stand_in and not git.path.exists():
            await trio.to_thread.run_sync(git.restore, area.stand_in, self._blobs)
        try:
            status = await git.status(area.scope, area.prefix)
        except GitError:  # The commit may be gone, but the files can be compared without it.
            git.forget_head()
            status = await git.status(area.scope, area.prefix)
        if were_clean := await trio.to_thread.run_sync(self._note_status, area, status):
            versions = await read_committed(git, self._shell, self._blobs, were_clean)
            self._committed |= {area.prefix + path: each for path, each in versions.items()}

    def _list_folder(self, area: Area) -> None:
        skipped = self._baseline.private | self._baseline.unseen
        with open_tree(self._baseline.top) as tree:
            found, _ = list_folder(tree, area.prefix, skipped, 2 * FILES_PER_SNAPSHOT)
        self._note_status(area, Status(untracked=found))

    def _note_status(self, area: Area, status: Status) -> dict[str, Tracked]:
        """Returns the changed files of which the baseline has no copy, by git's paths."""
        baseline = self._baseline
        inner = {each.prefix for each in baseline.areas if len(each.prefix) > len(area.prefix)}
        # What was in these is not known here, so nothing in them can be called new.
        unknown = baseline.ignored | baseline.unseen | inner
        old_folders = {path for path in status.untracked & unknown if path.endswith("/")}
        self._untracked.update(self._news(status.untracked - old_folders, unknown))
        self._ignored.update(self._news(status.ignored, unknown))
        return {
            path.removeprefix(area.prefix): tracked
            for path, tracked in status.changed.items()
            if tracked.mode not in (0, GITLINK)
            and path not in baseline.survey.files
            and not baseline.is_private(path)
            and not is_below(path, baseline.unseen)
        }

    def _news(self, paths: set[str], unknown: set[str]) -> set[str]:
        is_private = self._baseline.is_private
        return {path for path in paths if not (is_below(path, unknown) or is_private(path))}

    def comparison(self) -> Comparison:
        baseline = self._baseline
        before = baseline.survey.files | self._committed
        listed = {path for path in self._untracked | self._ignored if not path.endswith("/")}
        ignored = baseline.ignored | self._ignored
        with open_tree(baseline.top) as tree:
            paths = before.keys() | listed
            after = read_versions(tree, paths, self._blobs, baseline.survey, ignored)
        forget_placeholders(after, tracked=self._committed)
        after |= dict.fromkeys(respelled(baseline.top, after))
        after |= {path: NESTED_REPOSITORY for path in self._untracked if path.endswith("/")}
        before |= dict.fromkeys(self._vanished, NESTED_REPOSITORY)
        changes = [
            Change(path, before.get(path), after.get(path), path in ignored)
            for path in sorted(before.keys() | after.keys())
            if not same(before.get(path), after.get(path))
        ]
        for path, source in renames(changes).items():
            if source.before and not source.before.blob:
                source.before = after[path]  # It was only moved, and may have been kept this time.
        return Comparison(changes, {path for path in self._ignored if path.endswith("/")})
