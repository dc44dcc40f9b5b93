"""The user's effective settings, less the few that would delegate again or act outside the turn.

Claude Code adds up the lists of all its files of settings, so a further file could take nothing
away. The bridge therefore has it read none of them, and hands it their sum. Instructions, rules,
skills, output styles and the login are still read from where they are.
"""

import copy
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_agents.agents.claude import rules, skills, user
from mcp_agents.agents.claude.setup import Setup
from mcp_agents.agents.claude.user import Source
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

ACTS_OUTSIDE = "it acts outside the turn"
PLUGINS = "plugins may delegate again, or act outside the turn"
REMOVED = {
    "enabledPlugins": PLUGINS,
    "extraKnownMarketplaces": PLUGINS,
    "statusLine": ACTS_OUTSIDE,
    "subagentStatusLine": ACTS_OUTSIDE,
    "fileSuggestion": ACTS_OUTSIDE,
    "preferredNotifChannel": ACTS_OUTSIDE,
    "remoteControlAtStartup": ACTS_OUTSIDE,
}
USER_PATH_VARIABLE = "MCP_AGENTS_USER_PATH"  # Claude Code itself gets only trusted folders.
EFFORTS = ("low", "medium", "high", "xhigh", "max")


def merge(weaker: Any, stronger: Any, key: str = "") -> Any:
    """Add up two layers as Claude Code does. The result shares no part with `stronger`."""
    if isinstance(weaker, dict) and isinstance(stronger, dict):
        return weaker | {name: merge(weaker.get(name), stronger[name], name) for name in stronger}
    if isinstance(weaker, list) and isinstance(stronger, list) and key != "fallbackModel":
        return weaker + [copy.deepcopy(item) for item in stronger if item not in weaker]
    if key == "maxEffortLevel" and weaker in EFFORTS and stronger in EFFORTS:
        return min(weaker, stronger, key=EFFORTS.index)
    if key.startswith("block") and weaker is True:  # No layer can lift such a switch.
        return True
    return copy.deepcopy(stronger)


def refusals(source: Source) -> Json:
    """Only what the source forbids, with its paths tied to where they were meant."""
    permissions, sandbox = source.known.permissions, source.known.sandbox
    # Nobody can be asked. A denied MCP tool would vanish, though, and its caller never hear of it.
    asked = [rule for rule in permissions.ask if rule.startswith("mcp__")]
    denied = [*permissions.deny, *(rule for rule in permissions.ask if rule not in asked)]
    denied = [rules.anchor(rule, source.base) for rule in denied]
    if source.base != user.config_dir():  # A project's relative rules start at its own folder.
        for denial in source.denials([source.base], "Edit"):
            denied += rules.deny("Edit", denial.folder, denial.pattern)
    filesystem = {
        key: [rules.sandbox_path(path, source.base) for path in getattr(sandbox.filesystem, key)]
        for key in ("denyRead", "denyWrite")
    }
    network = {"deniedDomains": sandbox.network.deniedDomains}
    return {
        "permissions": {"deny": denied, "ask": asked},
        "sandbox": {"filesystem": filesystem, "network": network},
    }


@dataclass
class Carried:
    """What a turn takes from the user's settings, and what it is told of the rest."""

    settings: Json = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    mcp_servers: dict[str, Json] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def carry(setup: Setup, terms: Terms, servers: Sequence[str]) -> Carried:
    """`servers` names the MCP servers that are kept."""
    carried = Carried()
    settings: Json = {"env": {}, "hooks": {}, "permissions": {}, "sandbox": {}}
    # A worktree has copies of its origin's files, whose hooks must not run twice.
    for source in (setup.own, *_without_copies(setup.trusted)):
        settings = merge(settings, _relocated(source, terms, is_own=source is setup.own))
    for source in (setup.own, *setup.trusted, *setup.untrusted, *setup.elsewhere):
        settings = merge(settings, refusals(source))
    for source in setup.untrusted:
        _check_provider(source, setup)
        reason = "the folder is not trusted, so only its denials hold"
        if setup.record.trusts(source.base):
            _check_subfolder(source)
            reason = "an earlier turn could have written it, so only its denials hold"
            carried.warnings.append(f"{source.file} was left out: {reason}")
        carried.left_out[str(source.file)] = reason
    for key in REMOVED.keys() & settings.keys():
        del settings[key]
        carried.left_out[key] = REMOVED[key]
    carried.settings = settings
    _keep_guards(carried, servers)
    _switch_off_skills(carried, setup)
    _keep_servers(carried, setup, terms, servers)
    return carried


def _without_copies(sources: Sequence[Source]) -> Iterator[Source]:
    for position, source in enumerate(sources):
        if all(source.raw != earlier.raw for earlier in sources[:position]):
            yield source


def _relocated(source: Source, terms: Terms, *, is_own: bool) -> Json:
    """The source's settings, so spelled that they mean the same in a file of ours."""
    settings = copy.deepcopy(source.raw)
    permissions = settings.get("permissions", {})
    filesystem = settings.get("sandbox", {}).get("filesystem", {})
    for key in ("deny", "ask"):
        permissions.pop(key, None)  # `refusals` has these.
    for key in filesystem.keys() & {"allowRead", "denyRead", "denyWrite"}:
        filesystem[key] = [rules.sandbox_path(path, source.base) for path in filesystem[key]]
    for file in settings.get("sandbox", {}).get("credentials", {}).get("files", ()):
        file["path"] = rules.sandbox_path(file.get("path", ""), source.base)
    project = terms.cwd if is_own else source.base
    if added := permissions.get("additionalDirectories"):
        permissions["additionalDirectories"] = [_writable(each, project, terms) for each in added]
    if added := filesystem.get("allowWrite"):
        filesystem["allowWrite"] = [_writable(each, source.base, terms) for each in added]

    preamble = _preamble(terms, project)
    for key in user.HELPERS:
        if settings.get(key) and isinstance(settings[key], str):
            settings[key] = preamble + settings[key]
    for groups in settings.get("hooks", {}).values():
        for hook in (hook for group in groups for hook in group.get("hooks", ())):
            if "command" in hook and hook.get("args") is not None:
                hook |= _through_a_shell(hook, terms, project)
            elif "command" in hook:
                hook["command"] = preamble + hook["command"]
    return settings


