"""Serve MCP. All that is slow to import is left until a frame needs it."""

from __future__ import annotations

import gc
import os

from mcp_agents.transports import announce
from mcp_agents.transports.front import Front

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal

    from mcp_agents.settings import Settings
else:
    import _signal as signal  # the same, less the import of `enum`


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
        if reason := front.serve():
            announce.shutting_down(settings, reason)
            return 0

    gc.disable()  # Importing makes much that is kept and little to collect.
    from mcp_agents.commands import lazy_sdk, lifetime

    lazy_sdk.defer_sdk_packages()
    lifetime.run(settings, lambda: _serve(settings, front))


def _loaded() -> None:
    gc.freeze()
    gc.enable()


async def _serve(settings: Settings, front: Front | None) -> int | None:
    if settings.transport == "http":
        from mcp_agents.transports import http

        _loaded()
        return await http.serve(settings)

    from mcp_agents.wire import open_wire

    async with open_wire(front.unread if front else b"") as wire:
        if not front:
            from mcp_agents.providers import browser

            _loaded()
            return await browser.serve(settings, wire)

        from mcp_agents.transports import stdio

        _loaded()
        wire.send(front.unsent)
        await stdio.serve(settings, wire, front.handshake)
        return None
