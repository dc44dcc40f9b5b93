"""Claude Code's command line and files for one turn."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from mcp_agents import children, errors, jsonl, presence, state
from mcp_agents.agents import os_sandbox
from mcp_agents.agents.api import Command, Context
from mcp_agents.agents.claude import (
    carried,
    models,
    placeholders,
    skills,
)
from mcp_agents.agents.claude.models import Selection
from mcp_agents.agents.claude.plan import Plan
from mcp_agents.agents.claude.setup import Setup
from mcp_agents.agents.terms import AS_CONFIGURED, Terms

TEMPORARY_PREFIX = "mcp-agents-"
# The sandbox's sockets add 55 bytes to this path. It may have about 104, and socat must parse it.
_FITS_SOCKETS = re.compile(r"[\w./-]{1,48}", re.ASCII)


@dataclass
class Launch:
    """All that is needed to start Claude Code for one turn, as often as the turn needs."""

    context: Context
    terms: Terms
    setup: Setup
    plan: Plan
    selection: Selection
    draft: Path  # This private folder has the files that the flags name.

    def command(self, flags: Sequence[str], briefing: Sequence[str] = ()) -> Command:
        """Write the plan's files, and return the command that reads them."""
        plan, selection = self.plan, self.selection
        variables = dict(plan.env)
        argv = ["claude", *flags, *plan.flags]
        if selection.model:
            argv.append(f"--model={selection.model}")
        if selection.effort:
            argv.append(f"--effort={selection.effort}")
            variables["CLAUDE_CODE_EFFORT_LEVEL"] = selection.effort  # It would beat the flag.
        if self.context.settings.allowed_models:
            variables["CLAUDE_CODE_NO_MODEL_FALLBACK"] = "1"
        elif selection.may_fall_back:
            argv.append(f"--fallback-model={models.FALLBACK_MODEL}")
        settings = carried.merge(plan.settings, {"env": variables})
        argv.append(f"--settings={self._write('settings', jsonl.encode(settings))}")
        if plan.briefing:
            text = os.fsencode(" ".join([*plan.briefing, *briefing]))
            argv.append(f"--append-system-prompt-file={self._write('briefing', text)}")
        if plan.mcp_servers:
            servers = jsonl.encode({"mcpServers": plan.mcp_servers})
            argv.append(f"--mcp-config={self._write('servers', servers)}")
        env = children.environment(**variables)
        for name in models.declined_variables(self.setup):
            del env[name]
        return Command(argv, env)

    def _write(self, name: str, data: bytes) -> Path:
        try:
            state.write_atomically(self.draft / name, data)
        except OSError as error:
            raise errors.state_unavailable("claude", error) from None
        return self.draft / name


def _drafts(context: Context) -> Path:
    return context.state_dir / "launches"


def _ledgers(context: Context) -> Path:
    return state.provider_root(context.settings) / "placeholders"


def sweep(context: Context) -> None:
    """Clear up after bridges that were killed. This reads many files."""
    for note in _drafts(context).glob("*.*/temporary"):
        if not presence.is_alive(note.parent.stem):
            _remove(note.parent)
    presence.sweep(_drafts(context))
    placeholders.sweep(_ledgers(context))
    skills.sweep_stand_ins()


def _remove(draft: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(os.fsdecode((draft / "temporary").read_bytes()), ignore_errors=True)
    shutil.rmtree(draft, ignore_errors=True)


@asynccontextmanager
async def open_launch(
    context: Context, terms: Terms, setup: Setup, plan: Plan, selection: Selection
) -> AsyncIterator[Launch]:
    """Leave the block only when Claude Code has stopped."""

    async def remove(draft: Path) -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(_remove, draft)

    async with AsyncExitStack() as stack:
        try:
            draft = context.presence.make_scratch(_drafts(context))
            stack.push_async_callback(remove, draft)
            launch = Launch(context, terms, setup, plan, selection, draft)
            if terms.sandbox != AS_CONFIGURED:
                await trio.to_thread.run_sync(_prepare, launch)
            for folder, blocked in plan.placeholders.items():
                ledger = placeholders.open_ledger(_ledgers(context), folder, blocked)
                await stack.enter_async_context(ledger)
                _hold_guarded_paths(plan, folder, stack.enter_context(ExitStack()))
        except OSError as error:
            raise errors.state_unavailable("claude", error) from None
        yield launch


def _hold_guarded_paths(plan: Plan, folder: Path, cleanup: ExitStack) -> None:
    """All agents share these placeholders, or one turn's end would lift the guard of another."""
    for path in set(plan.placeholders[folder]) & set(plan.frozen):
        # Claude Code would take an empty .git that is there at its start for a repository.
        if path.parent.name != ".git":
            plan.freeze([os_sandbox.hold_in_place(path, folder, cleanup)])


def _prepare(launch: Launch) -> None:
    _prepare_folders(launch)
    _prepare_variables(launch)


def _prepare_folders(launch: Launch) -> None:
    plan = launch.plan
    plan.flags.append(f"--project-config-root={skills.make_stand_in(launch.setup)}")
    plan.env["CLAUDE_CODE_PLUGIN_CACHE_DIR"] = str(launch.draft / "plugins")
    if plan.shell == "sandboxed":  # All sessions of Claude Code would share one temporary folder.
        temporary = tempfile.mkdtemp(prefix=TEMPORARY_PREFIX, dir=_temporary_root(plan))
        # A link would not do: where a denial has wildcards, the sandbox also hides links' targets.
        state.write_atomically(launch.draft / "temporary", os.fsencode(temporary))
        plan.env |= {"TMPDIR": temporary, "CLAUDE_CODE_TMPDIR": temporary}


def _prepare_variables(launch: Launch) -> None:
    """Claude Code runs the script in CLAUDE_ENV_FILE before each command."""
    plan, terms, user_env = launch.plan, launch.terms, launch.setup.env
    # Claude Code runs bwrap, socat and git outside the sandbox. Commands get the whole PATH back.
    plan.env["PATH"] = os.pathsep.join(_path_for_claude(terms))
    script = ""
    if own_file := user_env.get("CLAUDE_ENV_FILE"):
        with suppress(OSError):
            script = (terms.cwd / str(own_file)).read_text(errors="replace")
    user_path = str(user_env.get("PATH", os.defpath))
    absolute = filter(os.path.isabs, user_path.split(os.pathsep))
    plan.env[carried.USER_PATH_VARIABLE] = os.pathsep.join(absolute)
    variables = {"PATH": user_path} | terms.command_variables(user_env)
    if plan.shell == "filtered":
        variables = {}
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    state.write_atomically(launch.draft / "env", os.fsencode("".join(exports) + script))
    plan.env["CLAUDE_ENV_FILE"] = str(launch.draft / "env")


def _temporary_root(plan: Plan) -> Path:
    roots = [Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp", "/var/tmp")]
    for root in roots:
        is_writable = os.access(root, os.W_OK) and not any(map(root.is_relative_to, plan.frozen))
        if is_writable and _FITS_SOCKETS.fullmatch(str(root)):
            return root
    return roots[0]


def _path_for_claude(terms: Terms) -> list[str]:
    """If Claude Code is in no trusted folder, its own comes last. The guard covers that one."""
    path = children.trusted_path(terms.top)
    if shutil.which("claude", path=os.pathsep.join(path)):
        return path
    found = shutil.which("claude", path=os.pathsep.join(children.absolute_path()))
    return [*path, os.path.dirname(found)] if found else path
