"""From a policy to the flags, settings and environment that hold Claude to it.

A Claude session remembers none of this, so it is built afresh for every turn.
"""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import msgspec

from mcp_agents import state
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers.claude import preferences, sandbox
from mcp_agents.providers.claude.turn import Launch
from mcp_agents.providers.headless import make_scratch
from mcp_agents.providers.threads import Policy
from mcp_agents.tools import Json
from mcp_agents.workspace import git

# With a snapshot, a fork would keep the rules of the thread that it came from.
FLAGS = "--restricted --strict-mcp-config --disable-slash-commands --system-prompt-snapshot=off"
CREDENTIALS = (
    "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_CUSTOM_HEADERS ANTHROPIC_FOUNDRY_API_KEY "
    "CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_OAUTH_REFRESH_TOKEN AWS_BEARER_TOKEN_BEDROCK "
    "AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN OPENAI_API_KEY CODEX_API_KEY"
)
INERT_GIT = "'core.hookspath=/dev/null' 'safe.barerepository=explicit'"
DELEGATED = (
    "Another coding agent gave you this task, and sees only your final message, so make that "
    "complete. Nobody can answer questions or grant permissions. Do not delegate."
)
RULES = {
    "read-only": "You may only read: do not change files, run tests, install anything or cause any "
    "outside effect. Run git plainly (git diff, git log), without -C, --no-pager or $(...).",
    "workspace-write": "You may write only in the working directory. Commands have no network. "
    ".git and agent settings are read-only, so leave your changes uncommitted.",
    "danger-full-access": "Your commands run without a sandbox.",
}


def _folders(cwd: Path) -> list[Path]:
    """From the top of the repository, if there is one, down to `cwd`."""
    chain = [cwd, *cwd.parents]
    top = next((n for n, folder in enumerate(chain) if sandbox.is_repository(folder)), 0)
    return chain[top::-1]


async def _shared_git_dirs(top: Path) -> list[Path]:
    """Claude would let commands in a linked worktree write to the main repository."""
    try:
        found = await git.discover(top) if (top / ".git").is_file() else None
    except git.FAILURES:
        return []
    return [found.common_dir] if found else []


def _enable_sandbox(settings: Json, hidden: list[Path], frozen: list[Path], writable: bool) -> None:
    filesystem = settings["sandbox"]["filesystem"]
    filesystem["denyRead"] += [*hidden, preferences.config_dir() / "projects"]  # transcripts too
    filesystem["denyWrite"] += frozen
    settings["sandbox"] |= {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        "autoAllowBashIfSandboxed": writable,
        "credentials": {"envVars": [{"name": n, "mode": "deny"} for n in CREDENTIALS.split()]},
    }


def _deny(tool: str, paths: list[Path]) -> list[str]:
    return [
        f"{tool}({preferences.pattern(path)}{below})" for path in paths for below in ("", "/**")
    ]


@asynccontextmanager
async def confine(runtime: Runtime, job: Job, policy: Policy) -> AsyncIterator[Launch]:
    """Leave the block only when Claude has stopped."""
    cwd, mode, effort = Path(policy.cwd), policy.sandbox, policy.effort or ""
    folders, hidden = _folders(cwd), sandbox.hidden_paths(runtime)
    top = folders[0]
    origin = [Path(policy.worktree.origin)] if policy.worktree else []  # It has the local settings.
    settings = preferences.carried_settings(list({runtime.project.root, *origin, *folders}))
    settings["disableAllHooks"] = True
    # Here, because the variable beats --effort, and the user's settings beat our environment.
    settings["env"]["CLAUDE_CODE_EFFORT_LEVEL"] = effort
    env = {
        "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
        "PATH": os.pathsep.join(git.program_path()),
    }
    added = [cwd]
    tools = "Read,Glob,Grep,Bash,Edit,Write"
    flags = [*FLAGS.split(), "--permission-mode=acceptEdits", "--allowedTools=Bash"]

    if mode == "danger-full-access":
        added.append(Path("/"))
    elif mode == "workspace-write":  # Every added folder is writable, so the top is not added.
        frozen = sandbox.guarded_paths(cwd, runtime.project.root) + await _shared_git_dirs(top)
        _enable_sandbox(settings, hidden, frozen, writable=True)
        settings["permissions"]["deny"] += _deny("Read", hidden) + _deny("Edit", frozen)
    else:
        added = list(filter(runtime.contains, folders))
        tools, flags = "Read,Glob,Grep,Bash", [*FLAGS.split(), "--permission-mode=dontAsk"]
        settings["permissions"]["deny"] += _deny("Read", hidden)
        exposed = any(top.is_relative_to(path) or top in path.parents for path in hidden)
        if not await sandbox.sandbox_problem():
            frozen = [top, *await _shared_git_dirs(top)]
            _enable_sandbox(settings, hidden, frozen, writable=False)
        elif exposed or await sandbox.git_runs_programs(top):
            tools = "Read,Glob,Grep"
            job.warn("Claude had no shell: this folder needs an OS sandbox, and there is none")
        else:  # Only the command filter holds, so git must stay in the repository just checked.
            inherited = os.environ.get("GIT_CONFIG_PARAMETERS", "")
            env["GIT_CONFIG_PARAMETERS"] = f"{inherited} {INERT_GIT}".strip()
            env |= {"GIT_OPTIONAL_LOCKS": "0", "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1"}

    rules = f"{DELEGATED} {RULES[mode]}\n\n{preferences.instructions(folders, added, hidden)}"
    async with AsyncExitStack() as stack:
        try:
            draft = make_scratch(runtime, "launches")
            stack.callback(shutil.rmtree, draft, ignore_errors=True)
            state.write_atomically(draft / "settings", msgspec.json.encode(settings, enc_hook=str))
            state.write_atomically(draft / "rules", rules.encode())
            await stack.enter_async_context(sandbox.tidied(runtime, cwd))
        except OSError as error:
            raise runtime.state_error(error) from None
        flags += [f"--tools={tools}", *(f"--add-dir={folder}" for folder in added)]
        flags += [f"--settings={draft}/settings", f"--append-system-prompt-file={draft}/rules"]
        yield Launch(
            policy.cwd,
            policy.model or (runtime.settings.model or "claude-fable-5-1"),
            effort,
            flags,
            env,
        )
