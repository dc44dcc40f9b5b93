"""Codex, through its App Server."""

from contextlib import AbstractAsyncContextManager

from mcp_agents.agents.api import Agent, Capabilities, Context, Driver
from mcp_agents.agents.codex import user
from mcp_agents.settings import SANDBOXES

MAX_PROMPT = 1 << 20  # This is Codex's own limit.


def _open(context: Context) -> AbstractAsyncContextManager[Agent]:
    from mcp_agents.agents.codex.agent import open_agent

    return open_agent(context)


DRIVER = Driver(
    name="codex",
    label="Codex",
    program="codex",
    capabilities=Capabilities(
        sandboxes=SANDBOXES,
        resume=True,
        fork=True,
        steer=True,
        ask=True,
        images=True,
        schema=True,
        subagents=True,
        goals=True,
        native_review=True,
        history=True,
        foreign_threads=True,
        terminal=True,
        max_prompt=MAX_PROMPT,
    ),
    open=_open,
    restrictions=user.restrictions,
    defaults_to_full_access=user.defaults_to_full_access,
    status_interval=30,
)
