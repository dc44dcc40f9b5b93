"""One runtime per project, started at its first call and, in a daemon, reaped when idle."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

import trio

from mcp_agents import children, log
from mcp_agents.errors import ToolError
from mcp_agents.jobs.engine import shutting_down
from mcp_agents.jobs.runtime import Project, Provider, Runtime, open_runtime
from mcp_agents.settings import Settings
from supervisors import Generation, OnDemand, Supervisor, TooManyFailures, open_supervisor


class Projects:
    def __init__(
        self, provider: Provider, settings: Settings, calls: Supervisor, supervisor: Supervisor
    ) -> None:
        self.provider = provider
        self.calls = calls
        self._settings = settings
        self._supervisor = supervisor
        self._runtimes: dict[Project, OnDemand[Runtime]] = {}
        self._held: set[Project] = set()
        daemon = settings.transport == "http"
        self._idle = (daemon and settings.http_runtime_idle_timeout) or math.inf

    @cached_property
    def default(self) -> Project:
        try:
            return Project(Path.cwd())
        except FileNotFoundError:
            message = "the directory that the bridge was started in is gone; restart the client"
            raise ToolError("cwd_not_found", message) from None

    @asynccontextmanager
    async def use(self, project: Project) -> AsyncIterator[Runtime]:
        if project not in self._runtimes:
            start = partial(self._open, project)
            self._runtimes[project] = OnDemand(self._supervisor, "runtime", start, idle=self._idle)
        try:
            async with self._runtimes[project].use() as runtime:
                try:
                    yield runtime
                finally:
                    if self._idle < math.inf and not (project in self._held or self.calls.closing):
                        self._held.add(project)
                        await self._hold(project, runtime)
        except TooManyFailures as error:
            raise ToolError("internal_error", f"{error}; see the bridge's log") from None
        except trio.ClosedResourceError:
            raise shutting_down(self._settings.provider) from None

    async def warm_up(self) -> None:
        with suppress(ToolError):  # The call itself will report it.
            async with self.use(self.default) as runtime:
                runtime.check_depth()
                await runtime.warm_up()

    async def _hold(self, project: Project, runtime: Runtime) -> None:
        """Keep the runtime from idling while it has work or unread results."""
        holding = trio.Event()

        async def hold() -> None:
            try:
                async with self._runtimes[project].use():
                    holding.set()
                    await runtime.jobs.wait_unneeded(until_read=True)
            finally:
                holding.set()
                self._held.discard(project)

        self._supervisor.spawn("hold", hold)
        with trio.CancelScope(shield=True):
            await holding.wait()

    @asynccontextmanager
    async def _open(self, project: Project, generation: Generation) -> AsyncIterator[Runtime]:
        async with open_runtime(self.provider, self._settings, project) as runtime:
            try:
                yield runtime
            finally:
                if not self._supervisor.closing:
                    label = runtime.jobs.dialect.label
                    log(f"reaped idle {label} runtime (project={project.root})")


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
        if provider.program:
            calls.spawn("version probe", _log_version, provider.program)
        yield Projects(provider, settings, calls, runtimes)
