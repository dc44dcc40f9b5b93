"""How a runtime is reached from outside its process.

Its socket lies beside its lock, in a private directory. It takes one request line, and gives one
response line.
"""

import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import msgspec
import trio

from mcp_agents import jsonl, presence
from mcp_agents.errors import ToolError
from mcp_agents.jobs.requests import JobRequest, Response, Survey
from supervisors import Child, Supervisor, open_companions, open_supervisor

REPLY_SECONDS = 5  # A healthy runtime may take this much longer than it was asked to wait.
AnyRequest = JobRequest | Survey


class Unreachable(Exception):
    """The runtime took no request or gave no response. It may be ending, or have ended."""


def _open_socket(name: str, attach: Callable[[socket.socket, str], None]) -> socket.socket:
    # A socket's path may have only about 100 bytes, so it is named from inside its directory.
    path = presence.file_of(name, ".sock")
    sock, here = socket.socket(socket.AF_UNIX), os.open(".", os.O_RDONLY)
    try:
        sock.setblocking(False)
        os.chdir(path.parent)
        attach(sock, path.name)
    except OSError:
        sock.close()
        raise
    finally:
        os.fchdir(here)
        os.close(here)
    return sock


async def _read_line(stream: trio.abc.ReceiveStream) -> bytes:
    """Empty if the stream ends first. Whatever follows the line is dropped."""
    with suppress(trio.BrokenResourceError):
        line = bytearray()
        async for chunk in stream:
            line += chunk
            if chunk.endswith(b"\n"):
                return bytes(line)
    return b""


async def answer(stream: trio.SocketStream, respond: Callable[[], Awaitable[Response]]) -> bool:
    """Send the response, and say whether it went out. It is cancelled if the asker leaves."""

    async def watch(scope: trio.CancelScope) -> None:
        await _read_line(stream)
        scope.cancel()

    with suppress(trio.BrokenResourceError):
        async with open_companions() as nursery:
            nursery.start_soon(watch, nursery.cancel_scope)
            try:
                response = await respond()
            except ToolError as error:
                response = Response(error=error.payload())
            await stream.send_all(jsonl.encode(response))
            return True
    return False


async def exchange(stream: trio.SocketStream, request: object) -> Response:
    """Raises the other side's `ToolError`, or `Unreachable`."""
    with suppress(trio.BrokenResourceError):
        async with stream:
            await stream.send_all(jsonl.encode(request))
            if line := await _read_line(stream):
                response = msgspec.json.decode(line, type=Response)
                if response.error:
                    raise ToolError(**response.error)
                return response
    raise Unreachable


async def ask(name: str, request: AnyRequest) -> Response:
    """Raises `Unreachable`, or `ToolError` if the runtime refuses or does not answer."""
    with trio.move_on_after(REPLY_SECONDS + request.seconds):
        try:
            sock = _open_socket(name, socket.socket.connect)
        except FileNotFoundError, ConnectionRefusedError:
            raise Unreachable from None
        except OSError:
            pass  # Its queue of connections is full, for one.
        else:
            return await exchange(trio.SocketStream(trio.socket.from_stdlib_socket(sock)), request)
    raise unresponsive(name)


def unresponsive(name: str) -> ToolError:
    pid = presence.pid_of(name)
    message = f"the bridge that owns the job (pid {pid}) does not answer; retry, or end it"
    return ToolError("job_owner_unresponsive", message)


class Listener:
    def __init__(
        self, name: str, respond: Callable[[AnyRequest], Awaitable[Response]], requests: Supervisor
    ) -> None:
        self._name = name
        self._respond = respond
        self._requests = requests
        self._accepting: Child | None = None

    def restore(self) -> None:
        """Listen, or do so again if somebody has deleted the state directory. Raises `OSError`."""
        path = presence.file_of(self._name, ".sock")
        if not path.exists():
            sock = _open_socket(self._name, socket.socket.bind)
            path.chmod(0o600)
            sock.listen(1024)
            if self._accepting:
                self._accepting.cancel()
            self._accepting = self._requests.spawn("listener", self._accept, sock)

    async def _accept(self, sock: socket.socket) -> None:
        with trio.socket.from_stdlib_socket(sock) as listening:
            listener = trio.SocketListener(listening)
            while True:
                try:
                    self._requests.spawn("request", self._serve, await listener.accept())
                except OSError:  # We are out of descriptors, for now.
                    await trio.sleep(0.1)

    async def _serve(self, stream: trio.SocketStream) -> None:
        async with stream:
            if line := await _read_line(stream):
                with suppress(msgspec.DecodeError):  # The asker is of another release.
                    request = msgspec.json.decode(line, type=AnyRequest)
                    await answer(stream, lambda: self._respond(request))


@asynccontextmanager
async def open_listener(
    name: str, respond: Callable[[AnyRequest], Awaitable[Response]]
) -> AsyncIterator[Listener]:
    async with open_supervisor("requests") as requests:
        listener = Listener(name, respond, requests)
        listener.restore()
        yield listener
