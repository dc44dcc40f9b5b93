"""Which model and effort a new thread gets. No I/O happens here."""

from mcp_agents.errors import InvalidArguments
from mcp_agents.providers.codex.home import UserHome
from mcp_agents.settings import Settings
from mcp_agents.tools import Json

DEFAULT_MODEL, DEFAULT_EFFORT = "gpt-6-astra", "xhigh"


def choose(
    settings: Settings, user: UserHome, listed: list[Json], model: str | None, effort: str | None
) -> tuple[str | None, str | None]:
    """None leaves the choice to Codex, which follows the user's own config."""
    efforts = {
        each["id"]: [level["reasoningEffort"] for level in each["supportedReasoningEfforts"]]
        for each in listed
    }
    ours = DEFAULT_MODEL in efforts and not user.has_custom_provider
    default = settings.model or (DEFAULT_MODEL if ours else user.config.get("model"))
    allowed = list(settings.allowed_models) or list(
        dict.fromkeys(filter(None, [default, *efforts]))
    )
    if settings.allowed_models and default not in allowed:
        default = allowed[0]
    if model is not None and model not in allowed:
        raise InvalidArguments(("model", f"must be one of {', '.join(allowed)}"))
    model = model or default

    codex_default = next((each["id"] for each in listed if each.get("isDefault")), None)
    any_level = list(dict.fromkeys(level for levels in efforts.values() for level in levels))
    levels = efforts.get(model or codex_default) or any_level
    if effort not in (None, settings.effort, *levels):
        raise InvalidArguments(("model_reasoning_effort", f"must be one of {', '.join(levels)}"))
    usual = DEFAULT_EFFORT if ours and DEFAULT_EFFORT in efforts.get(model, ()) else None
    return model, effort or settings.effort or usual
