"""The root of the supervision tree: a process that runs until its work ends or it is signalled."""

import logging
import os
import signal
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from mcp_agents import logfile
from mcp_agents.mcp import announce
from mcp_agents.settings import Settings
from mcp_agents.wire import Ended
from supervisors import adopt_orphans, open_companions, open_supervisor, raise_descriptor_limit


async def _supervise(settings: Settings, main: Callable[[], Awaitable[int | None]]) -> int:
    status = 0

    async def watch(scope: trio.CancelScope) -> None:
        nonlocal status
        received = signal.Signals(await anext(signals))
        status = 128 + received
        announce.shutting_down(settings, received.name)
        scope.cancel()

    # Open to the very end, so that the signals which follow the first are ignored.
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        try:
            async with open_supervisor(f"bridge pid {os.getpid()}"), open_companions() as nursery:
                nursery.start_soon(watch, nursery.cancel_scope)
                status = await main() or status
        except Ended as ended:
            announce.shutting_down(settings, str(ended))
        except Exception:
            logging.getLogger(__name__).exception("the bridge crashed")
            status = 1
        # Nothing is left to clean up, and a stuck client's socket must not keep us.
        os._exit(status)


def run(settings: Settings, main: Callable[[], Awaitable[int | None]]) -> NoReturn:
    logfile.start(settings.provider)
    raise_descriptor_limit()
    adopt_orphans()
    raise SystemExit(trio.run(_supervise, settings, main))
