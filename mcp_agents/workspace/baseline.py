"""A workspace at one moment, and which files have changed since.

Each repository is compared with its index as it was at that moment, so commits and branch switches
in between mislead nothing. Only the files that git could not give back are copied beforehand.
"""

import re
import time
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

from mcp_agents import state
from mcp_agents.workspace import store
from mcp_agents.workspace.committed import read_committed
from mcp_agents.workspace.files import Tree, is_below, open_tree, respelled
from mcp_agents.workspace.git import (
    GITLINK,
    PLACEHOLDERS,
    Repository,
    StandIn,
    Status,
    Tracked,
    discover,
)
from mcp_agents.workspace.shell import GitError, Shell, for_each, read_output
from mcp_agents.workspace.versions import (
    FILES_PER_SNAPSHOT,
    NESTED_REPOSITORY,
    Change,
    Survey,
    Version,
    read_versions,
    renames,
    same,
)

# These read `ls-files -v --stage -z`. Git does not look at a file that has one of the marks.
_SUBMODULE = re.compile(r"\0. 160000 [^\t]*\t([^\0]+)")
_ASSUMED_UNCHANGED = re.compile(r"\0[a-z] [^\t]*\t([^\0]+)")
_SKIPPED = re.compile(r"\0S [^\t]*\t([^\0]+)")


class Area(msgspec.Struct, frozen=True):
    """One repository, or one folder outside git, less the areas inside it."""

    prefix: str
    repository: Repository | None
    scope: str = ""  # Only this folder of the repository is looked at.


class Comparison(NamedTuple):
    changes: list[Change]
    ignored_folders: set[str]  # Git ignores these now.


class Baseline(msgspec.Struct, kw_only=True):
    """Paths start at `top`, and those of folders end in a slash."""

    top: Path
    cwd: Path
    origin: Path
    private: set[str] = set()  # These files and folders are none of the workspace's.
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


def load_baseline(place: Path) -> Baseline | None:
    return store.load(place / "baseline.json", Baseline)


async def take_baseline(
    cwd: Path,
    repository: Repository | None,
    place: Path,
    shell: Shell,
    hidden: Iterable[Path] = (),
    origin: Path | None = None,
) -> Baseline:
    """Of the repository, or else of `cwd`. It is saved in `place`, which `compare` needs too."""
    taken = time.time_ns()
    top = repository.top if repository else cwd
    below_top = f"{cwd.relative_to(top)}/" if cwd != top else ""
    holds_home = Path.home().resolve().is_relative_to(top)
    if holds_home and not repository:  # Its keys, caches and cloud drives are no project's.
        raise GitError("no snapshot is taken of a whole home folder")
    # A repository of dotfiles is not the project of whoever works somewhere in HOME.
    scope = below_top if holds_home else ""
    baseline = Baseline(top=top, cwd=cwd, origin=origin or top, private=_private_paths(top, hidden))
    paths: set[str] = set()
    nested: set[str] = set()

    async def list_area(area: Area) -> None:
        baseline.areas.append(area)
        if area.repository:
            found = await _list_repository(baseline, area, place, shell, paths)
        else:
            found = await trio.to_thread.run_sync(_list_folder, baseline, area, paths)
        nested.update(folder for folder in found if not baseline.is_private(folder))

    async def list_nested(folder: str) -> None:
        if area := await _nested_area(baseline, folder, shell):
            await list_area(area)

    await list_area(Area("", repository, scope))
    if below_top and is_below(f"{below_top}.", baseline.ignored):
        return await take_baseline(cwd, None, place, shell, hidden)
    while level := sorted(nested):
        nested.clear()
        await for_each(level, list_nested)
    async with store.open_blobs() as blobs:
        await trio.to_thread.run_sync(_keep_files, baseline, paths, taken, blobs, place)
    return baseline


def _private_paths(top: Path, hidden: Iterable[Path]) -> set[str]:
    ours = state.state_root().resolve(), state.data_root().resolve()
    inside = [path.relative_to(top) for path in (*ours, *hidden) if top in path.parents]
    return {f"{path}{ending}" for path in inside for ending in ("", "/")}


