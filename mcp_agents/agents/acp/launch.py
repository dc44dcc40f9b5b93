"""What the bridge must know of an ACP agent to start it. `gemini` and `opencode` fill this in."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from mcp_agents.agents.acp import user
from mcp_agents.agents.acp.turn import Update
from mcp_agents.agents.api import Choice
from mcp_agents.agents.terms import Terms
from mcp_agents.jsonl import Json


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    """How the CLI is started for one turn."""

    arguments: list[str]
    env: dict[str, str]
    # The CLI itself needs these, whatever the terms hide. Its tools must not get at them.
    own_variables: list[str]
    writable: list[Path]
    readable: list[Path]
    hidden: list[Path] = []  # The CLI would load these if it saw them.
    options: dict[str, str] = {}  # The session is given these, in order.
    account: str
    left_out: dict[str, str]


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """All that differs between the agents."""

    prepare: Callable[[Terms, Choice, Path], Launch]  # The path is the turn's scratch folder.
    oldest: tuple[int, ...]  # The means of confinement were seen to work in this release.
    package: str
    sign_in: str
    counts_whole_turn: bool = False  # Otherwise its usage is that of the last request alone.
    # An agent with this check asks before each read. The paths are those that its CLI needs.
    may_run: Callable[[Terms, list[Path], Update], bool] | None = None


def cloud_logins() -> list[Path]:
    return [Path.home() / ".config/gcloud", *user.named_paths("GOOGLE_APPLICATION_CREDENTIALS")]


def left_out(settings: Json, *keys: str) -> dict[str, str]:
    return {key: "it would act outside a read-only turn" for key in keys if settings.get(key)}


def holds_secret(folder: Path, terms: Terms, own: list[Path]) -> bool:
    """Whether `folder` has something that the CLI needs and the terms keep from its tools."""
    needed = [path.resolve() for path in own if path.exists() and not terms.may_read(path)]
    return any(path.is_relative_to(os.path.realpath(folder)) for path in needed)
