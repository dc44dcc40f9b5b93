"""Antigravity's `agy`, one prompt at a time."""

from mcp_agents.jobs.job import Dialect
from mcp_agents.jobs.runtime import Provider, Runtime
from mcp_agents.providers import PING


class Gemini(Runtime):
    def dialect(self) -> Dialect:
        return Dialect("gemini", "Gemini", self.settings.timeout or 300)


PROVIDER = Provider(Gemini, "Ask Google's Gemini, through the Antigravity CLI.", [PING], "agy")
