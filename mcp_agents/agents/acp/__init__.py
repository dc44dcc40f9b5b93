"""Gemini CLI and opencode, which speak the Agent Client Protocol (ACP)."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

from mcp_agents.agents.acp import user
from mcp_agents.agents.api import Agent, Capabilities, Context, Driver
from mcp_agents.agents.terms import Restrictions
lazy from mcp_agents.agents.acp.agent import AcpAgent

CAPABILITIES = Capabilities(
    sandboxes=("read-only",),
    why_no_more="its commands would share its own login and network, so it only reads",
    resume=True,
    images=True,
    shell=False,
)


def _driver(
    name: str, label: str, program: str, restrictions: Callable[[Sequence[Path]], Restrictions]
) -> Driver:
    def open_agent(context: Context) -> AbstractAsyncContextManager[Agent]:
        return nullcontext(AcpAgent(context, driver))

    driver = Driver(
        name=name,
        label=label,
        program=program,
        capabilities=CAPABILITIES,
        open=open_agent,
        restrictions=restrictions,
    )
    return driver


GEMINI_CLI = _driver("gemini-cli", "Gemini CLI", "gemini", user.gemini_restrictions)
OPENCODE = _driver("opencode", "opencode", "opencode", user.opencode_restrictions)
