"""The skills that `setup` installs.

Both clients get the same text, because people often share one folder of skills between them. Its
last line has a digest of the rest, so the file itself says whether it is still ours to change.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcp_agents import state
from mcp_agents.commands import clients
from mcp_agents.commands.clients import Client
from mcp_agents.flags import UsageError

PREFIX = "mcp-agents-"  # By this, the agents leave our skills out of a delegated turn.
NAMES = ("review", "hand-over", "attempts")
SOURCES = Path(__file__).parents[1] / "skills"
STAMP = "<!-- mcp-agents setup updates and removes this file, unless you edit it. {} -->\n"


def _stamped(body: str) -> str:
    return body + STAMP.format(state.digest(body)[:16])


def text_of(name: str) -> str:
    own, common = ((SOURCES / f"{each}.md").read_text("utf-8") for each in (name, "common"))
    return _stamped(f"{own}\n{common}\n")


def _is_as_installed(text: str) -> bool:
    return text == _stamped("".join(text.splitlines(keepends=True)[:-1]))


@dataclass(frozen=True)
class SkillFile:
    """It changes as a `ConfigFile` does. With no `wanted` text it is to be removed."""

    path: Path
    wanted: str | None

    def _read(self) -> str:
        """Git may have given it other line ends, which is no edit."""
        with suppress(OSError):
            return self.path.read_text("utf-8-sig", "replace")
        return ""

    @property
    def is_users(self) -> bool:
        if os.path.islink(self.path) or os.path.islink(self.path.parent):
            return True
        return os.path.lexists(self.path) and not _is_as_installed(self._read())

    def diff(self) -> list[str]:
        if self.is_users or self._read() == (self.wanted or ""):
            return []
        return [f"{'+' if self.wanted else '-'} the skill {self.path.parent.name}"]

    def save(self, new_mode: int) -> None:
        try:
            if self.wanted:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                return state.write_atomically(self.path, self.wanted.encode(), new_mode)
            self.path.unlink(missing_ok=True)
        except OSError as error:
            problem = f"{self.path} cannot be written ({error.strerror})"
            raise UsageError(f"{problem}; correct that and try again") from None
        for folder in self.path.parents[:2]:
            with suppress(OSError):  # It holds something else.
                folder.rmdir()


def plan(client: Client, scope: str, notes: list[str], *, remove: bool) -> list[SkillFile]:
    beside = clients.claude_settings(scope) if client.is_claude else client.config(scope)
    folder = beside.path.parent / "skills"
    files = [
        SkillFile(folder / f"{PREFIX}{name}" / "SKILL.md", None if remove else text_of(name))
        for name in NAMES
    ]
    for file in files:
        if file.is_users:
            notes.append(f"{file.path} is your own, or you have edited it, so it stays as it is.")
    return files
