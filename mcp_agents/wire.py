"""The client's end of stdio, as lines in and frames out."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import msgspec
import trio
from trio.lowlevel import FdStream

from mcp_agents import jsonl, jsonrpc
from supervisors import open_companions

BOM = b"\xef\xbb\xbf"


class Ended(Exception):
    """The client has gone. The one argument is the reason, as it is logged."""


class Wire:
    def __init__(
        self, incoming: trio.abc.ReceiveStream, outgoing: trio.abc.SendStream, unread: bytes = b""
    ) -> None:
        self._batches = jsonl.Batches(incoming, jsonl.FRAME_LIMIT, unread)
        self._lines: Iterator[bytes | jsonl.Oversized] = iter(())
        self._outgoing = outgoing
        self._outbox = jsonrpc.Outbox()
        self._drained = trio.Event()
        self._flushing = False

    def send(self, frame: bytes) -> None:
        self._outbox.put(frame)

    def refuse(self, request_id: jsonrpc.RequestId | None, number: int, **data: str) -> None:
        error = {"code": number, "message": f"mcp-agents: {data['message']}", "data": data}
        self.send(jsonl.encode({"jsonrpc": "2.0", "id": request_id, "error": error}))

    async def receive(self) -> tuple[bytes, jsonrpc.Frame]:
        """The next message. What is not one is answered here, and costs nothing else."""
        while True:
            for line in self._lines:
                if isinstance(line, jsonl.Oversized):
                    message = "the frame is larger than 10 MiB; put long input in a file"
                    number = jsonrpc.INVALID_REQUEST
                    self.refuse(
                        jsonrpc.id_of(line), number, code="frame_too_large", message=message
                    )
                elif (line := line.removeprefix(BOM)).strip() and (parsed := self._parse(line)):
                    frame, repaired = parsed
                    return repaired, frame
            if (lines := await anext(self._batches, None)) is None:
                raise Ended("stdin-end")
            self._lines = iter(lines)

    def _parse(self, line: bytes) -> tuple[jsonrpc.Frame, bytes] | None:
        try:
            return jsonl.parse(jsonrpc.FRAME, line)
        except ValueError as error:
            number, code = jsonrpc.PARSE_ERROR, "parse_error"
            if isinstance(error.__context__, msgspec.ValidationError):
                number, code = jsonrpc.INVALID_REQUEST, "invalid_request"
            message = f"not a JSON-RPC message ({error}); send one JSON object per line"
            self.refuse(None, number, code=code, message=message)
            return None

    async def write(self) -> None:
        await self._outbox.drain(self._outgoing)
        self._drained.set()
        if not self._flushing:
            raise Ended("stdout-epipe")

    async def flush(self) -> None:
        self._flushing = True
        self._outbox.close()
        await self._drained.wait()


@contextmanager
def _claim_stdio(unread: bytes = b"") -> Iterator[Wire]:
    """Take descriptors 0 and 1 for the wire alone: a stray `print` then lands on stderr."""
    blocking = os.get_blocking(0), os.get_blocking(1)
    incoming, outgoing = FdStream(os.dup(0)), FdStream(os.dup(1))
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    os.dup2(2, 1)
    try:
        yield Wire(incoming, outgoing, unread)
    finally:
        # The flag belongs to the open file, which a terminal shares with its shell.
        for stream, was_blocking in zip((incoming, outgoing), blocking, strict=True):
            os.set_blocking(stream.fileno(), was_blocking)


@asynccontextmanager
async def open_wire(unread: bytes = b"") -> AsyncIterator[Wire]:
    """Raises `Ended` when the client goes, after a moment for it to read the last replies."""
    with _claim_stdio(unread) as wire:
        async with open_companions() as nursery:
            nursery.start_soon(wire.write)
            try:
                yield wire
            except Ended:
                with trio.move_on_after(1, shield=True):
                    await wire.flush()
                raise
