"""Records the SDK's answers to the opening requests, for the front. Run by `make catalog`."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import trio
from mcp.server.lowlevel import Server
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from mcp_agents import jsonl, jsonrpc
from mcp_agents.flags import PROVIDERS
from mcp_agents.jsonl import Json
from mcp_agents.mcp import providers
from mcp_agents.mcp.front import CATALOGS, META
from mcp_agents.mcp.server import build_server
from mcp_agents.mcp.stdio import converse

LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
CLIENT = {"name": "catalog", "version": "1"}
CATALOGUED = [name for name in PROVIDERS if name != "browser"]


def _opening(version: str) -> list[Json]:
    if version in MODERN_PROTOCOL_VERSIONS:
        meta = {"protocolVersion": version, "clientInfo": CLIENT, "clientCapabilities": {}}
        params = {"_meta": {META + key: value for key, value in meta.items()}}
        return [{"id": m, "method": m, "params": params} for m in ("server/discover", *LISTS)]
    hello = {"protocolVersion": version, "clientInfo": CLIENT, "capabilities": {}}
    return [
        {"id": "initialize", "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        *({"id": method, "method": method} for method in ("ping", *LISTS)),
    ]


async def _record(server: Server[Any], version: str) -> dict[str, bytes]:
    lines = [jsonl.encode({"jsonrpc": "2.0"} | frame) for frame in _opening(version)]
    replies = [jsonrpc.FRAME.decode(reply) for reply in await converse(server, lines)]
    return {str(reply.id): bytes(reply.result) for reply in replies if not reply.error}


async def catalog(name: str) -> bytes:
    server = build_server(providers.load(name), None)
    versions: dict[tuple[str, bytes], list[str]] = defaultdict(list)
    for version in (*HANDSHAKE_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS):
        for answer in (await _record(server, version)).items():
            versions[answer].append(version)
    return b"".join(
        f"{','.join(sharing)} {method} ".encode() + result + b"\n"
        for (method, result), sharing in sorted(versions.items())
    )


if __name__ == "__main__":
    for provider in sys.argv[1:] or CATALOGUED:
        Path(CATALOGS, f"{provider}.txt").write_bytes(trio.run(catalog, provider))
