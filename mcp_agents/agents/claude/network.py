"""What a sandboxed turn can reach, by its commands and by Claude's own web tools."""

import re

import msgspec

from mcp_agents.agents.claude import user
from mcp_agents.agents.claude.plan import Plan
from mcp_agents.agents.claude.setup import Setup
from mcp_agents.jsonl import Json

WEB_TOOLS = ("WebFetch", "WebSearch")


def close(plan: Plan, reason: str) -> None:
    network = plan.settings["sandbox"]["network"]
    for key in network.keys() - {"deniedDomains", "strictAllowlist"}:
        plan.take(f"sandbox.network.{key}", reason)
    network["deniedDomains"] = ["*"]  # An administrator's list of domains would open it again.
    plan.network = False


def open_as_allowed(plan: Plan, setup: Setup, allowed: list[str], flag: bool | None) -> list[str]:
    """Open what `flag`, or else the user, allows. Returns the tools that reach the web."""
    if flag is False:
        close(plan, "--claude-workspace-network is false")
        return []
    web = [rule for rule in allowed if rule.partition("(")[0] in WEB_TOOLS]
    if flag:
        web = list(WEB_TOOLS)
        plan.add({"sandbox": {"network": {"allowedDomains": ["*"]}}})
    plan.allow(*web)
    plan.network = reachable(plan.settings, *(source.raw for source in setup.managed))
    return [tool for tool in WEB_TOOLS if any(rule.startswith(tool) for rule in web)]


def reachable(ours: Json, *managed: Json) -> bool | list[str]:
    """What sandboxed commands can reach under these settings: all, nothing, or some domains."""
    sources = [msgspec.convert(each, user.Known) for each in (ours, *managed)]
    denied = [domain for each in sources for domain in each.sandbox.network.deniedDomains]
    if any(each.sandbox.network.allowManagedDomainsOnly for each in sources[1:]):
        sources = sources[1:]
    domains = []
    for each in sources:
        domains += each.sandbox.network.allowedDomains
        domains += re.findall(r"^WebFetch\(domain:(.+)\)$", "\n".join(each.permissions.allow), re.M)
    if "*" in denied:
        return False
    if "*" in domains:
        return True
    return sorted(set(domains) - set(denied)) or False
