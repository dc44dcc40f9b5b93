"""The Codex runtime: its App Server generations, and loading a thread under its stored policy."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import trio

from mcp_agents import log
from mcp_agents.errors import ToolError
from mcp_agents.jobs.engine import shutting_down
from mcp_agents.jobs.job import Dialect, Job
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers.codex.app_server import AppServer
from mcp_agents.providers.codex.home import Logins, UserHome, unavailable
from mcp_agents.providers.codex.launch import PROFILES, open_app_server
from mcp_agents.providers.codex.session import Session
from mcp_agents.providers.codex.sidecars import Sidecars
from mcp_agents.providers.threads import Policy, Threads
from mcp_agents.tools import Json
from supervisors import Generation, OnDemand, TooManyFailures, open_companions, open_supervisor

UNLOADS_PROMPTLY = (0, 177)  # Older ones keep a finished thread locked for half an hour.
DAY = 24 * 3600


class Codex(Runtime):
    def dialect(self) -> Dialect:
        settings = self.settings
        pacing, grace = settings.status_interval or 30, settings.cancel_grace
        return Dialect("codex", "Codex", settings.timeout or 7200, pacing, grace)

    async def start_services(self) -> None:
        self.threads = Threads(self)
        self.sessions: list[Session] = []
        self.sidecars = Sidecars(self, self.sessions)
        self._unloads = True
        self.logins = Logins()
        await self.supervisor.start_service("sidecars", self.sidecars.open())
        servers = await self.supervisor.start_service("codex", open_supervisor("servers"))
        self._server = OnDemand(servers, "app-server", self._open_generation)

    async def warm_up(self) -> None:
        async with self.connect() as app:
            await app.models()

    @asynccontextmanager
    async def _open_generation(self, generation: Generation) -> AsyncIterator[AppServer]:
        async with open_app_server(self, generation) as app, open_companions() as nursery:
            self._unloads = app.version >= UNLOADS_PROMPTLY
            self.sidecars.child = {"childPid": app.tree.pid, "generation": generation.number}
            self.sidecars.changed()
            settings = self.settings
            if settings.codex_session_retention_days and not settings.codex_shared_home:
                nursery.start_soon(self._expire_daily, app)
            yield app

    @asynccontextmanager
    async def connect(
        self, *, private: bool = False, loads: bool = False
    ) -> AsyncIterator[AppServer]:
        """A server. One that `loads` a thread is private where only its exit frees the thread."""
        async with AsyncExitStack() as stack:
            try:
                private = private or (loads and not self._unloads)
                app = await stack.enter_async_context(self._server.use(private=private))
                if loads and not (self._unloads or private):  # We have only now learnt its version.
                    app = await stack.enter_async_context(self._server.use(private=True))
            except TooManyFailures as error:
                raise unavailable(f"Codex keeps dying ({error}); see the bridge's log") from None
            except trio.ClosedResourceError:
                raise shutting_down("codex") from None
            yield app

    @asynccontextmanager
    async def open_session(self, job: Job, *, private: bool = False) -> AsyncIterator[Session]:
        """When the block has ended, nothing of its turns is running any more."""
        session, released = None, False
        try:
            async with self.connect(private=private, loads=True) as app:
                self._check_login(app)
                session = Session(self, app, job, self.sidecars.changed)
                app.sole_user = session if private else None
                self.sessions.append(session)
                ended_well = False
                try:
                    yield session
                    ended_well = True
                except ToolError as error:
                    if session.turn:  # The caller need not wait for a server that ignores us.
                        session.job.stop(error)
                    raise
                finally:
                    with trio.move_on_after(app.cancel_grace, shield=True), suppress(ToolError):
                        await session.release(stopped=not ended_well)
                        released = not (private or app.peer.closed)
                    # A review's commands belong to a thread whose id we are not told.
                    stopped_review = not (ended_well or session.follows_goal)
                    if not released or session.had_goal or stopped_review:
                        app.generation.retire()  # Its exit stops whatever we could not.
        finally:
            if session:
                generation = session.app.generation
                if not released or generation.closing:
                    with trio.CancelScope(shield=True):
                        await generation.closed.wait()
                session.app.listeners.pop(session.thread_id, None)
                self.sessions.remove(session)
                self.sidecars.changed()

    async def load(
        self, app: AppServer, method: str, policy: Policy, *, config: Json, **params: object
    ) -> Json:
        """Start, resume or fork a thread. It is always read-only, and a turn names its own profile.

        A writable start would make Codex trust the repository, and a `sandbox` parameter would
        drop the denial of our state.
        """
        wanted = app.user.mcp_servers(self.settings.mcp_servers)
        if self.settings.codex_shared_home:  # Codex reads that config afresh for each thread.
            others = UserHome.read().config.get("mcp_servers", {}).keys() - wanted.keys()
            wanted = {name: {"enabled": False} for name in others}
        thread_config = {
            "model_reasoning_effort": policy.effort,
            "agents.enabled": policy.subagents,
            "features.multi_agent": policy.subagents,
            "mcp_servers": wanted or None,
            # Codex would start the turn without those that take over a second.
            "mcp_optional_startup_grace_ms": 30_000 if self.settings.mcp_servers else None,
        }
        # Codex carries denials over into a turn's profile, and cannot apply them to full access.
        unconfined = policy.sandbox == "danger-full-access"
        read_only = ":read-only" if unconfined else PROFILES["read-only"]
        reply: Json = await app.change_once_unloaded(
            method,
            cwd=policy.cwd,
            model=policy.model,
            permissions=read_only,
            approvalPolicy=self.settings.approval_policy,
            approvalsReviewer="user",
            config={k: v for k, v in thread_config.items() if v is not None} | config,
            **params,
            **({} if method == "thread/start" else {"excludeTurns": True}),
        )
        thread_id = (reply.get("thread") or {}).get("id")
        profile = (reply.get("activePermissionProfile") or {}).get("id")
        if not thread_id or profile != read_only:
            app.generation.retire()
            message = "Codex did not load the thread read-only, so nothing was sent; call again"
            raise ToolError("codex_protocol_error", message)
        app.loaded.add(thread_id)
        return reply

    async def policy_of(self, thread_id: str) -> Policy:
        """Also the boundary check. A thread that we did not start is read-only."""
        if not (policy := self.threads.load(thread_id)):
            async with self.connect() as app:
                thread = (await app.read("thread/read", threadId=thread_id))["thread"]
            policy = Policy(cwd=thread["cwd"])
        self.check_inside(policy.cwd)
        return policy

    def check_model(self, model: str | None) -> None:
        allowed = self.settings.allowed_models
        if allowed and model not in allowed:
            message = f"this thread's model is not among {', '.join(allowed)}; use forkFrom"
            raise ToolError("model_not_allowed", message)

    def _check_login(self, app: AppServer) -> None:
        self.logins.check()
        if not app.signed_in:
            app.generation.retire()  # The next one looks again.
            fix = "run `codex login`, or give the bridge OPENAI_API_KEY"
            if app.user.uses_keyring and not self.settings.codex_shared_home:
                fix = "a login in the keyring needs --codex-shared-home"
            raise ToolError("codex_not_signed_in", f"Codex is not signed in; {fix}")

    async def _expire_daily(self, app: AppServer) -> None:
        await trio.sleep(self.settings.retention_startup)
        while True:
            try:
                if not self.sidecars.others_alive():
                    await self._expire(app)
            except (ToolError, OSError) as error:
                log(f"retention pass skipped ({error})")
            await trio.sleep(DAY)

    async def _expire(self, app: AppServer) -> None:
        """Not `vscode` threads, which is what ours are: deleting one takes its descendants too."""
        cutoff = time.time() - self.settings.codex_session_retention_days * DAY
        expired = []
        for archived in (False, True):
            query: Json = {"sourceKinds": ["appServer", "subAgentReview"], "archived": archived}
            while query.get("cursor", True):
                page = await app.list_threads(limit=100, **query)
                query["cursor"] = page["nextCursor"]
                expired += [each for each in page["data"] if each["updatedAt"] < cutoff]
        for thread in (each for each in expired if each["status"]["type"] in ("idle", "notLoaded")):
            with suppress(ToolError):
                async with self.threads.lease(thread["id"]):
                    await app.change("thread/goal/clear", threadId=thread["id"])
                    await app.change("thread/delete", threadId=thread["id"])
                    self.threads.forget(thread["id"])
