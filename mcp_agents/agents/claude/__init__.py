"""Claude Code, run anew for each turn."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from mcp_agents.agents.api import Agent, Capabilities, Context, Driver
from mcp_agents.agents.terms import AS_CONFIGURED, Restrictions
from mcp_agents.settings import SANDBOXES


def _open(context: Context) -> AbstractAsyncContextManager[Agent]:
    from mcp_agents.agents.claude.agent import open_claude

    return open_claude(context)


def _restrictions(folders: Sequence[Path]) -> Restrictions:
    from mcp_agents.agents.claude.restrictions import restrictions

    return restrictions(folders)


def _defaults_to_full_access() -> bool:
    from mcp_agents.agents.claude.user import defaults_to_full_access

    return defaults_to_full_access()


DRIVER = Driver(
    name="claude",
    label="Claude",
    program="claude",
    capabilities=Capabilities(
        sandboxes=(*SANDBOXES, AS_CONFIGURED),
        resume=True,
        fork=True,
        steer=True,
        images=True,
        schema=True,
        history=True,
        terminal=True,
        efforts=("low", "medium", "high", "xhigh", "max"),
    ),
    open=_open,
    restrictions=_restrictions,
    defaults_to_full_access=_defaults_to_full_access,
)
