"""Loading a thread under a turn's terms, and checking what took effect before a prompt is sent."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from mcp_agents import state
from mcp_agents.agents.api import Choice, Command, Context, Fork, New, Origin
from mcp_agents.agents.codex import confinement, launch, left_out, policy
from mcp_agents.agents.codex.app_server import AppServer, provider_mismatch
from mcp_agents.agents.codex.confinement import Confinement
from mcp_agents.agents.codex.home import (
    content_of,
    project_fingerprint,
    scratch_root,
    settings_files,
)
from mcp_agents.agents.codex.loaded import Loaded
from mcp_agents.agents.codex.user import User
from mcp_agents.agents.codex.user import read as read_user
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError, state_unavailable
from mcp_agents.jsonl import Json
from mcp_agents.settings import Settings

FIRST_WITH_DAEMON = (0, 177)


@dataclass(frozen=True)
class Plan:
    """All that the user's files and the terms decide, before a server is needed."""

    terms: Terms
    user: User
    confinement: Confinement
    instructions: str
    project_files: object
    overrides: Json

    @property
    def may_load_writable(self) -> bool:
        """A writable load makes Codex trust a folder, unless the user has decided on it."""
        project = self.user.config.projects.get(str(self.terms.cwd))
        return self.terms.sandbox == "workspace-write" and bool(project and project.trust_level)


@asynccontextmanager
async def open_plan(
    context: Context, terms: Terms, home: Path, temp: Path | None = None
) -> AsyncIterator[Plan]:
    """A read-only turn has a temporary folder while the block lasts: `temp`, or else a new one."""
    try:
        if not policy.gets_temp_folder(terms.sandbox):
            temp = None
        elif temp:
            state.private_dir(temp)
        else:
            temp = context.presence.make_scratch(scratch_root())
    except OSError as error:
        raise state_unavailable("codex", error) from None
    try:
        yield await trio.to_thread.run_sync(make_plan, terms, context.settings, home, temp)
    finally:
        if temp:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(shutil.rmtree, temp, True)


def make_plan(terms: Terms, settings: Settings, home: Path, temp: Path | None) -> Plan:
    """It reads files that a repository controls, so keep it off the event loop."""
    user = read_user(terms.cwd)
    _check_worktree(terms, user)
    confined = confinement.confine(terms, user, settings, temp)
    briefing = terms.briefing(network=confined.network, writable=confined.writable)
    instructions = "\n\n".join(filter(None, [user.config.developer_instructions, briefing]))
    overrides = left_out.for_thread(user, terms, home, settings.mcp_servers) | confined.profiles
    if len(user.folders) > 1:
        overrides["project_root_markers"] = [_marker_of(user.folders[0])]
    return Plan(terms, user, confined, instructions, project_fingerprint(user), overrides)


def _check_worktree(terms: Terms, user: User) -> None:
    """Codex reads a project's settings only where it works, but it is the checkout's that count."""
    is_ours = terms.top.is_relative_to(state.data_root().resolve())
    if not (terms.origin and is_ours and user.trust == "trusted"):
        return
    for folder in (each for each in user.folders if each.is_relative_to(terms.top)):
        copied = folder / ".codex"
        original = terms.origin / copied.relative_to(terms.top)
        wanted, found = _settings_in(original), _settings_in(copied)
        for name in sorted(wanted.keys() | found.keys()):
            if wanted.get(name) != found.get(name):
                raise _unlike(original / name, copied / name)


def _settings_in(folder: Path) -> dict[Path, int | None]:
    files = filter(os.path.isfile, settings_files(folder))
    return {file.relative_to(folder): content_of(file) for file in files}


def _unlike(original: Path, copy: Path) -> ToolError:
    if not os.path.exists(copy):
        problem = f"the worktree has no copy of {original}, so Codex would not obey it"
        way_out = "start a new thread, and name it in .worktreeinclude if git ignores it"
    elif os.path.exists(original):
        problem = f"{original} has changed, but Codex would obey the worktree's older copy"
        way_out = f"copy it to {copy}, or start a new thread"
    else:
        problem = f"{original} has gone, but Codex would obey the worktree's copy"
        way_out = f"delete {copy}, or start a new thread"
    return ToolError("codex_restriction_unsupported", f"{problem}; {way_out}")


def _marker_of(root: Path) -> str:
    """A relative path that exists when seen from `root`, and from no folder below it.

    Codex looks for the project's root inside its sandbox, where a writable folder has a placeholder
    for .git. It would stop there, and miss the instructions above.
    """
    return str(Path(*[".."] * len(root.parents), *root.parts[1:]))


