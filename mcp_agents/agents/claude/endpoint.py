"""Keeps a running turn's endpoint in step with the stored login.

Claude Code reads that login again for each request. If the endpoint stayed as we handed it over,
a login that its user made for the next endpoint would go to the last one.
"""

from contextlib import suppress

import trio

from mcp_agents.agents.claude import user
from mcp_agents.agents.claude.launch import Launch
from mcp_agents.agents.claude.models import declined_variables
from mcp_agents.agents.claude.session import Session
from mcp_agents.agents.claude.setup import Setup, read_setup
from mcp_agents.errors import ToolError

POLL_SECONDS = 0.1
ENDPOINT_VARIABLES = ("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS")


def _uses_stored_login(setup: Setup) -> bool:
    has_key = any(map(setup.env.get, set(user.KEY_VARIABLES) - set(declined_variables(setup))))
    has_helper = any(source.raw.get("apiKeyHelper") for source in setup.applied)
    return setup.record.has_login() and not (has_key or has_helper)


def _endpoint(setup: Setup) -> dict[str, str]:
    """A variable that is no longer set must be emptied, as the running CLI still has it."""
    return {name: str(setup.env.get(name, "")) for name in ENDPOINT_VARIABLES}


def _change_times(setup: Setup) -> list[int]:
    files = [source.file for source in (setup.own, *setup.managed)]
    files += [each / ".claude" / name for each in setup.folders for name in user.PROJECT_FILES]
    times = []
    for file in files:
        with suppress(OSError):
            times.append(file.stat().st_ctime_ns)
    return times


async def follow_endpoint(launch: Launch, session: Session) -> None:
    """Run until cancelled. A turn that has a key keeps both its key and its endpoint."""
    if not _uses_stored_login(launch.setup):
        return
    endpoint, seen = _endpoint(launch.setup), None
    while True:
        await trio.sleep(POLL_SECONDS)
        if (times := _change_times(launch.setup)) == seen:
            continue
        seen = times
        try:
            setup = await trio.to_thread.run_sync(read_setup, launch.terms)
        except ToolError:
            continue  # The file is only half saved, and will change again.
        if _uses_stored_login(setup) and _endpoint(setup) != endpoint:
            endpoint = _endpoint(setup)
            session.send_request("apply_flag_settings", settings={"env": endpoint})
