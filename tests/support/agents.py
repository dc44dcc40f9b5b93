"""Each real agent behind one interface, so that a test can script any of them."""

from contextlib import contextmanager
from dataclasses import dataclass

from mcp_agents.agents import registry
from tests.support.acp import AGENTS as ACP_AGENTS
from tests.support.acp import open_acp_agent
from tests.support.scripted_anthropic import bash, directive
from tests.support.world import OLD_CODEX, installed

WITH_THREADS = ("codex", "claude", "codex-legacy", *ACP_AGENTS)


@dataclass
class Scripted:
    provider: str
    model: object  # The scripted server.

    def __post_init__(self):
        driver = registry.load(self.provider)
        self.name, self.able = driver.name, driver.capabilities
        self.start = "claude-thread-start" if self.provider == "claude" else f"{self.name}-start"

    def prompt(self, *commands, answer=None):
        """It runs the commands and then answers, or never ends if there is no answer."""
        if self.provider == "claude":
            ending = {"hang": True} if answer is None else {"text": answer}
            return directive(*map(bash, commands), ending)
        ending = "@hang" if answer is None else f"@final {answer}"
        return "\n".join([*(f"@shell {command}" for command in commands), ending])

    def sent(self, text):
        """The requests to the model that hold this text."""
        return [request for request in self.model.requests if text in str(request.body)]


@contextmanager
def open_agent(world, provider):
    if provider in ACP_AGENTS:
        with open_acp_agent(world, provider) as agent:
            yield Scripted(provider, agent.model)
        return
    if provider == "codex-legacy":
        world.link("codex", installed(OLD_CODEX))
    yield Scripted(provider, world.anthropic if provider == "claude" else world.openai)
