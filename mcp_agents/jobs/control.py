"""How a runtime is found and reached from outside its process.

Its address is a path in a private directory. `<address>.lock` is held by the runtime and by the
keepers of its agents, so it is free exactly when nothing of that runtime can still write.
`<address>.sock` takes one request line and gives one reply line.
"""

import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import trio

from mcp_agents import jsonl, state
from mcp_agents.errors import ToolError
from mcp_agents.tools import Json, Reply
from supervisors import open_companions, open_supervisor

LONGEST_POLL = 60
PATIENCE = 5  # seconds that a healthy runtime may take, beyond any wait that was asked for


class Request(msgspec.Struct):
    tool: str
    arguments: Json = {}


class Unreachable(Exception):
    """The runtime took no request or gave no reply. It may be ending, or have ended."""


@dataclass(frozen=True)
class Presence:
    address: str
    lock: int  # to be passed to each keeper


def run_dir() -> Path:
    return state.state_root() / "run"


def pid_of(address: str) -> int:
    return int(os.path.basename(address).partition("-")[0])


def is_alive(address: str) -> bool:
    return state.is_locked(Path(f"{address}.lock"))


def live_addresses(directory: Path) -> list[str]:
    """Also clears away what dead runtimes have left."""
    live = []
    for lock in directory.glob("*.lock"):
        address = str(lock.with_suffix(""))
        if is_alive(address):
            live.append(address)
        else:
            _remove(address)
    return live


def _remove(address: str) -> None:
    for suffix in (".sock", ".lock"):
        with suppress(OSError):
            os.unlink(address + suffix)


def _open_socket(address: str, attach: Callable[[socket.socket, str], None]) -> socket.socket:
    # A socket's path may have only about 100 bytes, so it is named from inside its directory.
    sock, here = socket.socket(socket.AF_UNIX), os.open(".", os.O_RDONLY)
    try:
        sock.setblocking(False)
        os.chdir(os.path.dirname(address))
        attach(sock, os.path.basename(address) + ".sock")
    except OSError:
        sock.close()
        raise
    finally:
        os.fchdir(here)
        os.close(here)
    return sock


async def read_line(stream: trio.abc.ReceiveStream) -> bytes:
    """Empty if the stream ends first. Whatever follows the line is dropped."""
    with suppress(trio.BrokenResourceError):
        line = bytearray()
        async for chunk in stream:
            line += chunk
            if chunk.endswith(b"\n"):
                return bytes(line)
    return b""


async def answer(stream: trio.SocketStream, reply: Callable[[], Awaitable[Reply]]) -> bool:
    """Send the reply, and say whether it went out. It is cancelled if the asker leaves."""

    async def watch(scope: trio.CancelScope) -> None:
        await read_line(stream)
        scope.cancel()

    with suppress(trio.BrokenResourceError):
        async with open_companions() as nursery:
            nursery.start_soon(watch, nursery.cancel_scope)
            try:
                result = await reply()
            except ToolError as error:
                result = Reply.of_error(error)
            await stream.send_all(jsonl.encode(result))
            return True
    return False


async def exchange(stream: trio.SocketStream, request: object) -> Reply:
    with suppress(trio.BrokenResourceError):
        async with stream:
            await stream.send_all(jsonl.encode(request))
            if line := await read_line(stream):
                return msgspec.json.decode(line, type=Reply)
    raise Unreachable


async def ask(address: str, request: Request) -> Reply:
    """Raises `Unreachable`, or `ToolError` if the runtime is there but does not answer."""
    wait_ms = request.arguments.get("wait_ms", 0)
    with trio.move_on_after(PATIENCE + (LONGEST_POLL if wait_ms is None else wait_ms / 1000)):
        try:
            sock = _open_socket(address, socket.socket.connect)
        except (FileNotFoundError, ConnectionRefusedError):
            raise Unreachable from None
        except OSError:
            pass
        else:
            return await exchange(trio.SocketStream(trio.socket.from_stdlib_socket(sock)), request)
    raise unresponsive(address)


def unresponsive(address: str) -> ToolError:
    pid = pid_of(address)
    message = f"the bridge that owns the job (pid {pid}) does not answer; retry, or end it"
    return ToolError("job_owner_unresponsive", message)


@asynccontextmanager
async def open_presence() -> AsyncIterator[Presence]:
    """Leave only when all the runtime's work has ended."""
    live_addresses(directory := state.private_dir(run_dir()))
    address = str(directory / f"{os.getpid()}-{secrets.token_hex(4)}")
    lock = await state.wait_lock(Path(address))
    try:
        os.rename(address, f"{address}.lock")  # so that it is never seen unlocked
        yield Presence(address, lock)
    finally:
        _remove(address)
        os.close(lock)


@asynccontextmanager
async def open_listener(
    address: str, handle: Callable[[Request], Awaitable[Reply]]
) -> AsyncIterator[None]:
    async def serve(stream: trio.SocketStream) -> None:
        async with stream:
            if line := await read_line(stream):
                await answer(stream, lambda: handle(msgspec.json.decode(line, type=Request)))

    async def accept(listener: trio.SocketListener) -> None:
        while True:
            try:
                requests.spawn("request", serve, await listener.accept())
            except OSError:  # out of descriptors, for now
                await trio.sleep(0.1)

    with trio.socket.from_stdlib_socket(_open_socket(address, socket.socket.bind)) as sock:
        os.chmod(f"{address}.sock", 0o600)
        sock.listen(1024)
        async with open_supervisor("requests") as requests, open_companions() as nursery:
            nursery.start_soon(accept, trio.SocketListener(sock))
            yield
