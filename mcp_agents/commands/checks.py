"""What `doctor` asks of the machine. Output that may hold a secret is never repeated."""

import os
import shlex
import shutil
from collections.abc import AsyncIterator

import trio

from mcp_agents import children, logfile, state
from mcp_agents.agents.claude import sandbox as claude_sandbox
from mcp_agents.agents.codex.launch import OLDEST
from mcp_agents.commands import turn_checks
from mcp_agents.commands.findings import SECONDS_FOR_A_CHECK, Finding, failure
from mcp_agents.flags import UsageError
from mcp_agents.mcp import token
from supervisors import OutputTooLarge, run_process_tree

PACKAGES = {"codex": "@openai/codex", "claude": "@anthropic-ai/claude-code"}
NAMESPACES = "allow unprivileged user namespaces, which containers and AppArmor may forbid"


async def run(*argv: str, env: dict[str, str] | None = None) -> tuple[bool, str]:
    """Whether it succeeded, with its output if so and its last complaint if not."""
    try:
        with trio.fail_after(SECONDS_FOR_A_CHECK):
            done = await run_process_tree(argv, env=env or children.environment())
    except (OSError, OutputTooLarge, trio.TooSlowError) as error:
        return False, str(error) or f"{argv[0]} did not end within {SECONDS_FOR_A_CHECK} s"
    if done.returncode == 0:
        return True, done.stdout.decode(errors="replace")
    complaints = done.stderr.decode(errors="replace").strip().splitlines()
    return False, complaints[-1][:300] if complaints else f"exit status {done.returncode}"


async def _version(program: str, oldest: tuple[int, ...] = ()) -> Finding:
    check, fix = f"{program} CLI", f"npm install -g {PACKAGES[program]}@latest"
    if not shutil.which(program):
        return Finding(check, "fail", "not on PATH", fix)
    worked, output = await run(program, "--version")
    if not (version := worked and children.parse_version(output)):
        return Finding(check, "fail", f"`{program} --version` does not work", fix)
    if version < oldest:
        detail = f"{children.dotted(version)} is older than {children.dotted(oldest)}"
        return Finding(check, "fail", detail, fix)
    return Finding(check, "ok", children.dotted(version))


def _sandbox(program: str, problem: str | None, fix: str) -> Finding:
    if problem:
        return Finding(f"{program} sandbox", "fail", f"cannot start: {problem}", fix)
    return Finding(f"{program} sandbox", "ok", "starts")


async def codex() -> AsyncIterator[Finding]:
    yield (version := await _version("codex", OLDEST))
    if version.status != "ok":
        return
    if not (await run("codex", "features", "list"))[0]:
        fix = "correct what `codex features list` complains of"
        yield Finding("codex config", "fail", "Codex rejects its own config.toml", fix)
        return
    worked, complaint = await run("codex", "sandbox", "--", "true")
    yield _sandbox("codex", None if worked else complaint, NAMESPACES)
    async for finding in turn_checks.turns("codex"):
        yield finding


async def claude() -> AsyncIterator[Finding]:
    yield (version := await _version("claude"))
    if version.status != "ok":
        return
    yield _sandbox("claude", await claude_sandbox.sandbox_problem(), claude_sandbox.advice())
    async for finding in turn_checks.turns("claude"):
        yield finding


async def private_state() -> AsyncIterator[Finding]:
    root = state.state_root()
    nearest = next(path for path in (root, *root.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        yield Finding("state", "fail", f"cannot write in {nearest}", "set XDG_STATE_HOME")
    elif nearest == root and (root.stat().st_mode & 0o077 or root.stat().st_uid != os.getuid()):
        fix = f"as its owner, chmod 700 {shlex.quote(str(root))}"
        yield Finding("state", "fail", f"{root} is open to other users", fix)
    else:
        yield Finding("state", "ok", "private" if nearest == root else "none yet")
    yield Finding("logs", "ok", f"in {logfile.directory()}")
    if os.path.lexists(file := token.location(None)):
        try:
            token.read(file)
            yield Finding("daemon token", "ok", "private")
        except UsageError as error:
            yield failure("daemon token", str(error))
