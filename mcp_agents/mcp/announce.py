"""The stderr lines that scripts wait for. Their wording is the original's."""

import os
import sys

from mcp_agents import __version__, flags, log
from mcp_agents.settings import Settings

_announced: set[str] = set()


def starting(settings: Settings) -> None:
    log(
        f"starting (mcp_agents={__version__}, provider={settings.provider}, "
        f"transport={settings.transport}, python={sys.version.split()[0]})"
    )
    for warning in flags.idle_flags(settings):
        log(f"WARNING: {warning}")


def listening(settings: Settings) -> None:
    if settings.provider == "codex":
        log("Codex MCP adapter listening (awaiting protocol era)")
    elif settings.provider == "codex-legacy":
        log("WARNING: codex-legacy is deprecated, as is codex mcp-server; use --provider codex")
        log(f"codex-legacy passthrough: codex mcp-server ({_codex_settings(settings)})")
    else:
        log(f"listening (provider: {settings.provider}, awaiting protocol era)")


def ready(settings: Settings, era: str) -> None:
    if era in _announced:
        return
    _announced.add(era)
    if settings.provider != "codex":
        log(f"ready (provider: {settings.provider}, era={era})")
        return
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    log(
        f"Codex MCP adapter ready (era={era}, mcp_agents={__version__}, codex=pending, "
        f"app-server lazy, {_codex_settings(settings)}, "
        f"retention_days={settings.codex_session_retention_days}, "
        f"state={settings.state_root or os.path.join(base, 'mcp-agents', 'codex')})"
    )


def shutting_down(settings: Settings, reason: str) -> None:
    if settings.provider == "codex":
        log(f"shutting down Codex App Server runtime ({reason})")
    else:
        log(f"shutting down (provider={settings.provider}, reason={reason})")


def _codex_settings(settings: Settings) -> str:
    return (
        f"model={settings.model or 'default'}, effort={settings.effort or 'default'}, "
        f"sandbox={settings.sandbox_mode}, approval={settings.approval_policy}"
    )
