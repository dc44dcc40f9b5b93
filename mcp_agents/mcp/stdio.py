"""The SDK's server on one stdio connection, taking over from the front."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
import trio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from mcp_agents import jsonl, jsonrpc, log
from mcp_agents.mcp import announce
from mcp_agents.mcp.exchange import Exchange
from mcp_agents.mcp.front import META
from mcp_agents.mcp.projects import Projects
from mcp_agents.mcp.server import STRING_ID_MARK, build_server
from mcp_agents.settings import Settings
from mcp_agents.wire import Ended, Wire
from supervisors import named


class _Streams:
    """Stands in for the SDK's own stdin and stdout, whose reader thread cannot be cancelled."""

    lines: AsyncIterator[bytes]

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self.send = send

    def __aiter__(self) -> _Streams:
        return self

    async def __anext__(self) -> str:
        return (await anext(self.lines)).decode(errors="replace")

    async def write(self, text: str) -> None:
        self.send(text.encode())

    async def flush(self) -> None:
        pass


async def _run(server: Server[Any], streams: Any) -> None:
    async with stdio_server(streams, streams) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _in_turn(
    lines: Sequence[bytes], streams: _Streams, replies: list[bytes]
) -> AsyncIterator[bytes]:
    """Yield `lines`, each once the one before is answered. The answers go to `replies` alone."""
    send, receive = trio.open_memory_channel[bytes](len(lines))
    onward, streams.send = streams.send, send.send_nowait
    for line in lines:
        yield line
        if jsonl.decode(jsonrpc.FRAME, line).id is not None:
            replies.append(await receive.receive())
    streams.send = onward


async def converse(server: Server[Any], lines: Sequence[bytes]) -> list[bytes]:
    """The replies to `lines`, on a connection of their own."""
    replies: list[bytes] = []
    streams = _Streams(replies.append)
    streams.lines = _in_turn(lines, streams, replies)
    await _run(server, streams)
    return replies


def _with_marked_ids(line: bytes, frame: jsonrpc.Frame) -> bytes:
    """The SDK takes the ids 1 and "1" for the same, and a cancel would stop the wrong call."""
    cancels = frame.method == "notifications/cancelled"
    if cancels or (frame.method and isinstance(frame.id, str)):
        with suppress(msgspec.DecodeError, UnicodeError, LookupError, TypeError):
            message = msgspec.json.decode(line)
            holder, key = (message["params"], "requestId") if cancels else (message, "id")
            holder[key] = STRING_ID_MARK + holder[key]
            return msgspec.json.encode(message)
    return line


def _with_plain_id(frame: bytes) -> bytes:
    """Takes the mark off a reply, in whatever order the SDK wrote its members."""
    marked = f'"{STRING_ID_MARK}'.encode()
    if marked not in frame:
        return frame
    members = msgspec.json.decode(frame, type=dict[str, msgspec.Raw])
    if not (request_id := bytes(members.get("id", b""))).startswith(marked):
        return frame
    members["id"] = msgspec.Raw(b'"' + request_id.removeprefix(marked))
    return msgspec.json.encode(members) + b"\n"


async def serve(
    settings: Settings,
    projects: Projects,
    wire: Wire,
    handshake: Sequence[bytes],
    head_start: Exchange | None,
) -> NoReturn:
    """Raises `Ended`. `handshake` has been answered already, but the SDK has yet to see it."""
    server = build_server(projects.provider, projects, head_start)
    ended = Ended("transport-close")

    async def lines() -> AsyncIterator[bytes]:
        nonlocal ended
        replies: list[bytes] = []
        async for line in _in_turn(handshake, streams, replies):
            yield line
        if replies and jsonrpc.FRAME.decode(replies[0]).error:
            log("WARNING: the SDK refused the handshake that the front had accepted")
        pinned = bool(handshake)
        while True:
            try:
                line, frame = await wire.receive()
            except Ended as reason:
                ended = reason
                return
            if not pinned and frame.id is not None and frame.method == "server/discover":
                # The SDK would let it pin the era, but a client may follow it with `initialize`.
                wire.send(*await converse(server, [line]))
                continue
            if not pinned and frame.id is not None and frame.method:
                modern = frame.method != "initialize" and META.encode() in line
                announce.ready(settings, "modern" if modern else "legacy")
                pinned = True
            yield _with_marked_ids(line, frame)

    streams = _Streams(lambda frame: wire.send(_with_plain_id(frame)))
    streams.lines = lines()
    with named("stdio connection"):
        await _run(server, streams)
    raise ended
