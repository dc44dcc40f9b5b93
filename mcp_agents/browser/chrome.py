"""Which Chrome is on a port, and whether it lives. A tool's result tells neither."""

import http.client
import re
from contextlib import closing, suppress

import trio
lazy from trio_websocket import ConnectionClosed, HandshakeError, open_websocket

HOST = "127.0.0.1"
ANSWER_SECONDS = 10  # It is generous, as giving up on a live Chrome costs the user their pages.
_SOCKET_PATH = re.compile(rb'"webSocketDebuggerUrl"\s*:\s*"[^"]*?(/devtools/browser/[\w-]+)"')


async def identify(port: int) -> str | None:
    """The path of the browser's WebSocket, which is new in each Chrome process."""

    def fetch() -> bytes:
        with closing(http.client.HTTPConnection(HOST, port, timeout=ANSWER_SECONDS)) as connection:
            connection.request("GET", "/json/version")
            return connection.getresponse().read(1 << 16)

    with trio.move_on_after(ANSWER_SECONDS), suppress(OSError, http.client.HTTPException):
        if found := _SOCKET_PATH.search(
            await trio.to_thread.run_sync(fetch, abandon_on_cancel=True)
        ):
            return found[1].decode()
    return None


async def wait_gone(port: int, identity: str) -> None:
    """Hold a socket to that very Chrome. It closes at once when Chrome or its tunnel dies."""
    with suppress(ConnectionClosed, HandshakeError):
        async with open_websocket(
            HOST,
            port,
            identity,
            use_ssl=False,
            connect_timeout=ANSWER_SECONDS,
            disconnect_timeout=0.1,
        ) as socket:
            while True:
                await socket.get_message()