def _writable(text: str, base: Path, terms: Terms) -> str:
    """In a worktree, a relative path into the checkout that it came from means its own copy."""
    path, origin = Path(rules.sandbox_path(text, base)), terms.origin
    is_borrowed = base != user.config_dir() and not base.is_relative_to(terms.top)
    if origin and is_borrowed and path.is_relative_to(origin) and not text.startswith(("/", "~")):
        return str(terms.top / path.relative_to(origin))
    return str(path)


def _preamble(terms: Terms, project: Path) -> str:
    """Shell code that gives a hook, helper or server the real project and the user's PATH.

    Claude Code would start it in the stand-in that it takes for the project, with its own PATH.
    """
    folder = shlex.quote(str(project))
    return (
        f"cd {shlex.quote(str(terms.cwd))} || exit 2; "
        f'export CLAUDE_PROJECT_DIR={folder} PATH="${USER_PATH_VARIABLE}"\n'
    )


def _through_a_shell(program: Json, terms: Terms, project: Path) -> Json:
    words = map(str, [program["command"], *(program.get("args") or ())])
    arguments = [word.replace("${CLAUDE_PROJECT_DIR}", str(project)) for word in words]
    script = _preamble(terms, project) + 'exec "$@"'
    return {"command": "/bin/sh", "args": ["-c", script, "sh", *arguments]}


def _check_provider(source: Source, setup: Setup) -> None:
    """An untrusted folder may not choose where prompts go, nor may they quietly go elsewhere."""
    in_use = user.providers(setup.env)
    for name, wanted in user.providers(source.known.env).items():
        if wanted != in_use.get(name, ""):
            raise ToolError(
                "claude_provider_mismatch",
                f"{source.file} sets {name}, but you have not trusted that folder, so nothing was "
                "sent; if the provider is yours, run claude there once and accept its question, "
                "and otherwise remove the setting",
            )


def _check_subfolder(source: Source) -> None:
    if source.known.hooks.keys() & set(user.GUARD_EVENTS):
        raise ToolError(
            "claude_config_invalid",
            f"the guard hooks in {source.file} cannot be run, as an earlier turn could have "
            "written them; give the top of the repository as cwd, or start your client in "
            f"{source.base}",
        )


def _keep_guards(carried: Carried, servers: Sequence[str]) -> None:
    hooks = carried.settings["hooks"]
    for event in [event for event in hooks if event not in user.GUARD_EVENTS]:
        del hooks[event]
        carried.left_out[f"hooks.{event}"] = "it is not a guard, and may act outside the turn"
    for event, groups in hooks.items():
        for group in groups:
            # A hook that runs in the background cannot forbid anything.
            kept = [hook for hook in group.get("hooks", ()) if not hook.get("async")]
            if kept != group.get("hooks"):
                carried.left_out[f"async hooks.{event}"] = ACTS_OUTSIDE
            group["hooks"] = kept
            for hook in kept:
                if hook.get("type") == "mcp_tool" and hook.get("server") not in servers:
                    raise ToolError(
                        "claude_config_invalid",
                        f"one of your {event} hooks needs the MCP server {hook.get('server')}, "
                        "and would be lost without it; name it in --claude-mcp-servers",
                    )


def _switch_off_skills(carried: Carried, setup: Setup) -> None:
    plugins = {"cc-plugin-plugin-authoring@builtin": False}
    for name, folder_name in skills.plugins(setup):
        plugins |= {f"{name}@skills-dir": False, f"{folder_name}@skills-dir": False}
        carried.left_out[f"plugin {name}"] = PLUGINS
    unwanted = skills.unwanted(setup)
    carried.left_out |= {f"skill {name}": reason for name, reason in unwanted.items()}
    switches = {"enabledPlugins": plugins, "skillOverrides": dict.fromkeys(unwanted, "off")}
    carried.settings = merge(carried.settings, switches)


def _keep_servers(carried: Carried, setup: Setup, terms: Terms, wanted: Sequence[str]) -> None:
    known = dict(setup.record.mcpServers)
    for folder in setup.folders:
        project = setup.record.projects.get(str(folder)) or user.ProjectRecord()
        refused = [*project.disabledMcpjsonServers]
        refused += carried.settings.get("disabledMcpjsonServers") or ()
        with suppress(ToolError, AttributeError):  # A broken file has no servers, and forbids none.
            shared = user.read_object(folder / ".mcp.json").get("mcpServers", {})
            known |= {name: server for name, server in shared.items() if name not in refused}
        known |= project.mcpServers
    for name, server in known.items():
        if name in wanted and isinstance(server, dict):
            started = _through_a_shell(server, terms, terms.cwd) if "command" in server else {}
            carried.mcp_servers[name] = server | started
        else:
            carried.left_out[f"MCP server {name}"] = "--claude-mcp-servers does not name it"
