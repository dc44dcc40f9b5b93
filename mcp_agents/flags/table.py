"""Every flag and variable. The parser, `--help` and the manual's page all come from this table."""

lazy from collections.abc import Callable

from mcp_agents.agents.registry import AGENTS
from mcp_agents.flags.values import (
    absolute_path,
    boolean,
    choice,
    command,
    integer,
    names,
    positive_seconds,
    seconds,
    strings,
    viewport,
    word,
)
from mcp_agents.settings import SANDBOXES, Settings

MAX_GOAL = 4000


class Flag:
    """`default` is in words, for a setting whose default is None. `value` is "" for a switch."""

    providers: tuple[str, ...]  # Its group sets those that obey it.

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
        for flag in flags:
            flag.providers = providers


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
        Flag(
            "--goal TEXT",
            str,
            f"A standing objective for new threads, of up to {MAX_GOAL} characters",
        ),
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
