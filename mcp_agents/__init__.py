"""An MCP bridge through which coding agents delegate work to each other."""

import os
import select

__version__ = "2.0.0"

OUTDATED = "mcp-agents was upgraded, moved or removed since this bridge began; restart the client"
MAX_BACKLOG = 100
backlog: list[str] = []  # These lines wait for the log file, which an unused bridge never opens.


def _hold(line: str) -> None:
    if len(backlog) < MAX_BACKLOG:
        backlog.append(line)


keep = _hold  # `logfile.start` replaces it.


def log(message: str) -> None:
    """One line on stderr and in the log file. It must quote no prompt, command or output."""
    relay(message)
    keep(message)


def relay(message: str) -> None:
    """One line on stderr alone. A client that has closed it, or does not read, must not stop us."""
    data = f"[mcp-agents] {message}\n".encode(errors="replace")
    try:
        while data and select.select([], [2], [], 0)[1]:
            data = data[os.write(2, data[: select.PIPE_BUF]) :]
    except OSError:
        pass


def _installation() -> tuple[int, int] | None:
    try:
        found = os.stat(__file__)
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


_INSTALLED = _installation()


def is_outdated() -> bool:
    """Whether the modules that are still to be imported may not fit those that have been."""
    return _installation() != _INSTALLED
