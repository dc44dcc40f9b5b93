"""Every agent, by the name that `--provider` gives it. Each start reads this, so it stays light."""

lazy import pkgutil

lazy from mcp_agents.agents.api import Driver

# Each row says where the agent's `Driver` is, as "module:name".
AGENTS = {
    "codex": "mcp_agents.agents.codex:DRIVER",
    "claude": "mcp_agents.agents.claude:DRIVER",
    "gemini": "mcp_agents.agents.agy:DRIVER",
    "gemini-cli": "mcp_agents.agents.acp:GEMINI_CLI",
    "opencode": "mcp_agents.agents.acp:OPENCODE",
    "codex-legacy": "mcp_agents.agents.codex_legacy:DRIVER",
}


def load(provider: str) -> Driver:
    driver: Driver = pkgutil.resolve_name(AGENTS[provider])
    return driver


def load_all() -> list[Driver]:
    return [load(provider) for provider in AGENTS]