def thread_config(plan: Plan, choice: Choice, tools: Path) -> Json:
    if choice.subagents:
        policy.check_subagents(plan.user)
    variables = confinement.variables(plan.terms, plan.user, plan.confinement.temp, tools)
    config = plan.overrides | {
        "developer_instructions": plan.instructions,
        "shell_environment_policy.set": variables,
        "agents.enabled": choice.subagents,
        "features.multi_agent": choice.subagents,
    }
    if not choice.subagents:  # This feature brings subagents whatever `agents.enabled` says.
        config["features.multi_agent_v2"] = False
    if choice.effort:
        config["model_reasoning_effort"] = choice.effort
    return config


def load_request(app: AppServer, plan: Plan, choice: Choice, approval_policy: str) -> Json:
    """A `sandbox` parameter is never sent, as it would drop the profile's denials."""
    return {
        "cwd": str(plan.terms.cwd),
        "model": choice.model,
        # Codex forgets the thread's model if it is given a provider and no model.
        "modelProvider": app.provider if choice.model else None,
        "permissions": plan.confinement.reading,
        "approvalPolicy": approval_policy,
        "approvalsReviewer": "user",
        "config": thread_config(plan, choice, app.tools),
    }


async def load(app: AppServer, plan: Plan, origin: Origin, request: Json, **more: object) -> Loaded:
    if isinstance(origin, New):
        method = "thread/start"
    else:
        method = "thread/fork" if isinstance(origin, Fork) else "thread/resume"
        more |= {"threadId": origin.thread_id, "excludeTurns": True}
    reply = await app.change_once_unloaded(method, **request, **more)
    if not (thread_id := (reply.get("thread") or {}).get("id")):
        raise app.fault("codex_protocol_error", "Codex named no thread; update mcp-agents")
    loaded = Loaded((request, plan.project_files), reply, plan.confinement.temp)
    app.loaded.by_id[thread_id] = loaded
    return loaded


def check(app: AppServer, plan: Plan, request: Json, reply: Json) -> None:
    app.check_home()
    provider = reply.get("modelProvider")
    expected = app.requirements.get("modelProvider") or plan.user.config.model_provider
    if provider != (expected or app.provider):
        app.generation.retire()
        raise provider_mismatch(str(provider), expected or app.provider)
    if (reply.get("activePermissionProfile") or {}).get("id") != request["permissions"]:
        problem = "Codex did not apply the bridge's permission profile, so nothing was sent"
        if app.requirements:
            raise policy.conflict(f"{problem}; see {policy.REQUIREMENTS}")
        raise app.fault("codex_protocol_error", f"{problem}; run `mcp-agents doctor`")
    asks = request["approvalPolicy"] != "never"
    for key in ("approvalPolicy", "approvalsReviewer") if asks else ("approvalPolicy",):
        if reply.get(key) != request[key]:
            raise policy.conflict(
                f"Codex replaced the {key} {request[key]} with {reply.get(key)}, so nothing was "
                f"sent; see {policy.REQUIREMENTS}"
            )


def terminal_command(app: AppServer, plan: Plan, choice: Choice, thread_id: str) -> Command:
    """Codex's own interface on the thread, with the same permissions as a reply would have."""
    config = left_out.for_server(plan.user, app.home) | thread_config(plan, choice, app.tools)
    del config["developer_instructions"]  # The thread has them already, and argv is public.
    config["default_permissions"] = plan.confinement.running
    if choice.model:
        config["model"] = choice.model
    argv = ["codex", "resume", "--cd", str(plan.terms.cwd), *launch.as_arguments(config)]
    if app.version >= FIRST_WITH_DAEMON:  # A daemon would keep the thread, and outlive the lease.
        argv.append("--no-daemon")
    env = launch.environment(plan.user, app.home, app.tools)
    if "NO_COLOR" not in os.environ:
        del env["NO_COLOR"]
    return Command([*argv, "--", thread_id], env)


async def leave_resumable(app: AppServer, plan: Plan, thread_id: str) -> None:
    """A thread remembers its profile's name, and `codex resume` fails on one that it lacks."""
    own = plan.user.config.default_permissions
    built_in = ":read-only" if plan.terms.sandbox == "read-only" else ":workspace"
    await app.request("thread/settings/update", threadId=thread_id, permissions=own or built_in)


async def renew_instructions(
    context: Context, app: AppServer, plan: Plan, origin: Origin, thread_id: str
) -> None:
    """Codex gives a thread its instructions only once, so a later change has to be added."""
    folder, digest = context.state_dir / "instructions", state.digest(plan.instructions)
    if not isinstance(origin, New):
        told = None
        with suppress(OSError):
            told = (folder / state.digest(origin.thread_id)).read_text()
        if told != digest:
            text = f"These instructions replace the earlier ones.\n\n{plan.instructions}"
            content = [{"type": "input_text", "text": text}]
            message = {"type": "message", "role": "developer", "content": content}
            await app.change("thread/inject_items", threadId=thread_id, items=[message])
        elif origin.thread_id == thread_id:
            return
    with suppress(OSError):  # Without this note, the thread is only told once more.
        state.write_atomically(state.private_dir(folder) / state.digest(thread_id), digest.encode())
