"""The user's own Claude Code: where its files are, what they say, and which folders it trusts."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct, field

from mcp_agents import jsonl, layout, state
from mcp_agents.agents.claude import rules
from mcp_agents.agents.terms import Denial
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

# Each of these takes the place of the stored login.
KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
PROVIDER_VARIABLE = re.compile(
    r"ANTHROPIC_(\w*BASE_URL|FOUNDRY_RESOURCE|VERTEX_PROJECT_ID)"
    r"|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY|ANTHROPIC_\w+)"
)
# Each of these settings is a shell command, which Claude Code runs outside its sandbox.
HELPERS = (
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "otelHeadersHelper",
    "proxyAuthHelper",
)
GUARD_EVENTS = ("PreToolUse", "UserPromptSubmit")  # These hooks can forbid what is about to happen.
PROJECT_FILES = ("settings.json", "settings.local.json")
TREES = ("agents", "commands", "hooks", "output-styles", "skills")
_OBJECT = msgspec.json.Decoder(Json)


class Permissions(Struct):
    allow: list[str] = []
    deny: list[str] = []
    ask: list[str] = []
    additionalDirectories: list[str] = []
    defaultMode: str | None = None
    disableBypassPermissionsMode: str | bool | None = None


class Filesystem(Struct):
    allowRead: list[str] = []
    denyRead: list[str] = []
    allowWrite: list[str] = []
    denyWrite: list[str] = []


class Network(Struct):
    allowedDomains: list[str] = []
    deniedDomains: list[str] = []
    allowManagedDomainsOnly: bool = False


class Credential(Struct):
    path: str = ""
    name: str = ""


class Credentials(Struct):
    files: list[Credential] = []
    envVars: list[Credential] = []


class Sandbox(Struct):
    enabled: bool = False
    allowUnsandboxedCommands: bool = True
    filesystem: Filesystem = field(default_factory=Filesystem)
    network: Network = field(default_factory=Network)
    credentials: Credentials = field(default_factory=Credentials)


class Hook(Struct):
    command: str = ""
    args: list[str] | None = None

    @property
    def command_line(self) -> str:
        return self.command if self.args is None else shlex.join([self.command, *self.args])


class HookGroup(Struct):
    hooks: list[Hook] = []


class Known(Struct):
    """The settings that the bridge reads itself. A wrong type among them could hide a denial."""

    env: Json = {}
    hooks: dict[str, list[HookGroup]] = {}
    permissions: Permissions = field(default_factory=Permissions)
    sandbox: Sandbox = field(default_factory=Sandbox)


@dataclass(frozen=True)
class Source:
    """One file of settings. It is empty if the file is absent."""

    file: Path
    base: Path  # Its relative paths start here.
    raw: Json
    known: Known

    def denials(self, folders: Sequence[Path], tool: str = "Read") -> Iterator[Denial]:
        """Nobody is there to be asked, so an `ask` rule denies too."""
        for rule in (*self.known.permissions.deny, *self.known.permissions.ask):
            yield from rules.rule_denials(rule, self.base, folders, tool)


class ProjectRecord(Struct):
    hasTrustDialogAccepted: bool = False
    mcpServers: dict[str, Json] = {}
    disabledMcpjsonServers: list[str] = []


class Record(Struct):
    """Claude Code's own notes, in .claude.json."""

    projects: dict[str, ProjectRecord] = {}
    mcpServers: dict[str, Json] = {}
    customApiKeyResponses: dict[str, list[str]] = {}
    oauthAccount: Json | None = None
    primaryApiKey: str | None = None

    def accepted(self, folder: Path) -> bool:
        return self.projects.get(str(folder), ProjectRecord()).hasTrustDialogAccepted

    def trusts(self, folder: Path) -> bool:
        """Trust passes down to folders, but not into a repository."""
        top, candidates = layout.checkout_of(folder), [folder, *folder.parents]
        if layout.is_checkout(top):
            candidates = [*candidates[: candidates.index(top) + 1], layout.repository_of(top)]
        return any(map(self.accepted, candidates))

    def has_login(self) -> bool:
        return bool(self.oauthAccount or self.primaryApiKey) or login_file().exists()

    def declined(self, key: str) -> bool:
        return key.strip()[-20:] in self.customApiKeyResponses.get("rejected", ())


