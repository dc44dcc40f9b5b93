"""From a turn's terms to the flags, settings and environment that hold Claude Code to them.

A Claude session remembers none of this, so it is worked out afresh for every turn. Files are read
here, but none is written.
"""

import os
import re
from pathlib import Path

import msgspec

from mcp_agents import layout
from mcp_agents.agents.claude import network, placeholders, rules, user
from mcp_agents.agents.claude.carried import carry, refusals
from mcp_agents.agents.claude.plan import Plan, Shell
from mcp_agents.agents.claude.setup import Setup
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.settings import Settings

# Only tools that are known to stay within the turn are offered. Others schedule, send or delegate.
COMMON_TOOLS = ("Read", "Bash", "Skill", "ToolSearch", "ReportFindings")
PLANNING_TOOLS = ("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate")
READING_TOOLS = ("Read", "Glob", "Grep")
WRITING_TOOLS = ("Edit", "Write", "NotebookEdit")
LEAVES_SANDBOX = "it could leave the sandbox that the call asked for"
LOOPHOLES = (
    "sandbox.allowAppleEvents",
    "sandbox.enableWeakerNestedSandbox",
    "sandbox.excludedCommands",
    "sandbox.filesystem.disabled",
    "sandbox.network.allowAllUnixSockets",
    "sandbox.network.allowUnixSockets",
)
# The sandbox lets commands write in these, unless it is told otherwise.
SHARED_SCRATCH = ("/tmp/claude", "~/.npm/_logs")
INERT_GIT = "'core.hookspath=/dev/null' 'safe.barerepository=explicit'"
NOBODY_TO_ASK = "Nobody can answer questions or grant permissions."
BACKGROUND = "What a command leaves in the background ends with that command."
FILTERED = (
    "There is no OS sandbox here, so only commands that plainly just read are let through. Run git "
    "plainly (git diff, git log), without -C, --no-pager or $(...)."
)


def as_configured(setup: Setup, terms: Terms) -> Plan:
    """Claude Code itself asks for trust only at a terminal, and otherwise obeys any folder."""
    plan = Plan()
    loaded = [folder / ".mcp.json" for folder in (terms.cwd, *terms.cwd.parents)]
    if not user.is_config_dir(terms.cwd / ".claude"):
        loaded += [terms.cwd / ".claude" / name for name in ("agents", "commands", "skills")]
    has_setup = setup.untrusted or any(map(os.path.exists, loaded))
    if has_setup and not setup.is_trusted:
        plan.flags.append("--setting-sources=user")
        for source in setup.untrusted:
            plan.add(refusals(source))
        plan.warnings.append(
            f"you have not trusted {terms.cwd}, so Claude's settings and instructions there were "
            "not loaded; run claude there once, and accept its question"
        )
    return plan


def confine(setup: Setup, terms: Terms, settings: Settings, shell: Shell) -> Plan:
    """Each mode's function below adds to the plan, and returns the tools that it offers."""
    carried = carry(setup, terms, settings.mcp_servers)
    plan = Plan(settings=carried.settings, left_out=carried.left_out, warnings=carried.warnings)
    # Claude Code then looks for the user's settings in another file, which is absent.
    plan.env = {"CLAUDE_CODE_USE_COWORK_PLUGINS": "1", "CLAUDE_CODE_PLUGIN_DIRS": ""}
    # With a snapshot, a fork would keep the briefing of the thread that it came from.
    plan.flags = ["--system-prompt-snapshot=off", "--no-chrome"]
    plan.placeholders[terms.cwd] = []  # In any mode, Claude Code leaves a scratch folder there.
    allowed = msgspec.convert(plan.settings, user.Known).permissions.allow
    plan.take("permissions.allow")
    plan.take("permissions.defaultMode", "the call's sandbox takes its place")

    if not terms.is_confined:
        tools = _full_access(plan, setup)
    elif terms.sandbox == "workspace-write":
        _enable_sandbox(plan, terms)
        tools = _workspace_write(plan, setup, terms)
        tools += network.open_as_allowed(plan, setup, allowed, settings.workspace_network)
    elif shell == "sandboxed":
        _enable_sandbox(plan, terms)
        tools = _read_only(plan, setup, terms)
    else:
        tools = _without_sandbox(plan, setup, terms, shell)
    if terms.is_confined:
        _hide(plan, terms)
        if set(allowed) - set(plan.settings["permissions"].get("allow", ())):
            plan.left_out["permissions.allow"] = LEAVES_SANDBOX
    _name_servers(plan, carried.mcp_servers, settings.mcp_servers)
    tools += PLANNING_TOOLS
    if "Bash" in plan.settings["permissions"]["deny"]:
        tools += READING_TOOLS
    plan.flags.append(f"--tools={','.join(tools)}")
    plan.briefing.insert(0, terms.briefing(network=plan.network, writable=plan.writable))
    return plan


