"""Whether Claude's OS sandbox works here, and whether git is safe to run without it."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import trio

from mcp_agents import children, layout
from mcp_agents.agents import program
from mcp_agents.errors import ToolError
from mcp_agents.workspace import git
from supervisors import OutputTooLarge, run_process_tree

PROBE = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-net --unshare-pid /bin/sh -c :"
TIMEOUT = 10
UNAVAILABLE = "claude_sandbox_unavailable"
_NAMES_A_PROGRAM = re.compile(
    r"diff\.(external|.+\.(command|textconv))|(filter|hook|pager|protocol)\..+|gpg\..*program"
    r"|core\.(fsmonitor|pager|sshcommand|askpass|gitproxy|alternaterefscommand)"
    r"|merge\..+\.driver|remote\..+\.(uploadpack|vcs)|credential\..*helper"
)


def missing_programs() -> list[str]:
    needed = ["sandbox-exec"] if sys.platform == "darwin" else ["bwrap", "socat"]
    path = os.pathsep.join(children.trusted_path())
    return [program for program in needed if not shutil.which(program, path=path)]


async def sandbox_problem() -> str | None:
    """Why Claude's OS sandbox cannot start on this machine, or None if it can.

    Claude Code only looks for the programs. If they cannot work, it lets each command fail.
    """
    if missing := missing_programs():
        return f"{' and '.join(missing)} not found"
    if sys.platform == "darwin":
        return None
    with suppress(OutputTooLarge), trio.move_on_after(TIMEOUT):
        env = {"PATH": os.pathsep.join(children.trusted_path())}
        try:
            done = await run_process_tree(PROBE.split(), env=env, cwd="/")
        except OSError as error:
            raise program.start_failure(error, "bwrap", UNAVAILABLE, advice()) from None
        said = children.printable(done.stderr.decode(errors="replace")).strip()[:200]
        return (said or "bwrap failed") if done.returncode else None
    return "bwrap does not answer"


def advice() -> str:
    if sys.platform == "darwin":
        return "put /usr/bin on the bridge's PATH, and do not run the bridge in another sandbox"
    if missing_programs():
        return "install bubblewrap and socat (apt-get install bubblewrap socat)"
    return "allow user namespaces, which a container or AppArmor may forbid"


def unavailable(problem: str) -> ToolError:
    message = f"Claude's OS sandbox cannot start ({problem}), so nothing ran"
    return ToolError(UNAVAILABLE, f"{message}; {advice()}, or use read-only")


async def git_runs_programs(top: Path) -> bool:
    """Whether reading this repository, or a submodule, could run what its own config names."""
    if not layout.is_checkout(top):
        return False
    with suppress(*git.FAILURES), trio.move_on_after(TIMEOUT):
        listed = (await git.read(top, "config", "-lz", "--name-only", "--show-scope")).split("\0")
        for scope, key in zip(listed[::2], listed[1::2], strict=False):
            if scope in ("local", "worktree") and _NAMES_A_PROGRAM.fullmatch(key):
                return True
        for inner in git.gitlinks(await git.read(top, "ls-files", "--stage", "-z")):
            if await git_runs_programs(top / inner):
                return True
        return False
    return True
