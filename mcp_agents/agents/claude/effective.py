"""What Claude Code says that it really runs with, checked before a prompt is sent.

An administrator's settings outrank ours, and one value of a wrong type voids our file.
"""

import re
import sys
from pathlib import Path

from msgspec import Struct, field

from mcp_agents.agents.claude import user
from mcp_agents.agents.claude.confinement import LOOPHOLES, writable_folders
from mcp_agents.agents.claude.network import reachable
from mcp_agents.agents.claude.plan import Plan, lookup
from mcp_agents.agents.claude.setup import Setup
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

FOR_EVER_DAYS = 36500
_FORBIDS = re.compile(
    r"permissions|sandbox|hooks|env|(available|enforce|force|disable|denied|allow|max).*"
)
_INVALID_AT_START = re.compile(r"none of them apply \(([^:]+): (.*)\)\. Fix them", re.DOTALL)
_VERSIONED_MODEL = re.compile(r"claude-([a-z]+)-(\d+)(?:-(\d)\b)?")


class Layer(Struct):
    source: str
    settings: Json


class Fault(Struct):
    file: str = ""
    path: str = ""
    message: str = ""


class Applied(Struct):
    model: str | None = None
    effort: str | int | None = None
    outsideFileToolWritesBlocked: bool = False

    @property
    def effort_name(self) -> str | None:
        return None if self.effort is None else str(self.effort)


class Report(Struct):
    """The answer to `get_settings`."""

    effective: Json
    sources: list[Layer]
    applied: Applied = field(default_factory=Applied)
    errors: list[Fault] = []

    @property
    def sandbox_is_on(self) -> bool:
        platforms = lookup(self.effective, "sandbox.enabledPlatforms")
        this_one = "macos" if sys.platform == "darwin" else "linux"
        return not isinstance(platforms, list) or this_one in platforms

    @property
    def has_our_file(self) -> bool:
        """Ours always has `env`. Of a voided file, Claude Code keeps at most what it denies."""
        return any("env" in layer for layer in self.layers("flagSettings"))

    def layers(self, *names: str) -> list[Json]:
        return [layer.settings for layer in self.sources if layer.source in names]


def fault_at_start(reason: str) -> Fault | None:
    """With a sandbox, Claude Code does not start at all if our file has an invalid value."""
    found = _INVALID_AT_START.search(reason)
    return Fault(path=found[1], message=found[2]) if found else None


def leave_out(fault: Fault, plan: Plan, setup: Setup) -> None:
    """Go on without an invalid setting, unless it may have been meant to forbid something."""
    key = fault.path.partition(".")[0]
    files = [str(each.file) for each in (setup.own, *setup.trusted) if key in each.raw]
    place, problem = " or ".join(files) or "Claude's settings", f"{fault.path}: {fault.message}"
    if _FORBIDS.fullmatch(key) or key not in plan.settings:
        raise user.invalid(place, problem)
    del plan.settings[key]
    plan.left_out[key] = fault.message
    plan.warnings.append(f"an invalid setting in {place} was left out ({problem})")
    if key == "cleanupPeriodDays":  # The default could delete transcripts that the user would keep.
        plan.settings[key] = FOR_EVER_DAYS


def has_outdated_effort(report: Report, setup: Setup) -> bool:
    """Claude Code applies the user's own `effortLevel` only to the models that it was saved for.

    Newer ones have an entry in `modelSettings` each. In our file it would apply to all.
    """
    holders = [source for source in setup.applied if "effortLevel" in source.raw]
    found = _VERSIONED_MODEL.search(report.applied.model or "")
    if holders != [setup.own] or not found:
        return False
    family, major, minor = found.groups()
    first_with_own_entry = (5, 2) if family == "fable" else (5, 5)
    return (int(major), int(minor or 0)) >= first_with_own_entry


def check(report: Report, plan: Plan, terms: Terms) -> None:
    """Raises `ToolError` unless the plan holds."""
    stray = report.layers("userSettings", "projectSettings", "localSettings")
    if any(layer.keys() & {"hooks", "permissions", "sandbox", "enabledPlugins"} for layer in stray):
        if (file := user.config_dir() / "cowork_settings.json").exists():
            message = f"Claude Code would load {file} on top of the turn's terms; move it away"
            raise ToolError("claude_config_invalid", message)
        raise _unsupported("loads settings that the bridge has left out")
    if not report.has_our_file:
        raise _unsupported("ignores the bridge's settings")
    if plan.shell is None:
        return
    if name := _loophole(report, plan, terms):
        raise ToolError(
            "claude_policy_conflict",
            f"Claude Code's managed settings have {name}, so a turn cannot be held to "
            f"{terms.sandbox}, and nothing was sent; ask your administrator, or use claude_code",
        )
    if terms.sandbox == "workspace-write" and not report.applied.outsideFileToolWritesBlocked:
        raise _unsupported("cannot keep its file tools in the workspace")


def _loophole(report: Report, plan: Plan, terms: Terms) -> str | None:
    """The managed setting, if any, that undoes the plan."""
    effective, managed = report.effective, report.layers("policySettings")
    if effective.get("allowManagedPermissionRulesOnly"):
        return "allowManagedPermissionRulesOnly"
    if plan.shell == "none":
        return None
    if plan.shell == "filtered":
        names = ("permissions.allow", "hooks.PreToolUse")
        return next((name for name in names if lookup(effective, name)), None)
    for name in ("enabled", "failIfUnavailable", "allowUnsandboxedCommands"):
        if (value := lookup(effective, f"sandbox.{name}")) != plan.settings["sandbox"][name]:
            return f"sandbox.{name}: {str(value).lower()}"
    for name in LOOPHOLES:
        if lookup(effective, name):
            return name
    if not report.sandbox_is_on:
        return "sandbox.enabledPlatforms"
    expected: list[Path] = [terms.cwd, *plan.frozen, *plan.writable]
    for folder in (each for layer in managed for each in writable_folders(layer, terms.cwd)):
        if not any(map(folder.is_relative_to, expected)):
            return f"a rule that lets it write in {folder}"
    return None


def network(report: Report, plan: Plan) -> bool | list[str]:
    """What commands can reach, by the user's own sandbox if ours is not in use."""
    is_enabled = lookup(report.effective, "sandbox.enabled")
    if not is_enabled or lookup(report.effective, "sandbox.allowUnsandboxedCommands") is not False:
        return plan.network
    return reachable(report.effective, *report.layers("policySettings"))


def _unsupported(problem: str) -> ToolError:
    return ToolError(
        "claude_cli_unavailable",
        f"this release of Claude Code {problem}, so nothing was sent; update both Claude Code "
        "(claude update) and mcp-agents",
    )
