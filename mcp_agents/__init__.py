"""An MCP bridge through which coding agents delegate work to each other."""

import os

__version__ = "1.0.0"


def log(message: str) -> None:
    """One line on stderr. A client that has closed stderr is no reason to fail."""
    try:
        os.write(2, f"[mcp-agents] {message}\n".encode(errors="replace"))
    except OSError:
        pass
