"""The interactive Codex's daemon, which starts MCP servers with the environment that it began with.

It outlives the interface, so restarting Codex does not give the bridge a new or changed variable.
"""

import os
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
import psutil

from mcp_agents.agents.codex import user
from mcp_agents.commands import clients
from mcp_agents.commands.findings import Finding

RESTART = "codex app-server daemon restart"


class _PidFile(msgspec.Struct):
    pid: int


def _environment() -> dict[str, str] | None:
    """It is None if no daemon runs."""
    with suppress(OSError, ValueError, psutil.Error):
        text = (user.locate() / "app-server-daemon/daemon.pid").read_bytes()
        process = psutil.Process(msgspec.json.decode(text, type=_PidFile).pid)
        if "app-server" in process.cmdline():  # Another program may have the number by now.
            return process.environ()
    return None


def _outdated(environment: dict[str, str]) -> str:
    """It names the variables that differ here, and never gives a value."""
    names = {*clients.forwarded(), *clients.forwarded(environment)}
    names.remove("CODEX_HOME")  # However it is spelled, it has led us to this daemon.
    differing = (name for name in names if environment.get(name) != os.environ.get(name))
    return ", ".join(sorted(differing))


def advice() -> str:
    """For the closing words of `setup`."""
    if (environment := _environment()) and (outdated := _outdated(environment)):
        return f"Codex's daemon has other values than this shell for {outdated}; run `{RESTART}`."
    return f"Codex's daemon keeps its first environment; after you change a key, run `{RESTART}`."


async def check() -> AsyncIterator[Finding]:
    if (environment := _environment()) is None:
        return
    if outdated := _outdated(environment):
        detail = f"it starts the bridge with other values than this shell's for {outdated}"
        yield Finding("codex daemon", "warn", detail, RESTART)
    else:
        yield Finding("codex daemon", "ok", "has this shell's variables")
