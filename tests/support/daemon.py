"""A daemon on a free port, and a light HTTP client with the surface of the stdio one."""

import json
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote

import h11
import trio

from supervisors import open_companions
from tests.support.client import Client
from tests.support.world import BRIDGE

ROOT = "X-Mcp-Agents-Project-Root"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class Response:
    status: int
    headers: dict
    text: str = ""


class Connection:
    """One HTTP/1.1 connection."""

    def __init__(self, stream):
        self.stream = stream
        self._state = h11.Connection(h11.CLIENT)

    async def begin(self, method, path, headers, body=b""):
        """Send a request, and return when the response's headers have come."""
        headers = {"Content-Length": str(len(body))} | headers
        pairs = [(name, value) for name, value in headers.items() if value is not None]
        events = h11.Request(method=method, target=path, headers=pairs), h11.Data(body)
        await self.stream.send_all(b"".join(map(self._state.send, (*events, h11.EndOfMessage()))))
        head = await self._next()
        return Response(head.status_code, {k.decode(): v.decode() for k, v in head.headers})

    async def chunk(self):
        """The next piece of the response's body, or nothing at its end."""
        return bytes(getattr(await self._next(), "data", b""))

    async def text(self):
        chunks = []
        while chunk := await self.chunk():
            chunks.append(chunk)
        return b"".join(chunks).decode()

    def recycle(self):
        if reusable := self._state.our_state is self._state.their_state is h11.DONE:
            self._state.start_next_cycle()
        return reusable

    def close(self):
        self.stream.socket.close()

    async def _next(self):
        while (event := self._state.next_event()) is h11.NEED_DATA:
            self._state.receive_data(await self.stream.receive_some())
        return event


class HttpClient(Client):
    """Each request in flight has a connection of its own, as with real clients."""

    def __init__(self, daemon, headers, nursery, era, on_form, capabilities):
        self.daemon, self.headers, self._nursery = daemon, headers, nursery
        super().__init__(daemon.process, era, on_form, capabilities)
        self._idle, self._posts = [], {}

    stderr = property(lambda self: self.daemon.stderr, lambda self, value: None)

    async def send(self, **frame):
        if "id" in frame and "method" in frame:
            self._posts[frame["id"]] = scope = trio.CancelScope()
            self._nursery.start_soon(self._ask, frame, scope)
        else:
            await self._post(frame)

    def disconnect(self, request_id):
        """Close that request's connection, without a word."""
        self._posts[request_id].cancel()

    async def cancel(self, request_id):
        if self.era == "modern":
            self.disconnect(request_id)
        else:
            await super().cancel(request_id)

    async def _ask(self, frame, scope):
        with scope, suppress(trio.BrokenResourceError, h11.RemoteProtocolError, OSError):
            await self._post(frame)
        if self._posts.pop(frame["id"], None):
            self._answered[frame["id"]].set()  # With no answer, `finish` raises EOFError.

    def _dispatch(self, frame, nursery):
        if "method" not in frame:
            self._posts.pop(frame["id"], None)
        super()._dispatch(frame, nursery)

    async def _post(self, frame):
        headers = dict(self.headers)
        if self.era == "modern":
            headers |= {"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": frame["method"]}
            headers["Mcp-Name"] = frame.get("params", {}).get("name")
        connection = self._idle.pop() if self._idle else await self.daemon.connect()
        try:
            body = json.dumps({"jsonrpc": "2.0", **frame}).encode()
            response = await connection.begin("POST", "/mcp", headers, body)
            if session := response.headers.get("mcp-session-id"):
                self.headers |= {"Mcp-Session-Id": session, "Mcp-Protocol-Version": "2025-11-25"}
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                await self._read_events(connection)
            elif text := await connection.text():
                assert response.headers["content-type"] == "application/json", (response, text)
                self._dispatch(json.loads(text), self._nursery)
        finally:
            if connection.recycle():
                self._idle.append(connection)
            else:
                connection.close()

    async def _read_events(self, connection):
        parts = []
        while chunk := await connection.chunk():
            async with self.reading:
                *ended, rest = chunk.split(b"\n")
            for part in ended:
                line, parts = b"".join([*parts, part]), []
                if line.startswith(b"data: {"):
                    self._dispatch(json.loads(line[6:]), self._nursery)
            parts.append(rest)


class Daemon:
    def __init__(self, world, process, port):
        self.world, self.process, self.port = world, process, port
        self.url = f"http://127.0.0.1:{port}/mcp"
        self.stderr = self.token = ""

    def headers(self, root=True):
        """What a good request carries. `root` is a path, True for the world's project, or None."""
        root = self.world.project if root is True else root
        return {
            "Host": f"127.0.0.1:{self.port}",
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        } | ({ROOT: quote(str(root))} if root else {})

    async def connect(self):
        return Connection(await trio.open_tcp_stream("127.0.0.1", self.port))

    async def fetch(self, body=b"", headers=None, method="POST", path="/mcp"):
        """One plain request. `headers` replace the good ones, and None leaves one out."""
        connection = await self.connect()
        async with connection.stream:
            response = await connection.begin(method, path, self.headers() | (headers or {}), body)
            response.text = await connection.text()
        return response

    @asynccontextmanager
    async def client(
        self, root=True, *, era="modern", on_form=None, capabilities=None, opened=True
    ):
        """Leaving the block drops the client's connections and ends its session."""
        try:
            async with open_companions() as nursery:
                client = HttpClient(self, self.headers(root), nursery, era, on_form, capabilities)
                if opened:
                    await client.open()
                yield client
        finally:
            for connection in client._idle:
                connection.close()
        if "Mcp-Session-Id" in client.headers:
            with suppress(OSError, trio.BrokenResourceError, h11.RemoteProtocolError):
                await self.fetch(headers=client.headers, method="DELETE")

    async def _read_stderr(self, settled):
        async for chunk in self.process.stderr:
            self.stderr += chunk.decode(errors="replace")
            if not settled.is_set() and "HTTP MCP listening" in self.stderr:
                settled.set()
        settled.set()


@asynccontextmanager
async def open_daemon(world, *flags, env=None, cwd=None, program=BRIDGE):
    """Leaving the block sends SIGTERM, and waits for the exit."""
    port, flags, env = free_port(), list(map(str, flags)), world.env | (env or {})
    process = await trio.lowlevel.open_process(
        [str(program), "--transport", "http", "--http-port", str(port), *flags],
        env=env,
        cwd=cwd or world.home,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    daemon, settled = Daemon(world, process, port), trio.Event()
    token_file = f"{env.get('XDG_STATE_HOME', world.state.parent)}/mcp-agents/http/bearer-token"
    if "--http-token-file" in flags:
        token_file = flags[flags.index("--http-token-file") + 1]
    try:
        async with open_companions() as nursery:
            nursery.start_soon(daemon._read_stderr, settled)
            await settled.wait()
            assert "HTTP MCP listening" in daemon.stderr
            daemon.token = (await trio.Path(token_file).read_text()).strip()
            yield daemon
            process.terminate()
            with trio.fail_after(30):
                await process.wait()
    except Exception as error:
        error.add_note(f"The daemon's stderr:\n{daemon.stderr[-4000:]}")
        raise
    finally:
        with trio.CancelScope(shield=True):
            process.kill()
            await process.wait()
            await process.stderr.aclose()
