"""One runtime per project, started at its first call and, in a daemon, reaped when idle."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property, partial
from pathlib import Path

import trio

from mcp_agents import children, log, logfile
from mcp_agents.errors import ToolError, shutting_down
from mcp_agents.jobs.runtime import Runtime, open_runtime
from mcp_agents.mcp.providers import Provider
from mcp_agents.settings import Settings
from mcp_agents.turns.project import Root
from supervisors import Generation, OnDemand, Supervisor, TooManyFailures, open_supervisor


class Projects:
    def __init__(
        self, provider: Provider, settings: Settings, calls: Supervisor, supervisor: Supervisor
    ) -> None:
        self.provider = provider
        self.calls = calls
        self._settings = settings
        self._supervisor = supervisor
        self._runtimes: dict[tuple[Root, int], OnDemand[Runtime]] = {}
        self._held: set[tuple[Root, int]] = set()
        daemon = settings.transport == "http"
        self._idle = (daemon and settings.http_runtime_idle_timeout) or math.inf

    @cached_property
    def default(self) -> Root:
        try:
            return Root(Path.cwd())
        except FileNotFoundError:
            message = "the directory that the bridge was started in is gone; restart the client"
            raise ToolError("cwd_not_found", message) from None

    @asynccontextmanager
    async def use(self, project: Root, depth: int = 0) -> AsyncIterator[Runtime]:
        """Callers of each depth have a runtime of their own, whose agents are told that depth."""
        children.callers_depth.set(depth)
        key = project, depth
        if key not in self._runtimes:
            start = partial(self._open, project)
            self._runtimes[key] = OnDemand(self._supervisor, "runtime", start, idle=self._idle)
        try:
            async with self._runtimes[key].use() as runtime:
                try:
                    yield runtime
                finally:
                    if self._idle < math.inf and not (key in self._held or self.calls.closing):
                        self._held.add(key)
                        await self._hold(key, runtime)
        except TooManyFailures as error:
            raise ToolError("internal_error", f"{error}; {logfile.advice()}") from None
        except trio.ClosedResourceError:
            raise shutting_down() from None

    async def _hold(self, key: tuple[Root, int], runtime: Runtime) -> None:
        """Keep the runtime from idling while it has work, or results that are not stored."""
        holding = trio.Event()

        async def hold() -> None:
            try:
                async with self._runtimes[key].use():
                    holding.set()
                    await runtime.engine.wait_unneeded()
            finally:
                holding.set()
                self._held.discard(key)

        self._supervisor.spawn("hold", hold)
        with trio.CancelScope(shield=True):
            await holding.wait()

    @asynccontextmanager
    async def _open(self, project: Root, generation: Generation) -> AsyncIterator[Runtime]:
        async with open_runtime(self._settings, project) as runtime:
            try:
                yield runtime
            finally:
                if not self._supervisor.closing:
                    label = runtime.driver.label
                    log(f"reaped idle {label} runtime (project={project.path})")


async def _log_version(program: str) -> None:
    try:
        version = children.dotted(await children.probe_version(program))
    except LookupError as reason:
        version = f"unknown, reason={reason}"
    log(f"provider CLI version ({program}={version})")


@asynccontextmanager
async def open_projects(provider: Provider, settings: Settings) -> AsyncIterator[Projects]:
    """Leaving the block ends every call, job and child process."""
    # No drain: a call that is waiting for an agent's answer ends only when that agent does.
    async with open_supervisor("server", drain=0) as calls:
        runtimes = await calls.start_service("runtimes", open_supervisor("projects"))
        if settings.provider != "codex":  # Its App Server states its version by itself.
            calls.spawn("version probe", _log_version, provider.driver.program)
        yield Projects(provider, settings, calls, runtimes)
