"""Committing an agent's work to its worktree's branch.

The branch lies in the user's repository, from where it can be pushed and read by any agent. So it
gets nothing that the user had not committed, and nothing that is likely to be a secret.
"""

import os
import re
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path

import trio

from mcp_agents import children
from mcp_agents.workspace.baseline import load_baseline
from mcp_agents.workspace.files import PathFilter, is_below, name_some
from mcp_agents.workspace.git import GitError, is_any_placeholder
from mcp_agents.workspace.leftovers import Remade
from mcp_agents.workspace.shell import Shell
from mcp_agents.workspace.stand_in import StandIn, new_stand_in
from mcp_agents.workspace.status import Status
from mcp_agents.workspace.versions import Change
from mcp_agents.workspace.worktrees import Ledger, Worktree

SUBJECT_LENGTH = 72
_ENV_FILE = re.compile(r"\.env(\.(?!example$|sample$|template$).*)?")


def subject(title: str) -> str:
    line = " ".join(children.printable(title).split()) or "Save the work of a delegated turn"
    return line if len(line) <= SUBJECT_LENGTH else line[: SUBJECT_LENGTH - 3].rstrip() + "..."


def install_index(git: StandIn) -> None:
    """The index keeps its mtime, by which git knows which entries it must not trust."""
    draft = git.repository.git_dir / f"index.{secrets.token_hex(4)}"
    shutil.copy2(git.index, draft)
    draft.replace(git.repository.git_dir / "index")


async def commit(
    worktree: Worktree,
    title: str,
    changes: Sequence[Change],
    shell: Shell,
    may_read: PathFilter,
) -> list[str]:
    """Bring the branch up to date after a turn that made `changes`. Returns warnings."""
    if not (ledger := Ledger.of(worktree)).title:
        ledger.title = subject(title)
        ledger.save()
    repository, warnings = await worktree.open(shell), []
    if not (tip := repository.head):
        raise GitError("the branch has been deleted")
    asking = "for-each-ref", "--format=%(tree) %(worktreepath)", worktree.ref
    old_tree, _, checked_out = (await repository.change_refs(shell, *asking)).partition(" ")
    if not checked_out:
        warnings.append(f"the worktree has left {worktree.branch}; its files still go there")
    elif Path(checked_out).resolve() != repository.top:
        raise GitError("the branch is checked out somewhere else")

    git = await new_stand_in(repository, shell, keep_objects=True)
    await git.run("read-tree", "--reset", tip)
    status = await git.status()
    gone, written = await trio.to_thread.run_sync(_choose, worktree, status, may_read)
    if written and git.skipped_filters:  # Such a filter may be what encrypts the file.
        words = (await git.run("check-attr", "-z", "--stdin", "filter", paths=written)).split("\0")
        filters = zip(words[:-1:3], words[2::3], strict=True)
        written -= {path for path, name in filters if name in git.skipped_filters}
    # `git add` would run git in each submodule.
    for how, paths in (("--force-remove", gone), ("--add", written)):
        if paths:
            await git.run("update-index", how, "--replace", "-z", "--stdin", paths=sorted(paths))
    if (tree := await git.run("write-tree")) != old_tree:
        made = await git.run("commit-tree", "-p", tip, "-m", subject(title), tree)
        await repository.change_refs(shell, "update-ref", "--no-deref", worktree.ref, made, tip)
    if checked_out:
        await trio.to_thread.run_sync(install_index, git)

    def left_out() -> list[str]:
        held = (status.changed.keys() | status.untracked) - gone - written
        remade = Remade(git.top)
        return [each.path for each in changes if each.path in held and each.path not in remade]

    if missing := await trio.to_thread.run_sync(left_out):
        warnings.append(f"apply brings these, but the branch lacks them: {name_some(missing)}")
    return warnings


def _choose(worktree: Worktree, status: Status, may_read: PathFilter) -> tuple[set[str], set[str]]:
    """The paths to take out of the branch, and those to put in."""
    top, start = Path(worktree.path), load_baseline(worktree.place)
    users_own = start.uncommitted | start.ignored if start else set()
    remade = Remade(top)
    new = {
        path
        for path in status.untracked
        if not path.endswith("/")
        and path not in remade
        and not _ENV_FILE.fullmatch(os.path.basename(path))
        and not is_any_placeholder(top / path)
    }
    chosen = {
        path
        for path in new | status.changed.keys()
        if path not in users_own and not is_below(path, users_own) and may_read(top / path)
    }
    return chosen & status.deleted, chosen - status.deleted
