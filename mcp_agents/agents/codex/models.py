"""Which model and effort a new thread gets. No I/O happens here."""

from msgspec.structs import replace

from mcp_agents.agents.api import Choice
from mcp_agents.agents.codex.config import Config
from mcp_agents.errors import InvalidArguments
from mcp_agents.jsonl import Json
from mcp_agents.settings import Settings

DEFAULT_EFFORT = "xhigh"


def choose(asked: Choice, config: Config, settings: Settings, listed: list[Json]) -> Choice:
    """`listed` has the models that Codex offers. Raises `InvalidArguments` for any other.

    A None in the result leaves the choice to Codex, which follows the user's own settings.
    """
    if config.has_custom_provider:
        return asked  # Codex's list says nothing about another provider's models.
    efforts = {
        each["id"]: [level["reasoningEffort"] for level in each["supportedReasoningEfforts"]]
        for each in listed
    }
    # Only the call's values are checked, since the user may know of more than Codex lists.
    known = {None, config.model, settings.model, *settings.allowed_models, *efforts}
    if asked.model not in known and not config.openai_base_url:
        raise InvalidArguments(("model", f"must be one of {', '.join(efforts)}"))
    default = next((each["id"] for each in listed if each.get("isDefault")), None)
    levels = efforts.get(asked.model or config.model or default, [])
    if levels and asked.effort not in (None, settings.effort, *levels):
        raise InvalidArguments(("model_reasoning_effort", f"must be one of {', '.join(levels)}"))
    has_chosen = asked.effort or config.model or config.model_reasoning_effort
    if has_chosen or DEFAULT_EFFORT not in levels:
        return asked
    return replace(asked, effort=DEFAULT_EFFORT)


def usual_effort(model: str, listed: list[Json]) -> str | None:
    """What Codex sends when nobody has chosen an effort."""
    return next(
        (each.get("defaultReasoningEffort") for each in listed if each["id"] == model), None
    )
