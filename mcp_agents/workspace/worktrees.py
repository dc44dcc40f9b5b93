"""A worktree of ours, and what the store knows of it."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from mcp_agents import state
from mcp_agents.workspace import store
from mcp_agents.workspace.areas import Area
from mcp_agents.workspace.baseline import Baseline, baseline_file, load_baseline, take_baseline
from mcp_agents.workspace.git import GitError, Repository, reopen
from mcp_agents.workspace.shell import Command, Shell
from mcp_agents.workspace.versions import Change, same

BRANCH_PREFIX = "mcp-agents-"
CLEANUP_SECONDS = 30
_REMOVE = 'rm -rf "$@" 2>/dev/null || { chmod -R u+rwx "$@"; rm -rf "$@"; }'


class Worktree(msgspec.Struct, frozen=True):
    """Recorded before any agent ran, so that nothing in the worktree decides where we commit."""

    path: str
    branch: str
    git_dir: str
    common_dir: str
    origin: str  # This is the checkout that it was made from.
    base: str | None = None  # The branch began at this commit. Version 1.0 did not record it.

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @property
    def place(self) -> Path:
        """It holds the baseline against which all the agent's work is measured."""
        return store.folder("worktrees") / self.name

    @property
    def support(self) -> Path:
        """It holds what the worktree's commands must be able to read, but not to change."""
        return Path(f"{self.path}.support")

    async def open(self, shell: Shell) -> Repository:
        places = Path(self.path), Path(self.git_dir), Path(self.common_dir)
        return await reopen(*places, self.ref, shell.run)

    def describe(self) -> dict[str, str]:
        return {
            "path": self.path,
            "branch": self.branch,
            "apply": f"mcp-agents apply {self.branch}",
            "discard": f"mcp-agents discard {self.branch}",
        }


class Ledger(msgspec.Struct):
    """What has become of a worktree's work."""

    worktree: Worktree
    title: str = ""
    # Each change leads from the file as the worktree began to the file as it was last applied.
    applied: dict[str, Change] = {}
    named: set[str] = set()  # The caller has been told that a discard would delete these.

    @classmethod
    def of(cls, worktree: Worktree) -> Ledger:
        return cls.named_after(worktree.name) or cls(worktree)

    @classmethod
    def named_after(cls, name: str) -> Ledger | None:
        return store.load(store.folder("worktrees") / name / "ledger.json", cls)

    @property
    def was_applied(self) -> bool:
        return not all(same(change.before, change.after) for change in self.applied.values())

    def save(self) -> None:
        store.save(self.worktree.place / "ledger.json", self)

    def note_named(self, paths: Iterable[str]) -> None:
        self.named.update(paths)
        self.save()

    def note_applied(self, steps: list[Change]) -> None:
        for step in steps:
            first = self.applied.get(step.path, step).before
            self.applied[step.path] = msgspec.structs.replace(step, before=first)


async def mark_start(worktree: Worktree, shell: Shell) -> None:
    """Whatever changes in the worktree from now on is the agent's work."""
    _clear_baseline(worktree)
    top = Path(worktree.path)
    await take_baseline(top, await worktree.open(shell), worktree.place, shell)


def _clear_baseline(worktree: Worktree) -> None:
    baseline_file(state.private_dir(worktree.place)).unlink(missing_ok=True)
    for stand_in in worktree.place.glob("git-*"):
        shutil.rmtree(stand_in)


async def start_of(worktree: Worktree, shell: Shell) -> Baseline:
    if baseline := await trio.to_thread.run_sync(load_baseline, worktree.place):
        return baseline
    # Version 1.0 made the worktree, from a commit alone, or the state has been deleted.
    repository = await worktree.open(shell)
    base = worktree.base
    if not base:
        asking = ["git", "merge-base", "HEAD", worktree.ref]
        base = await shell.run(Command(asking, Path(worktree.origin)))
    area = Area("", msgspec.structs.replace(repository, head=base))
    baseline = Baseline(
        top=repository.top, cwd=repository.top, origin=Path(worktree.origin), areas=[area]
    )
    _clear_baseline(worktree)
    git = baseline.stand_in(area, worktree.place, shell)
    await trio.to_thread.run_sync(git.create)
    await git.run("read-tree", "--reset", base)
    store.save(baseline_file(worktree.place), baseline)
    return baseline


async def remove(worktree: Worktree, shell: Shell) -> list[str]:
    """Remove the folder, the branch and what we know of them. Returns warnings."""
    trash = Path(worktree.path).with_name(f".{worktree.name}")
    with suppress(FileNotFoundError):
        os.rename(worktree.path, trash)  # So a kill never leaves what looks like deleted work.
    warnings = []
    if os.path.isdir(worktree.common_dir):
        repository, ref = await worktree.open(shell), worktree.ref
        await _delete(shell, Path(worktree.git_dir))
        if await repository.change_refs(shell, "for-each-ref", "--format=%(worktreepath)", ref):
            warnings.append(f"the branch {worktree.branch} stays, as you have checked it out")
        else:
            await repository.change_refs(shell, "update-ref", "--no-deref", "-d", ref)
    await _delete(shell, trash, worktree.support)
    await _delete(shell, worktree.place)
    return warnings


async def _delete(shell: Shell, *folders: Path) -> None:
    await shell.run(Command(["/bin/sh", "-c", _REMOVE, "sh", *map(str, folders)], Path("/")))


def all_worktrees() -> list[Ledger]:
    """Of every project, oldest first."""
    known = (Ledger.named_after(place.name) for place in store.folder("worktrees").glob("*"))
    ledgers = {ledger.worktree.path: ledger for ledger in known if ledger}
    for pointer in (state.data_root() / "worktrees").resolve().glob("*/[!.]*/.git"):
        if str(pointer.parent) not in ledgers:
            with suppress(OSError, GitError):
                ledgers[str(pointer.parent)] = Ledger(_adopt(pointer))
    return sorted(ledgers.values(), key=lambda ledger: last_changed(ledger.worktree))


def last_changed(worktree: Worktree) -> float:
    try:
        return os.stat(worktree.git_dir).st_mtime
    except OSError:
        return 0


def _adopt(pointer: Path) -> Worktree:
    """One that the store does not know. An agent could write its `.git`, so git must agree."""
    top = pointer.parent
    git_dir = (top / os.fsdecode(pointer.read_bytes()).removeprefix("gitdir: ").strip()).resolve()
    back = git_dir / os.fsdecode((git_dir / "gitdir").read_bytes()).strip()
    if back.resolve() != pointer or git_dir.parts[-2:] != ("worktrees", top.name):
        raise GitError("the worktree is not registered")
    common = git_dir.parents[1]
    branch = BRANCH_PREFIX + top.name
    return Worktree(str(top), branch, str(git_dir), str(common), str(common.parent))
