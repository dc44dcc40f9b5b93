"""Serve MCP. All that is slow to import is left until a frame needs it."""

import gc
import os
import sys
lazy import importlib
lazy from typing import NoReturn

lazy import trio

from mcp_agents import OUTDATED, is_outdated, log
from mcp_agents.mcp import announce
from mcp_agents.mcp.front import Front
lazy from mcp_agents.settings import Settings
lazy from mcp_agents.wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # This is `signal` without its import of `enum`.

HEAD_START_SECONDS = 0.08  # A call needs the interpreter for about this long to start its agent.
SHORT_SWITCH_SECONDS = 0.0001
# Each waiting HTTP call holds some 800 objects. At Python's own threshold, the collector would go
# through them again and again, and pause every client for up to 0.1 s.
DAEMON_GC_THRESHOLD = 20_000


def _exit_on_signals(settings: Settings) -> None:
    """Until the engine has loaded there is nothing to clean up."""
    names = {getattr(signal, name): name for name in ("SIGHUP", "SIGINT", "SIGTERM")}

    def leave(number: int, frame: object) -> None:
        announce.shutting_down(settings, names[number])
        os._exit(128 + number)

    for number in names:
        signal.signal(number, leave)


def main(settings: Settings) -> int:
    _exit_on_signals(settings)
    announce.starting(settings)
    front = None
    if settings.transport == "stdio" and settings.provider != "browser":
        front = Front(settings)
        announce.listening(settings)
        reason = front.serve()
        if not reason and is_outdated():
            log(OUTDATED)
            reason = front.refuse_all("bridge_outdated", OUTDATED)
        if reason:
            announce.shutting_down(settings, reason)
            return 0

    gc.disable()  # Importing makes much that is kept and little to collect.
    from mcp_agents.commands import lazy_sdk, lifetime

    lazy_sdk.defer_unused_parts(settings.transport)
    lifetime.run(settings, lambda: _serve(settings, front))


def _loaded() -> None:
    gc.freeze()
    gc.enable()


async def _serve(settings: Settings, front: Front | None) -> int | None:
    if settings.transport == "http":
        from mcp_agents.mcp import http

        gc.set_threshold(DAEMON_GC_THRESHOLD)
        _loaded()
        return await http.serve(settings)

    from mcp_agents.wire import open_wire

    async with open_wire(front.unread if front else b"") as wire:
        if front:
            return await _take_over(settings, front, wire)
        from mcp_agents import browser

        _loaded()
        return await browser.serve(settings, wire)


async def _take_over(settings: Settings, front: Front, wire: Wire) -> NoReturn:
    from mcp_agents.mcp import head_start, providers
    from mcp_agents.mcp.projects import open_projects

    wire.send(front.unsent)
    async with open_projects(providers.load(settings.provider), settings) as projects:
        if first_call := head_start.begin(front, projects):
            await trio.sleep(HEAD_START_SECONDS)
        await _import_beside_the_loop("mcp_agents.mcp.stdio")
        from mcp_agents.mcp import stdio

        _loaded()
        await stdio.serve(settings, projects, wire, front.handshake, first_call)


async def _import_beside_the_loop(module: str) -> None:
    # After each system call, other threads wait one whole interval to get the interpreter back.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SHORT_SWITCH_SECONDS)
    await trio.to_thread.run_sync(importlib.import_module, module, abandon_on_cancel=True)
    sys.setswitchinterval(usual)
