"""The command line and the environment, turned into settings.

The parser, `--help` and the manual's page all come from the one table here. This runs before the
first answer of every launch, so it is a table and a loop: argparse would cost a fifth of the
start-up time. Imports that few launches need are made where they are used.
"""

from __future__ import annotations

import os

from mcp_agents import log
from mcp_agents.agents.registry import AGENTS
from mcp_agents.settings import SANDBOXES, Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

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


class Flag:
    """`default` is in words, for a setting whose default is None. `value` is "" for a switch."""

    def __init__(
        self,
        spelling: str,
        parse: Callable[[str], object],
        meaning: str,
        *,
        default: str = "",
        setting: str = "",
        variable: str = "",
    ) -> None:
        self.name, _, self.value = spelling.partition(" ")
        self.parse, self.meaning, self.variable = parse, meaning, variable
        self.setting = setting or self.name[2:].replace("-", "_")
        self._default = default

    @property
    def default(self) -> str:
        value = getattr(Settings, self.setting)
        return self._default or (str(value) if value else "")


class Group:
    def __init__(self, title: str, providers: tuple[str, ...], *flags: Flag) -> None:
        self.title, self.providers, self.flags = title, providers, flags


PROVIDERS = (*AGENTS, "browser")
CODEXES = ("codex", "codex-legacy")
OWN = "your own"
GROUPS = (
    Group(
        "Every provider",
        PROVIDERS,
        Flag("--provider NAME", choice(*PROVIDERS), "One of " + ", ".join(PROVIDERS)),
        Flag(
            "--transport NAME",
            choice("stdio", "http"),
            "stdio, or http (not for browser or codex-legacy)",
        ),
        Flag(
            "--timeout SECONDS",
            positive_seconds,
            "Limit on one turn; above 19 for browser",
            default="7200; a blocking Claude call 900, browser 600, gemini 300",
        ),
    ),
    Group(
        "Every agent",
        tuple(AGENTS),
        Flag(
            "--max-sandbox MODE",
            choice(*SANDBOXES),
            "Refuse work that needs more than this: " + ", ".join(SANDBOXES),
            default="workspace-write, unless your own agent has full access",
        ),
        Flag("--max-depth N", integer(1), "Refuse work under this many delegated agents"),
        Flag("--model NAME", word, "The model, unless a call names one", default=OWN),
        Flag(
            "--model_reasoning_effort NAME",
            word,
            "The effort, unless a call names one",
            default=OWN,
            setting="effort",
        ),
        Flag("--allowed-models A,B", names, "The only models that threads may use"),
        Flag(
            "--worktree-setup COMMAND",
            word,
            "Your shell command, run in each new worktree under the turn's sandbox",
        ),
    ),
    Group(
        "HTTP daemon",
        tuple(AGENTS),
        Flag("--http-port N", integer(1, 65535), "Its port on 127.0.0.1"),
        Flag(
            "--http-token-file PATH",
            absolute_path,
            "Its bearer token, in a private directory",
            default="http/bearer-token in the state directory",
        ),
        Flag(
            "--http-runtime-idle-timeout SECONDS",
            seconds,
            "Stop an idle project's runtime; 0 for never",
        ),
    ),
    Group(
        "codex and codex-legacy",
        CODEXES,
        Flag(
            "--approval_policy NAME",
            choice("untrusted", "on-request", "never", "on-failure"),
            "never, on-request or untrusted; codex-legacy also takes on-failure",
        ),
        Flag(
            "--sandbox_mode MODE",
            word,
            "Only gives a warning: each call names its sandbox",
            default="none",
        ),
        Flag("--goal TEXT", str, "A standing objective for new threads, of up to 4000 characters"),
        Flag(
            "--codex-workspace-network BOOL",
            boolean,
            "Whether commands have a network under workspace-write",
            default=OWN,
            setting="workspace_network",
            variable="MCP_AGENTS_CODEX_WORKSPACE_NETWORK_ACCESS",
        ),
        Flag(
            "--codex_idle_timeout SECONDS",
            seconds,
            "Stop a silent turn; 0 for never",
            setting="idle_timeout",
        ),
        Flag(
            "--codex_cancel_grace SECONDS",
            seconds,
            "How long a stopped turn may take to end",
            setting="cancel_grace",
        ),
        Flag(
            "--codex_status_interval SECONDS",
            seconds,
            "The pace of a job's status changes; 0 for every change",
            default="30",
            setting="status_interval",
        ),
    ),
    Group(
        "codex",
        ("codex",),
        Flag(
            "--codex-state-root PATH",
            absolute_path,
            "Where threads and jobs are kept",
            default="codex in the state directory",
            setting="state_root",
            variable="MCP_AGENTS_CODEX_STATE_ROOT",
        ),
        Flag(
            "--codex-session-retention-days N",
            integer(0),
            "Delete unused helper threads; 0 for never",
            variable="MCP_AGENTS_CODEX_SESSION_RETENTION_DAYS",
        ),
        Flag(
            "--codex-mcp-servers A,B",
            names,
            "Your MCP servers that threads may use",
            setting="mcp_servers",
            variable="MCP_AGENTS_CODEX_MCP_SERVERS",
        ),
        Flag(
            "--codex-shared-home",
            boolean,
            "Use your own Codex home, with its keyring login and its threads",
        ),
    ),
    Group(
        "claude",
        ("claude",),
        Flag("--claude-model NAME", word, "The same as --model", default=OWN, setting="model"),
        Flag(
            "--claude-effort NAME",
            choice("low", "medium", "high", "xhigh", "max"),
            "low, medium, high, xhigh or max, unless a call names one",
            default=OWN,
            setting="effort",
        ),
        Flag(
            "--claude-workspace-network BOOL",
            boolean,
            "Whether commands have a network under workspace-write",
            default=OWN,
            setting="workspace_network",
        ),
        Flag(
            "--claude-mcp-servers A,B",
            names,
            "Your MCP servers that threads may use",
            setting="mcp_servers",
        ),
        Flag(
            "--claude-idle-timeout SECONDS",
            seconds,
            "Stop a silent turn; 0 for never",
            setting="idle_timeout",
        ),
    ),
    Group(
        "browser",
        ("browser",),
        Flag(
            "--browser_lease_command COMMAND",
            command,
            "Acquires and releases a Chrome; required",
            variable="MCP_AGENTS_BROWSER_LEASE_COMMAND",
        ),
        Flag(
            "--browser_command COMMAND",
            command,
            "Starts chrome-devtools-mcp",
            default="a local install, or npx",
            variable="MCP_AGENTS_BROWSER_COMMAND",
        ),
        Flag(
            "--browser_idle_timeout SECONDS",
            seconds,
            "Release an unused lease; 0 for never",
            variable="MCP_AGENTS_BROWSER_IDLE_TIMEOUT",
        ),
        Flag(
            "--browser_viewport WxH",
            viewport,
            "Passed to the lease command",
            variable="MCP_AGENTS_BROWSER_VIEWPORT",
        ),
        Flag(
            "--browser_app_port N",
            integer(1, 65535),
            "Your app's port, passed to the lease command",
            variable="MCP_AGENTS_BROWSER_APP_PORT",
        ),
        Flag(
            "--browser_log_file PATH",
            word,
            "The log of chrome-devtools-mcp",
            variable="MCP_AGENTS_BROWSER_LOG_FILE",
        ),
        Flag(
            "--browser_allowed_url_pattern PATTERN",
            strings,
            "Limit where Chrome may go; repeatable",
            variable="MCP_AGENTS_BROWSER_ALLOWED_URL_PATTERN",
        ),
    ),
)
FLAGS = {flag.name: flag for group in GROUPS for flag in group.flags}
REPEATABLE = "--browser_allowed_url_pattern"

