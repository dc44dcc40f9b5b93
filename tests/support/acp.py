"""Gives a world's user Gemini CLI or opencode, signed in to a scripted model."""

from contextlib import contextmanager

from mcp_agents.agents.acp.user import merge
from tests.support.claude import put
from tests.support.scripted_chat import ScriptedChat
from tests.support.world import installed

KEY = "SECRET-own-key"


class GeminiCli:
    name, program, package = "gemini-cli", "gemini", "gemini-0.72.0"
    default_model, other_model = "gemini-2.5-pro", "gemini-2.5-flash-lite"
    tools = frozenset({"read_file", "list_directory", "grep_search", "glob", "activate_skill"})

    def __init__(self, world, model):
        self.model = model
        self.folder = world.home / ".gemini"
        self.login, self.instructions = self.folder / ".env", self.folder / "GEMINI.md"
        put(self.login, f'export GEMINI_API_KEY="{KEY}"\r\nGOOGLE_GEMINI_BASE_URL={model.url}\r\n')

    def configure(self, **further):
        settings = {
            "model": {"name": self.default_model},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        put(self.folder / "settings.json", merge([settings, further]))


class Opencode:
    name, program, package = "opencode", "opencode", "opencode-1.19.6"
    default_model, other_model = "scripted/one", "scripted/two"
    tools = frozenset({"read", "grep", "glob", "skill"})

    def __init__(self, world, model):
        self.model = model
        self.folder = world.home / ".config/opencode"
        self.login = world.home / ".local/share/opencode/auth.json"
        self.instructions = self.folder / "AGENTS.md"
        put(self.login, {"scripted": {"type": "api", "key": KEY}})
        put(self.folder / ".gitignore", "node_modules\n")
        world.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"

    def configure(self, **further):
        described = {
            "modalities": {"input": ["text", "image"], "output": ["text"]},
            "variants": {effort: {"reasoningEffort": effort} for effort in ("low", "high")},
        }
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1"},
            "models": {"one": described, "two": described},
        }
        settings = {"model": self.default_model, "provider": {"scripted": provider}}
        put(self.folder / "opencode.json", merge([settings, further]))


AGENTS = {agent.name: agent for agent in (GeminiCli, Opencode)}


@contextmanager
def open_acp_agent(world, name):
    with ScriptedChat() as model:
        agent = AGENTS[name](world, model)
        agent.configure()
        world.link(agent.program, installed(agent.package))
        yield agent
