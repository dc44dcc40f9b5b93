"""What `doctor` says of the turns that an agent would run here. No model is asked."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path

import trio

from mcp_agents import flags
from mcp_agents.agents.api import Inspection
from mcp_agents.commands import display
from mcp_agents.commands.clients import CLIENTS, optional_entries
from mcp_agents.commands.findings import SECONDS_FOR_A_CHECK, Finding, failure
from mcp_agents.errors import ToolError
from mcp_agents.jobs.runtime import open_runtime
from mcp_agents.settings import Settings
from mcp_agents.turns.project import Root
from mcp_agents.turns.request import terms_for
from mcp_agents.turns.threads import Policy


def registered_settings(provider: str) -> Settings:
    """Those of the user's own entry. A project's entry may be a stranger's, and is not obeyed."""
    for client in (*CLIENTS.values(), *optional_entries("user")):
        with suppress(flags.UsageError):  # The check of that entry reports it.
            entry = client.config("user").get(client.keys) or {}
            if client.is_ours(entry) and client.settings(entry).provider == provider:
                return client.settings(entry)
    return Settings(provider=provider)


async def _inspect(settings: Settings) -> tuple[str, Inspection]:
    """Under the widest sandbox that a turn gets without the user's further word."""
    here = Path.cwd()
    async with open_runtime(settings, Root(here)) as runtime:
        project, sandbox = runtime.project, "workspace-write"
        try:
            project.check_sandbox(sandbox)
            project.check_workspace(str(here), sandbox)
        except ToolError:
            sandbox = "read-only"
        policy = Policy(
            cwd=str(here), sandbox=sandbox, model=settings.model, effort=settings.effort
        )
        terms = await terms_for(project, policy)
        return sandbox, await (await project.agent()).inspect(terms, policy.choice)


def _findings(name: str, sandbox: str, found: Inspection) -> Iterator[Finding]:
    yield Finding(f"{name} login", "ok", found.account)
    model, effort = found.model or "its default", found.effort or "its default"
    yield Finding(f"{name} model", "ok", f"{model}, with effort {effort}")
    network = "on" if found.network else "off"
    if isinstance(found.network, list) and found.network:
        network = f"only {', '.join(found.network)}"
    yield Finding(f"{name} network", "ok", f"{network} under {sandbox}")
    folders = "nothing"
    if sandbox == "workspace-write":
        folders = ", ".join(["the turn's cwd", *map(display.place, found.writable)])
    yield Finding(f"{name} writes", "ok", f"{folders}, and temporary files")
    for setting, reason in found.left_out.items():
        yield Finding(f"{name} leaves out", "ok", f"{setting}: {reason}")


async def turns(provider: str) -> AsyncIterator[Finding]:
    """The agent's driver names a missing or old CLI, and a sandbox that cannot start."""
    settings = registered_settings(provider)
    for warning in flags.idle_flags(settings):
        yield Finding(f"{provider} flags", "warn", warning)
    try:
        with trio.fail_after(2 * SECONDS_FOR_A_CHECK):
            sandbox, inspection = await _inspect(settings)
    except ToolError as error:
        is_login = error.code.endswith(("_not_signed_in", "_auth_failed"))
        yield failure(f"{provider} {'login' if is_login else 'turn'}", error.message)
    except trio.TooSlowError:
        yield failure(f"{provider} turn", "the agent did not answer; try it by itself")
    else:
        for finding in _findings(provider, sandbox, inspection):
            yield finding
