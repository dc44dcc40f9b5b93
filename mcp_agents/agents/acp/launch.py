"""All that differs between the agents: how each is started as its user's own, but only to read."""

import os
import re
import secrets
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
import tomlkit

from mcp_agents.agents.acp import user
from mcp_agents.agents.acp.user import lookup
from mcp_agents.agents.api import Choice
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jsonl import Json, as_json


class Launch(msgspec.Struct, frozen=True, kw_only=True):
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


class Row(msgspec.Struct, frozen=True, kw_only=True):
    prepare: Callable[[Terms, Choice, Path], Launch]  # The path is the turn's scratch folder.
    oldest: tuple[int, ...]  # The means of confinement were seen to work in this release.
    package: str
    sign_in: str
    counts_whole_turn: bool = False  # Otherwise its usage is that of the last request alone.
    asks_before_reading: bool = False


def _cloud_logins() -> list[Path]:
    return [Path.home() / ".config/gcloud", *user.named_paths("GOOGLE_APPLICATION_CREDENTIALS")]


def _left_out(settings: Json, *keys: str) -> dict[str, str]:
    return {key: "it would act outside a read-only turn" for key in keys if settings.get(key)}


# Gemini CLI. Its tools follow links and stay in the workspace, so they cannot reach its login.

GEMINI_TOOLS = ("read_file", "list_directory", "grep_search", "glob", "activate_skill")
GEMINI_UNSUPPORTED = "gemini_cli_settings_unsupported"
# It takes these from a repository's `.env` even if it distrusts the folder, unless they are set.
GEMINI_LOGIN = ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")
_ASSIGNMENT = re.compile(
    r"""^\s*(?:export\s+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))""", re.MULTILINE
)


