"""Whether Codex can read the user's rules.

After one mistake in any rules file, `codex exec` refuses to start. Codex's servers go on with no
rules at all instead, the `forbidden` ones included, and say so only when a thread is new.
"""

import re
from pathlib import Path

import trio

from mcp_agents import children
from mcp_agents.agents.codex.config import unavailable
from mcp_agents.agents.codex.home import content_of, program_identity
from mcp_agents.agents.codex.launch import cannot_run, cannot_start
from mcp_agents.agents.codex.user import MANAGED, User
from mcp_agents.agents.program import ending
from mcp_agents.errors import ToolError
from supervisors import run_process_tree

CHECK_SECONDS = 30
UNKNOWN_COMMAND = 2  # This is the exit status of a Codex that has no such check.
BROKEN_FILE = re.compile(r"failed to (?:parse|read) policy at (.*)")

# Each entry is an installation of Codex, and the files with contents that it has accepted.
_accepted: set[object] = set()


def _files_with_contents(user: User) -> dict[Path, int | None]:
    folders = [MANAGED, user.home, *(folder / ".codex" for folder in user.trusted_folders)]
    files = [file for folder in folders for file in sorted(folder.glob("rules/*.rules"))]
    return {file: content_of(file) for file in files if file.is_file()}


async def check(user: User) -> None:
    """Raises `ToolError` if a file has a mistake, or cannot be checked.

    Only a change to the rules or to Codex costs a process.
    """
    files = await trio.to_thread.run_sync(_files_with_contents, user)
    if not files or (checked := (program_identity(), *files.items())) in _accepted:
        return
    argv = ["codex", "execpolicy", "check", *(f"--rules={file}" for file in files), "true"]
    try:
        with trio.fail_after(CHECK_SECONDS):
            done = await run_process_tree(argv, env=children.environment(), cwd="/")
    except trio.TooSlowError:
        problem = f"`codex execpolicy check` did not read your rules within {CHECK_SECONDS} s"
        raise unavailable(f"{problem}; check that it runs, and call again") from None
    except OSError as error:
        raise cannot_start(error) from None
    if done.returncode not in (0, UNKNOWN_COMMAND):
        raise _refusal(done.returncode, done.stderr.decode(errors="replace"))
    _accepted.add(checked)


def _refusal(status: int, said: str) -> ToolError:
    if broken := BROKEN_FILE.search(said):
        return unavailable(
            f"{broken[1]} has a mistake, so Codex would obey none of your rules; "
            "`codex execpolicy check --rules FILE true` shows it"
        )
    return cannot_run(status, said) or unavailable(
        f"`codex execpolicy check` {ending(status)}; check that it runs, and call again"
    )
