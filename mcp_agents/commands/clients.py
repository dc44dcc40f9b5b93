"""Claude Code and Codex as MCP clients: where their entries are, and what those must say."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mcp_agents import flags
from mcp_agents.agents.acp import user as acp_user
from mcp_agents.agents.claude.user import settings_env
from mcp_agents.agents.codex import user as codex_user
from mcp_agents.children import DEPTH_VARIABLE
from mcp_agents.commands.config_file import ConfigFile, JsonFile, TomlFile
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.settings import Settings

SCOPES = ("user", "project")
HEADER_KEYS = ("headers", "http_headers", "env_http_headers")
LONGEST_CALL_SECONDS = 7200  # A thread's turn may take this long, and so may a wait for one.
# Codex gives its servers little of its environment. These variables are always passed on.
FORWARDED = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CONFIG_DIR",
    "CLAUDE_SECURESTORAGE_CONFIG_DIR",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "XDG_STATE_HOME",
    "XDG_DATA_HOME",
    "CODEX_HOME",
    DEPTH_VARIABLE,
)
# These are passed on if they are set when `setup` runs.
FORWARDED_IF_SET = (
    r"ANTHROPIC_\w+|CLAUDE_CODE_(USE|SKIP|DISABLE|CLIENT)_\w+|(https?|no)_proxy"
    r"|DISABLE_(TELEMETRY|AUTOUPDATER|ERROR_REPORTING)|SSL_CERT_(FILE|DIR)"
    r"|GEMINI_CLI_HOME|XDG_CONFIG_HOME|OPENCODE_CONFIG(_DIR)?"
    r"|GIT_CONFIG_(GLOBAL|SYSTEM)|ZDOTDIR"
)
# So are a cloud's variables, but only if Claude has been switched to that cloud.
CLOUD_VARIABLES = {
    "CLAUDE_CODE_USE_BEDROCK": r"AWS_\w+",
    "CLAUDE_CODE_USE_VERTEX": r"CLOUD_ML_REGION|GOOGLE_\w+|GCLOUD_PROJECT|VERTEX_\w+",
    "CLAUDE_CODE_USE_FOUNDRY": r"AZURE_\w+",
}
# These agents are registered only when asked for. Each has a daemon's port, and further variables.
OPTIONAL_PORTS = {"gemini-cli": 8767, "opencode": 8768}
OPTIONAL_VARIABLES = {
    "gemini-cli": r"GEMINI_\w+|GOOGLE_\w+",
    "opencode": r"(OPENCODE|AWS|AZURE|GOOGLE)_\w+|\w+_API_KEY|XDG_CACHE_HOME",
}
# A command that starts this program, or the original, begins so. A later word proves nothing.
OUR_COMMAND = re.compile(
    r"(mcp-agents|python[\d.]*( -\w)* -m mcp_agents|node \S*/mcp-agents/server\.js"
    r"|(npx|uvx?|pipx|mise)( run| tool| exec| x| -[yq-]| --yes| --(from|spec|python)[ =]\S+)*"
    r" (\w+:)?mcp-agents([@=]\S+)?|mise (exec|x)( [^-]\S*)* -- mcp-agents)( |$)"
)


@dataclass(frozen=True, kw_only=True)
class Client:
    name: str  # Its program has this name too.
    label: str
    server: str  # Our entry has this name.
    provider: str
    port: int  # The daemon listens here, unless another port is chosen.
    table: str  # Its config lists MCP servers under this key.
    helper_key: str
    timeout_key: str
    timeout_units: int  # A second has this many of the units that the timeout is stated in.
    default_timeout: int  # It is in seconds.

    @property
    def keys(self) -> tuple[str, str]:
        return self.table, self.server

    @property
    def is_claude(self) -> bool:
        return self.name == "claude"

    @property
    def title(self) -> str:
        """What `doctor` calls the entry."""
        return f"{self.name} {self.server}" if self.provider in OPTIONAL_PORTS else self.name

    def serving(self, provider: str | None) -> Client:
        """The same client, with the entry of an optional agent in place of its usual one."""
        if provider is None:
            return self
        return replace(self, server=provider, provider=provider, port=OPTIONAL_PORTS[provider])

    def config(self, scope: str) -> ConfigFile:
        if not self.is_claude:
            home = codex_user.locate() if scope == "user" else Path.cwd() / ".codex"
            return TomlFile(home / "config.toml")
        if scope == "project":
            return JsonFile(Path.cwd() / ".mcp.json")
        return JsonFile(Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json"))

    def timeout(self, entry: Json) -> float:
        stated = entry.get(self.timeout_key)
        if isinstance(stated, int | float):
            return stated / self.timeout_units
        return self.default_timeout

    def expand(self, text: object) -> str:
        """Claude Code reads ${NAME} and ${NAME:-default}."""

        def value(found: re.Match[str]) -> str:
            name, default = found.groups()
            return os.environ.get(name, found[0] if default is None else default)

        if not self.is_claude:
            return str(text)
        return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, str(text))

    def command(self, entry: Json) -> list[str]:
        """What the client runs for this entry: the bridge, or the daemon's header helper."""
        try:
            if "url" in entry:
                return shlex.split(str(entry.get(self.helper_key, "")))
            return [str(word) for word in (entry["command"], *entry.get("args", ()))]
        except KeyError, TypeError, ValueError:
            return []

    def is_ours(self, entry: Json) -> bool:
        # A space inside a word must not look like the end of that word.
        program, *words = [re.sub(r"\s", "_", word) for word in self.command(entry)] or [""]
        tables = (entry.get(key) for key in HEADER_KEYS)
        headers = (name.lower() for table in tables if isinstance(table, dict) for name in table)
        named = OUR_COMMAND.match(" ".join([os.path.basename(program), *words]))
        return bool(named) or any(name.startswith("x-mcp-agents-") for name in headers)

    def flags(self, entry: Json) -> list[str]:
        """The words of its command, from the first of the bridge's flags on."""
        words = [word for word in self.command(entry) if word != "--project-root"]
        known = (at for at, word in enumerate(words) if word.partition("=")[0] in flags.FLAGS)
        return words[next(known, len(words)) :]

    def settings(self, entry: Json) -> Settings:
        try:
            return flags.parse([self.expand(word) for word in self.flags(entry)], {})
        except flags.UsageError as error:
            raise flags.UsageError(f"in {self.label}'s entry {self.server}: {error}") from None


