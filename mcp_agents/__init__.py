"""An MCP bridge through which coding agents delegate work to each other."""

import os
import select

__version__ = "1.0.1"


def log(message: str) -> None:
    """One line on stderr. A client that has closed it, or does not read it, must not stop us."""
    data = f"[mcp-agents] {message}\n".encode(errors="replace")
    try:
        while data and select.select([], [2], [], 0)[1]:
            data = data[os.write(2, data[: select.PIPE_BUF]) :]
    except OSError:
        pass
