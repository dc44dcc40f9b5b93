"""The App Servers of one project: a shared one, and private ones for turns that need them.

The shared one is retired when anything that it may have cached has changed. Turns that are running
on it go on there, and the next turn gets a new one.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import trio

from mcp_agents import log, logfile
from mcp_agents.agents.api import Context
from mcp_agents.agents.codex import history, user
from mcp_agents.agents.codex.app_server import AppServer
from mcp_agents.agents.codex.config import unavailable
from mcp_agents.agents.codex.home import server_fingerprint
from mcp_agents.agents.codex.launch import open_app_server
from mcp_agents.agents.codex.sidecars import Sidecars
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from supervisors import Generation, OnDemand, Supervisor, TooManyFailures, open_companions

# An older Codex keeps a finished thread locked for half an hour, and knows only the permission
# profiles that it was started with.
FIRST_TO_BE_SHARED = (0, 177)


class Servers:
    def __init__(self, context: Context, supervisor: Supervisor, sidecars: Sidecars) -> None:
        self._context, self._supervisor, self._sidecars = context, supervisor, sidecars
        self._shared = OnDemand(supervisor, "app-server", self._open_shared)
        self._current: AppServer | None = None  # This is the newest shared server.
        self._fingerprint: object = None  # The user's files were like this when it started.
        self._can_share = True

    def temp_of(self, thread_id: str) -> Path | None:
        """The temporary folder that a resting thread was loaded with."""
        loaded = self._current and self._current.loaded.by_id.get(thread_id)
        return loaded.temp if loaded else None

    def let_go(self, thread_id: str) -> None:
        """Free a thread that may be resting on the shared server, for a private one to load."""
        if self._current:
            self._current.loaded.let_go(thread_id)

    @asynccontextmanager
    async def use(self) -> AsyncIterator[AppServer]:
        """The shared server. Unless Codex is new enough, no turn may run on it."""
        if self._current and self._is_outdated(self._current):
            self._current.generation.retire()
        async with self._borrow(self._shared, private=False) as app:
            yield app

    def _is_outdated(self, app: AppServer) -> bool:
        return self._fingerprint != server_fingerprint(app.user) or not app.is_intact()

    @asynccontextmanager
    async def use_for_thread(self, profiles: Json, *, private: bool) -> AsyncIterator[AppServer]:
        """A private server ends with the block. Nothing else makes an old Codex free a thread."""
        if self._can_share and not private:
            async with self.use() as app:
                if self._can_share:  # Its version may be known only now.
                    yield app
                    return
        own = OnDemand(self._supervisor, "private app-server", partial(self._open, profiles))
        async with self._borrow(own, private=True) as app:
            yield app

    @asynccontextmanager
    async def _borrow(self, source: OnDemand[AppServer], private: bool) -> AsyncIterator[AppServer]:
        async with AsyncExitStack() as stack:
            try:
                app = await stack.enter_async_context(source.use(private=private))
            except TooManyFailures as error:
                raise unavailable(f"Codex keeps dying ({error}); {logfile.advice()}") from None
            except trio.ClosedResourceError:
                message = "the bridge is shutting down; call again once it has restarted"
                raise ToolError("codex_server_shutting_down", message) from None
            yield app

    @asynccontextmanager
    async def _open(self, profiles: Json, generation: Generation) -> AsyncIterator[AppServer]:
        async with open_app_server(self._context, generation, user.read(), profiles) as app:
            self._can_share = app.version >= FIRST_TO_BE_SHARED
            self._sidecars.note_server(app.tree.pid, generation.number)
            yield app

    @asynccontextmanager
    async def _open_shared(self, generation: Generation) -> AsyncIterator[AppServer]:
        fingerprint = server_fingerprint(user.read())  # A change during the start must count.
        async with self._open({}, generation) as app, open_companions() as nursery:
            self._current, self._fingerprint = app, fingerprint
            settings = self._context.settings
            if settings.codex_session_retention_days and not settings.codex_shared_home:
                nursery.start_soon(self._expire_daily, app)
            yield app

    async def _expire_daily(self, app: AppServer) -> None:
        settings = self._context.settings
        await trio.sleep(settings.retention_startup)
        while True:
            try:
                if not self._sidecars.others_alive():
                    days = settings.codex_session_retention_days
                    await history.expire(app, self._context.threads, days)
            except (ToolError, OSError) as error:
                log(f"retention pass skipped ({error})")
            await trio.sleep(history.DAY_SECONDS)