CLAUDE = Client(
    name="claude",
    label="Claude Code",
    server="codex",
    provider="codex",
    port=8765,
    table="mcpServers",
    helper_key="headersHelper",
    timeout_key="timeout",
    timeout_units=1000,
    default_timeout=1800,
)
CODEX = Client(
    name="codex",
    label="Codex",
    server="claude-code",
    provider="claude",
    port=8766,
    table="mcp_servers",
    helper_key="http_headers_helper",
    timeout_key="tool_timeout_sec",
    timeout_units=1,
    default_timeout=300,
)
CLIENTS = {client.name: client for client in (CLAUDE, CODEX)}


def optional_entries(scope: str) -> list[Client]:
    """Those that the user has asked for. The check of the usual entry reports a broken file."""
    found = []
    for provider in OPTIONAL_PORTS:
        for client in (each.serving(provider) for each in CLIENTS.values()):
            with suppress(flags.UsageError):
                if client.is_ours(client.config(scope).get(client.keys) or {}):
                    found.append(client)
    return found


def claude_settings(scope: str) -> ConfigFile:
    home = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    return JsonFile(Path(home if scope == "user" else Path.cwd() / ".claude", "settings.json"))


def own_command() -> list[str]:
    """Absolute, but not resolved: an installer's link outlives an upgrade."""
    if os.path.basename(sys.argv[0]) == "__main__.py":
        return [sys.executable, "-P", "-m", "mcp_agents"]
    return [os.path.abspath(sys.argv[0])]


def helper_command(token_file: Path) -> list[str]:
    """The file is always named, because Codex does not pass XDG_STATE_HOME on to the helper."""
    named = ["--http-token-file", str(token_file)]
    return [*own_command(), "http-auth-headers", *named, "--project-root"]


def longest_call(settings: Settings) -> float:
    """A turn that is out of time may take the grace to stop, and its error must still arrive."""
    return (settings.timeout or LONGEST_CALL_SECONDS) + settings.cancel_grace


def forwarded(environment: Mapping[str, str] | None = None, provider: str = "claude") -> list[str]:
    environment = os.environ if environment is None else environment
    switches = dict(environment)
    with suppress(ToolError):  # A turn, and doctor, name a broken settings file.
        switches |= settings_env()
    wanted = [FORWARDED_IF_SET]
    wanted += [names for switch, names in CLOUD_VARIABLES.items() if switches.get(switch)]
    if provider in OPTIONAL_VARIABLES:
        wanted.append(OPTIONAL_VARIABLES[provider])
    if provider == "opencode":
        with suppress(ToolError):
            wanted += map(re.escape, acp_user.opencode_variables())
    present = sorted(name for name in environment if re.fullmatch("|".join(wanted), name))
    return list(dict.fromkeys((*FORWARDED, *present)))


def daemon_port(entry: Json) -> int | None:
    found = re.fullmatch(r"http://(?:127\.0\.0\.1|localhost):(\d{1,5})/mcp", str(entry.get("url")))
    return int(found[1]) if found else None