def _full_access(plan: Plan, setup: Setup) -> list[str]:
    for source in setup.applied:
        if source.known.permissions.disableBypassPermissionsMode:
            raise ToolError(
                "sandbox_not_allowed",
                f"{source.file} has disableBypassPermissionsMode, which rules out "
                "danger-full-access; use workspace-write",
            )
    sandbox = msgspec.convert(plan.settings, user.Known).sandbox
    denied = [*sandbox.filesystem.denyRead, *sandbox.filesystem.denyWrite]
    denied += [*sandbox.network.deniedDomains, *(file.path for file in sandbox.credentials.files)]
    if sandbox.enabled and (denied or not sandbox.allowUnsandboxedCommands):
        plan.warnings.append("Claude's commands stayed in the sandbox that your settings demand")
        plan.briefing.append("However, the user's own sandbox settings still apply.")
    else:
        plan.add({"sandbox": {"enabled": False}})
    tools = [*COMMON_TOOLS, *WRITING_TOOLS, *network.WEB_TOOLS]
    plan.allow(*tools)
    plan.flags += ["--permission-mode=acceptEdits", "--add-dir=/"]
    return tools


def _enable_sandbox(plan: Plan, terms: Terms) -> None:
    plan.shell = "sandboxed"
    for name in (*LOOPHOLES, "sandbox.enabledPlatforms"):
        plan.take(name, LEAVES_SANDBOX)
    filesystem = plan.settings["sandbox"]["filesystem"]
    reopened = filesystem.get("allowRead", ())
    filesystem["allowRead"] = [path for path in reopened if terms.may_read(Path(path))]
    _spare_build_folders(plan, terms)
    variables = [{"name": name, "mode": "deny"} for name in terms.hidden_variables]
    sandbox = {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
        "autoAllowBashIfSandboxed": True,
        "credentials": {"envVars": variables},
        "network": {"strictAllowlist": True},
    }
    plan.add({"sandbox": sandbox, "permissions": {"blockWritesOutsideWorkingDirectories": True}})
    plan.allow(*COMMON_TOOLS)
    plan.briefing.append(BACKGROUND)
    plan.freeze([path for each in SHARED_SCRATCH if (path := Path(each).expanduser()).exists()])


def _spare_build_folders(plan: Plan, terms: Terms) -> None:
    """A rule that the terms leave out only saves tokens. As a flag it binds only the file tools."""
    denied = plan.settings["permissions"]["deny"]
    for rule in list(denied):
        denials = rules.rule_denials(rule, terms.top, [terms.cwd], "Read")
        paths = [Path(each.folder, each.pattern.removeprefix("**/")) for each in denials]
        if paths and all(map(terms.may_read, paths)):
            denied.remove(rule)
            plan.flags.append(f"--disallowedTools={rule}")


def writable_folders(settings: Json, base: Path) -> list[Path]:
    """Where these settings let Claude write, beside its working folder."""
    known = msgspec.convert(settings, user.Known)
    listed = [*known.permissions.additionalDirectories, *known.sandbox.filesystem.allowWrite]
    folders = [Path(rules.sandbox_path(path, base)) for path in listed]
    for rule in known.permissions.allow:
        folders += [Path(each.folder) for each in rules.rule_denials(rule, base, [base], "Edit")]
    return list(dict.fromkeys(folders))


def _managed_folders(setup: Setup, cwd: Path) -> list[Path]:
    return [folder for source in setup.managed for folder in writable_folders(source.raw, cwd)]


def _git_dirs(terms: Terms) -> list[Path]:
    """Claude Code would let commands in a linked worktree write in the main repository."""
    return [layout.common_git_dir(terms.top)] if layout.is_checkout(terms.top) else []


def _memory_folders(setup: Setup, terms: Terms) -> list[Path]:
    """Claude's file tools may write its memory, even though that is outside the workspace."""
    named = filter(None, (source.raw.get("autoMemoryDirectory") for source in setup.applied))
    folders = [Path(rules.sandbox_path(str(path), terms.cwd)) for path in named]
    return [user.config_dir(), *(each for each in folders if not each.is_relative_to(terms.cwd))]


def _read_only(plan: Plan, setup: Setup, terms: Terms) -> list[str]:
    for name in ("permissions.additionalDirectories", "sandbox.filesystem.allowWrite"):
        plan.take(name, "the turn is read-only")
    network.close(plan, "the turn is read-only")
    plan.freeze([terms.top, *_git_dirs(terms), *_managed_folders(setup, terms.cwd)])
    plan.flags.append("--permission-mode=dontAsk")
    return list(COMMON_TOOLS)


