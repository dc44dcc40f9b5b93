"""Codex, through the `codex mcp-server` that it had until 0.153. Nothing else imports this."""

from mcp_agents.agents.api import Capabilities, Driver
from mcp_agents.agents.codex import MAX_PROMPT, user
from mcp_agents.settings import SANDBOXES
lazy from mcp_agents.agents.codex_legacy.agent import open_agent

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
    open=lambda context: open_agent(context),  # The lambda keeps the import lazy.
    defaults_to_full_access=user.defaults_to_full_access,
    status_interval=30,
)
