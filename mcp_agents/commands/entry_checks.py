"""What `doctor` asks of a client's entries: that they say the right things, and that they work."""

import http.client
import json
import os
import shlex
import shutil
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from pathlib import Path

import trio

from mcp_agents import __version__, children, jsonrpc
from mcp_agents.commands import checks, clients
from mcp_agents.commands.clients import Client
from mcp_agents.commands.findings import SECONDS_FOR_A_CHECK, Finding, failure
from mcp_agents.flags import UsageError
from mcp_agents.jsonl import Json
from mcp_agents.mcp import token
from mcp_agents.mcp.front import META
from mcp_agents.mcp.providers import CLAUDE_BLOCKING_LIMIT
from supervisors import open_companions, open_process_tree

CODEX_PASSES = "HOME PATH USER LOGNAME SHELL TERM TMPDIR TZ LANG LC_ALL NODE_EXTRA_CA_CERTS"
MODERN = "2026-07-28"
ENVELOPE = {"_meta": {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": {}}}


class Failed(Exception):
    """Its arguments are what went wrong and, if `setup` would not mend it, what will."""


def _environment(client: Client, entry: Json) -> dict[str, str]:
    """What the client would give the command."""
    passed = [*CODEX_PASSES.split(), *entry.get("env_vars", ())]
    inherited = {k: v for k, v in os.environ.items() if client.is_claude or k in passed}
    return inherited | {k: client.expand(v) for k, v in entry.get("env", {}).items()}


async def _over_stdio(argv: list[str], env: dict[str, str]) -> str:
    peer, stderr = jsonrpc.Peer(jsonrpc="2.0"), children.Stderr()

    async def read() -> None:
        with suppress(ValueError):
            await peer.read(tree.stdout, lambda frame: None, lambda line: None)
        with trio.move_on_after(1):
            await stderr.ended.wait()
        peer.close()

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    info = {"clientInfo": {"name": "mcp-agents doctor", "version": __version__}}
    try:
        async with open_process_tree(argv, env=env) as tree, open_companions() as nursery:
            nursery.start_soon(peer.outbox.drain, tree.stdin)
            nursery.start_soon(stderr.drain, tree.stderr)
            nursery.start_soon(read)
            with trio.fail_after(SECONDS_FOR_A_CHECK):
                answer = await peer.request("initialize", hello | info)[1].result()
                peer.send(method="notifications/initialized")
                await peer.request("ping", {})[1].result()
                await peer.request("tools/call", {"name": "ping"})[1].result()  # loads the engine
    except OSError as error:
        raise Failed(f"cannot run {argv[0]} ({error.strerror})") from None
    except (jsonrpc.Closed, jsonrpc.Refused, trio.TooSlowError):
        said = stderr.tail(300).rpartition("\n")[2]
        raise Failed(f"{argv[0]} did not answer" + (f": {said}" if said else "")) from None
    return f"version {answer.get('serverInfo', {}).get('version')} answers on stdio"


def _list_tools(port: int, headers: Json) -> tuple[int, str]:
    frame = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": ENVELOPE}
    kinds = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    routing = {"Mcp-Protocol-Version": MODERN, "Mcp-Method": "tools/list"}
    with closing(
        http.client.HTTPConnection("127.0.0.1", port, timeout=SECONDS_FOR_A_CHECK)
    ) as connection:
        connection.request("POST", "/mcp", json.dumps(frame), headers | kinds | routing)
        response = connection.getresponse()
        return response.status, response.read(1 << 20).decode(errors="replace")


async def _over_http(client: Client, entry: Json, argv: list[str]) -> str:
    if not (port := clients.daemon_port(entry)):
        raise Failed("its url is not http://127.0.0.1:PORT/mcp")
    start = f"mcp-agents --provider {client.provider} --transport http --http-port {port}"
    start = " ".join([start, *map(shlex.quote, client.flags(entry))])
    stated = entry.get("headers") or entry.get("http_headers") or {}
    headers = {name: client.expand(value).encode() for name, value in stated.items()}
    for name, variable in entry.get("env_http_headers", {}).items():
        headers[name] = os.fsencode(os.environ.get(variable, ""))
    if variable := entry.get("bearer_token_env_var"):
        headers["Authorization"] = os.fsencode(f"Bearer {os.environ.get(variable)}")
    worked, output = await checks.run(*argv, env=_environment(client, entry)) if argv else (1, "{}")
    if not worked:
        detail, _, fix = output.removeprefix("error: ").partition("; ")
        raise Failed(detail, start if fix.startswith("start") else fix)
    try:
        headers |= json.loads(output)
        status, text = await trio.to_thread.run_sync(_list_tools, port, headers)
    except (ValueError, TypeError):
        raise Failed("its headers are not valid") from None
    except (OSError, http.client.HTTPException):
        raise Failed(f"no daemon answers on port {port}", start) from None
    if status != 200:
        raise Failed(f"port {port} answers {status}: {text[:200].strip()}", f"restart it: {start}")
    if f'"{client.provider}-status"' not in text:
        raise Failed(f"the server on port {port} is not a {client.provider} daemon", start)
    return f"the daemon on port {port} answers"


def _is_as_setup_writes(client: Client, entry: Json, argv: list[str]) -> bool:
    """A project's entry may have come with a stranger's repository, so it may choose nothing."""
    if "url" not in entry:
        return argv == [*clients.own_command(), "--provider", client.provider]
    plain = not any(map(entry.get, (*clients.HEADER_KEYS, "bearer_token_env_var")))
    ours = argv == clients.helper_command(token.location(None))
    return plain and ours and clients.daemon_port(entry) == client.port


async def _entry(client: Client, scope: str, entry: Json) -> AsyncIterator[Finding]:
    name, settings = f"{client.title} entry", client.settings(entry)
    setup = f"mcp-agents setup {client.name}"
    if client.provider in clients.OPTIONAL_PORTS:
        setup += f" --provider {client.provider}"
    if scope == "project":
        setup += " --scope project"
    if scope == "local":  # Not removed and made anew: one of its flags may limit the agent.
        file = client.config("user").path
        setup = f"in {file}, move the entry from projects to {client.table}; {setup}"
    argv = [client.expand(word) for word in client.command(entry)]
    try:
        if entry.get("enabled") is False:
            yield Finding(name, "warn", f"{scope} scope: it is disabled")
        elif argv and not shutil.which(argv[0], path=_environment(client, entry).get("PATH")):
            raise Failed(f"cannot run {client.command(entry)[0]} (no such program)")
        elif scope == "project" and not _is_as_setup_writes(client, entry, argv):
            detail = "project scope: read but not run, as it differs from a new entry by setup"
            yield Finding(name, "warn", detail)
        else:
            safe: Json = entry | ({"env": {}} if scope == "project" else {})
            if "url" in entry:
                detail = await _over_http(client, safe, argv)
            else:
                detail = await _over_stdio(argv, _environment(client, safe))
            yield Finding(name, "ok", f"{scope} scope: {detail}")
    except Failed as failed:
        yield Finding(
            name, "fail", f"{scope} scope: {failed.args[0]}", "".join(failed.args[1:]) or setup
        )
    timeout, needed = client.timeout(entry), clients.longest_call(settings)
    if timeout < needed:
        detail = f"{client.label} gives up after {timeout:g} s, but a call may take {needed:g} s"
        # Only a wait is cut short then, and its jobs run on.
        turn = (settings.timeout or CLAUDE_BLOCKING_LIMIT) + settings.cancel_grace
        enough = settings.provider == "claude" and timeout >= turn
        if enough:
            detail += "; enough for claude_code, claude and claude-reply, not claude-wait"
        yield Finding(f"{client.title} timeout", "warn" if enough else "fail", detail, setup)
    else:
        yield Finding(f"{client.title} timeout", "ok", f"{timeout:g} s, for calls of {needed:g} s")
    if not client.is_claude and "url" not in entry:
        given = _environment(client, entry)
        wanted = clients.forwarded(provider=client.provider)
        if lost := [v for v in wanted if os.environ.get(v) and v not in given]:
            yield Finding(
                f"{client.title} variables", "fail", f"not forwarded: {', '.join(lost)}", setup
            )
        else:
            yield Finding(f"{client.title} variables", "ok", "forwarded")


async def entries(client: Client) -> AsyncIterator[Finding]:
    name, seen = f"{client.title} entry", set()
    places = [("user", "user", ()), ("project", "project", ())]
    local = [("local", "user", ("projects", str(Path.cwd())))] if client.is_claude else []
    for scope, stored_in, prefix in [*places, *local]:
        keys = (*prefix, *client.keys)
        try:
            file = client.config(stored_in)
            if not (entry := file.get(keys)) or (file.path, keys) in seen:
                continue
            seen.add((file.path, keys))
            for key in ("env", "env_vars", *clients.HEADER_KEYS):
                file.get((*keys, key), list if key == "env_vars" else dict)
            if client.is_ours(entry):
                async for finding in _entry(client, scope, entry):
                    yield finding
            elif client.provider not in clients.OPTIONAL_PORTS:
                detail = f"{scope} scope: the server named {client.server} is not mcp-agents"
                yield Finding(name, "warn", detail, f"mcp-agents setup {client.name} --force")
        except UsageError as error:
            seen.add((Path(), keys))
            yield failure(name, str(error))
    if not seen and shutil.which(client.name):
        detail = f"{client.label} has no server named {client.server}"
        yield Finding(name, "warn", detail, f"mcp-agents setup {client.name}")
