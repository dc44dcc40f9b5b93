"""A workspace as it is before a turn.

Only the files that git could not give back are copied. For the others it is enough to copy each
repository's index, against which `comparison` later holds them.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from mcp_agents import state
from mcp_agents.workspace import store
from mcp_agents.workspace.areas import Area, Listing, list_folder, list_repository
from mcp_agents.workspace.files import holds_home, is_below, open_tree
from mcp_agents.workspace.fingerprints import Fingerprinter
from mcp_agents.workspace.git import Repository, discover_at
from mcp_agents.workspace.shell import GitError, Shell, for_each
from mcp_agents.workspace.stand_in import StandIn
from mcp_agents.workspace.versions import (
    FILES_PER_SNAPSHOT,
    Survey,
    forget_placeholders,
    read_versions,
)


class Baseline(msgspec.Struct, kw_only=True):
    """Paths start at `top`, and those of folders end in a slash."""

    top: Path
    cwd: Path
    origin: Path
    private: set[str] = set()  # These files and folders are no part of the workspace.
    areas: list[Area] = []
    survey: Survey = Survey()
    uncommitted: set[str] = set()
    ignored: set[str] = set()
    unseen: set[str] = set()  # These folders are too large or may not be read.

    def stand_in(self, area: Area, place: Path, shell: Shell) -> StandIn:
        assert area.repository
        return StandIn(area.repository, place / f"git-{state.digest(area.prefix)[:16]}", shell)

    @property
    def region(self) -> Path:
        return self.top / self.areas[0].scope

    def is_private(self, path: str) -> bool:
        return path in self.private or is_below(path, self.private)


def baseline_file(place: Path) -> Path:
    return place / "baseline.json"


def load_baseline(place: Path) -> Baseline | None:
    return store.load(baseline_file(place), Baseline)


async def take_baseline(
    cwd: Path,
    repository: Repository | None,
    place: Path,
    shell: Shell,
    hidden: Iterable[Path] = (),
    origin: Path | None = None,
) -> Baseline:
    """Of the repository, or else of `cwd`. It is saved in `place`, which `compare` needs too."""
    top = repository.top if repository else cwd
    below_top = f"{cwd.relative_to(top)}/" if cwd != top else ""
    if holds_home(top) and not repository:  # HOME has keys, caches and cloud drives in it.
        raise GitError("no snapshot is taken of a whole home folder")
    # A repository of dotfiles is not the project of whoever works somewhere in HOME.
    scope = below_top if holds_home(top) else ""
    baseline = Baseline(top=top, cwd=cwd, origin=origin or top, private=private_paths(top, hidden))
    async with store.open_blobs() as blobs:
        scan = _Scan(baseline, place, shell, blobs)
        await scan.add(Area("", repository, scope))
        is_cwd_ignored = below_top and is_below(f"{below_top}.", baseline.ignored)
        if is_cwd_ignored:
            return await take_baseline(cwd, None, place, shell, hidden)
        await scan.add_nested_areas()
        await trio.to_thread.run_sync(scan.keep_files)
    return baseline


def private_paths(top: Path, hidden: Iterable[Path]) -> set[str]:
    """Our own folders and the hidden paths below `top`, each both as a file and as a folder."""
    ours = state.state_root().resolve(), state.data_root().resolve()
    inside = [path.relative_to(top) for path in (*ours, *hidden) if top in path.parents]
    return {f"{path}{ending}" for path in inside for ending in ("", "/")}


class _Scan:
    """Fills in a baseline, area by area. Its synchronous methods run in threads."""

    def __init__(self, baseline: Baseline, place: Path, shell: Shell, blobs: store.Blobs) -> None:
        self._baseline, self._place, self._shell, self._blobs = baseline, place, shell, blobs
        self._began = time.time_ns()
        self._files: set[str] = set()  # These must be copied.
        self._nested: set[str] = set()  # These folders are areas that have not been added yet.

    async def add(self, area: Area) -> None:
        if area.repository:
            git = self._baseline.stand_in(area, self._place, self._shell)
            await trio.to_thread.run_sync(git.create)
            listing = await list_repository(area, git, self._shell)
            self._note_listing(listing)
            if area.prefix:  # The outermost repository is the one that turns change.
                area = replace(area, listing=listing)
        else:
            await trio.to_thread.run_sync(self._list_folder, area)
        self._baseline.areas.append(area)

    async def add_nested_areas(self) -> None:
        if not self._nested:
            return
        hint = store.folder("hints") / state.digest(f"nested in {self._baseline.top}")
        known = await trio.to_thread.run_sync(store.load, hint, dict[str, Area]) or {}
        while self._nested:
            folders, self._nested = sorted(self._nested), set()
            others = await trio.to_thread.run_sync(self._add_untouched, folders, known)
            await for_each(others, self._add_nested)
        learnt = await trio.to_thread.run_sync(self._take_fingerprints)
        if learnt != known:
            await trio.to_thread.run_sync(store.save, hint, learnt)

    def _add_untouched(self, folders: list[str], known: dict[str, Area]) -> list[str]:
        """Add those that are as an earlier scan found them, and return the others."""
        others = []
        with open_tree(self._baseline.top) as tree:
            fingerprinter = Fingerprinter(tree, self._began)
            for folder in folders:
                area = known.get(folder)
                if (
                    area
                    and area.listing
                    and fingerprinter.is_untouched(area)
                    and self._is_kept(area)
                ):
                    self._note_listing(area.listing)
                    self._baseline.areas.append(area)
                else:
                    others.append(folder)
        return others

    def _is_kept(self, area: Area) -> bool:
        return all(self._blobs.has(each.blob, each.size) for each in area.stand_in.values())

    async def _add_nested(self, folder: str) -> None:
        top = self._baseline.top
        with suppress(GitError, PermissionError):
            with open_tree(top) as tree:
                if not tree.is_folder(folder):
                    return None
                has_dot_git = tree.lstat(f"{folder}.git") is not None
            if not has_dot_git:  # A submodule in one of our worktrees has none.
                return await self.add(Area(folder, None))
            if inner := await discover_at(top / folder, self._shell.run):
                return await self.add(Area(folder, inner))
        self._baseline.unseen.add(folder)

    def _take_fingerprints(self) -> dict[str, Area]:
        """Give one to each area that has just been listed, and return all that have one."""
        areas = self._baseline.areas
        with open_tree(self._baseline.top) as tree:
            fingerprinter = Fingerprinter(tree, self._began)
            for number, area in enumerate(areas):
                if area.listing and not area.fingerprint and (found := fingerprinter.of(area)):
                    git = self._baseline.stand_in(area, self._place, self._shell)
                    files = git.keep(self._blobs)
                    areas[number] = replace(area, fingerprint=found, stand_in=files)
        return {area.prefix: area for area in areas if area.fingerprint}

    def _list_folder(self, area: Area) -> None:
        room = max(FILES_PER_SNAPSHOT - len(self._files), 0)
        with open_tree(self._baseline.top) as tree:
            found, unseen = list_folder(tree, area.prefix, self._baseline.private, room)
        self._baseline.unseen.update(unseen)
        self._note_paths(found)

    def _note_listing(self, listing: Listing) -> None:
        self._baseline.uncommitted.update(listing.uncommitted)
        self._baseline.ignored.update(listing.ignored)
        self._baseline.unseen.update(listing.unreadable - self._baseline.private)
        ignored_files = {path for path in listing.ignored if not path.endswith("/")}
        self._note_paths(listing.uncommitted | listing.unwatched | ignored_files)

    def _note_paths(self, paths: set[str]) -> None:
        for path in paths:
            if not self._baseline.is_private(path):
                (self._nested if path.endswith("/") else self._files).add(path)

    def keep_files(self) -> None:
        baseline = self._baseline
        hint = store.folder("hints") / state.digest(baseline.top)
        with open_tree(baseline.top) as tree:
            earlier = store.load(hint, Survey) or Survey()
            files = read_versions(tree, self._files, self._blobs, earlier, baseline.ignored)
        forget_placeholders(files)
        baseline.survey = Survey(self._began, files)
        store.save(baseline_file(self._place), baseline)
        if files:
            store.save(hint, baseline.survey)
