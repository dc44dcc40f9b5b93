"""Starts the user's own opencode, but only to read.

Its tools follow links anywhere, so it must ask the bridge before each read.
"""

import os
import re
import secrets
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from mcp_agents.agents.acp import user
from mcp_agents.agents.acp.launch import Launch, Profile, cloud_logins, holds_secret, left_out
from mcp_agents.agents.acp.turn import Update
from mcp_agents.agents.acp.user import lookup
from mcp_agents.agents.api import Choice
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json, as_json

TOOLS = {"read": "ask", "grep": "ask", "glob": "ask", "skill": "allow"}
# opencode's own defaults ask before these are read, and nobody is there to answer.
DEFAULT_RULES = [
    ("*", "*", "allow"),
    ("read", "*.env", "ask"),
    ("read", "*.env.*", "ask"),
    ("read", "*.env.example", "allow"),
]
# Another agent's variables are opencode's own login too, if its model is from that provider.
LOGIN_PREFIXES = {"google": ("GEMINI_", "GOOGLE_"), "amazon": ("AWS_",)}
MAX_PATH = 1024
INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
_READ_RULE = re.compile(r"""^\s+["']?(read|grep|glob|skill|\*)["']?:""", re.MULTILINE)


def prepare(terms: Terms, choice: Choice, scratch: Path) -> Launch:
    sources = user.opencode_sources()
    settings = user.opencode_settings(sources)
    agent = user.opencode_agent(settings)
    folders = user.opencode_config_folders()
    for file in (file for folder in folders for file in folder.glob(f"agent*/{agent}.md")):
        if _READ_RULE.search(user.read_text(file).partition("\n---")[0]):
            problem = f"the rules for reading in {file} would be lost; move them to opencode.json"
            raise ToolError(user.OPENCODE_UNSUPPORTED, problem)
    # Left to itself over ACP, opencode falls back to a free model on its maker's servers.
    model = choice.model or lookup(settings, "agent", agent, "model") or settings.get("model")
    if not (model := model or next(_recent_models(), None)):
        problem = "opencode has no model; choose one in `opencode`, or name one as PROVIDER/MODEL"
        raise ToolError("opencode_not_signed_in", problem)
    # It would also take the model's first effort, rather than the default.
    effort = choice.effort or lookup(settings, "agent", agent, "variant") or "default"
    ours = {
        "agent": {agent: {"permission": permission_rules(settings)}, "title": {"disable": True}},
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
    # opencode cannot start unless each config folder has a `.gitignore` or can be given one. The
    # others stay read-only, or it would begin an installation there that the turn's end cuts short.
    unprepared = [each for each in folders if each.is_dir() or each == folders[0]]
    unprepared = [each for each in unprepared if not (each / ".gitignore").exists()]
    private = ["--hostname", "127.0.0.1", "--port", "0", "--no-mdns"]
    return Launch(
        arguments=["acp", *private, "--print-logs", "--log-level", "ERROR"],
        env=env,
        own_variables=_own_variables(settings, provider),
        writable=[*map(user.opencode_folder, ("DATA", "STATE", "CACHE")), *unprepared],
        readable=[*folders, *user.opencode_config_files(), *cloud_logins(), Path.home() / ".aws"],
        hidden=list(_project_settings(terms.cwd)),
        options={"mode": agent, "model": model, "effort": effort},
        account=f"provider {provider}",
        left_out=left_out(settings, "mcp", "plugin", "lsp"),
    )


def _own_variables(settings: Json, provider: str) -> list[str]:
    """The variables that may hold the provider's login, and those that the settings name."""
    family = provider.partition("-")[0]
    prefixes = LOGIN_PREFIXES.get(family, (f"{family.upper()}_",))
    return [
        *(name for name in os.environ if name.startswith(prefixes)),
        *user.opencode_variables(),
        *(lookup(settings, "provider", provider, "env") or ()),
    ]


def _project_settings(cwd: Path) -> Iterator[Path]:
    """Whatever its variables say, opencode imports the plugins that these hold or name."""
    own = {*user.opencode_config_folders(), *user.opencode_config_files()}
    for folder in (cwd, *cwd.parents):
        for path in {folder / name for name in (".opencode", *user.OPENCODE_FILES)} - own:
            if path.is_symlink():  # It may lead elsewhere for opencode than it does for us.
                problem = f"{path} is a link, so its plugins cannot be kept from opencode"
                raise ToolError(user.OPENCODE_UNSUPPORTED, f"{problem}; make it a copy")
            yield path


def _recent_models() -> Iterator[str]:
    file = user.opencode_folder("STATE") / "model.json"
    chosen = user.parse_settings(user.read_text(file), file, user.OPENCODE_UNSUPPORTED)
    for model in chosen.get("recent") or ():
        yield f"{model['providerID']}/{model['modelID']}"


def permission_rules(settings: Json) -> Json:
    """Our rules outrank all others, so they repeat what the user's say of the allowed tools.

    The last rule wins, and a key that the user has too would keep its earlier place. So each key
    has two stars, as nobody writes it.
    """
    permission: Json = {"**": "deny"}
    for tool, if_allowed in TOOLS.items():
        patterns = permission[f"{tool}**"] = {}
        for tools, pattern, action in (*DEFAULT_RULES, *user.opencode_rules(settings)):
            if fnmatchcase(tool, tools):
                patterns.pop(pattern, None)
                patterns[pattern] = if_allowed if action == "allow" else "deny"
    return permission


def may_run(terms: Terms, own: list[Path], call: Update) -> bool:
    """Whether one of opencode's reads or searches stays in the checkout, and off `own` secrets."""
    named = lookup(call.raw_input, "filePath" if call.kind == "read" else "path") or "."
    if not isinstance(named, str) or "\0" in named or len(named) > MAX_PATH:
        return False
    # opencode drops `..` before it follows links for some paths, and afterwards for others.
    for path in {terms.cwd / named, Path(os.path.normpath(terms.cwd / named))}:
        real = path.resolve()
        if call.kind == "read":
            # With a file it also loads the instructions in the folders between it and `cwd`.
            folders = [each for each in path.parents if str(each).startswith(str(terms.cwd))]
            folders = [each for each in folders if each != terms.cwd]
            beside = [folder / name for folder in folders for name in INSTRUCTION_FILES]
            touched = [path, *filter(os.path.islink, beside)]
        else:
            touched = [path]
            # Asked to search one file, it searches that file's folder.
            if holds_secret(real if os.path.isdir(real) else real.parent, terms, own):
                return False
        for each in touched:
            is_inside = each.resolve().is_relative_to(terms.top)
            if not (is_inside and terms.may_read(each)) or _leads_through_proc(each):
                return False
    return True


def _leads_through_proc(path: Path) -> bool:
    """There, a link such as `/proc/self/cwd` leads elsewhere for the CLI than it does for us."""
    waiting, followed = [path], set()
    while waiting:
        current = waiting.pop()
        for link in filter(os.path.islink, (current, *current.parents)):
            place = Path(os.path.realpath(link.parent), link.name)
            if place.is_relative_to("/proc"):
                return True
            if place not in followed:
                followed.add(place)
                waiting.append(place.parent / os.readlink(place))
    return False


PROFILE = Profile(
    prepare=prepare,
    oldest=(1, 19, 5),
    package="opencode-ai",
    sign_in="run `opencode auth login`",
    may_run=may_run,
)
