"""Codex, through its App Server."""

from mcp_agents.agents.api import Capabilities, Driver
from mcp_agents.agents.codex import user
from mcp_agents.settings import SANDBOXES
lazy from mcp_agents.agents.codex.agent import open_agent

MAX_PROMPT = 1 << 20  # This is Codex's own limit.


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
    open=lambda context: open_agent(context),  # The lambda keeps the import lazy.
    restrictions=user.restrictions,
    defaults_to_full_access=user.defaults_to_full_access,
    status_interval=30,
)