def prepare_gemini(terms: Terms, choice: Choice, scratch: Path) -> Launch:
    if choice.effort:
        raise InvalidArguments(("effort", "cannot be set for Gemini CLI; leave it out"))
    home, system = user.gemini_home(), user.system_folder("gemini-cli", "GeminiCli")
    managed = user.named_paths("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or [system / "settings.json"]
    files = [managed[0].with_name("system-defaults.json"), home / "settings.json", *managed]
    settings = user.merge(
        user.parse_settings(user.read_text(file), file, GEMINI_UNSUPPORTED) for file in files
    )
    own = [home, *_cloud_logins()]
    if problem := _gemini_obstacle(settings, system, terms, own, scratch):
        raise ToolError(GEMINI_UNSUPPORTED, problem)
    (scratch / "policy.toml").write_text(tomlkit.dumps({"rule": gemini_policy(settings)}))
    arguments = ["--acp", "--admin-policy", str(scratch / "policy.toml"), "--extensions", "none"]
    if "," not in str(terms.top) and not holds_secret(terms.top, terms, own):
        arguments += ["--include-directories", str(terms.top)]
    if choice.model:
        arguments.append(f"--model={choice.model}")
    # In a folder that it distrusts, it loads no settings, hooks or servers, nor the user's `.env`.
    dotenv = user.read_text(home / ".env") or user.read_text(home.with_name(".env"))
    saved = {name: "".join(value).strip() for name, *value in _ASSIGNMENT.findall(dotenv)}
    env = {name: os.environ.get(name, "") for name in GEMINI_LOGIN}
    env |= {name: value for name, value in saved.items() if name not in os.environ}
    env |= {"GEMINI_CLI_TRUST_WORKSPACE": "false", "GEMINI_CLI_IDE_WORKSPACE_PATH": ""}
    env |= {"GEMINI_SANDBOX": "false", "GEMINI_CLI_NO_RELAUNCH": "1", "NO_BROWSER": "1"}
    return Launch(
        arguments=arguments,
        env=env,
        own_variables=[*GEMINI_LOGIN, "GOOGLE_APPLICATION_CREDENTIALS", *saved],
        writable=[home],
        readable=_cloud_logins(),
        account=str(lookup(settings, "security", "auth", "selectedType") or "API key"),
        left_out=_left_out(settings, "mcpServers", "hooks"),
    )


def holds_secret(folder: Path, terms: Terms, own: list[Path]) -> bool:
    """Whether `folder` has something that the CLI needs and the terms keep from its tools."""
    needed = [path.resolve() for path in own if path.exists() and not terms.may_read(path)]
    return any(path.is_relative_to(folder.resolve()) for path in needed)


def _gemini_obstacle(
    settings: Json, system: Path, terms: Terms, own: list[Path], scratch: Path
) -> str | None:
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
        if matcher == "*" or any(re.search(matcher, tool) for tool in GEMINI_TOOLS):
            return (
                f"Gemini CLI would skip your BeforeTool hook for {matcher!r} in this mode; narrow "
                "its matcher to the tools that write, or use a policy rule instead"
            )
    return None


def gemini_policy(settings: Json) -> list[Json]:
    """Our policy outranks all others, so it repeats what the user's say of the allowed tools."""
    rules: list[Json] = [
        {"toolName": "*", "decision": "deny", "priority": 0},
        {"toolName": list(GEMINI_TOOLS), "decision": "allow", "priority": 1},
    ]
    own = settings.get("policyPaths") or [user.gemini_home() / "policies"]
    theirs = [*_gemini_rules(own)]
    if excluded := lookup(settings, "tools", "exclude"):
        theirs.append({"toolName": excluded, "decision": "deny"})
    for rule in [*theirs, *_gemini_rules(settings.get("adminPolicyPaths") or [])]:
        named = rule.get("toolName", "*")
        named = [named] if isinstance(named, str) else named
        tools = [tool for tool in GEMINI_TOOLS if tool in named or "*" in named]
        if tools and "mcpName" not in rule:
            rules.append(rule | {"toolName": tools, "priority": len(rules)})
    return rules


def _gemini_rules(places: list[str | Path]) -> list[Json]:
    """The weakest comes first. Among equals, Gemini CLI obeys the one that it read first."""
    rules: list[Json] = []
    for place in (Path(place).expanduser() for place in places):
        for file in sorted(place.glob("*.toml")) if place.is_dir() else [place]:
            try:
                rules += tomllib.loads(user.read_text(file)).get("rule", [])
            except tomllib.TOMLDecodeError as error:
                raise ToolError(GEMINI_UNSUPPORTED, f"{file}: {error}; repair it") from None
    return sorted(rules, key=lambda rule: -rule.get("priority", 0))[::-1]


# opencode. Its tools follow links anywhere, so it must ask the bridge before each read.

OPENCODE_TOOLS = {"read": "ask", "grep": "ask", "glob": "ask", "skill": "allow"}
# opencode's own defaults ask before these are read, and nobody is there to answer.
OPENCODE_DEFAULTS = [
    ("*", "*", "allow"),
    ("read", "*.env", "ask"),
    ("read", "*.env.*", "ask"),
    ("read", "*.env.example", "allow"),
]
# Another agent's variables are opencode's own login too, if its model is from that provider.
OPENCODE_LOGINS = {"google": "GEMINI_|GOOGLE_", "amazon": "AWS_"}
_READ_RULE = re.compile(r"""^\s+["']?(read|grep|glob|skill|\*)["']?:""", re.MULTILINE)


def prepare_opencode(terms: Terms, choice: Choice, scratch: Path) -> Launch:
    sources = user.opencode_sources()
    settings = user.opencode_settings(sources)
    agent = user.opencode_agent(settings)
    folders = user.opencode_config_folders()
    for file in (file for folder in folders for file in folder.glob(f"agent*/{agent}.md")):
        if _READ_RULE.search(user.read_text(file).partition("\n---")[0]):
            problem = f"the rules for reading in {file} would be lost; move them to opencode.json"
            raise ToolError("opencode_settings_unsupported", problem)
    # Left to itself over ACP, opencode falls back to a free model on its maker's servers.
    model = choice.model or lookup(settings, "agent", agent, "model") or settings.get("model")
    if not (model := model or next(_recent_opencode_models(), None)):
        problem = "opencode has no model; choose one in `opencode`, or name one as PROVIDER/MODEL"
        raise ToolError("opencode_not_signed_in", problem)
    # It would also take the model's first effort, rather than the default.
    effort = choice.effort or lookup(settings, "agent", agent, "variant") or "default"
    ours = {
        "agent": {agent: {"permission": opencode_permission(settings)}, "title": {"disable": True}},
        "mcp": {name: {"enabled": False} for name in settings.get("mcp") or ()},
        "experimental": {"continue_loop_on_deny": True},
        "share": "disabled",
        **dict.fromkeys(("autoupdate", "snapshot", "lsp", "formatter"), False),
    }
    inline = user.opencode_settings({user.INLINE: sources[user.INLINE]})
    env = {
        user.INLINE: as_json(user.merge([inline, ours])),
        "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
        "OPENCODE_DISABLE_EXTERNAL_SKILLS": "1",  # It would take the repository's too.
        "OPENCODE_PURE": "1",
        "OPENCODE_SERVER_PASSWORD": secrets.token_urlsafe(),  # It always listens on a port.
    }
    provider = model.partition("/")[0]
    family = provider.partition("-")[0]
    prefixes = tuple(OPENCODE_LOGINS.get(family, f"{family.upper()}_").split("|"))
    own_variables = [name for name in os.environ if name.startswith(prefixes)]
    own_variables += user.opencode_variables()
    own_variables += lookup(settings, "provider", provider, "env") or ()
    # It must be able to make a `.gitignore` in each config folder. One that it cannot write in is
    # spared a package installation, which the turn's end would cut short.
    unprepared = [each for each in folders if each.is_dir() or each == folders[0]]
    unprepared = [each for each in unprepared if not (each / ".gitignore").exists()]
    private = ["--hostname", "127.0.0.1", "--port", "0", "--no-mdns"]
    return Launch(
        arguments=["acp", *private, "--print-logs", "--log-level", "ERROR"],
        env=env,
        own_variables=own_variables,
        writable=[*map(user.opencode_folder, ("DATA", "STATE", "CACHE")), *unprepared],
        readable=[*folders, *user.opencode_config_files(), *_cloud_logins(), Path.home() / ".aws"],
        hidden=list(_opencode_project_settings(terms.cwd)),
        options={"mode": agent, "model": model, "effort": effort},
        account=f"provider {provider}",
        left_out=_left_out(settings, "mcp", "plugin", "lsp"),
    )


def _opencode_project_settings(cwd: Path) -> Iterator[Path]:
    """Whatever its variables say, opencode imports the plugins that these hold or name."""
    own = {*user.opencode_config_folders(), *user.opencode_config_files()}
    for folder in (cwd, *cwd.parents):
        for path in {folder / name for name in (".opencode", *user.OPENCODE_FILES)} - own:
            if path.is_symlink():  # It may lead elsewhere for opencode than it does for us.
                problem = f"{path} is a link, so its plugins cannot be kept from opencode"
                raise ToolError("opencode_settings_unsupported", f"{problem}; make it a copy")
            yield path


def _recent_opencode_models() -> Iterator[str]:
    file = user.opencode_folder("STATE") / "model.json"
    chosen = user.parse_settings(user.read_text(file), file, "opencode_settings_unsupported")
    for model in chosen.get("recent") or ():
        yield f"{model['providerID']}/{model['modelID']}"


def opencode_permission(settings: Json) -> Json:
    """Our rules outrank all others, so they repeat what the user's say of the allowed tools.

    The last rule wins, and a key that the user has too would keep its earlier place. So each key
    has two stars, as nobody writes it.
    """
    permission: Json = {"**": "deny"}
    for tool, if_allowed in OPENCODE_TOOLS.items():
        patterns = permission[f"{tool}**"] = {}
        for tools, pattern, action in (*OPENCODE_DEFAULTS, *user.opencode_rules(settings)):
            if fnmatchcase(tool, tools):
                patterns.pop(pattern, None)
                patterns[pattern] = if_allowed if action == "allow" else "deny"
    return permission


ROWS = {
    "gemini-cli": Row(
        prepare=prepare_gemini,
        oldest=(0, 72, 0),
        package="@google/gemini-cli",
        sign_in="run `gemini` and sign in, or give the bridge GEMINI_API_KEY",
        counts_whole_turn=True,
    ),
    "opencode": Row(
        prepare=prepare_opencode,
        oldest=(1, 19, 5),
        package="opencode-ai",
        sign_in="run `opencode auth login`",
        asks_before_reading=True,
    ),
}
