"""Claude's OS sandbox: whether it works here, what it must guard, and what it leaves behind."""

import os
import re
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

import mcp_agents
import supervisors
from mcp_agents import children, state
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers.claude.preferences import config_dir
from mcp_agents.workspace import git
from supervisors import OutputTooLarge, run_process_tree

PROBE = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-net --unshare-pid /bin/sh -c :"
PATIENCE = 10
# While a command runs, the sandbox blocks these names with empty read-only files.
PLACEHOLDERS = (
    ".bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc .vscode "
    ".zprofile .zshrc"
)
_NAMES_A_PROGRAM = re.compile(
    r"diff\.(external|.+\.(command|textconv))|(filter|hook|pager|protocol)\..+|gpg\..*program"
    r"|core\.(fsmonitor|pager|sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|merge\..+\.driver|remote\..+\.(uploadpack|vcs)|credential\..*helper"
)


async def sandbox_problem() -> str | None:
    """Why Claude's OS sandbox cannot start on this machine, or None if it can."""
    needed = ["sandbox-exec"] if sys.platform == "darwin" else ["bwrap", "socat"]
    if missing := [program for program in needed if not shutil.which(program)]:
        return f"{' and '.join(missing)} not found"
    if "bwrap" not in needed:
        return None
    with suppress(OSError, OutputTooLarge), trio.move_on_after(PATIENCE):
        done = await run_process_tree(PROBE.split())
        said = children.printable(done.stderr.decode(errors="replace")).strip()[:200]
        return said or "bwrap failed" if done.returncode else None
    return "bwrap does not run"


def hidden_paths(runtime: Runtime) -> list[Path]:
    """The bridge's state, and the files in which either agent may keep a credential."""
    home, claude = Path.home(), config_dir()
    codex = Path(os.environ.get("CODEX_HOME") or home / ".codex")
    own = (".credentials.json", ".claude.json", "settings.json", "backups")
    paths = [home / ".claude.json", home / ".config/anthropic", *(claude / name for name in own)]
    paths += [codex / "auth.json", codex / ".env"]
    return [*runtime.secret_paths, *(Path(os.path.realpath(path)) for path in paths)]


def is_repository(folder: Path) -> bool:
    """An empty .git is only a placeholder."""
    return os.path.isfile(folder / ".git") or os.path.isdir(folder / ".git/objects")


def guarded_paths(cwd: Path, project: Path) -> list[Path]:
    """What lies in `cwd` that the bridge, an agent or git would later run without a sandbox."""
    folders = {cwd, project, *project.parents}
    paths = [folder / name for folder in folders for name in (".claude", ".codex", ".mcp.json")]
    # No repository can be made without a HEAD. Claude itself deals with a bare one in `cwd`.
    paths += [folder / (".git" if is_repository(folder) else ".git/HEAD") for folder in folders]
    paths += [folder / "HEAD" for folder in folders - {cwd} if not is_repository(folder)]
    paths += [config_dir(), Path.home() / ".config/git", Path(sys.prefix)]
    paths += map(Path, (*mcp_agents.__path__, *supervisors.__path__, *git.program_path()))
    paths += [Path(os.path.realpath(found)).parent for found in [shutil.which("claude")] if found]
    paths += [Path(home) for home in [os.environ.get("CODEX_HOME")] if home]
    spellings = {spelling for path in paths for spelling in (path, Path(os.path.realpath(path)))}
    return sorted(path for path in spellings if cwd in path.parents)


async def git_runs_programs(top: Path) -> bool:
    """Whether reading this repository, or a submodule, could run what its own config names."""
    if not is_repository(top):
        return False
    with suppress(*git.FAILURES), trio.move_on_after(PATIENCE):
        listed = (await git.read(top, "config", "-lz", "--name-only", "--show-scope")).split("\0")
        for scope, key in zip(listed[::2], listed[1::2], strict=False):
            if scope in ("local", "worktree") and _NAMES_A_PROGRAM.fullmatch(key):
                return True
        for inner in git.gitlinks(await git.read(top, "ls-files", "--stage", "-z")):
            if await git_runs_programs(top / inner):
                return True
        return False
    return True


@asynccontextmanager
async def tidied(runtime: Runtime, cwd: Path) -> AsyncIterator[None]:
    """Afterwards remove Claude's empty scratch folder and, if it was cut short, its placeholders.

    Only the last turn to leave does: removing a mount point lifts another sandbox's guard on it.
    Each turn opens a bracket in the lock file, and closes it if it ends well.
    """
    path = state.private_dir(state.provider_root(runtime.settings) / "turns") / state.digest(cwd)
    while (lock := state.try_lock(path, shared=True)) is None:
        await trio.sleep(0.01)
    try:
        with path.open("ab", buffering=0) as tally:
            tally.write(b"(")
            yield
            with suppress(OSError):
                tally.write(b")")
    finally:
        os.close(lock)
        with suppress(OSError):
            if (lock := state.try_lock(path)) is not None:
                with open(lock, "r+b", buffering=0) as file:
                    marks = file.read()
                    if marks.count(b"(") > marks.count(b")"):
                        _remove_placeholders(cwd, runtime.project.root)
                    file.truncate(0)
                    _remove_if_empty(cwd / ".claude/.cc-writes", cwd / ".claude")


def _remove_placeholders(cwd: Path, project: Path) -> None:
    for path in (*(cwd / name for name in PLACEHOLDERS.split()), *guarded_paths(cwd, project)):
        with suppress(OSError):
            if git.is_placeholder(path):
                path.unlink()
        if path.parent.name == ".git":
            _remove_if_empty(path.parent)


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
