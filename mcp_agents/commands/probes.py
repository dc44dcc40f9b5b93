"""Calls a bridge as its client would, by what the client's entry says."""

import http.client
import json
import os
import shlex
from contextlib import closing, suppress

import trio

from mcp_agents import __version__, children, jsonrpc
from mcp_agents.commands import checks, clients
from mcp_agents.commands.clients import Client
from mcp_agents.commands.findings import SECONDS_FOR_A_CHECK
from mcp_agents.jsonl import Json
from mcp_agents.mcp.front import META
from supervisors import open_companions, open_process_tree

CODEX_PASSES = "HOME PATH USER LOGNAME SHELL TERM TMPDIR TZ LANG LC_ALL NODE_EXTRA_CA_CERTS"
MODERN = "2026-07-28"
ENVELOPE = {"_meta": {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": {}}}


class Failed(Exception):
    """`fix` is empty if `setup` would mend it."""

    def __init__(self, detail: str, fix: str = "") -> None:
        self.detail, self.fix = detail, fix


def environment(client: Client, entry: Json) -> dict[str, str]:
    """What the client would give the command."""
    passed = [*CODEX_PASSES.split(), *entry.get("env_vars", ())]
    inherited = {k: v for k, v in os.environ.items() if client.is_claude or k in passed}
    return inherited | {k: client.expand(v) for k, v in entry.get("env", {}).items()}


async def over_stdio(argv: list[str], env: dict[str, str]) -> str:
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
                await peer.request("tools/call", {"name": "ping"})[1].result()  # It loads the SDK.
    except OSError as error:
        raise Failed(f"cannot run {argv[0]} ({error.strerror})") from None
    except jsonrpc.Closed, jsonrpc.Refused, trio.TooSlowError:
        said = stderr.tail(300).rpartition("\n")[2]
        raise Failed(f"{argv[0]} did not answer" + (f": {said}" if said else "")) from None
    return f"version {answer.get('serverInfo', {}).get('version')} answers on stdio"


def _list_tools(port: int, headers: Json) -> tuple[int, str]:
    frame = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": ENVELOPE}
    kinds = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    routing = {"Mcp-Protocol-Version": MODERN, "Mcp-Method": "tools/list"}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=SECONDS_FOR_A_CHECK)
    with closing(connection):
        connection.request("POST", "/mcp", json.dumps(frame), headers | kinds | routing)
        response = connection.getresponse()
        return response.status, response.read(1 << 20).decode(errors="replace")


async def over_http(client: Client, entry: Json, argv: list[str]) -> str:
    """`argv` is the entry's header helper, if it has one."""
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
    output = "{}"
    if argv:
        worked, output = await checks.run(*argv, env=environment(client, entry))
        if not worked:
            detail, _, fix = output.removeprefix("error: ").partition("; ")
            raise Failed(detail, start if fix.startswith("start") else fix)
    try:
        headers |= json.loads(output)
        status, text = await trio.to_thread.run_sync(_list_tools, port, headers)
    except ValueError, TypeError:
        raise Failed("its headers are not valid") from None
    except OSError, http.client.HTTPException:
        raise Failed(f"no daemon answers on port {port}", start) from None
    if status != 200:
        raise Failed(f"port {port} answers {status}: {text[:200].strip()}", f"restart it: {start}")
    if f'"{client.provider}-status"' not in text:
        raise Failed(f"the server on port {port} is not a {client.provider} daemon", start)
    return f"the daemon on port {port} answers"
