"""What `doctor` asks of a client's entries: that they say the right things, and that they work."""

import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

from mcp_agents.commands import clients, probes
from mcp_agents.commands.clients import Client
from mcp_agents.commands.findings import Finding, failure
from mcp_agents.flags import UsageError
from mcp_agents.jsonl import Json
from mcp_agents.mcp import token
from mcp_agents.mcp.providers import CLAUDE_BLOCKING_LIMIT
from mcp_agents.settings import Settings


def _is_as_setup_writes(client: Client, entry: Json, argv: list[str]) -> bool:
    """A project's entry may have come with a stranger's repository, so it may choose nothing."""
    if "url" not in entry:
        return argv == [*clients.own_command(), "--provider", client.provider]
    plain = not any(map(entry.get, (*clients.HEADER_KEYS, "bearer_token_env_var")))
    ours = argv == clients.helper_command(token.location(None))
    return plain and ours and clients.daemon_port(entry) == client.port


def _way_to_mend(client: Client, scope: str) -> str:
    setup = f"mcp-agents setup {client.name}"
    if client.provider in clients.OPTIONAL_PORTS:
        setup += f" --provider {client.provider}"
    if scope == "local":  # It is moved and not made anew, as one of its flags may limit the agent.
        file = client.config("user").path
        return f"in {file}, move the entry from projects to {client.table}; {setup}"
    return f"{setup} --scope project" if scope == "project" else setup


async def _try_out(client: Client, scope: str, entry: Json) -> tuple[Literal["ok", "warn"], str]:
    """Raises `probes.Failed`."""
    argv = [client.expand(word) for word in client.command(entry)]
    if entry.get("enabled") is False:
        return "warn", "it is disabled"
    if argv and not shutil.which(argv[0], path=probes.environment(client, entry).get("PATH")):
        raise probes.Failed(f"cannot run {client.command(entry)[0]} (no such program)")
    if scope == "project":
        if not _is_as_setup_writes(client, entry, argv):
            return "warn", "read but not run, as it differs from a new entry by setup"
        entry = entry | {"env": {}}
    if "url" in entry:
        return "ok", await probes.over_http(client, entry, argv)
    if not argv:
        raise probes.Failed("it has neither a command nor a url")
    return "ok", await probes.over_stdio(argv, probes.environment(client, entry))


def _timeout(client: Client, entry: Json, settings: Settings, fix: str) -> Finding:
    check = f"{client.title} timeout"
    timeout, needed = client.timeout(entry), clients.longest_call(settings)
    if timeout >= needed:
        return Finding(check, "ok", f"{timeout:g} s, for calls of {needed:g} s")
    detail = f"{client.label} gives up after {timeout:g} s, but a call may take {needed:g} s"
    blocking_turn = (settings.timeout or CLAUDE_BLOCKING_LIMIT) + settings.cancel_grace
    if settings.provider == "claude" and timeout >= blocking_turn:
        # Only a wait is cut short, and its jobs run on.
        detail += "; enough for claude_code, claude and claude-reply, not claude-wait"
        return Finding(check, "warn", detail, fix)
    return Finding(check, "fail", detail, fix)


def _variables(client: Client, entry: Json, fix: str) -> Finding:
    check, given = f"{client.title} variables", probes.environment(client, entry)
    wanted = clients.forwarded(provider=client.provider)
    if lost := [name for name in wanted if os.environ.get(name) and name not in given]:
        return Finding(check, "fail", f"not forwarded: {', '.join(lost)}", fix)
    return Finding(check, "ok", "forwarded")


async def _entry(client: Client, scope: str, entry: Json) -> AsyncIterator[Finding]:
    check, settings = f"{client.title} entry", client.settings(entry)
    fix = _way_to_mend(client, scope)
    try:
        status, detail = await _try_out(client, scope, entry)
    except probes.Failed as failed:
        yield Finding(check, "fail", f"{scope} scope: {failed.detail}", failed.fix or fix)
    else:
        yield Finding(check, status, f"{scope} scope: {detail}")
    yield _timeout(client, entry, settings, fix)
    if not client.is_claude and "url" not in entry:
        yield _variables(client, entry, fix)


async def entries(client: Client) -> AsyncIterator[Finding]:
    name, has_a_fault = f"{client.title} entry", False
    seen = set()  # In HOME, the project's file is the user's.
    places: dict[str, tuple[str, ...]] = dict.fromkeys(clients.SCOPES, client.keys)
    if client.is_claude:  # It keeps a local entry in the user's file, under the project's path.
        places["local"] = ("projects", str(Path.cwd()), *client.keys)
    for scope, keys in places.items():
        try:
            file = client.config("project" if scope == "project" else "user")
            if not (entry := file.get(keys)) or (file.path, keys) in seen:
                continue
            seen.add((file.path, keys))
            for key in ("env", "env_vars", *clients.HEADER_KEYS):  # Each must be of its kind.
                file.get((*keys, key), list if key == "env_vars" else dict)
            if client.is_ours(entry):
                async for finding in _entry(client, scope, entry):
                    yield finding
            elif client.provider not in clients.OPTIONAL_PORTS:
                detail = f"{scope} scope: the server named {client.server} is not mcp-agents"
                yield Finding(name, "warn", detail, f"mcp-agents setup {client.name} --force")
        except UsageError as error:
            has_a_fault = True
            yield failure(name, str(error))
    if not (seen or has_a_fault) and shutil.which(client.name):
        detail = f"{client.label} has no server named {client.server}"
        yield Finding(name, "warn", detail, f"mcp-agents setup {client.name}")
