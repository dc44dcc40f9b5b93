"""Begins a connection's first call while the SDK is imported, since only the reply needs that.

The SDK still gets the request, which then attends the call. So this takes only a request of a
shape that the SDK is known to accept, and that nothing, such as a cancel, has followed so far.
"""

from typing import Literal

import msgspec

from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.mcp.exchange import Exchange, Request
from mcp_agents.mcp.front import META, Front
from mcp_agents.mcp.projects import Projects


class _Params(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: Json
    meta: Json = msgspec.field(name="_meta", default_factory=dict)


class _Frame(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: _Params


def read_request(front: Front, projects: Projects) -> Request | None:
    """The request at which the front stopped, if it is fit for a head start."""
    line, newline, rest = front.unread.partition(b"\n")
    try:
        frame = msgspec.json.decode(line, type=_Frame)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
    meta = frame.params.meta
    # A client's own keys mean nothing to the SDK.
    envelope = {key: meta[key] for key in meta if key.startswith((META, "progress"))}
    if rest or not newline or not front.accepts(envelope):
        return None
    if front.handshake:
        hello = msgspec.json.decode(front.handshake[0])["params"]
        client, capabilities = hello["clientInfo"], hello["capabilities"]
    else:
        client, capabilities = meta[f"{META}clientInfo"], meta[f"{META}clientCapabilities"]
    return Request(
        id=frame.id,
        project=projects.default,
        tool=frame.params.name,
        arguments=frame.params.arguments,
        meta=meta,
        client=client["name"],
        capabilities=capabilities,
        is_modern=not front.handshake,
    )


def begin(front: Front, projects: Projects) -> Exchange | None:
    try:
        request = read_request(front, projects)
        tool = request and projects.provider.by_name.get(request.tool)
        # What only reads is over in a moment, and would be stale by the time of its reply.
        return Exchange(projects, request) if request and tool and tool.effect != "reads" else None
    except ToolError:  # The SDK's request will meet the same error, and can report it.
        return None
