"""Making a worktree, and committing its files to its branch."""

import secrets
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from mcp_agents import state
from mcp_agents.workspace.git import FAILURES, GitError, Repository, StandIn, reopen

UNDO_TIME = 5


class Worktree(msgspec.Struct, frozen=True):
    """Recorded before any agent ran, so that nothing in the worktree decides where we commit."""

    path: str
    branch: str
    git_dir: str
    common_dir: str
    origin: str  # the checkout that it was made from

    async def open(self) -> Repository:
        places = Path(self.path), Path(self.git_dir), Path(self.common_dir)
        return await reopen(*places, f"refs/heads/{self.branch}")

    def describe(self) -> dict[str, str]:
        git, path = f"git -C {shlex.quote(self.origin)}", shlex.quote(self.path)
        return {
            "path": self.path,
            "branch": self.branch,
            "merge": f"{git} merge {self.branch}",
            "remove": f"{git} worktree remove {path} && {git} branch -d {self.branch}",
        }


def _install_index(git: StandIn, repository: Repository) -> None:
    # With its mtime, by which git knows which of its entries it must not trust.
    draft = repository.git_dir / f"index.{secrets.token_hex(4)}"
    Path(shutil.copy2(git.index, draft)).replace(repository.git_dir / "index")


async def add(origin: Repository, head: str, parent: Path, scratch: Path) -> Worktree:
    name = secrets.token_hex(4)
    path, git_dir = (
        state.private_dir(parent).resolve() / name,
        origin.common_dir / "worktrees" / name,
    )
    branch = f"mcp-agents-{name}"
    worktree = Worktree(str(path), branch, str(git_dir), str(origin.common_dir), str(origin.top))
    try:
        await origin.change_refs("worktree", "add", "--no-checkout", "-b", branch, str(path), head)
        repository = await worktree.open()
        git = StandIn(repository, scratch / "checkout", keep_objects=True)
        await git.run("read-tree", "--reset", "-u", head)
        _install_index(git, repository)
    except BaseException:  # Nobody has worked in it, and nobody would hear of it.
        with trio.move_on_after(UNDO_TIME, shield=True), suppress(*FAILURES):
            for folder in (git_dir, path):
                await trio.to_thread.run_sync(shutil.rmtree, folder, True)
            await origin.change_refs("update-ref", "-d", f"refs/heads/{branch}", head)
        raise
    return worktree


async def commit(worktree: Worktree, message: str, scratch: Path) -> list[str]:
    """Make the branch hold the worktree's files. Returns warnings."""
    repository, ref, warnings = await worktree.open(), f"refs/heads/{worktree.branch}", []
    if not (tip := repository.head):
        raise GitError("the branch has been deleted")
    found = await repository.change_refs("for-each-ref", "--format=%(tree) %(worktreepath)", ref)
    old_tree, _, checked_out = found.partition(" ")
    if not checked_out:
        warnings.append(f"the worktree has left {worktree.branch}; its files still go there")
    elif Path(checked_out).resolve() != repository.top:
        raise GitError("the branch is checked out somewhere else")

    git = StandIn(repository, scratch / "commit", keep_objects=True)
    await git.run("read-tree", "--reset", tip)
    dirty = (await git.status()).dirty
    gone = [path.rstrip("/") for path, entry in dirty.items() if entry.gone]
    written = [path for path, entry in dirty.items() if not entry.gone]
    held = {path for path in written if path.endswith("/")}
    if written and git.skipped_filters:  # Such a filter may be what encrypts the file.
        words = (await git.run("check-attr", "-z", "--stdin", "filter", paths=written)).split("\0")
        filters = zip(words[:-1:3], words[2::3], strict=True)
        held |= {path for path, name in filters if name in git.skipped_filters}
    if held:
        warnings.append(
            "nested repositories and files that need a git filter were not committed; "
            f"commit them yourself: {', '.join(sorted(held))}"
        )
    # Not `git add`, which runs git in each submodule.
    for how, paths in (("--force-remove", gone), ("--add", set(written) - held)):
        if paths:
            await git.run("update-index", how, "--replace", "-z", "--stdin", paths=sorted(paths))
    if (tree := await git.run("write-tree")) != old_tree:
        made = await git.run("commit-tree", "-p", tip, "-m", message, tree)
        await repository.change_refs("update-ref", "--no-deref", ref, made, tip)
    if checked_out:
        _install_index(git, repository)
    return warnings
