"""The shared daemon: who may call it, and for which project. The SDK does the rest."""

import hmac
import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote_to_bytes

import trio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from mcp_agents import log
from mcp_agents.flags import UsageError
from mcp_agents.jsonl import FRAME_LIMIT
from mcp_agents.mcp import announce, connections, providers, token
from mcp_agents.mcp.projects import open_projects
from mcp_agents.mcp.server import DEPTH_KEY, GONE_KEY, PROJECT_KEY, build_server
from mcp_agents.mcp.token import ROOT_HEADER
from mcp_agents.settings import Settings
from mcp_agents.turns.project import Root
from supervisors import open_companions

LOCAL = r"(?i:127\.0\.0\.1|localhost|\[::1\])(:\d+)?"
DRAIN_SECONDS = 5  # A client that is still writing would otherwise see only a broken pipe.
HEADERS_SECONDS = 0.2  # A call that takes longer gets its response headers ahead of its result.


class Refusal(Exception):
    def __init__(self, status: int, reason: str, *headers: tuple[bytes, bytes]) -> None:
        self.status, self.body, self.headers = status, f"{reason}\n".encode(), headers


class Body:
    """A request's body, read by us and then again by the SDK."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._chunks: list[bytes] | None = []
        self._ended = self.disconnected = False

    async def _next(self) -> bytes:
        message = await self._receive()
        self._ended = not message.get("more_body")
        self.disconnected = message["type"] == "http.disconnect"
        return bytes(message.get("body", b""))

    async def read(self, declared: int) -> None:
        size, self._chunks = 0, []
        with trio.move_on_after(connections.STALL_SECONDS):
            while max(size, declared) <= FRAME_LIMIT:
                if self._ended:
                    return
                self._chunks.append(await self._next())
                size += len(self._chunks[-1])
            raise Refusal(413, "the body is over 10 MiB; put large input in a file and name it")
        raise Refusal(408, f"the body did not arrive within {connections.STALL_SECONDS} s")

    async def replay(self) -> Message:
        if self._chunks is None:
            return await self._receive()
        body, self._chunks = b"".join(self._chunks), None
        return {"type": "http.request", "body": body}

    async def refuse(self, refusal: Refusal, send: Send) -> None:
        async def discard() -> None:  # Hypercorn cannot close while its queue to us is full.
            while True:
                await self._next()

        headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"content-length", b"%d" % len(refusal.body)),
            (b"connection", b"close"),
            *refusal.headers,
        ]
        await send({"type": "http.response.start", "status": refusal.status, "headers": headers})
        await send({"type": "http.response.body", "body": refusal.body, "more_body": True})
        with trio.move_on_after(DRAIN_SECONDS):
            while not self._ended:
                await self._next()
        async with open_companions() as nursery:
            nursery.start_soon(discard)
            await send({"type": "http.response.body"})


class EarlyHeaders:
    """Opens the event stream of a silent modern call, which the SDK would put off for 15 s."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._started = self._as_event = False
        self._opened: trio.Event | None = None

    async def open_soon(self) -> None:
        await trio.sleep(HEADERS_SECONDS)
        if not self._started:
            self._opened = trio.Event()
            headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            self._opened.set()

    async def send(self, message: Message) -> None:
        self._started = True
        if self._opened is not None:
            await self._opened.wait()
            if message["type"] == "http.response.start":
                self._as_event = (b"content-type", b"application/json") in message["headers"]
                return
            if self._as_event:
                message["body"] = b"event: message\r\ndata: %s\r\n\r\n" % message["body"]
        await self._send(message)