def _workspace_write(plan: Plan, setup: Setup, terms: Terms) -> list[str]:
    extra = [*writable_folders(plan.settings, terms.cwd), *_managed_folders(setup, terms.cwd)]
    plan.writable = [folder for folder in extra if not folder.is_relative_to(terms.cwd)]
    plan.placeholders[terms.cwd] += [terms.cwd / name for name in placeholders.BUILT_IN]
    frozen = [*_memory_folders(setup, terms), *_git_dirs(terms)]
    for folder in filter(os.path.isdir, (terms.cwd, *map(Path.resolve, plan.writable))):
        guarded = terms.guarded_in(folder)
        frozen += [*guarded, *(path for path in terms.hidden if path.is_relative_to(folder))]
        plan.placeholders.setdefault(folder, []).extend(guarded)
    for folder in map(Path.resolve, plan.writable):
        if any(map(folder.is_relative_to, (*terms.guarded_paths, *terms.hidden))):
            frozen.append(folder)
    plan.freeze([path for path in frozen if path not in terms.cwd.parents])
    plan.deny(*(rule for path in plan.frozen for rule in rules.deny("Edit", path)))
    plan.flags.append("--permission-mode=acceptEdits")
    return [*COMMON_TOOLS, *WRITING_TOOLS]


def _without_sandbox(plan: Plan, setup: Setup, terms: Terms, shell: Shell) -> list[str]:
    """Only Claude Code's filter of commands holds, so nothing may be able to approve one."""
    plan.settings["sandbox"] = {"enabled": False}
    plan.network = False
    plan.take("permissions.additionalDirectories", "there is no OS sandbox")
    plan.left_out["skills"] = "there is no OS sandbox, and a skill can approve commands"
    plan.flags += ["--permission-mode=dontAsk", f"--add-dir={terms.top}"]
    may_approve = any(source.known.hooks.get("PreToolUse") for source in setup.applied)
    may_approve |= any(source.known.permissions.allow for source in setup.managed)
    is_exposed = any(terms.top.is_relative_to(p) or terms.top in p.parents for p in terms.hidden)
    if shell == "none" or may_approve or is_exposed or _denies_inside(terms):
        plan.shell = "none"
        plan.warnings.append(
            "Claude had no shell: with this folder and these settings it needs an OS sandbox, and "
            "there is none"
        )
        plan.briefing.append("However, you have no shell in this turn.")
        return list(READING_TOOLS)
    plan.shell = "filtered"
    plan.briefing.append(FILTERED)
    # Git must stay in the repository whose config was checked.
    inherited = os.environ.get("GIT_CONFIG_PARAMETERS", "")
    plan.env["GIT_CONFIG_PARAMETERS"] = f"{inherited} {INERT_GIT}".strip()
    plan.env |= {"GIT_OPTIONAL_LOCKS": "0", "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1"}
    return [*READING_TOOLS, "Bash"]


def _denies_inside(terms: Terms) -> bool:
    """The filter would let `grep -r` or `git show` print a denied file."""
    for denial in terms.denials:
        folder = Path(denial.folder)
        if denial.pattern and terms.top.is_relative_to(folder):
            return True
        if folder.is_relative_to(terms.top) and os.path.lexists(folder):
            return True
    return False


def _hide(plan: Plan, terms: Terms) -> None:
    literal = [
        *map(str, terms.hidden),
        *(each.folder for each in terms.denials if not each.pattern),
    ]
    plan.deny(*(rule for path in literal for rule in rules.deny("Read", path)))
    for denial in terms.denials:
        if denial.pattern:
            plan.deny(*rules.deny("Read", denial.folder, denial.pattern))
    if plan.shell == "sandboxed":
        transcripts = str(user.config_dir() / "projects")
        plan.add({"sandbox": {"filesystem": {"denyRead": [*literal, transcripts]}}})


def _name_servers(plan: Plan, servers: dict[str, Json], named: tuple[str, ...]) -> None:
    managed_file = user.managed_dir() / "managed-mcp.json"
    if managed_file.exists():  # Claude Code then has only these, and refuses to be given others.
        managed = user.read_object(managed_file).get("mcpServers") or {}
        plan.add({"deniedMcpServers": [{"serverName": n} for n in managed if n not in named]})
        plan.env["ENABLE_CLAUDEAI_MCP_SERVERS"] = "false"
        available = set(managed)
    else:
        plan.flags.append("--strict-mcp-config")
        plan.mcp_servers, available = servers, set(servers)
    for name in named:
        if name in available:
            plan.allow("mcp__" + re.sub(r"[^\w-]", "_", name, flags=re.ASCII))
        else:
            plan.warnings.append(f"Claude Code has no MCP server {name} for this folder")
