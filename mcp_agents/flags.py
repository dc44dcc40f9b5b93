"""The command line and the environment, turned into settings.

This runs before the first answer of every launch, so it is a table and a loop: argparse would
cost a fifth of the start-up time. Imports that few launches need are made where they are used.
"""

from __future__ import annotations

import os

from mcp_agents import log
from mcp_agents.settings import SANDBOXES, Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence

PROVIDERS = ("codex", "claude", "gemini", "browser", "codex-legacy")
MAX_MILLISECONDS = 2**31 - 1


class UsageError(Exception):
    pass


def require(condition: object, expected: str) -> None:
    if not condition:
        raise ValueError(expected)


def choice(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        require(text in choices, "one of " + ", ".join(choices))
        return text

    return parse


def integer(low: int, high: float = float("inf")) -> Callable[[str], int]:
    def parse(text: str) -> int:
        bounds = f"from {low}" + (f" to {high}" if high < float("inf") else " up")
        require(text.isdecimal() and low <= int(text) <= high, f"a whole number {bounds}")
        return int(text)

    return parse


def seconds(text: str) -> float:
    require(text.replace(".", "", 1).isdecimal(), "a number of seconds, 0 or more")
    return float(text)


def positive_seconds(text: str) -> float:
    require(text.replace(".", "", 1).isdecimal() and float(text), "a number of seconds above 0")
    return float(text)


def boolean(text: str) -> bool:
    return choice("true", "false")(text) == "true"


def word(text: str) -> str:
    require(text.strip(), "some text")
    return text


def names(text: str) -> tuple[str, ...]:
    found = tuple(name.strip() for name in text.split(","))
    require(all(found), "names separated by commas")
    return found


def absolute_path(text: str) -> str:
    require(os.path.isabs(text), "an absolute path")
    return text


def viewport(text: str) -> str:
    sides = text.split("x")
    valid = len(sides) == 2 and all(s.isascii() and s.isdigit() and s[0] != "0" for s in sides)
    require(valid, "WIDTHxHEIGHT, such as 1440x900")
    return text


def strings(text: str, split: Callable[[str], list[str]] = lambda text: [text]) -> tuple[str, ...]:
    import json

    try:
        found = json.loads(text) if text.lstrip().startswith("[") else split(text)
    except ValueError:
        found = []
    valid = found and all(isinstance(item, str) and item for item in found)
    require(valid, "text with balanced quotes, or a JSON array of non-empty strings")
    return tuple(found)


def command(text: str) -> tuple[str, ...]:
    import shlex

    return strings(text, shlex.split)


# flag: (parser, whether MCP_AGENTS_<FLAG> sets it too). The setting has the flag's name.
FLAGS: dict[str, tuple[Callable[[str], object], bool]] = {
    "--provider": (choice(*PROVIDERS), False),
    "--transport": (choice("stdio", "http"), False),
    "--timeout": (positive_seconds, False),
    "--max-sandbox": (choice(*SANDBOXES), False),
    "--max-depth": (integer(1), False),
    "--http-port": (integer(1, 65535), False),
    "--http-runtime-idle-timeout": (seconds, False),
    "--http-token-file": (absolute_path, False),
    "--model": (word, False),
    "--model_reasoning_effort": (word, False),
    "--allowed-models": (names, False),
    "--sandbox_mode": (word, False),
    "--approval_policy": (choice("untrusted", "on-request", "never", "on-failure"), False),
    "--goal": (str, False),
    "--codex-workspace-network": (boolean, True),
    "--codex_idle_timeout": (seconds, False),
    "--codex_cancel_grace": (seconds, False),
    "--codex_status_interval": (seconds, False),
    "--codex-state-root": (absolute_path, True),
    "--codex-session-retention-days": (integer(0), True),
    "--codex-mcp-servers": (names, True),
    "--codex-shared-home": (boolean, False),
    "--claude-model": (word, False),
    "--claude-effort": (choice("low", "medium", "high", "xhigh", "max"), False),
    "--browser_lease_command": (command, True),
    "--browser_command": (command, True),
    "--browser_idle_timeout": (seconds, True),
    "--browser_viewport": (viewport, True),
    "--browser_app_port": (integer(1, 65535), True),
    "--browser_log_file": (word, True),
    "--browser_allowed_url_pattern": (strings, True),
}
SWITCHES = ("--codex-shared-home",)
REPEATABLE = "--browser_allowed_url_pattern"
CODEX_ONLY = (
    "--codex-state-root",
    "--codex-session-retention-days",
    "--codex-mcp-servers",
    "--codex-shared-home",
)
MILLISECOND_VARIABLES = {
    "MCP_AGENTS_CODEX_CANCEL_GRACE_MS": "codex_cancel_grace",
    "MCP_AGENTS_CODEX_STATUS_INTERVAL_MS": "codex_status_interval",
    "MCP_AGENTS_CODEX_APP_INIT_TIMEOUT_MS": "init_timeout",
    "MCP_AGENTS_CODEX_APP_MUTATION_TIMEOUT_MS": "mutation_timeout",
    "MCP_AGENTS_CODEX_INTERACTION_TIMEOUT_MS": "interaction_timeout",
    "MCP_AGENTS_CODEX_PROGRESS_INTERVAL_MS": "progress_interval",
    "MCP_AGENTS_CODEX_RETENTION_STARTUP_MS": "retention_startup",
    "MCP_AGENTS_CODEX_TERMINAL_GRACE_MS": "terminal_grace",
    "MCP_AGENTS_CODEX_WAIT_INTERVAL_MS": "wait_interval",
}


def setting_of(flag: str) -> str:
    return flag[2:].replace("-", "_")


def variable_of(flag: str) -> str:
    suffix = "_ACCESS" if flag == "--codex-workspace-network" else ""
    return f"MCP_AGENTS_{setting_of(flag).upper()}{suffix}"


def only_for(flag: str) -> str | None:
    """The one provider that takes this flag. The others ignore flags that do not concern them."""
    return "browser" if flag.startswith("--browser_") else "codex" if flag in CODEX_ONLY else None


def unknown(argument: str, known: Iterable[str]) -> UsageError:
    import difflib

    close = difflib.get_close_matches(argument.partition("=")[0], list(known), n=1)
    hint = f"did you mean {close[0]}?" if close else "see mcp-agents --help"
    return UsageError(f"unknown option: {argument} ({hint})")


def _convert(flag: str, text: str, source: str) -> object:
    try:
        return FLAGS[flag][0](text)
    except ValueError as error:
        raise UsageError(f"{source} must be {error}") from None


def _read_arguments(arguments: Sequence[str]) -> dict[str, object]:
    given: dict[str, object] = {}
    patterns: list[object] = []
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, inline = argument.partition("=")
        if flag not in FLAGS:
            raise unknown(argument, [*FLAGS, "--help", "--version"])
        text = inline if equals else "true" if flag in SWITCHES else next(remaining, None)
        if text is None:
            raise UsageError(f"{flag} needs a value")
        given[flag] = value = _convert(flag, text, flag)
        if flag == REPEATABLE and isinstance(value, tuple):
            patterns += value
            given[flag] = tuple(patterns)
    return given


def _read_milliseconds(environ: Mapping[str, str]) -> dict[str, object]:
    values: dict[str, object] = {}
    for variable, name in MILLISECOND_VARIABLES.items():
        text = environ.get(variable, "").strip()
        if text.isdecimal() and int(text) <= MAX_MILLISECONDS:
            values[name] = max(int(text), name == "init_timeout") / 1000
        elif text:
            log(f"WARNING: {variable} must be a whole number of milliseconds; using the default")
    return values


def parse(arguments: Sequence[str], environ: Mapping[str, str]) -> Settings:
    given = _read_arguments(arguments)
    provider = given.get("--provider", Settings.provider)
    values = _read_milliseconds(environ)
    for flag, (_, has_variable) in FLAGS.items():
        applies = only_for(flag) in (None, provider)
        if flag in given:
            if not applies:
                raise UsageError(f"{flag} is only for --provider {only_for(flag)}")
            values[setting_of(flag)] = given[flag]
        elif applies and has_variable and (text := environ.get(variable_of(flag))):
            values[setting_of(flag)] = _convert(flag, text, variable_of(flag))
    settings = Settings(**values)
    if problem := _conflict(settings, environ):
        raise UsageError(problem)
    return settings


def _conflict(settings: Settings, environ: Mapping[str, str]) -> str | None:
    provider = settings.provider
    if settings.transport == "http" and provider in ("browser", "codex-legacy"):
        return f"--provider {provider} works only with --transport stdio"
    if settings.approval_policy == "on-failure" and provider != "codex-legacy":
        return "Codex has dropped --approval_policy on-failure; use on-request"
    if settings.model and settings.allowed_models and settings.model not in settings.allowed_models:
        return "--model must be one of --allowed-models"
    if len(settings.goal or "") > 4000 and provider == "codex":
        return "--goal must be at most 4000 characters"
    if provider == "browser" and not settings.browser_lease_command:
        return "--provider browser needs --browser_lease_command"
    if provider == "browser" and (settings.timeout or 20) <= 19:
        return (
            "--timeout must be above 19 seconds for --provider browser, to leave time for a lease"
        )
    if not os.path.isabs(environ.get("XDG_STATE_HOME") or "/"):
        return "XDG_STATE_HOME must be an absolute path"
    return None
