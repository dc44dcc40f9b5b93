"""chrome-devtools-mcp, relayed, with a Chrome that the operator's command leases on demand."""

import trio

from mcp_agents import log
from mcp_agents.browser.launch import PROGRAM
from mcp_agents.browser.relay import Relay
from mcp_agents.settings import Settings
from mcp_agents.wire import Wire
from supervisors import open_companions, open_supervisor

# When the downstream has gone, requests that are still in the pipe have this long to be told why.
LINGER_SECONDS = 0.1
FLUSH_SECONDS = 1


async def serve(settings: Settings, wire: Wire) -> int:
    """Returns an exit status once the downstream is gone. Raises `Ended` if the client is."""
    async with open_supervisor("stdio connection") as supervisor, open_companions() as nursery:
        relay = Relay(settings, wire, supervisor)
        log(f"browser passthrough: session_id={relay.leases.session}")
        nursery.start_soon(relay.listen)
        try:
            status = await relay.downstream.run()
            relay.ending = f"{PROGRAM} exited with status {status}, so the bridge ends too"
        except OSError as error:
            status = 1
            relay.ending = f"cannot start {PROGRAM} ({error}); install it or set --browser_command"
        log(relay.ending)
        await trio.sleep(LINGER_SECONDS)
    with trio.move_on_after(FLUSH_SECONDS):
        await wire.flush()
    # As in a shell, a death by a signal gives 128 plus its number.
    return status if status >= 0 else 128 - status
