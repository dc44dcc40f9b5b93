"""Which model, effort and login a turn gets."""

import os
import re
from dataclasses import dataclass

from mcp_agents.agents.api import Choice
from mcp_agents.agents.claude import user
from mcp_agents.agents.claude.setup import Setup
from mcp_agents.settings import Settings

DEFAULT_MODEL, DEFAULT_EFFORT, FALLBACK_MODEL = "fable", "xhigh", "claude-opus-5"
LIMITING_SETTINGS = {"availableModels", "deniedModels"}
_CHOOSING_SETTINGS = {"model", "effortLevel", "modelSettings", "agent", *LIMITING_SETTINGS}
_CHOOSING_VARIABLE = re.compile(r"ANTHROPIC_(DEFAULT_(\w+_)?)?MODEL|CLAUDE_CODE_EFFORT_LEVEL")


@dataclass(frozen=True)
class Selection:
    """None leaves a choice to Claude Code, and so to the user's settings."""

    model: str | None
    effort: str | None
    may_fall_back: bool  # The bridge may try another model if this one cannot be had.


def select(choice: Choice, setup: Setup, settings: Settings) -> Selection:
    keys, env = {key for source in setup.applied for key in source.raw}, setup.env
    has_chosen = (
        bool(keys & _CHOOSING_SETTINGS)
        or any(env[name] for name in env if _CHOOSING_VARIABLE.fullmatch(name))
        or any(user.providers(env).values())
    )
    model, effort = choice.model, choice.effort
    if not has_chosen:
        model, effort = model or DEFAULT_MODEL, effort or DEFAULT_EFFORT
    # A model that the call itself named is never replaced.
    is_the_bridges = model is not None and choice.model in (None, settings.model)
    is_limited = bool(settings.allowed_models or keys & {"fallbackModel", *LIMITING_SETTINGS})
    return Selection(model, effort, is_the_bridges and not is_limited)


def declined_variables(setup: Setup) -> list[str]:
    """Away from a terminal, Claude Code would bill a key that its user has told it not to use."""
    key = os.environ.get("ANTHROPIC_API_KEY", "")
    is_declined = key and setup.record.declined(key) and setup.record.has_login()
    return ["ANTHROPIC_API_KEY"] if is_declined else []
