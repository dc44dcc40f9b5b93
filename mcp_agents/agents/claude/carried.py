"""The user's effective settings, less the few that would delegate again or act outside the turn.

Claude Code adds up the lists of all its files of settings, so a further file could take nothing
away. The bridge therefore has it read none of them, and hands it their sum. Instructions, rules,
skills, output styles and the login are still read from where they are.
"""

import copy
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_agents import layout, state
from mcp_agents.agents.claude import rules, user
from mcp_agents.agents.claude.user import Source
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

GUARD_EVENTS = ("PreToolUse", "UserPromptSubmit")  # These hooks can forbid what is about to happen.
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
OUR_SKILLS = "mcp-agents-"
EFFORTS = ("low", "medium", "high", "xhigh", "max")
FRONT_MATTER_SIZE = 16 << 10
_HOOK_EVENT = re.compile(r"^\s+([A-Z][a-z]+(?:[A-Z][a-z]+)*):", re.MULTILINE)


@dataclass(frozen=True)
class Setup:
    """The user's Claude Code, as it is for one turn."""

    record: user.Record
    own: Source
    trusted: list[Source]  # These are the project's, with the weakest first.
    untrusted: list[Source]
    elsewhere: list[
        Source
    ]  # These can only forbid: the caller's folder's, and a worktree's copies.
    managed: list[Source]
    folders: list[Path]  # These are the trusted ones, with the weakest first.
    is_trusted: bool

    @property
    def applied(self) -> list[Source]:
        return [self.own, *self.trusted, *self.managed]

    @property
    def env(self) -> Json:
        env: Json = dict(os.environ)
        for source in self.applied:
            env |= source.known.env
        return env


def read_setup(terms: Terms) -> Setup:
    chain = (*reversed(terms.cwd.parents), terms.cwd)
    inward = [folder for folder in chain if folder.is_relative_to(terms.top)]
    twins = [terms.origin / each.relative_to(terms.top) for each in inward] if terms.origin else []
    record, sources = user.read_record(), user.project_sources([*twins, *inward])

    def counts(folder: Path) -> bool:
        """An earlier turn may have written the settings of a folder that only inherits trust."""
        is_guarded = layout.is_checkout(folder) or terms.project.is_relative_to(folder)
        return record.accepted(folder) or (is_guarded and record.trusts(folder))

    folders = list(filter(counts, (*twins, *inward)))
    copies = {own for own, twin in zip(inward, twins, strict=False) if twin in folders}
    is_elsewhere = terms.project not in (*twins, *inward)
    return Setup(
        record=record,
        own=user.user_source(),
        trusted=[source for source in sources if source.base in folders],
        untrusted=[source for source in sources if source.base not in (*folders, *copies)],
        elsewhere=[
            *(source for source in sources if source.base in copies),
            *user.project_sources([terms.project] if is_elsewhere else []),
        ],
        managed=user.managed_sources(),
        folders=folders,
        is_trusted=record.trusts(terms.cwd),
    )


def merge(weaker: Any, stronger: Any, key: str = "") -> Any:
    """As Claude Code does it. The result shares no part with `stronger`."""
    if isinstance(weaker, dict) and isinstance(stronger, dict):
        return weaker | {name: merge(weaker.get(name), stronger[name], name) for name in stronger}
    if isinstance(weaker, list) and isinstance(stronger, list) and key != "fallbackModel":
        return weaker + [copy.deepcopy(item) for item in stronger if item not in weaker]
    if key == "maxEffortLevel" and weaker in EFFORTS and stronger in EFFORTS:
        return min(weaker, stronger, key=EFFORTS.index)
    if key.startswith("block") and weaker is True:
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
        settings = merge(settings, _moved(source, terms, is_own=source is setup.own))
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


def _moved(source: Source, terms: Terms, *, is_own: bool) -> Json:
    """The source's settings, so spelled that they mean the same in a file of ours."""
    settings = copy.deepcopy(source.raw)
    permissions = settings.get("permissions", {})
    filesystem = settings.get("sandbox", {}).get("filesystem", {})
    for key in ("deny", "ask"):
        permissions.pop(key, None)  # `refusals` has these.
    for key in filesystem.keys() & {"allowRead", "allowWrite", "denyRead", "denyWrite"}:
        filesystem[key] = [rules.sandbox_path(path, source.base) for path in filesystem[key]]
    for file in settings.get("sandbox", {}).get("credentials", {}).get("files", ()):
        file["path"] = rules.sandbox_path(file.get("path", ""), source.base)
    project = terms.cwd if is_own else source.base
    if added := permissions.get("additionalDirectories"):
        permissions["additionalDirectories"] = [rules.sandbox_path(each, project) for each in added]

    opening = _opening(terms, project)
    for key in user.HELPERS:
        if settings.get(key) and isinstance(settings[key], str):
            settings[key] = opening + settings[key]
    for groups in settings.get("hooks", {}).values():
        for hook in (hook for group in groups for hook in group.get("hooks", ())):
            if "command" in hook and hook.get("args") is not None:
                hook |= _through_a_shell(hook, terms, project)
            elif "command" in hook:
                hook["command"] = opening + hook["command"]
    return settings


