"""Where the user's Gemini CLI and opencode keep their settings, and what those demand of others."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mcp_agents.agents.terms import Denial, Restrictions
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

OPENCODE_FILES = ("opencode.json", "opencode.jsonc")
OPENCODE_UNSUPPORTED = "opencode_settings_unsupported"
INLINE = "OPENCODE_CONFIG_CONTENT"  # This variable holds a layer of opencode's settings.
XDG_HOMES = {
    "CONFIG": ".config",
    "CACHE": ".cache",
    "DATA": ".local/share",
    "STATE": ".local/state",
}
_STRING = r'("(?:[^"\\]|\\.)*"?)'
VARIABLE = re.compile(r"\{env:([^{}]+)\}")  # opencode puts the variable's value in its place.
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])")


def read_text(path: Path) -> str:
    """An absent file is empty."""
    try:
        return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    except OSError as error:
        problem = f"{path} may restrict agents, but cannot be read ({error.strerror})"
        raise ToolError("settings_unreadable", f"{problem}; mend its permissions") from None


def parse_settings(text: str, source: object, code: str) -> Json:
    """Both CLIs take JSON with comments."""
    text = _TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))
    try:
        settings = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(code, f"{source} is not JSON ({error}); repair it") from None
    if not isinstance(settings, dict):
        raise ToolError(code, f"{source} is not a JSON object; repair it")
    return settings


def merge(layers: Iterable[Json]) -> Json:
    """A later layer wins, and a key keeps its first place."""
    merged: Json = {}
    for key, value in itertools.chain.from_iterable(layer.items() for layer in layers):
        are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge([merged[key], value]) if are_tables else value
    return merged


def lookup(settings: Any, *keys: str) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def named_paths(*variables: str) -> list[Path]:
    return [Path(os.environ[name]).absolute() for name in variables if os.environ.get(name)]


def system_folder(on_linux: str, on_mac: str) -> Path:
    if sys.platform == "darwin":
        return Path("/Library/Application Support", on_mac)
    return Path("/etc", on_linux)


def gemini_home() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")


def gemini_restrictions(folders: Sequence[Path]) -> Restrictions:
    """Its rules match a tool's arguments, not files, so they cannot bind another agent."""
    return Restrictions(
        secrets=[gemini_home()],
        secret_variables=["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_ACCESS_TOKEN"],
        guarded_names=[".gemini"],
        guarded_paths=[gemini_home()],
    )


def opencode_folder(kind: str) -> Path:
    return Path(os.environ.get(f"XDG_{kind}_HOME") or Path.home() / XDG_HOMES[kind], "opencode")


def opencode_config_folders() -> list[Path]:
    further = named_paths("OPENCODE_CONFIG_DIR")
    return [opencode_folder("CONFIG"), Path.home() / ".opencode", *further]


def opencode_config_files() -> list[Path]:
    """A later one wins."""
    first, *others = opencode_config_folders()
    files = [first / name for name in ("config.json", *OPENCODE_FILES)]
    files += named_paths("OPENCODE_CONFIG")
    return files + [folder / name for folder in others for name in OPENCODE_FILES]


def opencode_sources() -> dict[object, str]:
    """The text of each layer of the user's settings. A later one wins."""
    sources: dict[object, str] = {path: read_text(path) for path in opencode_config_files()}
    sources[INLINE] = os.environ.get(INLINE, "")
    for name in OPENCODE_FILES:
        managed = system_folder("opencode", "opencode") / name
        sources[managed] = read_text(managed)
    if permission := os.environ.get("OPENCODE_PERMISSION"):
        sources["OPENCODE_PERMISSION"] = f'{{"permission": {permission}}}'
    return sources


def opencode_settings(sources: dict[object, str]) -> Json:
    return merge(
        parse_settings(_fill_variables(text), source, OPENCODE_UNSUPPORTED)
        for source, text in sources.items()
    )


def opencode_variables() -> list[str]:
    """The variables that the user's settings name."""
    return VARIABLE.findall("".join(opencode_sources().values()))


def _fill_variables(text: str) -> str:
    return VARIABLE.sub(lambda found: os.environ.get(found[1], ""), text)


def opencode_agent(settings: Json) -> str:
    return str(settings.get("default_agent") or "build")


def opencode_rules(settings: Json) -> Iterator[tuple[str, str, str]]:
    """The default agent's rules as (tools, pattern, action). The last one that matches wins."""
    for scope in (settings, lookup(settings, "agent", opencode_agent(settings))):
        if isinstance(switches := lookup(scope, "tools"), dict):
            yield from ((tool, "*", "allow" if on else "deny") for tool, on in switches.items())
        for tools, patterns in _as_table(lookup(scope, "permission")).items():
            yield from ((tools, *rule) for rule in _as_table(patterns).items())


def _as_table(rules: object) -> Json:
    if isinstance(rules, dict):
        return rules
    return {"*": rules} if rules else {}


def opencode_restrictions(folders: Sequence[Path]) -> Restrictions:
    sources = opencode_sources()
    for folder, name in itertools.product(folders, OPENCODE_FILES):
        for path in (folder / name, folder / ".opencode" / name):
            # A repository must not get a secret variable's value into a rule that agents see.
            sources.setdefault(path, VARIABLE.sub("0", read_text(path)))
    # A broken file stops every agent only if a denial may be in it.
    layers = [opencode_settings({key: text}) for key, text in sources.items() if "deny" in text]
    denials = {
        denial
        for layer in layers
        for tools, pattern, action in opencode_rules(layer)
        # A rule for all paths switches a tool off, and says nothing of any one file.
        if tools in ("read", "external_directory") and action == "deny" and pattern.strip("*")
        for denial in _denials(pattern, folders)
    }
    return Restrictions(
        # The rest of ~/.opencode stays visible, because its `bin` is on PATH.
        secrets=[opencode_folder("DATA"), opencode_folder("CONFIG"), *opencode_config_files()],
        secret_variables=[
            "OPENCODE_API_KEY",
            "OPENCODE_AUTH_CONTENT",
            INLINE,
            "OPENCODE_CONSOLE_TOKEN",
            "OPENCODE_SERVER_PASSWORD",
        ],
        denials=sorted(denials),
        guarded_names=[".opencode", *OPENCODE_FILES],
        guarded_paths=[*opencode_config_folders(), *named_paths("OPENCODE_CONFIG")],
    )


def _denials(pattern: str, folders: Sequence[Path]) -> Iterator[Denial]:
    """In opencode's patterns only `*` and `?` are wild, and a `*` also crosses folders."""
    if home := re.match(r"(~|\$HOME)/", pattern):
        folders, pattern = [Path.home()], pattern[home.end() :]
    elif pattern.startswith("/"):
        folders = [Path("/")]
    # Brackets and backslashes are literal here, and two stars mean no more than one.
    pattern = re.sub(r"([\[\\])", r"\\\1", pattern.lstrip("/"))
    pattern = re.sub(r"\*+", "*", pattern)
    # A star that begins a name may span folders. A last star needs no such help, as a denial
    # covers all that is below what it matches.
    pattern = re.sub(r"(?<![^/])\*/", "**/", pattern)
    pattern = re.sub(r"(?<![^/])\*(?=[^*])", "**/*", pattern)
    # A star inside a name may span folders or not, which takes two patterns.
    for spelling in {pattern, re.sub(r"(?<=[^/*])\*(?=[^*])", "*/**/*", pattern)}:
        yield from (Denial(str(folder), spelling) for folder in folders)
