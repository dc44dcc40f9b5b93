"""JSON lines from a byte stream, in linear time and bounded memory."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import msgspec
import trio

Json = dict[str, Any]

FRAME_LIMIT = 10 << 20  # It bounds an MCP frame, an HTTP body and a final result.
CHILD_LINE_LIMIT = 64 << 20
EDGE = 4096  # This many bytes are kept of each end of a line that is too long.
CHUNK = 1 << 18


@dataclass(frozen=True)
class Oversized:
    """A line past the limit. Its two ends are kept, as they usually tell whose it was."""

    head: bytes
    tail: bytes


class Framer:
    """Splits chunks into lines. A long line's chunks are joined once, when it ends."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes | Oversized]:
        """The lines that `chunk` completes, without their newlines."""
        *ended, rest = chunk.split(b"\n")
        lines: list[bytes | Oversized] = []
        if ended:
            # Lines within one chunk cannot be too long unless the chunk is.
            checked = len(ended) if len(chunk) > self._limit else 1
            for part in ended[:checked]:
                self._keep(part)
                lines.append(self._take())
            lines += ended[checked:]
        self._keep(rest)
        return lines

    def finish(self) -> list[bytes | Oversized]:
        """A last line that had no newline."""
        return [self._take()] if self._size else []

    def _keep(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > self._limit:
            kept = b"".join(self._parts)
            self._parts = [kept if len(kept) <= 2 * EDGE else kept[:EDGE] + kept[-EDGE:]]

    def _take(self) -> bytes | Oversized:
        line, size = b"".join(self._parts), self._size
        self._parts, self._size = [], 0
        return Oversized(line[:EDGE], line[-EDGE:]) if size > self._limit else line


class Batches(AsyncIterator[list[bytes | Oversized]]):
    """The lines of a stream, a chunk's worth at a time: a checkpoint per line is ten times slower.

    `unread` is what someone else has already taken from the stream.
    """

    def __init__(self, stream: trio.abc.ReceiveStream, limit: int, unread: bytes = b"") -> None:
        self._stream = stream
        self._framer = Framer(limit)
        self._unread = unread
        self._ended = False

    async def __anext__(self) -> list[bytes | Oversized]:
        if self._ended:
            raise StopAsyncIteration
        try:
            chunk = self._unread or bytes(await self._stream.receive_some(CHUNK))
        except trio.BrokenResourceError:
            chunk = b""
        self._unread, self._ended = b"", not chunk
        return self._framer.feed(chunk) if chunk else self._framer.finish()


def scrub(text: str) -> str:
    """Replace lone surrogates, which cannot be sent as UTF-8."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _mended(value: object) -> bytes:
    return scrub(json.dumps(value, ensure_ascii=False)).encode()


def parse[T](decoder: msgspec.json.Decoder[T], line: bytes) -> tuple[T, bytes]:
    """The value, and the line as valid JSON. Raises `ValueError` if it is not what is expected."""
    try:
        try:
            return decoder.decode(line), line
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError, UnicodeError:
            # JavaScript programs escape half a surrogate pair, which msgspec alone rejects.
            line = _mended(json.loads(line.decode(errors="replace")))
            return decoder.decode(line), line
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def decode[T](decoder: msgspec.json.Decoder[T], line: bytes | msgspec.Raw) -> T:
    return parse(decoder, bytes(line))[0]


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value) + b"\n"
    except UnicodeEncodeError:  # A file's name or a variable was not UTF-8.
        return _mended(msgspec.to_builtins(value)) + b"\n"


def summarize(fields: Json) -> str:
    """Fields as lines of text, for readers who are shown no structured content."""
    return "\n".join(f"{k}: {v if isinstance(v, str) else as_json(v)}" for k, v in fields.items())


def as_json(value: object) -> str:
    return encode(value)[:-1].decode()
