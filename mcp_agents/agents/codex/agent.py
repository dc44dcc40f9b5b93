"""Codex as an agent of the bridge: threads that take turns, and the tools for threads at rest."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio

from mcp_agents import presence
from mcp_agents.agents.api import (
    Agent,
    Choice,
    Command,
    Context,
    Fork,
    Host,
    Inspection,
    New,
    Origin,
    Resume,
    ThreadPage,
    ThreadQuery,
    TurnPage,
)
from mcp_agents.agents.codex import (
    history,
    launch,
    left_out,
    loading,
    login,
    models,
    policy,
    rules,
    user,
)
from mcp_agents.agents.codex.app_server import AppServer, ServerFault
from mcp_agents.agents.codex.config import unavailable
from mcp_agents.agents.codex.home import scratch_root
from mcp_agents.agents.codex.loading import Plan
from mcp_agents.agents.codex.servers import Servers
from mcp_agents.agents.codex.sidecars import Sidecars
from mcp_agents.agents.codex.thread import CodexThread
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from supervisors import open_supervisor


@asynccontextmanager
async def open_agent(context: Context) -> AsyncIterator[CodexAgent]:
    await trio.to_thread.run_sync(presence.sweep, scratch_root())
    threads: list[CodexThread] = []
    sidecars = Sidecars(context, lambda: [thread.describe() for thread in threads])
    async with sidecars.open(), open_supervisor("codex servers") as supervisor:
        yield CodexAgent(context, Servers(context, supervisor, sidecars), sidecars, threads)


class CodexAgent(Agent):
    def __init__(
        self, context: Context, servers: Servers, sidecars: Sidecars, threads: list[CodexThread]
    ) -> None:
        self._context, self._settings = context, context.settings
        self._servers, self._sidecars, self._threads = servers, sidecars, threads
        self._rejections = login.Rejections()

    # Turns.

    @asynccontextmanager
    async def open_thread(
        self, terms: Terms, choice: Choice, origin: Origin, host: Host
    ) -> AsyncIterator[CodexThread]:
        async with AsyncExitStack() as stack:
            try:
                opened = self._open_thread(terms, choice, origin, host)
                thread = await stack.enter_async_context(opened)
            except ServerFault:  # No prompt has been sent, so a new server may try.
                try:
                    opened = self._open_thread(terms, choice, origin, host)
                    thread = await stack.enter_async_context(opened)
                except ServerFault as fault:
                    if fault.code != "codex_outcome_unknown":
                        raise
                    problem = "Codex died or stopped answering twice before the prompt was sent"
                    raise unavailable(f"{problem}; run `mcp-agents doctor`") from None
            yield thread

    @asynccontextmanager
    async def _open_thread(
        self, terms: Terms, choice: Choice, origin: Origin, host: Host
    ) -> AsyncIterator[CodexThread]:
        # The plan outlives the server's use, and the share outlives the thread's closing.
        async with AsyncExitStack() as after_server:
            plan = await after_server.enter_async_context(self._open_plan(terms, origin))
            # A server caches its login, and no file shows that one in the keyring has changed.
            has_keyring = self._settings.codex_shared_home and plan.user.config.uses_keyring
            private = choice.subagents or has_keyring
            if private and isinstance(origin, Resume):
                self._servers.let_go(origin.thread_id)
            connected = self._connect(plan, private=private)
            async with connected as app, AsyncExitStack() as after_close:
                thread = CodexThread(
                    self._context, app, plan, host, self._sidecars, self._rejections
                )
                self._threads.append(thread)
                after_server.push_async_callback(self._forget, thread)
                app.only_listener = thread if choice.subagents else None
                try:
                    if isinstance(origin, Resume):
                        await thread.open(choice, origin)
                    else:
                        kept = await thread.open(await self._choose(app, plan, choice), origin)
                        await host.bind(thread.id, kept)
                    # Codex's own clean-up misses daemons and half-started sandboxes.
                    share = app.tree.open_share("CODEX_THREAD_ID", thread.id)
                    await after_close.enter_async_context(share)
                    yield thread
                finally:
                    await thread.close()

    async def _forget(self, thread: CodexThread) -> None:
        """Runs after the server has been given back, because a retired server ends only then."""
        generation = thread.app.generation
        with trio.CancelScope(shield=True):
            if thread.needs_server_ended or generation.closing:
                await generation.closed.wait()
        thread.placeholders.close()
        thread.app.listeners.pop(thread.id, None)
        self._threads.remove(thread)
        self._sidecars.changed()

    @asynccontextmanager
    async def _open_plan(self, terms: Terms, origin: Origin) -> AsyncIterator[Plan]:
        """A read-only turn has its temporary folder for as long as the block lasts."""
        home = launch.home_of(self._context, user.read())
        known = self._servers.temp_of(origin.thread_id) if isinstance(origin, Resume) else None
        async with loading.open_plan(self._context, terms, home, known) as plan:
            yield plan

    @asynccontextmanager
    async def _connect(self, plan: Plan, *, private: bool = False) -> AsyncIterator[AppServer]:
        """A server on which a thread may be loaded under this plan."""
        self._rejections.check(plan.user)
        login.check_provider_key(plan.user)
        await rules.check(plan.user)
        confined = plan.confinement
        async with self._servers.use_for_thread(confined.profiles, private=private) as app:
            app.check_home()
            if not app.signed_in:
                app.generation.retire()  # A new server checks the login again, in the keyring too.
                raise login.signed_out(plan.user, has_own_home=app.home != plan.user.home)
            profiles = {confined.reading, confined.running}
            policy.check_sandbox(plan.terms.sandbox, profiles, app.requirements)
            yield app

    async def _choose(self, app: AppServer, plan: Plan, choice: Choice) -> Choice:
        return models.choose(choice, plan.user.config, self._settings, await app.models())

    @asynccontextmanager
    async def _load_idle(
        self, plan: Plan, choice: Choice, origin: Origin, **more: object
    ) -> AsyncIterator[tuple[AppServer, Json, Json]]:
        """Gives the server, the request and the reply for a thread that will run no turn."""
        async with self._connect(plan) as app:
            flag = self._settings.approval_policy
            approvals = policy.approvals(flag, plan.user, app.requirements, can_ask=True)
            if isinstance(origin, New):
                choice = await self._choose(app, plan, choice)
            request = loading.load_request(app, plan, choice, approvals.policy)
            if isinstance(origin, Resume):  # Loading the thread would set its goal going.
                request["config"]["features.goals"] = False
            reply = (await loading.load(app, plan, origin, request, **more)).reply
            try:
                yield app, request, reply
            finally:
                app.loaded.let_go(reply["thread"]["id"])

    async def inspect(self, terms: Terms, choice: Choice) -> Inspection:
        async with (
            self._open_plan(terms, New()) as plan,
            self._load_idle(plan, choice, New(), ephemeral=True) as (app, request, reply),
        ):
            loading.check(app, plan, request, reply)
            usual = models.usual_effort(reply["model"], await app.models())
        return Inspection(
            model=reply["model"],
            effort=reply.get("reasoningEffort") or usual,
            account=login.kind(plan.user),
            network=plan.confinement.network,
            writable=[str(folder) for folder in plan.confinement.writable],
            left_out=left_out.reasons(plan.user, self._settings.mcp_servers),
        )

    @asynccontextmanager
    async def open_terminal(
        self, terms: Terms, choice: Choice, thread_id: str
    ) -> AsyncIterator[Command]:
        async with self._open_plan(terms, New()) as plan, self._servers.use() as app:
            await app.unload(thread_id)
            # Unlike the terminal, a load waits for another bridge on which the thread is resting.
            async with self._load_idle(plan, choice, Resume(thread_id)) as (loader, _, _):
                pass
            await loader.unload(thread_id)
            yield loading.terminal_command(app, plan, choice, thread_id)
            if self._settings.codex_shared_home:
                with suppress(ToolError):
                    async with self._load_idle(plan, choice, Resume(thread_id)) as (loader, _, _):
                        await loading.leave_resumable(loader, plan, thread_id)

    # Threads at rest.

    async def list_threads(self, query: ThreadQuery, is_ours: Callable[[str], bool]) -> ThreadPage:
        kinds = ["vscode", "appServer"]
        if self._settings.codex_shared_home:
            kinds += ["cli", "exec"]
        filters = {"cwd": query.cwd, "archived": query.archived, "sourceKinds": kinds}
        async with self._servers.use() as app:
            page = await app.list_threads(cursor=query.cursor, limit=query.limit, **filters)
        return ThreadPage(list(map(history.shown, page["data"])), page.get("nextCursor"))

    async def describe_thread(self, thread_id: str) -> Json:
        async with self._servers.use() as app:
            return history.shown((await app.read("thread/read", threadId=thread_id))["thread"])

    async def read_turns(self, thread_id: str, start: int, limit: int) -> TurnPage:
        async with self._servers.use() as app:
            if not self._settings.codex_shared_home:
                await self._restore_history(app, thread_id)
            return await history.read_turns(app, thread_id, start, limit)

    async def _restore_history(self, app: AppServer, thread_id: str) -> None:
        """Codex reads no turns of a thread from another home until it has loaded the thread."""
        thread = (await app.read("thread/read", threadId=thread_id))["thread"]
        is_complete = await history.has_turns(app, thread_id)
        if parent := thread.get("forkedFromId"):
            # A fork shows its parent's turns even while its own are missing.
            is_complete &= self._context.threads.knows(thread_id)
            with suppress(ToolError):
                await self._restore_history(app, parent)
        if is_complete:
            return
        cwd = Path(thread["cwd"])
        terms = Terms(sandbox="read-only", cwd=cwd, top=cwd, project=self._context.root)
        try:
            async with (
                self._context.threads.lease(thread_id),
                self._open_plan(terms, New()) as plan,
                self._load_idle(plan, Choice(), Resume(thread_id)),
            ):
                pass
        except ToolError:
            if thread.get("preview"):  # It has turns, so its history must not pass for empty.
                raise

    async def fork_thread(
        self, terms: Terms, choice: Choice, thread_id: str, last_turn_id: str | None
    ) -> Json:
        async with (
            self._open_plan(terms, New()) as plan,
            self._load_idle(plan, choice, Fork(thread_id), lastTurnId=last_turn_id) as loaded,
        ):
            app, _, reply = loaded
            if self._settings.codex_shared_home:
                await loading.leave_resumable(app, plan, reply["thread"]["id"])
        return history.shown(reply["thread"])

    async def _change_at_rest(self, method: str, thread_id: str, fields: Json) -> Json:
        """Unload the thread first: a loaded one would start on a goal, with nobody watching."""
        async with self._servers.use() as app:
            await app.unload(thread_id)
            reply: Json = await app.change_once_unloaded(method, threadId=thread_id, **fields)
        return reply

    async def set_archived(self, thread_id: str, archived: bool) -> Json:
        """The caller holds the lease."""
        method = "thread/archive" if archived else "thread/unarchive"
        return history.shown(
            (await self._change_at_rest(method, thread_id, {})).get("thread") or {}
        )

    # Goals. Where `fields` is None, the goal is cleared.

    async def get_goal(self, thread_id: str) -> Json | None:
        async with self._servers.use() as app:
            goal: Json | None = (await app.read("thread/goal/get", threadId=thread_id))["goal"]
        return goal

    async def change_running_goal(
        self, thread_id: str, fields: Json | None
    ) -> tuple[bool, Json | None]:
        """Returns False if no turn of this agent took the change."""
        for thread in self._threads:
            if thread.id == thread_id:
                return await thread.goal.change(*_goal_change(fields))
        return False, None

    async def change_goal_at_rest(self, thread_id: str, fields: Json | None) -> Json | None:
        """The caller holds the lease."""
        method, params = _goal_change(fields)
        return (await self._change_at_rest(method, thread_id, params)).get("goal")


def _goal_change(fields: Json | None) -> tuple[str, Json]:
    method = "thread/goal/clear" if fields is None else "thread/goal/set"
    return method, {**(fields or {}), "origin": "user"}