# Each of Codex's further limits has a variable, with its setting and what the time is for.
MILLISECOND_VARIABLES = {
    "MCP_AGENTS_CODEX_APP_INIT_TIMEOUT_MS": ("init_timeout", "For the App Server to start"),
    "MCP_AGENTS_CODEX_APP_MUTATION_TIMEOUT_MS": (
        "mutation_timeout",
        "For it to answer a request that changes something",
    ),
    "MCP_AGENTS_CODEX_INTERACTION_TIMEOUT_MS": (
        "interaction_timeout",
        "For an approval or a question to be answered",
    ),
    "MCP_AGENTS_CODEX_CANCEL_GRACE_MS": ("cancel_grace", "As --codex_cancel_grace"),
    "MCP_AGENTS_CODEX_STATUS_INTERVAL_MS": ("status_interval", "As --codex_status_interval"),
    "MCP_AGENTS_CODEX_PROGRESS_INTERVAL_MS": (
        "progress_interval",
        "Between progress notifications, for every agent",
    ),
    "MCP_AGENTS_CODEX_RETENTION_STARTUP_MS": (
        "retention_startup",
        "Before the first retention pass",
    ),
    "MCP_AGENTS_CODEX_TERMINAL_GRACE_MS": (
        "terminal_grace",
        "codex-legacy: for a reply, once its turn has ended",
    ),
}


