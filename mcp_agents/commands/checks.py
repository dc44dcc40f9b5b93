"""What `doctor` asks of the machine. Output that may hold a secret is never repeated."""

import json
import os
import shlex
import shutil
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

import msgspec
import trio

from mcp_agents import children, state
from mcp_agents.commands.clients import CLAUDE, SCOPES
from mcp_agents.errors import ToolError
from mcp_agents.flags import UsageError
from mcp_agents.mcp import token
from mcp_agents.providers.claude.sandbox import sandbox_problem
from mcp_agents.providers.codex.home import UserHome
from mcp_agents.providers.codex.launch import OLDEST
from supervisors import OutputTooLarge, run_process_tree

PATIENCE = 30
PACKAGES = {"codex": "@openai/codex", "claude": "@anthropic-ai/claude-code"}
NAMESPACES = "allow unprivileged user namespaces, which containers and AppArmor may forbid"


class Finding(msgspec.Struct, omit_defaults=True):
    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""


def failure(check: str, message: str) -> Finding:
    """From one of our own messages, which all read "cause; way out"."""
    detail, _, fix = message.partition("; ")
    return Finding(check, "fail", detail, fix or "correct that")


async def run(*argv: str, env: dict[str, str] | None = None) -> tuple[bool, str]:
    """Whether it succeeded, with its output if so and its last complaint if not."""
    try:
        with trio.fail_after(PATIENCE):
            done = await run_process_tree(argv, env=env or children.environment())
    except (OSError, OutputTooLarge, trio.TooSlowError) as error:
        return False, str(error) or f"{argv[0]} did not end within {PATIENCE} s"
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


def _shares_home() -> bool:
    with suppress(UsageError):
        entries = (CLAUDE.config(scope).get(CLAUDE.keys) or {} for scope in SCOPES)
        return any(CLAUDE.settings(entry).codex_shared_home for entry in entries)
    return False


async def _codex_login(user: UserHome) -> Finding:
    check, name = "codex login", user.config.get("model_provider")
    provider = user.config.get("model_providers", {}).get(name, {})
    if user.has_custom_provider and not provider.get("requires_openai_auth"):
        key, dotenv = provider.get("env_key"), user.path / ".env"
        if key and not os.environ.get(key) and not (dotenv.exists() and key in dotenv.read_text()):
            return Finding(check, "fail", f"provider {name} has no key", f"set {key}")
        return Finding(check, "ok", f"provider {name}")
    if user.api_key:
        return Finding(check, "ok", "API key from the environment")
    if not (await run("codex", "login", "status"))[0]:
        return Finding(check, "fail", "signed out", "codex login")
    if user.uses_keyring and not user.has_login_file and not _shares_home():
        detail = "the login is in the keyring, where only your own Codex home finds it"
        return Finding(check, "fail", detail, "add --codex-shared-home to the bridge's flags")
    return Finding(check, "ok", "signed in")


async def codex() -> AsyncIterator[Finding]:
    yield (version := await _version("codex", OLDEST))
    if version.status != "ok":
        return
    try:
        user = UserHome.read()
    except ToolError as error:
        yield failure("codex config", error.message)
        return
    if not (await run("codex", "features", "list"))[0]:
        fix = "correct what `codex features list` complains of"
        yield Finding("codex config", "fail", "Codex rejects its own config.toml", fix)
        return
    yield await _codex_login(user)
    worked, complaint = await run("codex", "sandbox", "--", "true")
    yield _sandbox("codex", None if worked else complaint, NAMESPACES)


async def claude() -> AsyncIterator[Finding]:
    yield (version := await _version("claude"))
    if version.status != "ok":
        return
    signed_in, output = await run("claude", "auth", "status")
    if signed_in:
        method = "signed in"
        with suppress(ValueError, LookupError, TypeError):
            method += f" ({json.loads(output)['authMethod']})"
        yield Finding("claude login", "ok", method)
    else:
        yield Finding("claude login", "fail", "signed out", "claude auth login")
    yield _sandbox(
        "claude", await sandbox_problem(), f"install bubblewrap and socat, and {NAMESPACES}"
    )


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
    if os.path.lexists(file := token.location(None)):
        try:
            token.read(file)
            yield Finding("daemon token", "ok", "private")
        except UsageError as error:
            yield failure("daemon token", str(error))
