"""What a confined Claude keeps of the settings and instructions that `--restricted` ignores."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from mcp_agents.errors import ToolError
from mcp_agents.tools import Json

# The last keeps Claude from expiring the user's transcripts sooner than they asked.
USER_KEYS = (
    "apiKeyHelper awsAuthRefresh awsCredentialExport gcpAuthRefresh forceLoginMethod "
    "forceLoginOrgUUID modelOverrides cleanupPeriodDays"
)
INSTRUCTION_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md", "CLAUDE.local.md")
INSTRUCTIONS_LIMIT = 256 << 10
_PROVIDER_VARIABLE = re.compile(
    r"ANTHROPIC_(\w*BASE_URL|FOUNDRY_RESOURCE|VERTEX_PROJECT_ID)"
    r"|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY|ANTHROPIC_\w+)"
)
_PATH_RULE = re.compile(r"(Read|Edit|Write)\((\./|/(?!/))(.*)\)")


class _Permissions(msgspec.Struct):
    deny: list[str] = []
    ask: list[str] = []


class _Filesystem(msgspec.Struct):
    denyRead: list[str] = []
    denyWrite: list[str] = []


class _Sandbox(msgspec.Struct):
    filesystem: _Filesystem = msgspec.field(default_factory=_Filesystem)


class _Settings(msgspec.Struct):
    env: Json = {}
    sandbox: _Sandbox = msgspec.field(default_factory=_Sandbox)
    permissions: _Permissions = msgspec.field(default_factory=_Permissions)


def config_dir() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").resolve()


def pattern(path: Path) -> str:
    """An absolute path as a permission rule spells it, with nothing in it taken for a wildcard."""
    return "/" + re.sub(r"([][*?\\])", r"\\\1", str(path))


def _read(path: Path) -> tuple[Json, _Settings]:
    try:
        text = path.read_text("utf-8-sig") if path.is_file() else ""
        raw = msgspec.json.decode(text.strip() or "{}", type=Json)
        return raw, msgspec.convert(raw, _Settings)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        message = f"{path} cannot be read ({error}), and its deny rules would be lost; repair it"
        raise ToolError("claude_config_invalid", message) from None


def _denials(settings: _Settings, base: Path, *, is_project: bool) -> Iterator[str]:
    """Nobody is there to ask, so `ask` denies too. Paths are tied to where they were meant."""
    for rule in (*settings.permissions.deny, *settings.permissions.ask):
        found = _PATH_RULE.fullmatch(rule)
        if found and (is_project or found[2] == "/"):
            yield f"{found[1]}({pattern(base)}/{found[3]})"
        if not found or found[2] != "/":
            yield rule


def _check_provider(folder: Path, wanted: Json, effective: Json) -> None:
    """A project may not choose where prompts go, but to ignore it would send them elsewhere."""

    def meaning(value: object) -> str:
        text = str(value or "").rstrip("/")
        return {"true": "1", "false": "", "0": ""}.get(text.lower(), text)

    for name in filter(_PROVIDER_VARIABLE.fullmatch, wanted):
        if meaning(wanted[name]) != meaning(effective.get(name)):
            raise ToolError(
                "claude_provider_mismatch",
                f"the settings in {folder / '.claude'} set {name}, which a project may not do for "
                "a review or thread, so nothing was sent; if that provider is yours, move it to "
                f"env in {config_dir() / 'settings.json'} or to the bridge's environment, and "
                "otherwise remove it",
            )


def carried_settings(folders: Sequence[Path]) -> Json:
    """The user's way of signing in, and everyone's deny rules. A project can only restrict."""
    raw, user = _read(config_dir() / "settings.json")
    sources = [(user, config_dir())]
    for folder in folders:
        shared, local = (_read(folder / f".claude/settings{n}.json")[1] for n in ("", ".local"))
        _check_provider(folder, shared.env | local.env, os.environ | user.env)
        sources += [(shared, folder), (local, folder)]
    deny: list[str] = []
    paths: dict[str, list[Path]] = {"denyRead": [], "denyWrite": []}
    for source, base in sources:
        deny += _denials(source, base, is_project=source is not user)
        for key, listed in msgspec.structs.asdict(source.sandbox.filesystem).items():
            paths[key] += [base / os.path.expanduser(path) for path in listed]
    kept = {key: raw[key] for key in USER_KEYS.split() if key in raw}
    return kept | {"env": user.env, "permissions": {"deny": deny}, "sandbox": {"filesystem": paths}}


def instructions(folders: Sequence[Path], added: Sequence[Path], hidden: Sequence[Path]) -> str:
    """Those of `folders`, outermost first, that Claude does not load for the `added` ones."""
    seen = {os.path.realpath(folder / name) for folder in added for name in INSTRUCTION_FILES[:2]}
    parts = []
    for folder in folders:
        for name in INSTRUCTION_FILES:
            real = Path(os.path.realpath(folder / name))
            # A link must not make us read for the agent what it may not read itself.
            allowed = real.is_relative_to(folders[0]) and not any(map(real.is_relative_to, hidden))
            allowed &= real.name in INSTRUCTION_FILES
            if allowed and str(real) not in seen and os.access(real, os.R_OK) and real.is_file():
                seen.add(str(real))
                with real.open(encoding="utf-8-sig", errors="replace") as file:
                    text = file.read(INSTRUCTIONS_LIMIT)
                parts.append(f"Project instructions from {folder / name}:\n\n{text}")
    return "\n\n".join(parts)
