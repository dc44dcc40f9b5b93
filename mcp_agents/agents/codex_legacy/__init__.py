"""Codex, through the `codex mcp-server` that it had until 0.153. Nothing else imports this."""

from contextlib import AbstractAsyncContextManager

from mcp_agents.agents.api import Agent, Capabilities, Context, Driver
from mcp_agents.agents.codex import MAX_PROMPT, user
from mcp_agents.settings import SANDBOXES


def _open(context: Context) -> AbstractAsyncContextManager[Agent]:
    from mcp_agents.agents.codex_legacy.agent import open_agent

    return open_agent(context)


# It has no `restrictions` of its own, since the codex provider's bind every agent.
DRIVER = Driver(
    name="codex",
    label="Codex",
    program="codex",
    capabilities=Capabilities(
        sandboxes=SANDBOXES,
        resume=True,
        ask=True,
        subagents=True,
        goals=True,
        max_prompt=MAX_PROMPT,
    ),
    open=_open,
    defaults_to_full_access=user.defaults_to_full_access,
    status_interval=30,
)
