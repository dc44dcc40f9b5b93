"""`mcp-agents setup`: register the bridge in Claude Code and in Codex."""

import math
import os
import shlex
import shutil
from argparse import Namespace
from typing import Any

from mcp_agents import flags
from mcp_agents.commands import clients, codex_daemon, skills
from mcp_agents.commands.clients import CLIENTS, HEADER_KEYS, Client
from mcp_agents.commands.config_file import ConfigFile
from mcp_agents.commands.output import show
from mcp_agents.commands.parser import Parser
from mcp_agents.commands.skills import SkillFile
from mcp_agents.flags import UsageError
from mcp_agents.jsonl import Json
from mcp_agents.mcp import providers, token

MARGIN_SECONDS = 270  # The engine must load, and the reply travel. The default comes to 7500 s.
STDIO_KEYS = ("command", "args", "env", "env_vars", "cwd")
HTTP_KEYS = ("url", "headersHelper", "http_headers_helper", "bearer_token_env_var", *HEADER_KEYS)
PROJECT_NOTES = {
    "claude": "Claude Code asks once whether to use a project's servers.",
    "codex": "Codex reads a project's config only if the project is trusted.",
}


def _reading_tools(client: Client) -> list[str]:
    return [tool.name for tool in providers.load(client.provider).tools if tool.effect == "reads"]


def _merged(old: list[object] | None, new: list[str]) -> list[object]:
    return [*(old or ()), *(item for item in new if item not in (old or ()))]


def _bridge_flags(client: Client, old: Json, given: list[str]) -> list[str]:
    """The user's earlier flags stay unless given anew: one of them may be what limits the agent."""
    earlier = [] if "url" in old else client.flags(old)
    new_words, replaced = [], set()
    for flag, _, spelling in flags.split(given):
        if client.provider in flag.providers:
            new_words += spelling
            replaced.add(flag.setting)
    kept_words, is_named = [], False
    for flag, _, spelling in flags.split(earlier):
        if flag.setting not in replaced:
            kept_words += spelling
            is_named |= flag.name == "--provider"
    naming = [] if is_named else ["--provider", client.provider]
    return [*naming, *kept_words, *new_words]


def _check_given_flags(given: list[str], chosen: list[Client]) -> None:
    for flag, _, _ in flags.split(given):
        takers = {client.provider for client in chosen} & set(flag.providers)
        if flag.name in ("--provider", "--transport", "--http-port", "--http-token-file"):
            raise UsageError(f"{flag.name} cannot follow --; see mcp-agents setup --help")
        if not takers:
            served = ", ".join(dict.fromkeys(client.provider for client in chosen))
            raise UsageError(f"{flag.name} is not a flag of --provider {served}; leave it out")
        if len(takers) > 1 and flag.setting in ("model", "effort", "allowed_models"):
            raise UsageError(f"{flag.name} suits only one agent; name the client whose entry it is")


def _over_stdio(client: Client, old: Json, words: list[str], notes: list[str]) -> Json:
    if "url" in old:
        notes.append(f"Add the daemon's flags, such as --max-sandbox, to {client.label}'s args.")
    program, *before = clients.own_command()
    entry = {key: value for key, value in old.items() if key not in HTTP_KEYS}
    return entry | {"command": program, "args": before + words}


def _over_http(
    client: Client, old: Json, words: list[str], options: Namespace, notes: list[str]
) -> Json:
    file = token.location(options.http_token_file or client.settings(old).http_token_file)
    port = options.http_port or clients.daemon_port(old) or client.port
    helper = clients.helper_command(file)
    daemon = [*clients.own_command(), *words, "--transport", "http"]
    daemon += ["--http-port", str(port), "--http-token-file", str(file)]
    more = ", with any other flags that it had" if "url" in old else ""
    if old.get("env"):
        more += ", with the variables that were in the entry's env"
    notes.append(f"{client.label} needs this daemon running{more}:\n  {shlex.join(daemon)}")
    entry = {key: value for key, value in old.items() if key not in STDIO_KEYS}
    return entry | {"url": f"http://127.0.0.1:{port}/mcp", client.helper_key: shlex.join(helper)}


def _entry(client: Client, file: ConfigFile, options: Namespace, notes: list[str]) -> Json:
    is_ours = client.is_ours(file.get(client.keys) or {})

    def stated(*keys: str, kind: type = dict) -> Any:
        """Nothing is kept of an entry that is not ours."""
        return file.get((*client.keys, *keys), kind) if is_ours else None

    old = stated() or {}
    http = options.http or ("url" in old and not options.stdio)
    words = _bridge_flags(client, old, options.flags)
    settings = client.settings({"command": "mcp-agents", "args": words})
    if http:
        entry = _over_http(client, old, words, options, notes)
    else:
        entry = _over_stdio(client, old, words, notes)
    if client.timeout(old) < (needed := clients.longest_call(settings)):
        entry[client.timeout_key] = math.ceil(needed + MARGIN_SECONDS) * client.timeout_units
    if client.is_claude:
        transport = {"type": "http" if http else "stdio"}
        return transport | entry | transport  # The key comes first, and has the new value.
    if not http:
        notes.append(codex_daemon.advice())
        listed = stated("env_vars", kind=list)
        entry["env_vars"] = _merged(listed, clients.forwarded(provider=client.provider))
    entry["tools"] = dict(stated("tools") or {})
    for name in _reading_tools(client):
        entry["tools"][name] = {"approval_mode": "approve"} | (stated("tools", name) or {})
    return entry


