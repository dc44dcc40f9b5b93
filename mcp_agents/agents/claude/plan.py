"""How Claude Code is to be started for one turn."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mcp_agents.agents.claude.carried import merge
from mcp_agents.jsonl import Json

# With an OS sandbox, commands are "sandboxed". Without one, read-only work has only the commands
# that Claude Code knows to be harmless, or none if even those could be made to run a program.
Shell = Literal["sandboxed", "filtered", "none"]


@dataclass
class Plan:
    """How Claude Code is started."""

    flags: list[str] = field(default_factory=list)
    settings: Json = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)  # These beat the user's `env` setting too.
    briefing: list[str] = field(default_factory=list)
    mcp_servers: dict[str, Json] = field(default_factory=dict)
    shell: Shell | None = None  # It is None if the turn is not confined.
    network: bool | list[str] = True
    writable: list[Path] = field(default_factory=list)  # These are beside `cwd`.
    frozen: list[Path] = field(default_factory=list)
    placeholders: dict[Path, list[Path]] = field(default_factory=dict)  # The keys are folders.
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, settings: Json) -> None:
        self.settings = merge(self.settings, settings)

    def allow(self, *allowed: str) -> None:
        self.add({"permissions": {"allow": list(allowed)}})

    def deny(self, *denied: str) -> None:
        self.add({"permissions": {"deny": list(denied)}})

    def freeze(self, paths: list[Path]) -> None:
        """Keep commands from changing these."""
        if paths:
            self.frozen += paths
            self.add({"sandbox": {"filesystem": {"denyWrite": list(map(str, paths))}}})

    def take(self, name: str, reason: str = "") -> object:
        """Remove a setting such as `sandbox.enabled`. With a reason, the user is told of it."""
        path, _, key = name.rpartition(".")
        table = lookup(self.settings, path) if path else self.settings
        value = table.pop(key, None) if isinstance(table, dict) else None
        if value and reason:
            self.left_out[name] = reason
        return value


def lookup(settings: object, name: str) -> object:
    for key in name.split("."):
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