def config_dir() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").resolve()


def is_config_dir(folder: Path) -> bool:
    """In HOME, what looks like a project's .claude is the user's own."""
    return folder.resolve() == config_dir()


def managed_dir() -> Path:
    is_mac = sys.platform == "darwin"
    return Path("/Library/Application Support/ClaudeCode" if is_mac else "/etc/claude-code")


def stand_ins_dir() -> Path:
    """Commands can read it, as a skill's files are found through it, but no turn can write it."""
    return state.data_root() / "claude-projects"


def record_file() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home()) / ".claude.json"


def login_file() -> Path:
    folder = os.environ.get("CLAUDE_SECURESTORAGE_CONFIG_DIR") or config_dir()
    return Path(folder) / ".credentials.json"


def invalid(file: Path | str, problem: object) -> ToolError:
    message = f"{file} cannot be used ({problem}), and what it forbids would be lost; repair it"
    return ToolError("claude_config_invalid", message)


def read_object(file: Path) -> Json:
    try:
        text = file.read_text("utf-8-sig") if file.is_file() else ""
        return jsonl.decode(_OBJECT, (text.strip() or "{}").encode())
    except (OSError, ValueError) as error:
        raise invalid(file, error) from None


def _source(file: Path, base: Path) -> Source:
    raw = read_object(file)
    try:
        return Source(file, base, raw, msgspec.convert(raw, Known))
    except msgspec.ValidationError as error:
        raise invalid(file, error) from None


def user_source() -> Source:
    return _source(config_dir() / "settings.json", config_dir())


def project_sources(folders: Sequence[Path]) -> list[Source]:
    """Those that exist, with the weakest first. In HOME, settings.json is the user's own."""
    own = config_dir() / "settings.json"
    files = [(folder / ".claude" / name, folder) for name in PROJECT_FILES for folder in folders]
    sources = (_source(file, base) for file, base in files if os.path.realpath(file) != str(own))
    return [source for source in sources if source.raw]


def managed_sources() -> list[Source]:
    """An administrator's files. Only Claude Code itself knows all that is managed."""
    files = [managed_dir() / "managed-settings.json", config_dir() / "remote-settings.json"]
    files += sorted(managed_dir().glob("managed-settings.d/*.json"))
    return [_source(file, file.parent) for file in files if os.access(file, os.R_OK)]


def read_record() -> Record:
    try:
        return msgspec.convert(read_object(record_file()), Record)
    except msgspec.ValidationError as error:
        raise invalid(record_file(), error) from None


def settings_env() -> dict[str, str]:
    """The variables that the user's settings.json sets. Raises `ToolError` if it is broken."""
    return {name: str(value) for name, value in user_source().known.env.items()}


def defaults_to_full_access() -> bool:
    sources = [source.known for source in (user_source(), *managed_sources())]
    if any(
        each.sandbox.enabled or each.permissions.disableBypassPermissionsMode for each in sources
    ):
        return False
    modes = [each.permissions.defaultMode for each in sources if each.permissions.defaultMode]
    return modes[-1:] == ["bypassPermissions"]


def normalised(value: object) -> str:
    """A variable's value, with one spelling for on, for off (""), and for each address."""
    text = str(value or "").rstrip("/")
    return {"true": "1", "false": "", "0": ""}.get(text.lower(), text)


def providers(env: Mapping[str, object]) -> dict[str, str]:
    """Each variable that chooses where prompts go."""
    return {name: normalised(env[name]) for name in env if PROVIDER_VARIABLE.fullmatch(name)}