def project_root(stated: str) -> Path:
    """`stated` has a character for each byte. Claude Code sends Latin-1, and others UTF-8."""
    raw = stated.encode("latin-1")
    spellings = {stated, os.fsdecode(raw), os.fsdecode(unquote_to_bytes(raw))}
    absolute = filter(os.path.isabs, spellings)
    found = {Path(each).resolve() for each in absolute if os.path.isdir(each)}
    if len(found) == 1:
        return found.pop()
    if found:
        problem = "names one directory as it stands and another when decoded; rename one"
    elif "$" in stated:
        problem = (
            "holds a variable that the client did not expand, as happens to ${PWD} when PWD is "
            "unset; drop the header and add --project-root to the http-auth-headers command"
        )
    else:
        problem = "must be the absolute path of an existing directory"
    raise Refusal(400, f"{ROOT_HEADER} {problem}")


class Daemon:
    def __init__(self, settings: Settings, secret: str, sdk: StreamableHTTPSessionManager) -> None:
        self._settings, self._secret, self._sdk = settings, secret, sdk

    def _admit(self, path: str, headers: Headers) -> Root | None:
        origins = headers.getlist("origin")
        if not re.fullmatch(LOCAL, headers.get("host", "")):
            raise Refusal(403, "the Host must be 127.0.0.1 or localhost")
        if not all(re.fullmatch(f"https?://{LOCAL}", origin) for origin in origins):
            raise Refusal(403, "requests from other origins are not served")
        if path != "/mcp":
            raise Refusal(404, "the only endpoint is /mcp")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self._secret.encode())
        if scheme.lower() != "bearer" or not is_right:
            reason = "the bearer token is missing or wrong; `mcp-agents http-auth-headers` has it"
            raise Refusal(401, reason, (b"www-authenticate", b"Bearer"))
        roots = {project_root(stated) for stated in headers.getlist(ROOT_HEADER)}
        if len(roots) > 1 or (not roots and self._settings.provider == "codex"):
            raise Refusal(400, f"send one {ROOT_HEADER} header, with the project's absolute path")
        return Root(roots.pop(), is_boundary=True) if roots else None

    async def __call__(
        self, peer: connections.Peer, scope: Scope, receive: Receive, send: Send
    ) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        headers, body = Headers(scope=scope), Body(receive)
        in_session = "mcp-session-id" in headers
        try:
            scope[PROJECT_KEY] = self._admit(scope["path"], headers)
            peer.admit()
            await body.read(int(headers.get("content-length", 0)))
            # A legacy client's GET stream is what keeps its session from expiring.
            if scope["method"] != "POST" and not in_session:
                raise Refusal(405, "send MCP requests with POST", (b"allow", b"POST"))
        except Refusal as refusal:
            return await body.refuse(refusal, send)
        if body.disconnected:
            return
        modern = headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
        announce.ready(self._settings, "modern" if modern else "legacy")
        scope[DEPTH_KEY] = peer.depth
        # A legacy call runs in its session's task, which would not notice the client leave.
        scope[GONE_KEY] = gone = trio.CancelScope()
        try:
            async with open_companions() as nursery:
                if modern and headers.get("mcp-method") == "tools/call":
                    early = EarlyHeaders(send)
                    nursery.start_soon(early.open_soon)
                    send = early.send
                await self._sdk.handle_request(scope, body.replay, send)
        finally:
            gone.cancel()


async def serve(settings: Settings) -> int:
    address = f"127.0.0.1:{settings.http_port}"
    try:
        secret = token.read(token.location(settings.http_token_file), create=True)
        listeners = await trio.open_tcp_listeners(settings.http_port, host="127.0.0.1")
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        return 1
    except OSError as error:
        problem = f"cannot listen on {address} ({error.strerror}); choose another --http-port"
        print(f"error: {problem}", file=sys.stderr, flush=True)
        return 1
    async with open_projects(providers.load(settings.provider), settings) as projects:
        server = build_server(projects.provider, projects)
        sdk = StreamableHTTPSessionManager(server, max_request_body_size=FRAME_LIMIT)
        async with sdk.run():
            log(f"HTTP MCP listening on http://{address}/mcp (provider={settings.provider})")
            await connections.serve(Daemon(settings, secret, sdk), listeners)
    return 0
