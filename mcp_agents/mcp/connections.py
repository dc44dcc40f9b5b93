"""Hypercorn's HTTP, with each connection as a supervised child.

Hypercorn's own `serve` is not used: there, an exception on one connection ends them all, and one
client that has stopped reading holds up the shutdown for ever.
"""

import logging
import math
from functools import partial
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from mcp_agents import ancestry
from supervisors import open_supervisor

STALL_SECONDS = 60  # A client may leave a request unsent, or a response unread, for this long.
KEEP_ALIVE_SECONDS = 120  # Clients' own limits are shorter, so we never close under a new request.


class Peer:
    """The other end of one connection. It is hung up on unless it is admitted in time."""

    def __init__(self, port: int, server_port: int) -> None:
        self.port, self._server_port = port, server_port
        self._depth: int | None = None
        self.probation = trio.move_on_after(KEEP_ALIVE_SECONDS)

    def admit(self) -> None:
        self.probation.deadline = math.inf

    async def depth(self) -> int:
        """How many delegated agents the client runs under."""
        if self._depth is None:
            find = partial(ancestry.depth_of_client, self.port, self._server_port)
            self._depth = await trio.to_thread.run_sync(find, abandon_on_cancel=True)
        return self._depth


class _Impatient:
    """A stream that hangs up on a peer who does not read. Hypercorn shields its writes."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def send_all(self, data: bytes) -> None:
        with trio.move_on_after(STALL_SECONDS):
            return await self._stream.send_all(data)
        await trio.aclose_forcefully(self._stream)
        raise trio.BrokenResourceError


class _Connection(TCPServer):
    async def _read_data(self) -> None:
        await super()._read_data()
        await self.idle_task.stop()  # Otherwise a closed connection would be kept alive too.


async def serve(app: Any, listeners: list[trio.SocketListener]) -> None:
    """`app` is an ASGI application that is first given the connection's `Peer`."""
    config, context = Config(), WorkerContext(None)
    config.keep_alive_timeout = KEEP_ALIVE_SECONDS
    config.errorlog = logging.getLogger("hypercorn")

    async def attend(stream: trio.SocketStream) -> None:
        try:
            peer = Peer(stream.socket.getpeername()[1], stream.socket.getsockname()[1])
        except OSError:  # It has already left.
            return
        wrapped: Any = _Impatient(stream)
        application = ASGIWrapper(partial(app, peer))
        connection = _Connection(application, config, context, ConnectionState({}), wrapped)
        # When this returns or is cancelled trio closes the stream, which ends a shielded write too.
        with peer.probation:
            await supervisor.spawn(f"connection from port {peer.port}", connection.run).wait()

    async with open_supervisor("http") as supervisor:
        await trio.serve_listeners(attend, listeners)
