"""What a case of the differential test says, and the differences that it may declare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from tests.support.world import CODEX


class Row(Enum):
    """The reasons for which the bridge may differ from the plain CLI. See docs/parity.md."""

    REMOVED = "Removed"
    ALWAYS_HOLDS = "Always holds"
    NEVER_HOLDS = "Never holds"
    MODEL_AND_EFFORT = "Model and effort"
    READ_ONLY = "read-only"
    WORKSPACE_WRITE = "workspace-write"
    FULL_ACCESS = "danger-full-access"
    LOGINS = "Logins"
    PLANNING_TOOLS = "Planning tools"


@dataclass(frozen=True)
class Link:
    """In `Case.files`, a symbolic link."""

    target: str


@dataclass(frozen=True)
class Case:
    """One user's settings. A fact that is None was not seen.

    In every text, <root>, <home>, <project>, <model>, <gateway> and <listener> are filled in.
    """

    name: str
    # The plain CLI gives these facts with the settings, and none of them without.
    shows: Mapping[str, object]
    # Each fact here differs through the bridge: it has this value, for this reason.
    differs: Mapping[str, tuple[object, Row]] = field(default_factory=dict)
    # The bridge sends no prompt, and its error has these words.
    refusal: str = ""

    config: str = ""  # This TOML is merged into Codex's config.toml.
    settings: Mapping[str, object] = field(default_factory=dict)  # And this into Claude's.
    files: Mapping[str, str | Link] = field(default_factory=dict)  # From the project, or "~/".
    env: Mapping[str, str | None] = field(default_factory=dict)
    trusted: bool = False  # The user has told both CLIs to trust the project.
    reviewed_hooks: bool = False  # The user has accepted the hooks that Codex lists.

    # The model runs the probe, and then these commands or (tool, arguments) calls.
    steps: Sequence[str | tuple[str, Mapping[str, object]]] = ()
    sandbox: str = "workspace-write"
    cwd: str = "."
    home: str = "home"
    provider: str = ""  # codex, codex-legacy, claude or claude_code
    codex: str = CODEX
    flags: Sequence[str] = ()  # They are the bridge's.
    plain: Sequence[str] | None = None  # These flags replace the plain CLI's sandbox flags.
    unmentioned: Sequence[str] = ()  # Our source has none of these words.

    @property
    def is_codex(self):
        return self.provider.startswith("codex")
