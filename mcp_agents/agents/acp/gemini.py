"""Starts the user's own Gemini CLI, but only to read.

Its tools follow links and stay in the workspace, so they cannot reach its login.
"""

import os
import re
import tomllib
from pathlib import Path

import tomlkit

from mcp_agents.agents.acp import user
from mcp_agents.agents.acp.launch import Launch, Profile, cloud_logins, holds_secret, left_out
from mcp_agents.agents.acp.user import lookup
from mcp_agents.agents.api import Choice
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jsonl import Json

TOOLS = ("read_file", "list_directory", "grep_search", "glob", "activate_skill")
UNSUPPORTED = "gemini_cli_settings_unsupported"
# Gemini CLI takes these from the `.env` of a folder that it distrusts, unless they are set.
LOGIN_VARIABLES = (
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_LOCATION",
)
_ASSIGNMENT = re.compile(
    r"""^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))""", re.MULTILINE
)


def prepare(terms: Terms, choice: Choice, scratch: Path) -> Launch:
    if choice.effort:
        raise InvalidArguments(("effort", "cannot be set for Gemini CLI; leave it out"))
    home, system = user.gemini_home(), user.system_folder("gemini-cli", "GeminiCli")
    managed = user.named_paths("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or [system / "settings.json"]
    files = [managed[0].with_name("system-defaults.json"), home / "settings.json", *managed]
    settings = user.merge(
        user.parse_settings(user.read_text(file), file, UNSUPPORTED) for file in files
    )
    own = [home, *cloud_logins()]
    if problem := _obstacle(settings, system, terms, own, scratch):
        raise ToolError(UNSUPPORTED, problem)
    (scratch / "policy.toml").write_text(tomlkit.dumps({"rule": _policy(settings)}))
    arguments = ["--acp", "--admin-policy", str(scratch / "policy.toml"), "--extensions", "none"]
    if "," not in str(terms.top) and not holds_secret(terms.top, terms, own):
        arguments += ["--include-directories", str(terms.top)]
    if choice.model:
        arguments.append(f"--model={choice.model}")
    # Gemini CLI is told to distrust the folder, so that it loads no settings, hooks or servers.
    # It then skips the user's own `.env` too, which we therefore hand over.
    dotenv = user.read_text(home / ".env") or user.read_text(home.with_name(".env"))
    saved = {name: "".join(value).strip() for name, *value in _ASSIGNMENT.findall(dotenv)}
    env = {name: os.environ.get(name, "") for name in LOGIN_VARIABLES}
    env |= {name: value for name, value in saved.items() if name not in os.environ}
    env |= {"GEMINI_CLI_TRUST_WORKSPACE": "false", "GEMINI_CLI_IDE_WORKSPACE_PATH": ""}
    env |= {"GEMINI_SANDBOX": "false", "GEMINI_CLI_NO_RELAUNCH": "1", "NO_BROWSER": "1"}
    return Launch(
        arguments=arguments,
        env=env,
        own_variables=[*LOGIN_VARIABLES, "GOOGLE_APPLICATION_CREDENTIALS", *saved],
        writable=[home],
        readable=cloud_logins(),
        account=str(lookup(settings, "security", "auth", "selectedType") or "API key"),
        left_out=left_out(settings, "mcpServers", "hooks"),
    )


def _obstacle(
    settings: Json, system: Path, terms: Terms, own: list[Path], scratch: Path
) -> str | None:
    """Why a turn could not be held to reading, or to the user's own restrictions."""
    if any((system / "policies").glob("*.toml")):
        return (
            f"with policies in {system}/policies, Gemini CLI ignores the one that makes a turn "
            "read-only; use another agent"
        )
    if "," in str(scratch):
        return f"Gemini CLI cannot load a policy from {scratch}; set XDG_STATE_HOME with no comma"
    for folder in [terms.cwd, *(lookup(settings, "context", "includeDirectories") or ())]:
        if holds_secret(terms.cwd / os.path.expanduser(folder), terms, own):
            return f"Gemini CLI's tools could read its login in {folder}; work in a narrower folder"
    if lookup(settings, "hooksConfig", "enabled") is False:
        return None
    for hook in lookup(settings, "hooks", "BeforeTool") or ():
        matcher = lookup(hook, "matcher") or "*"
        if matcher == "*" or any(re.search(matcher, tool) for tool in TOOLS):
            return (
                f"Gemini CLI would skip your BeforeTool hook for {matcher!r} in this mode; narrow "
                "its matcher to the tools that write, or use a policy rule instead"
            )
    return None


def _policy(settings: Json) -> list[Json]:
    """Our policy outranks all others, so it repeats what the user's say of the allowed tools."""
    rules: list[Json] = [
        {"toolName": "*", "decision": "deny", "priority": 0},
        {"toolName": list(TOOLS), "decision": "allow", "priority": 1},
    ]
    own = settings.get("policyPaths") or [user.gemini_home() / "policies"]
    theirs = [*_read_rules(own)]
    if excluded := lookup(settings, "tools", "exclude"):
        theirs.append({"toolName": excluded, "decision": "deny"})
    for rule in [*theirs, *_read_rules(settings.get("adminPolicyPaths") or [])]:
        named = rule.get("toolName", "*")
        named = [named] if isinstance(named, str) else named
        tools = [tool for tool in TOOLS if tool in named or "*" in named]
        if tools and "mcpName" not in rule:
            rules.append(rule | {"toolName": tools, "priority": len(rules)})
    return rules


def _read_rules(places: list[str | Path]) -> list[Json]:
    """The weakest comes first. Among equals, Gemini CLI obeys the one that it read first."""
    rules: list[Json] = []
    for place in (Path(place).expanduser() for place in places):
        for file in sorted(place.glob("*.toml")) if place.is_dir() else [place]:
            try:
                rules += tomllib.loads(user.read_text(file)).get("rule", [])
            except tomllib.TOMLDecodeError as error:
                raise ToolError(UNSUPPORTED, f"{file}: {error}; repair it") from None
    return sorted(rules, key=lambda rule: -rule.get("priority", 0))[::-1]


PROFILE = Profile(
    prepare=prepare,
    oldest=(0, 72, 0),
    package="@google/gemini-cli",
    sign_in="run `gemini` and sign in, or give the bridge GEMINI_API_KEY",
    counts_whole_turn=True,
)
