"""Whether Codex has a login that it may use, and of which kind."""

from contextlib import suppress

import msgspec

from mcp_agents.agents.codex.home import content_of
from mcp_agents.agents.codex.user import User
from mcp_agents.errors import ToolError

# A calling Codex starts its servers from a daemon, whose environment can be days old.
STALE_DAEMON = "if the caller is Codex, `codex app-server daemon restart` renews its variables"
KIND_OF_METHOD = {"chatgpt": "ChatGPT login", "api": "API key"}


def rejected() -> ToolError:
    return ToolError(
        "codex_auth_invalidated",
        "Codex's login was rejected; run `codex login`, or correct the API key, and call again",
        action="reauthenticate_and_restart",
    )


class Rejections:
    """Refuses work under a login file that has been rejected, until it is written again."""

    def __init__(self) -> None:
        self._login: int | None = None

    def note(self, login: int | None) -> None:
        self._login = login

    def check(self, user: User) -> None:
        was_rejected = self._login is not None and self._login == fingerprint(user)
        if was_rejected and user.config.uses_openai_login:
            raise rejected()


def fingerprint(user: User) -> int | None:
    return content_of(user.home / "auth.json")


def account_of(user: User) -> object:
    """A value that changes with the account, but not when Codex refreshes its login."""
    with suppress(OSError, msgspec.DecodeError, LookupError, TypeError):
        return msgspec.json.decode((user.home / "auth.json").read_bytes())["tokens"]["account_id"]
    return fingerprint(user)


def is_restricted(user: User) -> bool:
    return bool(user.config.forced_login_method or user.config.forced_chatgpt_workspace_id)


def signed_out(user: User, *, has_own_home: bool) -> ToolError:
    fix = f"run `codex login`, or give the bridge OPENAI_API_KEY ({STALE_DAEMON})"
    if user.config.uses_keyring and has_own_home:
        fix = "a login in the keyring needs --codex-shared-home"
    elif is_restricted(user):
        fix = "run `codex login` as forced_login_method and forced_chatgpt_workspace_id demand"
    return ToolError("codex_not_signed_in", f"Codex is not signed in; {fix}")


def check_provider_key(user: User) -> None:
    name, variable = user.config.model_provider, user.config.provider.env_key
    if variable and not user.has_variable(variable):
        raise ToolError(
            "codex_not_signed_in",
            f"the model provider {name} needs {variable}, which the bridge was not given; "
            f"export it and run `mcp-agents setup`, or put it in {user.home / '.env'}",
        )


def check_stored_login(user: User) -> None:
    """`codex mcp-server` cannot be asked about its login, and would send the prompt with none."""
    goes_to_openai = not (user.config.has_custom_provider or user.config.openai_base_url)
    if goes_to_openai and fingerprint(user) is None and not user.has_variable("CODEX_ACCESS_TOKEN"):
        raise ToolError(
            "codex_not_signed_in",
            f"there is no {user.home / 'auth.json'}, and codex-legacy takes no login from the "
            "keyring or from OPENAI_API_KEY; run `codex login`, or use --provider codex",
        )
    forced = KIND_OF_METHOD.get(user.config.forced_login_method or "")
    if forced and not user.config.has_custom_provider and kind(user) != forced:
        raise signed_out(user, has_own_home=True)


def kind(user: User) -> str:
    if user.config.has_custom_provider:
        return f"model provider {user.config.model_provider}"
    if user.api_key:
        return "API key"
    with suppress(OSError, msgspec.DecodeError, AttributeError):
        stored = msgspec.json.decode((user.home / "auth.json").read_bytes())
        return "ChatGPT login" if stored.get("tokens") else "API key"
    return "login in the keyring" if user.config.uses_keyring else "unknown"
