"""What one bridge was told to do. Times are in seconds."""

SANDBOXES = ("read-only", "workspace-write", "danger-full-access")  # by rising authority
DEFAULT_MODEL = "gpt-6-astra"
DEFAULT_EFFORT = "xhigh"


class Settings:
    """Frozen. Not a dataclass, because that import alone would double the time to start."""

    provider: str = "codex"
    transport: str = "stdio"
    timeout: float | None = None  # each provider has its own default
    max_sandbox: str = "danger-full-access"
    max_depth: int = 2

    http_port: int = 8765
    http_runtime_idle_timeout: float = 600
    http_token_file: str | None = None

    model: str | None = None
    model_reasoning_effort: str | None = None
    allowed_models: tuple[str, ...] = ()
    sandbox_mode: str = "workspace-write"
    approval_policy: str = "never"
    goal: str | None = None
    codex_workspace_network: bool = True
    codex_idle_timeout: float = 600
    codex_cancel_grace: float = 30
    codex_status_interval: float = 30
    codex_state_root: str | None = None
    codex_session_retention_days: int = 30
    codex_mcp_servers: tuple[str, ...] = ()
    codex_shared_home: bool = False
    init_timeout: float = 300
    mutation_timeout: float = 60
    interaction_timeout: float = 600
    progress_interval: float = 1
    retention_startup: float = 1
    terminal_grace: float = 1
    wait_interval: float = 10

    claude_model: str = "claude-fable-5-1"
    claude_effort: str = "xhigh"

    browser_lease_command: tuple[str, ...] = ()
    browser_command: tuple[str, ...] = ()
    browser_idle_timeout: float = 600
    browser_viewport: str = "1440x900"
    browser_app_port: int | None = None
    browser_log_file: str | None = None
    browser_allowed_url_pattern: tuple[str, ...] = ()

    def __init__(self, **values: object) -> None:
        vars(self).update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("settings are frozen")
