"""The stdout and stderr of the commands for people.

A reader may leave early, as `head` does. What is written after that is dropped, so that the command
still finishes its work, and its exit status still says how that went.
"""

import io
import os
import sys
from typing import Any, TextIO

lazy from rich.console import Console
lazy from rich.text import Text

lazy from mcp_agents.children import printable


class _Outlet(io.FileIO):
    has_reader = True

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            self.has_reader = False
            return len(data)


def _reopened(stream: TextIO, fd: int) -> TextIO:
    buffer = io.BufferedWriter(_Outlet(fd, "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)


def outlast_readers() -> None:
    # Python has None for a stream that was closed when it started.
    sys.stdout = sys.stdout and _reopened(sys.stdout, 1)
    sys.stderr = sys.stderr and _reopened(sys.stderr, 2)


def reader_has_left() -> bool:
    """Whether something that was written to stdout has been dropped."""
    stdout: Any = sys.stdout
    return not stdout.buffer.raw.has_reader


def quieten_the_bridge() -> None:
    """The bridge's own lines on stderr are for an MCP client's log, and not for a person."""
    sys.stderr = _reopened(sys.stderr, os.dup(2))
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 2)


def show(*parts: str | tuple[str, str]) -> None:
    """One line of plain or (text, style) parts. No text can address the terminal."""
    line = Text()
    for part in parts:
        text, style = (part, "") if isinstance(part, str) else part
        line.append(printable(text).encode(errors="replace").decode(), style)
    Console().print(line, soft_wrap=True)
