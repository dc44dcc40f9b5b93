"""One provider serving one project: its jobs, its place on disk, and what it allows."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mcp_agents import children, jsonl, state
from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, overview
from mcp_agents.jobs.engine import Engine
from mcp_agents.jobs.job import Dialect
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import Store, expire_hourly
from mcp_agents.settings import SANDBOXES, Settings
from mcp_agents.tools import Call, Reply, Tool
from supervisors import Supervisor, open_supervisor

DRAIN = 0.3  # Claude Code kills its servers half a second after it first signals them.
REMOTE_TOOLS = "status commentary result cancel wait steer interactions interaction-resolve"


@dataclass(frozen=True)
class Project:
    root: Path  # a real path
    is_boundary: bool = False


class Runtime:
    """Each provider has a subclass, which is what its tools receive."""

    def __init__(
        self,
        settings: Settings,
        project: Project,
        supervisor: Supervisor,
        presence: control.Presence,
    ) -> None:
        self.settings = settings
        self.project = project
        self.supervisor = supervisor
        self.presence = presence
        self.state_dir = state.project_dir(settings, project.root)
        self.worktrees = state.data_root() / "worktrees" / state.digest(project.root)[:16]
        self.secret_paths = state.secret_paths(settings)
        self.jobs = Engine(supervisor, self.dialect(), Store(self.state_dir), presence.address)
        self.name = self.jobs.dialect.name
        self.owners_starting = 0  # detached jobs that may not be in the store yet

    def dialect(self) -> Dialect:
        raise NotImplementedError

    async def start_services(self) -> None:
        """Start whatever must outlive the jobs. It must not take long."""

    async def warm_up(self) -> None:
        """Work is about to be asked for."""

    def contains(self, path: str | Path) -> bool:
        if not self.project.is_boundary:
            return True
        real = Path(os.path.realpath(path))
        return any(map(real.is_relative_to, (self.project.root, self.worktrees.resolve())))

    def sees(self, job: Record) -> bool:
        return self.contains(job.cwd or self.project.root)

    def check_inside(self, path: str | Path) -> None:
        if not self.contains(path):
            raise ToolError(
                f"{self.name}_workspace_outside_project",
                f"that path or thread is outside this connection's project, {self.project.root}; "
                "stay inside it, or connect with another X-Mcp-Agents-Project-Root",
            )

    def real_path(self, path: str) -> str:
        """A caller's path without links, provided that it is inside the boundary."""
        real = os.path.realpath(path.replace("\0", "\ufffd"))
        self.check_inside(real)
        return real

    def check_sandbox(self, sandbox: str, what: str = "this work") -> None:
        ceiling = self.settings.max_sandbox or "danger-full-access"
        if SANDBOXES.index(sandbox) > SANDBOXES.index(ceiling):
            raise ToolError(
                "sandbox_not_allowed",
                f"{what} needs {sandbox}, but the bridge runs with --max-sandbox {ceiling}",
            )

    def check_depth(self) -> None:
        if (depth := children.depth()) >= self.settings.max_depth:
            raise ToolError(
                "delegation_depth_exceeded",
                f"this bridge already runs under {depth} delegated agents; do the work yourself, "
                "or have the user raise --max-depth",
            )

    def check_workspace(self, cwd: str, sandbox: str) -> str:
        """The real path of `cwd`, if work with that sandbox may run there."""
        self.check_sandbox(sandbox)
        real = Path(self.real_path(cwd))
        if not os.path.isdir(real):
            raise ToolError("cwd_not_found", f"cwd {cwd[:500]} is not an existing directory")
        if jsonl.scrub(str(real)) != str(real):
            raise ToolError("cwd_not_found", f"cwd leads to {real}, which is not UTF-8; rename it")
        for secret in self.secret_paths:
            if real.is_relative_to(secret) or (sandbox != "read-only" and real in secret.parents):
                raise ToolError(
                    f"{self.name}_workspace_state_overlap",
                    f"{sandbox} work cannot run in {real}, which overlaps the bridge's state in "
                    f"{secret}; use a project folder",
                )
        return str(real)

    def state_error(self, error: OSError) -> ToolError:
        return _state_error(self.settings, error)


def _state_error(settings: Settings, error: OSError) -> ToolError:
    return ToolError(
        f"{settings.provider.partition('-')[0]}_state_unavailable",
        f"the bridge cannot write its state ({error}); free some disk space, make the directory "
        "writable, or set XDG_STATE_HOME",
    )


@dataclass(frozen=True)
class Provider:
    runtime: type[Runtime]
    instructions: str
    tools: Sequence[Tool]
    program: str | None = None  # a CLI whose version is logged when the engine loads
    # Bad arguments are JSON-RPC errors, and there are (empty) lists of resources and prompts.
    codex_conventions: bool = False

    @cached_property
    def by_name(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self.tools}


@asynccontextmanager
async def open_runtime(
    provider: Provider, settings: Settings, project: Project
) -> AsyncIterator[Runtime]:
    async def handle(request: control.Request) -> Reply:
        if request.tool == overview.REQUEST:
            return overview.describe(settings.provider, project.root, runtime.jobs)
        if request.tool == overview.CANCEL:
            return await overview.cancel(runtime.jobs, request.arguments)
        tool = provider.by_name.get(request.tool)
        if not tool or tool.name.removeprefix(f"{runtime.name}-") not in REMOTE_TOOLS.split():
            raise ToolError("unknown_tool", f"{request.tool} cannot be called from outside")
        return await tool.run(runtime, tool.parse(request.arguments), Call(tool.name, remote=True))

    async with AsyncExitStack() as stack:
        try:
            presence = await stack.enter_async_context(control.open_presence())
            supervision = open_supervisor(f"project {project.root}", drain=DRAIN)
            supervisor = await stack.enter_async_context(supervision)
            runtime = provider.runtime(settings, project, supervisor, presence)
            listener = control.open_listener(presence.address, handle)
            await supervisor.start_service("control socket", listener)
            await runtime.start_services()
        except OSError as error:
            raise _state_error(settings, error) from None
        supervisor.spawn("expiry", expire_hourly, state.provider_root(settings))
        yield runtime
