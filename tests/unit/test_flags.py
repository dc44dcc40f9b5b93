import pytest

from mcp_agents.flags import FLAGS, UsageError, idle_flags, parse
from mcp_agents.settings import Settings


def test_every_flag_has_a_setting():
    assert all(hasattr(Settings, flag.setting) for flag in FLAGS.values())


def test_flags_beat_variables_and_the_last_one_wins():
    environ = {
        "MCP_AGENTS_CODEX_WORKSPACE_NETWORK_ACCESS": "true",
        "MCP_AGENTS_CODEX_CANCEL_GRACE_MS": "1500",
        "MCP_AGENTS_CODEX_SESSION_RETENTION_DAYS": "7",
        "MCP_AGENTS_BROWSER_VIEWPORT": "not for this provider",
    }
    arguments = ["--codex-workspace-network=false", "--timeout", "1", "--timeout", "2.5"]
    settings = parse([*arguments, "--goal", "--help me"], environ)
    assert vars(settings) == {
        "workspace_network": False,
        "cancel_grace": 1.5,
        "codex_session_retention_days": 7,
        "timeout": 2.5,
        "goal": "--help me",
    }


@pytest.mark.parametrize(
    ("text", "seconds"), [(" ", 300), ("soon", 300), ("0", 0.001), ("9" * 12, 300)]
)
def test_a_bad_start_up_budget_is_the_default(text, seconds):
    assert parse([], {"MCP_AGENTS_CODEX_APP_INIT_TIMEOUT_MS": text}).init_timeout == seconds


def test_no_flag_is_silently_ignored():
    settings = parse(["--provider", "claude", "--model", "x", "--allowed-models", "x"], {})
    assert (settings.model, settings.allowed_models, idle_flags(settings)) == ("x", ("x",), [])
    warnings = idle_flags(parse(["--sandbox_mode", "read-only", "--http-port", "9"], {}))
    assert "--max-sandbox" in warnings[0] and "--transport http" in warnings[1]


def test_browser_commands_and_patterns():
    pattern = "--browser_allowed_url_pattern"
    arguments = ["--provider", "browser", pattern, "http://a/*", pattern, "http://[::1]/*"]
    environ = {
        "MCP_AGENTS_BROWSER_LEASE_COMMAND": "lease 'a b'",
        "MCP_AGENTS_BROWSER_COMMAND": '["x y"]',
    }
    settings = parse(arguments, environ)
    assert (settings.browser_lease_command, settings.browser_command) == (
        ("lease", "a b"),
        ("x y",),
    )
    assert settings.browser_allowed_url_pattern == ("http://a/*", "http://[::1]/*")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--provder codex", r"unknown option: --provder \(did you mean --provider\?\)"),
        ("--provider gpt", "must be one of codex, claude"),
        ("--timeout", "needs a value"),
        ("--timeout 0", "above 0"),
        ("--timeout nan", "above 0"),
        ("--http-port 70000", "from 1 to 65535"),
        ("--approval_policy on-failure", "use on-request"),
        ("--codex-state-root relative", "an absolute path"),
        ("--provider codex-legacy --codex-state-root /x", "only for --provider codex"),
        ("--provider claude --approval_policy never", "only for --provider codex, codex-legacy"),
        ("--claude-effort low", "only for --provider claude; remove it"),
        ("--browser_viewport 1x1", "only for --provider browser"),
        ("--provider browser", "needs --browser_lease_command"),
        ("--provider browser --browser_lease_command x --timeout 19", "above 19"),
        ("--provider codex-legacy --transport http", "only with --transport stdio"),
    ],
)
def test_usage_errors_name_the_way_out(arguments, message):
    with pytest.raises(UsageError, match=message):
        parse(arguments.split(), {})
