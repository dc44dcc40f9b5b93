"""Hypercorn's HTTP, with each connection as a supervised child.

Hypercorn's own `serve` is not used: there, an exception on one connection ends them all, and one
client that has stopped reading holds up the shutdown for ever.
"""

import logging
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from supervisors import open_supervisor

STALL = 60  # how long a client may leave a request unsent, or a response unread
KEEP_ALIVE = 120  # longer than clients keep theirs, so that we never close under a new request


class _Impatient:
    """A stream that hangs up on a peer who does not read. Hypercorn shields its writes."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def send_all(self, data: bytes) -> None:
        with trio.move_on_after(STALL):
            return await self._stream.send_all(data)
        await trio.aclose_forcefully(self._stream)
        raise trio.BrokenResourceError


class _Connection(TCPServer):
    async def _read_data(self) -> None:
        await super()._read_data()
        await self.idle_task.stop()  # or a closed connection would be kept alive too


async def serve(app: Any, listeners: list[trio.SocketListener]) -> None:
    config, context = Config(), WorkerContext(None)
    config.keep_alive_timeout = KEEP_ALIVE
    config.errorlog = logging.getLogger("hypercorn")

    async def attend(stream: trio.SocketStream) -> None:
        # When this is cancelled trio closes the stream, which ends even a shielded write.
        wrapped: Any = _Impatient(stream)
        connection = _Connection(ASGIWrapper(app), config, context, ConnectionState({}), wrapped)
        await supervisor.spawn("connection", connection.run).wait()

    async with open_supervisor("http") as supervisor:
        await trio.serve_listeners(attend, listeners)