def unknown(argument: str, known: Iterable[str]) -> UsageError:
    import difflib

    close = difflib.get_close_matches(argument.partition("=")[0], list(known), n=1)
    hint = f"did you mean {close[0]}?" if close else "see mcp-agents --help"
    return UsageError(f"unknown option: {argument} ({hint})")


def _convert(flag: Flag, text: str, source: str) -> object:
    try:
        return flag.parse(text)
    except ValueError as error:
        raise UsageError(f"{source} must be {error}") from None


def split(arguments: Sequence[str]) -> Iterator[tuple[Flag, str, list[str]]]:
    """Each flag with the text of its value, and the words that it was given in."""
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, inline = argument.partition("=")
        if not (flag := FLAGS.get(name)):
            raise unknown(argument, [*FLAGS, "--help", "--version"])
        if equals or not flag.value:
            yield flag, inline if equals else "true", [argument]
        elif (text := next(remaining, None)) is not None:
            yield flag, text, [argument, text]
        else:
            raise UsageError(f"{name} needs a value")


def providers_of(flag: Flag) -> tuple[str, ...]:
    return next(group.providers for group in GROUPS if flag in group.flags)


def _read_arguments(arguments: Sequence[str]) -> dict[str, object]:
    given: dict[str, object] = {}
    patterns: list[object] = []
    for flag, text, _ in split(arguments):
        given[flag.name] = value = _convert(flag, text, flag.name)
        if flag.name == REPEATABLE and isinstance(value, tuple):
            patterns += value
            given[flag.name] = tuple(patterns)
    return given


def _read_milliseconds(environ: Mapping[str, str], provider: object) -> dict[str, object]:
    values: dict[str, object] = {}
    for variable, (setting, _) in MILLISECOND_VARIABLES.items():
        if provider not in CODEXES and setting != "progress_interval":
            continue
        text = environ.get(variable, "").strip()
        if text.isdecimal() and int(text) <= MAX_MILLISECONDS:
            least = 1 if setting == "init_timeout" else 0
            values[setting] = max(int(text), least) / 1000
        elif text:
            log(f"WARNING: {variable} must be a whole number of milliseconds; using the default")
    return values


def parse(arguments: Sequence[str], environ: Mapping[str, str]) -> Settings:
    """A flag that the provider would not obey is refused. Other providers' variables are not."""
    given = _read_arguments(arguments)
    provider = given.get("--provider", Settings.provider)
    values = _read_milliseconds(environ, provider)
    for group in GROUPS:
        for flag in group.flags:
            if flag.name in given and provider not in group.providers:
                takers = ", ".join(group.providers)
                raise UsageError(f"{flag.name} is only for --provider {takers}; remove it")
            if flag.name in given:
                values[flag.setting] = given[flag.name]
            elif provider in group.providers and (text := environ.get(flag.variable)):
                values[flag.setting] = _convert(flag, text, flag.variable)
    settings = Settings(**values)
    if problem := _conflict(settings, environ):
        raise UsageError(problem)
    return settings


def idle_flags(settings: Settings) -> list[str]:
    """A warning for each flag that the original also accepted, but that does nothing here."""
    given, warnings = vars(settings), []
    if "sandbox_mode" in given:
        warnings.append("--sandbox_mode has no effect; --max-sandbox limits what calls may ask for")
    if settings.transport == "stdio" and given.keys() & {"http_port", "http_runtime_idle_timeout"}:
        warnings.append("the HTTP daemon's flags have no effect without --transport http")
    return warnings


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
