"""The threads of codex-legacy, each of which lives only as long as its own server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from mcp_agents import children, presence
from mcp_agents.agents.api import Agent, Choice, Context, Host, Inspection, Origin, Resume
from mcp_agents.agents.codex import launch, left_out, loading, login, policy, rules
from mcp_agents.agents.codex.home import scratch_root
from mcp_agents.agents.codex_legacy.server import Server
from mcp_agents.agents.codex_legacy.thread import LegacyThread
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from supervisors import Supervisor, open_supervisor

REMOVED_IN = (0, 154, 0)
MAX_IDLE_THREADS = 16  # Each of them keeps a process.


@asynccontextmanager
async def open_agent(context: Context) -> AsyncIterator[LegacyAgent]:
    for parent in (context.state_dir / "homes", scratch_root()):
        await trio.to_thread.run_sync(presence.sweep, parent)
    async with open_supervisor("codex servers") as supervisor:
        yield LegacyAgent(context, supervisor)


class LegacyAgent(Agent):
    def __init__(self, context: Context, supervisor: Supervisor) -> None:
        self._context, self._supervisor = context, supervisor
        self._idle: dict[str, Server] = {}  # The least recently used one comes first.
        self._rejections = login.Rejections()

    @asynccontextmanager
    async def open_thread(
        self, terms: Terms, choice: Choice, origin: Origin, host: Host
    ) -> AsyncIterator[LegacyThread]:
        try:
            async with self._open_thread(terms, choice, origin, host) as thread:
                yield thread
        except ToolError as error:
            if error.code == "codex_auth_invalidated":
                # Callers of this provider look for the reason where an answer would be.
                error.fields["content"] = error.message
            raise

    @asynccontextmanager
    async def _open_thread(
        self, terms: Terms, choice: Choice, origin: Origin, host: Host
    ) -> AsyncIterator[LegacyThread]:
        """A turn that does not complete takes its server, and so its commands, with it."""
        if isinstance(origin, Resume):
            server = await self._take(origin.thread_id, terms)
        else:
            await _check_version()
            server = Server(self._context, terms.sandbox)
        thread = None
        try:
            if not isinstance(origin, Resume):
                plan = await self._plan(terms, server)
                await self._check(plan)
                await server.start(self._supervisor, plan)
            thread = LegacyThread(self._context.settings, server, choice, host)
            yield thread
        except ToolError as error:
            if error.code == "codex_auth_invalidated":
                self._rejections.note(server.login)
            raise
        finally:
            if thread and thread.is_usable:
                await server.end_commands()
                self._keep(server)
            else:
                await server.stop()
            if thread:
                thread.placeholders.close()

    async def inspect(self, terms: Terms, choice: Choice) -> Inspection:
        await _check_version()
        plan = await self._plan(terms)
        await self._check(plan)
        config = plan.user.config
        return Inspection(
            model=choice.model or config.model,
            effort=choice.effort or config.model_reasoning_effort,
            account=login.kind(plan.user),
            network=plan.confinement.network,
            writable=[str(folder) for folder in plan.confinement.writable],
            left_out=left_out.reasons(plan.user, ()),
        )

    async def _plan(self, terms: Terms, server: Server | None = None) -> loading.Plan:
        home, temp = (server.home, server.temp) if server else (Path(), None)
        settings = self._context.settings
        return await trio.to_thread.run_sync(loading.make_plan, terms, settings, home, temp)

    async def _check(self, plan: loading.Plan) -> None:
        """Raises the `ToolError` that refuses a turn before its prompt is sent."""
        self._rejections.check(plan.user)
        login.check_provider_key(plan.user)
        login.check_stored_login(plan.user)
        profiles = {plan.confinement.running}
        policy.check_sandbox(plan.terms.sandbox, profiles, policy.requirements_on_file())
        await rules.check(plan.user)

    def _keep(self, server: Server) -> None:
        self._idle[server.thread_id] = server
        if len(self._idle) > MAX_IDLE_THREADS:
            self._idle.pop(next(iter(self._idle))).cancel()

    async def _take(self, thread_id: str, terms: Terms) -> Server:
        server = self._idle.get(thread_id)
        if server and not server.peer.closed:
            plan = await self._plan(terms, server)
            await self._check(plan)
            # This protocol cannot load a thread again, so it would go on under the old settings.
            if not server.can_serve(plan):
                raise ToolError(
                    "codex_settings_changed",
                    "your settings, login, restrictions or Codex itself have changed, and "
                    "codex-legacy cannot apply that to a thread; start a new one, or use "
                    "--provider codex",
                )
            if self._idle.pop(thread_id, None):  # A newer thread may have displaced it meanwhile.
                return server
        raise ToolError(
            "codex_thread_not_found",
            f"this bridge keeps only its last {MAX_IDLE_THREADS} threads, and none whose turn "
            "failed or was stopped; start one with codex, or use --provider codex",
        )


async def _check_version() -> None:
    """A newer Codex would take the word `mcp-server` for a prompt, and may come at any time."""
    try:
        version = await children.probe_version("codex")
    except LookupError as reason:
        if str(reason) in ("missing", "unreadable"):
            raise _incompatible(f"`codex --version` does not work ({reason})") from None
        return  # The start of the server names any other cause.
    if not launch.OLDEST <= version < REMOVED_IN:
        raise _incompatible(f"this is Codex {children.dotted(version)}")


def _incompatible(problem: str) -> ToolError:
    return ToolError(
        "codex_app_server_incompatible",
        f"{problem}, and codex-legacy needs 0.149.1 to 0.153: Codex dropped `codex mcp-server` in "
        "0.154.0. Start the bridge with --provider codex",
    )
