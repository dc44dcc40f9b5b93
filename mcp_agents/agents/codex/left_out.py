"""The short list of the user's settings that a delegated Codex does not get.

They would delegate again, act outside the turn, or undo the sandbox. No file is changed for that:
each is switched off by an override, so the same list serves the user's own home.
"""

from collections.abc import Sequence
from pathlib import Path

from mcp_agents.agents.codex.config import unavailable
from mcp_agents.agents.codex.confinement import admit_variables
from mcp_agents.agents.codex.home import unlinked_paths
from mcp_agents.agents.codex.user import User, skill_files
from mcp_agents.agents.terms import Terms
from mcp_agents.jsonl import Json

FEATURES_OFF = {
    "apps": "apps act outside the turn",
    "plugins": "plugins bring servers and hooks, which act outside the turn",
    "skill_mcp_dependency_install": "it would install MCP servers",
    "memories": "they call the model outside the turn",
    "shell_snapshot": "it would bring hidden variables back",
}
GUARD_HOOKS = ("pre_tool_use", "user_prompt_submit")  # These can only hold Codex back.
OUR_SKILLS = "mcp-agents-*"
MCP_STARTUP_MS = 30_000


def for_server(user: User, home: Path) -> Json:
    """The overrides that hold in every folder. None is a secret, so they may stand in argv."""
    if user.config.profile:
        raise unavailable(
            f"Codex no longer accepts `profile` in {user.home / 'config.toml'}; move that "
            "profile's settings to the top of the file"
        )
    overrides: Json = {f"features.{name}": False for name in FEATURES_OFF}
    overrides |= {"notify": [], "allow_login_shell": False, "check_for_update_on_startup": False}
    if home != user.home:
        overrides |= dict(unlinked_paths(user, user.raw), sqlite_home=str(home))
    return overrides


def for_thread(user: User, terms: Terms, home: Path, wanted_servers: Sequence[str]) -> Json:
    overrides = admit_variables(terms, user)
    if servers := _servers_off(user, wanted_servers):
        overrides["mcp_servers"] = servers
    if wanted_servers:  # Codex would start the turn without those that take over a second.
        overrides["mcp_optional_startup_grace_ms"] = MCP_STARTUP_MS
    if hooks := _hook_states(user, terms, home):
        overrides["hooks.state"] = hooks
    if ours := skill_files(user, OUR_SKILLS):
        disabled = [{"path": str(file.resolve()), "enabled": False} for file in ours]
        overrides["skills.config"] = user.config.skills.config + disabled
    return overrides


def _servers_off(user: User, wanted: Sequence[str]) -> Json:
    servers = user.config.mcp_servers
    if missing := [name for name in wanted if name not in servers]:
        raise unavailable(
            f"--codex-mcp-servers names {', '.join(missing)}, but {user.home}/config.toml "
            f"has {', '.join(servers) or 'no MCP servers'}"
        )
    return {name: {"enabled": False} for name in servers if name not in wanted}


def _is_guard(hook_key: str) -> bool:
    """A key is FILE:EVENT:GROUP:INDEX."""
    match hook_key.rsplit(":", 3):
        case [_, event, _, _]:
            return event in GUARD_HOOKS
    return False


def _hook_states(user: User, terms: Terms, home: Path) -> Json:
    """Codex runs only the hooks that the user has reviewed, and knows each by its file's path.

    So each review is repeated for the path that the file has in our home, or in the worktree.
    """
    states: Json = {}
    for key, reviewed in user.config.hooks.state.items():
        states[key] = reviewed if _is_guard(key) else {"enabled": False}
        file, *place = key.rsplit(":", 3)
        source = Path(file)
        if source.parent.resolve() == user.home:
            states[":".join([str(home / source.name), *place])] = states[key]
        elif terms.origin and source.is_relative_to(terms.origin):
            copy = terms.top / source.relative_to(terms.origin)
            states[":".join([str(copy), *place])] = states[key]
    return states


def reasons(user: User, wanted_servers: Sequence[str]) -> dict[str, str]:
    """Why each setting that this user really has is left out."""
    config = user.config
    found = {
        f"mcp_servers.{name}": "name it in --codex-mcp-servers to keep it"
        for name in _servers_off(user, wanted_servers)
    }
    for name, reason in FEATURES_OFF.items():
        if config.features.get(name, bool(user.raw.get(name))):
            found[f"features.{name}"] = reason
    for key in config.hooks.state:
        if not _is_guard(key):
            found[f"hook {key}"] = "only hooks that can block a prompt or a tool are kept"
    for file in skill_files(user, OUR_SKILLS):
        found[f"skill {file.parent.name}"] = "it would delegate again"
    if user.raw.get("notify"):
        found["notify"] = "it acts outside the turn"
    if user.raw.get("allow_login_shell"):
        found["allow_login_shell"] = "a login shell would bring hidden variables back"
    if config.approval_policy not in (None, "never"):
        found["approval_policy"] = "--approval_policy decides whether anybody is asked"
    return found
