"""Claude Code, run anew for each turn."""

from mcp_agents.agents.api import Capabilities, Driver
from mcp_agents.agents.terms import AS_CONFIGURED
from mcp_agents.settings import SANDBOXES
lazy from mcp_agents.agents.claude.agent import open_claude
lazy from mcp_agents.agents.claude.restrictions import restrictions as restrictions_in
lazy from mcp_agents.agents.claude.user import defaults_to_full_access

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
    # The lambdas keep the imports lazy.
    open=lambda context: open_claude(context),
    restrictions=lambda folders: restrictions_in(folders),
    defaults_to_full_access=lambda: defaults_to_full_access(),
)
