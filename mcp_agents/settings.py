"""What one bridge was told to do. Times are in seconds, and None leaves a choice to the user."""

SANDBOXES = ("read-only", "workspace-write", "danger-full-access")  # Authority rises in this order.


class Settings:
    """Frozen. It is not a dataclass, because that import alone would double the time to start."""

    provider: str = "codex"
    transport: str = "stdio"
    timeout: float | None = None
    max_sandbox: str | None = None
    max_depth: int = 2
    http_port: int = 8765
    http_runtime_idle_timeout: float = 600
    http_token_file: str | None = None
    state_root: str | None = None

    model: str | None = None
    effort: str | None = None
    allowed_models: tuple[str, ...] = ()
    workspace_network: bool | None = None
    mcp_servers: tuple[str, ...] = ()
    worktree_setup: str | None = None
    approval_policy: str = "never"
    goal: str | None = None

    idle_timeout: float = 600
    cancel_grace: float = 30
    status_interval: float | None = None
    init_timeout: float = 300
    mutation_timeout: float = 60
    interaction_timeout: float = 600
    progress_interval: float = 1
    retention_startup: float = 1
    terminal_grace: float = 1

    sandbox_mode: str = "workspace-write"
    codex_session_retention_days: int = 30
    codex_shared_home: bool = False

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
