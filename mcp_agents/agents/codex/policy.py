"""What the user's trust and an administrator's requirements demand of a turn."""

from msgspec import Struct

from mcp_agents.agents.codex.config import read_layer
from mcp_agents.agents.codex.user import MANAGED, User
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

REQUIREMENTS = f"your organisation's Codex requirements (usually {MANAGED}/requirements.toml)"


class Approvals(Struct, frozen=True):
    policy: str  # Codex is given this one.
    are_relayed: bool  # If they are not, each request is declined.
    is_imposed: bool = False  # Trust or a requirement demands the policy, and not our flag.


def conflict(problem: str) -> ToolError:
    return ToolError("codex_policy_conflict", problem)


def requirements_on_file() -> Json:
    """The requirements in the App Server's form, for when there is no App Server to ask."""
    file = read_layer(MANAGED / "requirements.toml")
    return {
        "allowedPermissionProfiles": file.get("allowed_permission_profiles"),
        "allowedApprovalPolicies": file.get("allowed_approval_policies"),
        "allowedSandboxModes": file.get("allowed_sandbox_modes"),
    }


def gets_temp_folder(sandbox: str) -> bool:
    """To Codex's requirements, one writable folder makes a profile `workspace-write`."""
    modes = requirements_on_file()["allowedSandboxModes"]
    return sandbox == "read-only" and (modes is None or "workspace-write" in modes)


def check_sandbox(sandbox: str, profiles: set[str], requirements: Json) -> None:
    allowed = requirements.get("allowedPermissionProfiles")
    if allowed is not None and not all(allowed.get(profile) for profile in profiles):
        raise conflict(
            f"allowed_permission_profiles in {REQUIREMENTS} rules out the profile that holds a "
            f"delegated turn to {sandbox}; ask your administrator to use allowed_sandbox_modes"
        )
    modes = requirements.get("allowedSandboxModes")
    if modes is not None and sandbox not in modes:
        raise conflict(
            f"allowed_sandbox_modes in {REQUIREMENTS} rules out {sandbox}; "
            f"ask for {' or '.join(modes)}"
        )


def approvals(flag: str, user: User, requirements: Json, *, can_ask: bool) -> Approvals:
    """`flag` is the bridge's own --approval_policy."""
    if flag != "never" and not can_ask:
        raise ToolError(
            "codex_interaction_requires_background",
            f"under --approval_policy {flag} Codex may ask for approval, and this client cannot "
            "show a form; use codex-start or codex-reply-start, then codex-interactions",
        )
    wanted, cause = flag, ""
    if user.trust == "untrusted" and user.config.approval_policy is None:
        wanted, cause = "untrusted", f"{user.home / 'config.toml'} marks this project as untrusted"
    allowed = requirements.get("allowedApprovalPolicies") or [wanted]
    if wanted == "never" and "never" not in allowed and "on-request" in allowed:
        # To decline every request comes to the same as `never`.
        return Approvals("on-request", are_relayed=False, is_imposed=True)
    if wanted not in allowed:
        wanted, cause = "untrusted", f"allowed_approval_policies in {REQUIREMENTS} says so"
    if wanted not in allowed:
        raise conflict(
            f"allowed_approval_policies in {REQUIREMENTS} rules out what this turn needs; start "
            "the bridge with an --approval_policy that it lists"
        )
    if cause and not can_ask:
        raise conflict(
            f"each command needs approval, because {cause}, and nobody can be asked in this call; "
            "change that, or use codex-start and answer with codex-interaction-resolve"
        )
    return Approvals(wanted, are_relayed=wanted != "never", is_imposed=bool(cause))


def check_subagents(user: User) -> None:
    config = user.config
    if config.agents.get("enabled") is False or config.features.get("multi_agent") is False:
        raise conflict("your Codex settings turn subagents off; leave allow_subagents out")