async def _nested_area(baseline: Baseline, folder: str, shell: Shell) -> Area | None:
    with open_tree(baseline.top) as tree:
        if not tree.is_folder(folder):
            return None
        if not tree.lstat(f"{folder}.git"):  # So is a submodule in one of our worktrees.
            return Area(folder, None)
    with suppress(GitError):
        inner = await discover(baseline.top / folder, shell.run)
        if inner and inner.top == baseline.top / folder:
            return Area(folder, inner)
    baseline.unseen.add(folder)
    return None


async def _list_repository(
    baseline: Baseline, area: Area, place: Path, shell: Shell, paths: set[str]
) -> set[str]:
    """Add to `paths` the files that git could not give back, and return the nested areas."""
    git = baseline.stand_in(area, place, shell)
    await trio.to_thread.run_sync(git.create)
    commands = [git.status_command(area.scope), git.command("ls-files", "-v", "--stage", "-z")]
    if git.skipped_filters:  # Git may hold only an encrypted form of such a file.
        others = [":(exclude,attr:!filter)"]
        if "lfs" not in git.skipped_filters:
            others.append(":(exclude,attr:filter=lfs)")
        commands.append(git.command("ls-files", "-z", "--", *others))

    def digest(status: Status, index_file: Path, filtered: list[Path]) -> set[str]:
        index = f"\0{read_output(index_file)}"
        unwatched = _ASSUMED_UNCHANGED.findall(index)
        if not git.repository.is_set("core.sparsecheckout"):
            unwatched += _SKIPPED.findall(index)
        unwatched += [path for each in filtered for path in read_output(each).split("\0")[:-1]]
        submodules = [f"{path}/" for path in _SUBMODULE.findall(index)]
        found = {area.prefix + path for path in unwatched + submodules}
        found = {path for path in found if path.startswith(area.scope)}
        baseline.uncommitted.update(status.changed, status.untracked)
        baseline.ignored.update(status.ignored)
        found |= status.changed.keys() | status.untracked
        paths.update(path for path in found | status.ignored if not path.endswith("/"))
        return {path for path in found if path.endswith("/")}

    try:
        output, index_file, *filtered = await shell.run_together(*commands)
        status = await git.read_status(output, area.prefix)
    except GitError:
        if not area.prefix:
            raise
        baseline.unseen.add(area.prefix)
        return set()
    return await trio.to_thread.run_sync(digest, status, index_file, filtered)


def _walk(tree: Tree, start: str, skipped: Collection[str], room: int) -> Status:
    """Nearest first. As `ignored` it returns the folders that it could not list."""
    status, pending = Status(), deque([start])
    while pending:
        trio.from_thread.check_cancelled()
        folder = pending.popleft()
        try:
            entries = tree.entries(folder)
        except PermissionError:
            status.ignored.add(folder)
            continue
        except (FileNotFoundError, NotADirectoryError):
            continue
        own = {f"{folder}.git", f"{folder}.git/"}.intersection(entries)
        files = [path for path in entries if not path.endswith("/")]
        # Claude's sandbox may put an empty .git where there is none.
        if folder != start and any(not path.endswith("/") or tree.entries(path) for path in own):
            status.untracked.add(folder)
        elif len(files) > room or room == 0:
            status.ignored.add(folder)
        else:
            room -= len(files)
            status.untracked.update(set(files) - own)
            folders = {path for path in entries if path.endswith("/") and path not in skipped}
            pending += sorted(folders - own)
    return status


def _list_folder(baseline: Baseline, area: Area, paths: set[str]) -> set[str]:
    with open_tree(baseline.top) as tree:
        room = max(FILES_PER_SNAPSHOT - len(paths), 0)
        status = _walk(tree, area.prefix, baseline.private, room)
    baseline.unseen |= status.ignored
    paths.update(path for path in status.untracked if not path.endswith("/"))
    return {path for path in status.untracked if path.endswith("/")}


def _real_files(versions: dict[str, Version | None], tracked: Collection[str] = ()) -> None:
    """Forget the placeholders of a sandbox, which may be another turn's."""
    for path, version in versions.items():
        if version and (version.mode, version.size) in PLACEHOLDERS and path not in tracked:
            versions[path] = None