def _plan(client: Client, options: Namespace, notes: list[str]) -> list[ConfigFile | SkillFile]:
    file = client.config(options.scope)
    if (old := file.get(client.keys)) and not client.is_ours(old) and not options.force:
        raise UsageError(
            f"{file.path} has a server named {client.server} that is not mcp-agents; "
            f"rename it, or pass --force to {'remove' if options.remove else 'replace'} it"
        )
    entry = None if options.remove else _entry(client, file, options, notes)
    file.set(client.keys, entry)
    if options.scope == "project" and not options.remove:
        notes.append(PROJECT_NOTES[client.name])
    skill_files = []
    if not options.provider:  # The skills come and go with the usual entry.
        has_their_tools = entry and client.settings(entry).provider != "codex-legacy"
        skill_files = skills.plan(client, options.scope, notes, remove=not has_their_tools)
    if not client.is_claude:
        return [file, *skill_files]
    settings, keys = clients.claude_settings(options.scope), ("permissions", "allow")
    rules = [f"mcp__{client.server}__{name}" for name in _reading_tools(client)]
    allowed = settings.get(keys, list)
    if not options.remove:
        settings.set(keys, _merged(allowed, rules))
    elif allowed:
        settings.set(keys, [rule for rule in allowed if rule not in rules] or None)
    return [file, settings, *skill_files]


def _options(arguments: list[str]) -> Namespace:
    about = "Register the bridge in Claude Code and Codex. Flags after -- go into their entries."
    parser = Parser("setup", about)
    add = parser.add_argument
    add("client", nargs="?", choices=CLIENTS, help="default: each one that is installed")
    add("--provider", choices=clients.OPTIONAL_PORTS, help="this agent, instead of the usual one")
    add("--scope", choices=clients.SCOPES, default="user", help="default: user")
    add("--stdio", action="store_true", help="let the client start the bridge; a new entry does")
    add("--http", action="store_true", help="connect to a daemon that you run")
    add("--http-port", metavar="N", help="default: 8765 for claude, 8766 for codex")
    add("--http-token-file", metavar="PATH", help="if the daemon has one of its own")
    add("--dry-run", action="store_true", help="show the changes, and make none")
    add("--remove", action="store_true", help="take the entry, approvals and skills out again")
    add("--force", action="store_true", help="even if the entry of that name is not ours")
    own = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse(arguments[:own])
    options.flags = arguments[own + 1 :]
    if options.remove and options.flags:
        raise UsageError("--remove takes the whole entry out; leave out the flags after --")
    given = {"--http-port": options.http_port, "--http-token-file": options.http_token_file}
    words = [f"{flag}={value}" for flag, value in given.items() if value is not None]
    flags.parse(words, os.environ)  # It refuses a bad value, in the bridge's own words.
    if options.http_port and not (options.client or options.provider):
        raise UsageError("each client has a daemon of its own, so --http-port needs its name")
    options.http |= bool(words)
    if options.http and options.stdio:
        raise UsageError("--stdio and the --http options exclude each other; leave one out")
    return options


def main(arguments: list[str]) -> int:
    options = _options(arguments)
    installed = [name for name in CLIENTS if options.remove or shutil.which(name)]
    if not (names := [options.client] if options.client else installed):
        raise UsageError("neither claude nor codex is on PATH; install one, or name it")
    chosen = [CLIENTS[name].serving(options.provider) for name in names]
    _check_given_flags(options.flags, chosen)
    notes: list[str] = []
    files = [file for client in chosen for file in _plan(client, options, notes)]
    changed = {file: diff for file in files if (diff := file.diff())}
    for file, diff in changed.items():
        if not options.dry_run:
            file.save(0o600 if options.scope == "user" else 0o644)
        show((str(file.path), "bold"))
        for line in diff:
            show((line, "green" if line[0] == "+" else "red"))
    labels = " and ".join(CLIENTS[name].label for name in names)
    if not changed:
        show(f"Nothing to change in {labels}.")
    elif options.dry_run:
        show("Nothing was changed, as this was a dry run.")
    else:
        way_on = "" if options.remove else " `mcp-agents doctor` checks the rest."
        show(f"Restart {labels}.{way_on}")
    if options.remove and not options.provider:
        for name in sorted({client.provider for client in clients.optional_entries(options.scope)}):
            notes.append(f"{name} stays registered; add --provider {name} for it.")
    for note in notes:
        show(note)
    return 0
