"""JSON-RPC with a child over its pipes. It knows nothing of MCP or Codex.

Every request is settled once: by its answer, or by `close`.
"""

import itertools
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import trio

from mcp_agents import jsonl

RequestId = int | str
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
MAX_GARBAGE_LINES = 3
NULL = msgspec.Raw(b"null")

_ID = rb'"id"\s*:\s*(-?\d+|"(?:[^"\\]|\\.)*")'
_PLAIN_MEMBER = rb'"\w+"\s*:\s*"[^"\\]*"'
_LEADING_ID = re.compile(rb"\s*\{(?:\s*%b\s*,)*\s*%b" % (_PLAIN_MEMBER, _ID))
_TRAILING_ID = re.compile(rb"%b(?:\s*,\s*%b)*\s*\}\s*$" % (_ID, _PLAIN_MEMBER))


class Fault(msgspec.Struct):
    code: int = 0
    message: str = ""
    data: Any = None


class Frame(msgspec.Struct, gc=False):
    """Any message. Its body stays undecoded until someone wants it."""

    method: str | None = None
    id: RequestId | None = None
    params: msgspec.Raw = NULL
    result: msgspec.Raw = NULL
    error: Fault | None = None


FRAME = msgspec.json.Decoder(Frame)


class Refused(Exception):
    """The peer answered with an error."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


class Closed(Exception):
    """The peer went away. It may or may not have acted on the request."""


def id_of(line: jsonl.Oversized) -> RequestId | None:
    """The id of a frame too long to parse, if it stands before or after the long part."""
    if found := _LEADING_ID.match(line.head) or _TRAILING_ID.search(line.tail):
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(found[1], type=RequestId)
    return None


class Pending:
    """A request that has been sent. Waiting may be cancelled, and taken up again."""

    def __init__(self) -> None:
        self.settled = trio.Event()
        self._answer: Frame | None = None

    async def result(self) -> Any:
        await self.settled.wait()
        if self._answer is None:
            raise Closed
        if self._answer.error:
            raise Refused(self._answer.error)
        return msgspec.json.decode(self._answer.result)

    def settle(self, answer: Frame | None) -> None:
        self._answer = answer
        self.settled.set()


class Outbox:
    """Whole frames, in order. Senders never block, so no cancellation can leave half a frame."""

    def __init__(self) -> None:
        self._send, self._receive = trio.open_memory_channel[bytes](math.inf)

    def put(self, frame: bytes) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            self._send.send_nowait(frame)

    def close(self) -> None:
        """Let `drain` return once it has written what is queued."""
        self._send.close()

    async def drain(self, stream: trio.abc.SendStream) -> None:
        """Write until closed, or until the reader goes away."""
        with self._receive, suppress(trio.BrokenResourceError):
            async for frame in self._receive:
                await stream.send_all(frame)


class Peer:
    """The owner runs `outbox.drain` and `read`, and calls `close` when the child is gone."""

    def __init__(self, **envelope: str) -> None:
        self.outbox = Outbox()
        self.closed = False
        self.reads = 0  # Frames that are dispatched while this stays the same came at one moment.
        self._envelope = envelope
        self._ids = itertools.count(1)
        self._pending: dict[RequestId | None, Pending] = {}

    def send(self, **members: object) -> None:
        self.outbox.put(jsonl.encode(self._envelope | members))

    def request(self, method: str, params: object) -> tuple[int, Pending]:
        number, pending = next(self._ids), Pending()
        if self.closed:
            pending.settle(None)
        else:
            self.send(id=number, method=method, params=params)
            self._pending[number] = pending
        return number, pending

    def close(self) -> None:
        self.closed = True
        self.outbox.close()
        while self._pending:
            self._pending.popitem()[1].settle(None)

    async def read(
        self,
        stream: trio.abc.ReceiveStream,
        on_message: Callable[[Frame], None],
        on_oversized: Callable[[jsonl.Oversized], None],
    ) -> None:
        """Dispatch until the stream ends. Raises `ValueError` if it stops making sense."""
        garbage = 0
        async for lines in jsonl.Batches(stream, jsonl.CHILD_LINE_LIMIT):
            self.reads += 1
            for line in lines:
                if isinstance(line, jsonl.Oversized):
                    is_message = b'"method"' in line.head[:64]  # Its id would not be one of ours.
                    if is_message or not self._fail_oversized(line):
                        on_oversized(line)
                    continue
                try:
                    frame, _ = jsonl.parse(FRAME, line)
                except ValueError:
                    # A stray line is noise. A broken frame was something that we now lack.
                    if line.strip():
                        garbage += 1
                    if b'{"' in line or garbage >= MAX_GARBAGE_LINES:
                        raise ValueError("it printed something that is not JSON-RPC") from None
                    continue
                garbage = 0
                if frame.method is not None:
                    on_message(frame)
                elif pending := self._pending.pop(frame.id, None):
                    pending.settle(frame)

    def _fail_oversized(self, line: jsonl.Oversized) -> bool:
        if pending := self._pending.pop(id_of(line), None):
            pending.settle(Frame(error=Fault(message="the answer is larger than 64 MiB")))
        return pending is not None
