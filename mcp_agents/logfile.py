"""The log that errors and `doctor` point to."""

from pathlib import Path

from mcp_agents import state


def directory() -> Path:
    return state.state_root() / "logs"


def advice() -> str:
    return "see the bridge's log"