def _opening(terms: Terms, project: Path) -> str:
    """Shell code that undoes the stand-in, where Claude Code starts hooks, helpers and servers."""
    folder = shlex.quote(str(project))
    return (
        f"cd {shlex.quote(str(terms.cwd))} || exit 2; "
        f'export CLAUDE_PROJECT_DIR={folder} PATH="${USER_PATH_VARIABLE}"\n'
    )


def _through_a_shell(program: Json, terms: Terms, project: Path) -> Json:
    words = map(str, [program["command"], *(program.get("args") or ())])
    arguments = [word.replace("${CLAUDE_PROJECT_DIR}", str(project)) for word in words]
    script = _opening(terms, project) + 'exec "$@"'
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
    if source.known.hooks.keys() & set(GUARD_EVENTS):
        raise ToolError(
            "claude_config_invalid",
            f"the guard hooks in {source.file} cannot be run, as an earlier turn could have "
            "written them; give the top of the repository as cwd, or start your client in "
            f"{source.base}",
        )


def _keep_guards(carried: Carried, servers: Sequence[str]) -> None:
    hooks = carried.settings["hooks"]
    for event in [event for event in hooks if event not in GUARD_EVENTS]:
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


def _trees(setup: Setup) -> list[Path]:
    """The project's .claude folders that count."""
    trees = [folder / ".claude" for folder in setup.folders]
    return [tree for tree in trees if tree.resolve() != user.config_dir()]


def _switch_off_skills(carried: Carried, setup: Setup) -> None:
    plugins = {"cc-plugin-plugin-authoring@builtin": False}
    skills = {}
    for tree in (user.config_dir(), *_trees(setup)):
        for manifest in tree.glob("skills/*/.claude-plugin/plugin.json"):
            name = folder_name = manifest.parents[1].name
            with suppress(ToolError):  # Claude Code cannot load it either.
                name = user.read_object(manifest).get("name", name)
            plugins |= {f"{name}@skills-dir": False, f"{folder_name}@skills-dir": False}
            carried.left_out[f"plugin {name}"] = PLUGINS
        for file in tree.glob("skills/*/SKILL.md"):
            if reason := _why_not(file):
                skills[file.parent.name] = "off"
                carried.left_out[f"skill {file.parent.name}"] = reason
    switches = {"enabledPlugins": plugins, "skillOverrides": skills}
    carried.settings = merge(carried.settings, switches)


def _why_not(skill: Path) -> str | None:
    if skill.parent.name.startswith(OUR_SKILLS):
        return "it would delegate again"
    with suppress(OSError):
        if skill.is_file():
            with skill.open(encoding="utf-8-sig", errors="replace") as file:
                front_matter = file.read(FRONT_MATTER_SIZE).partition("\n---")[0]
            hooks = re.search(r"^hooks:.*(\n(\s.*)?)*", front_matter, re.MULTILINE)
            if hooks and not set(_HOOK_EVENT.findall(hooks[0])) <= set(GUARD_EVENTS):
                return "it has hooks that are not guards"
    return None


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
            moved = _through_a_shell(server, terms, terms.cwd) if "command" in server else {}
            carried.mcp_servers[name] = server | moved
        else:
            carried.left_out[f"MCP server {name}"] = "--claude-mcp-servers does not name it"


def make_stand_in(setup: Setup) -> Path:
    """A folder that Claude Code takes for the project's, with its skills but not its settings.

    It is named after its links and outlives the turn, because a thread remembers a skill's path.
    """
    links = {
        Path(tree.name, name, entry.name): entry
        for tree in _trees(setup)
        for name in user.TREES
        for entry in tree.glob(f"{name}/*")
    }
    folder = user.stand_ins_dir() / state.digest(repr(sorted(links.items())))[:16]
    state.private_dir(folder)
    for name in user.PROJECT_FILES:  # Claude Code saves there what a person allows at a terminal.
        (folder / ".claude" / name).unlink(missing_ok=True)
    for link, target in links.items():
        state.private_dir(folder / link.parent)
        with suppress(FileExistsError):
            (folder / link).symlink_to(target)
    return folder


def sweep_stand_ins() -> None:
    """Remove those of projects and worktrees that are gone."""
    for folder in user.stand_ins_dir().glob("*"):
        links = [path for path in folder.glob(".claude/*/*") if path.is_symlink()]
        if links and not any(map(os.path.exists, links)):
            shutil.rmtree(folder, ignore_errors=True)