def _keep_files(
    baseline: Baseline, paths: set[str], taken: int, blobs: store.Blobs, place: Path
) -> None:
    hint = store.folder("hints") / state.digest(baseline.top)
    paths = {path for path in paths if not baseline.is_private(path)}
    with open_tree(baseline.top) as tree:
        earlier = store.load(hint, Survey) or Survey()
        files = read_versions(tree, paths, blobs, earlier, baseline.ignored)
    _real_files(files)
    baseline.survey = Survey(taken, files)
    store.save(place / "baseline.json", baseline)
    if files:
        store.save(hint, baseline.survey)


async def compare(baseline: Baseline, place: Path, shell: Shell, blobs: store.Blobs) -> Comparison:
    now, vanished = Status(), []
    committed: dict[str, Version] = {}
    prefixes = {area.prefix for area in baseline.areas}

    async def look(area: Area) -> None:
        with open_tree(baseline.top) as tree:
            if not tree.is_folder(area.prefix):
                return vanished.append(area.prefix)
        if area.prefix in baseline.unseen:
            return
        status = await _look_again(baseline, area, place, shell)
        inner = {prefix for prefix in prefixes if len(prefix) > len(area.prefix)}
        clean = await trio.to_thread.run_sync(_add_news, baseline, area, inner, status, now)
        if clean:
            git = baseline.stand_in(area, place, shell)
            for path, version in (await read_committed(git, shell, blobs, clean)).items():
                committed[area.prefix + path] = version

    await for_each(baseline.areas, look)
    changes = await trio.to_thread.run_sync(_changes, baseline, now, committed, vanished, blobs)
    return Comparison(changes, {path for path in now.ignored if path.endswith("/")})


async def _look_again(baseline: Baseline, area: Area, place: Path, shell: Shell) -> Status:
    if not area.repository:

        def walk() -> Status:
            with open_tree(baseline.top) as tree:
                skipped = baseline.private | baseline.unseen
                found = _walk(tree, area.prefix, skipped, 2 * FILES_PER_SNAPSHOT)
            return Status(untracked=found.untracked)

        return await trio.to_thread.run_sync(walk)
    git = baseline.stand_in(area, place, shell)
    try:
        return await git.status(area.scope, area.prefix)
    except GitError:  # The commit may be gone, but the files can be compared without it.
        git.forget_head()
        return await git.status(area.scope, area.prefix)


def _add_news(
    baseline: Baseline, area: Area, inner: set[str], status: Status, now: Status
) -> dict[str, Tracked]:
    """Add an area's status to `now`. Returns the files that were clean, by git's paths."""
    # What was in these is not known, so nothing there can be called new.
    unknown = baseline.ignored | baseline.unseen | inner

    def news(paths: set[str]) -> set[str]:
        return {
            path for path in paths if not (is_below(path, unknown) or baseline.is_private(path))
        }

    old_folders = {path for path in status.untracked & unknown if path.endswith("/")}
    now.untracked.update(news(status.untracked - old_folders))
    now.ignored.update(news(status.ignored))
    return {
        path.removeprefix(area.prefix): tracked
        for path, tracked in status.changed.items()
        if tracked.mode not in (0, GITLINK)
        and path not in baseline.survey.files
        and not baseline.is_private(path)
    }


def _changes(
    baseline: Baseline,
    now: Status,
    committed: dict[str, Version],
    vanished: list[str],
    blobs: store.Blobs,
) -> list[Change]:
    before = baseline.survey.files | committed
    listed = {path for path in now.untracked | now.ignored if not path.endswith("/")}
    ignored = baseline.ignored | now.ignored
    with open_tree(baseline.top) as tree:
        after = read_versions(tree, before.keys() | listed, blobs, baseline.survey, ignored)
    _real_files(after, committed)
    after |= dict.fromkeys(respelled(baseline.top, after))
    after |= {path: NESTED_REPOSITORY for path in now.untracked if path.endswith("/")}
    before |= dict.fromkeys(vanished, NESTED_REPOSITORY)
    changes = [
        Change(path, before.get(path), after.get(path), path in ignored)
        for path in sorted(before.keys() | after.keys())
        if not same(before.get(path), after.get(path))
    ]
    for path, source in renames(changes).items():
        if source.before and not source.before.blob:
            source.before = after[path]  # It was only moved, and may have been kept this time.
    return changes
