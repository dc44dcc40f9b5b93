"""One agent in one repository: its threads, and where and with what authority it may work."""

import os
from dataclasses import dataclass
from pathlib import Path

import trio

from mcp_agents import children, jsonl, layout, state
from mcp_agents.agents.api import Agent, Context, Driver
from mcp_agents.agents.terms import AS_CONFIGURED
from mcp_agents.errors import ToolError, shutting_down, state_unavailable
from mcp_agents.presence import Presence
from mcp_agents.settings import SANDBOXES, Settings
from mcp_agents.turns.threads import Policy, Threads
from supervisors import Supervisor

FULL_ACCESS = "danger-full-access"


@dataclass(frozen=True)
class Root:
    """The folder that a client works in. Over HTTP, its work may not leave that folder."""

    path: Path  # It has no links in it.
    is_boundary: bool = False


@dataclass(frozen=True)
class KnownThread:
    id: str
    policy: Policy
    home: Threads
    is_foreign: bool = False  # No bridge started it, so its policy is only the least one.


class Project:
    def __init__(
        self,
        driver: Driver,
        settings: Settings,
        root: Root,
        presence: Presence,
        supervisor: Supervisor,
    ) -> None:
        self.driver = driver
        self.settings = settings
        self.root = root
        self.presence = presence
        repository = layout.repository_of(root.path)
        self.threads = Threads(layout.state_dir(settings, repository), driver, presence.name)
        self.worktrees = state.data_root() / "worktrees" / state.digest(root.path)[:16]
        self._supervisor = supervisor
        self._earlier: list[Threads] | None = None
        self._agents: dict[Path, Agent] = {}
        self._opening = trio.Lock()
        layout.label(self.threads.directory, repository)

    # Threads, and the agent that holds them.

    async def all_threads(self) -> list[Threads]:
        """The first is where new threads go."""
        if self._earlier is None:
            found = await trio.to_thread.run_sync(
                layout.earlier_state_dirs, self.settings, self.root.path
            )
            self._earlier = [Threads(each, self.driver, self.presence.name) for each in found]
        return [self.threads, *self._earlier]

    async def agent(self, threads: Threads | None = None) -> Agent:
        threads = threads or self.threads
        async with self._opening:
            if threads.directory not in self._agents:
                with trio.CancelScope(shield=True):  # An agent that has opened must be remembered.
                    self._agents[threads.directory] = await self._open_agent(threads)
        return self._agents[threads.directory]

    async def _open_agent(self, threads: Threads) -> Agent:
        supervisor = self._supervisor
        context = Context(
            self.settings, self.root.path, threads.directory, self.presence, supervisor, threads
        )
        try:
            if not supervisor.closing:
                return await supervisor.start_service(self.driver.name, self.driver.open(context))
        except OSError as error:
            raise state_unavailable(self.driver.prefix, error) from None
        except trio.ClosedResourceError:
            pass
        raise shutting_down()

    async def find_thread(self, thread_id: str) -> KnownThread:
        """Raises `ToolError` for a thread that is unknown, or outside the boundary."""
        homes = [self.threads] if self.threads.knows(thread_id) else await self.all_threads()
        if home := next((each for each in homes if each.knows(thread_id)), None):
            found = KnownThread(thread_id, home.load(thread_id), home)
        elif self.driver.capabilities.foreign_threads:
            found = await self._find_foreign(thread_id, homes)
        else:
            message = "no bridge of this project started that thread; start a new one"
            raise ToolError(self.driver.code("thread_not_found"), message)
        self.check_inside(found.policy.cwd)
        return found

    async def _find_foreign(self, thread_id: str, homes: list[Threads]) -> KnownThread:
        errors = []
        for home in homes:
            try:
                thread = await (await self.agent(home)).describe_thread(thread_id)
                return KnownThread(thread_id, Policy(cwd=thread["cwd"]), home, is_foreign=True)
            except ToolError as error:
                errors.append(error)
        raise errors[0]

    # The boundary.

    def contains(self, path: str | Path) -> bool:
        if not self.root.is_boundary:
            return True
        real = Path(os.path.realpath(path))
        return any(map(real.is_relative_to, (self.root.path, self.worktrees.resolve())))

    def check_inside(self, path: str | Path) -> None:
        if not self.contains(path):
            raise ToolError(
                self.driver.code("workspace_outside_project"),
                f"that path or thread is outside this connection's project, {self.root.path}; "
                "stay inside it, or connect with another X-Mcp-Agents-Project-Root",
            )

    def real_path(self, path: str) -> str:
        """A caller's path without links, provided that it is inside the boundary."""
        real = os.path.realpath(path.replace("\0", "\ufffd"))
        self.check_inside(real)
        return real

    def check_workspace(self, cwd: str, sandbox: str) -> str:
        """The real path of `cwd`, if work with that sandbox may run there."""
        real = Path(self.real_path(cwd))
        if not os.path.isdir(real):
            raise ToolError("cwd_not_found", f"cwd {cwd[:500]} is not an existing directory")
        if jsonl.scrub(str(real)) != str(real):
            raise ToolError("cwd_not_found", f"cwd leads to {real}, which is not UTF-8; rename it")
        for secret in state.secret_paths(self.settings):
            if real.is_relative_to(secret) or (sandbox != "read-only" and real in secret.parents):
                raise ToolError(
                    self.driver.code("workspace_state_overlap"),
                    f"{sandbox} work cannot run in {real}, which overlaps the bridge's state in "
                    f"{secret}; use a project folder",
                )
        return str(real)

    # The ceiling.

    def check_sandbox(self, sandbox: str, *, by_person: bool = False) -> None:
        """A client approves a tool by its name, so full access needs the user's own word."""
        driver = self.driver
        if sandbox not in driver.capabilities.sandboxes:
            reason = driver.capabilities.why_no_more
            offered = " or ".join(
                each for each in SANDBOXES if each in driver.capabilities.sandboxes
            )
            way_out = f"ask for {offered}" if offered else "name no sandbox"
            message = f"{driver.label} cannot run in {sandbox}, as {reason}; {way_out}"
            raise ToolError("sandbox_not_allowed", message)
        if sandbox == AS_CONFIGURED:
            return self.check_ceiling(FULL_ACCESS, "this tool, which has no sandbox,")
        self.check_ceiling(sandbox, "this work")
        was_allowed = self.settings.max_sandbox or by_person
        if sandbox == FULL_ACCESS and not was_allowed and not driver.defaults_to_full_access():
            raise ToolError(
                "sandbox_not_allowed",
                f"the user has not given {driver.label} full access; ask for workspace-write, or "
                f"have the user start the bridge with --max-sandbox {FULL_ACCESS}",
            )

    def check_ceiling(self, sandbox: str, what: str) -> None:
        ceiling = self.settings.max_sandbox or FULL_ACCESS
        if SANDBOXES.index(sandbox) > SANDBOXES.index(ceiling):
            message = f"{what} needs {sandbox}, but the bridge runs with --max-sandbox {ceiling}"
            raise ToolError("sandbox_not_allowed", message)

    def check_depth(self, callers_depth: int = 0) -> None:
        if (depth := max(children.depth(), callers_depth)) >= self.settings.max_depth:
            raise ToolError(
                "delegation_depth_exceeded",
                f"this call already runs under {depth} delegated agents; do the work yourself, "
                "or have the user raise --max-depth",
            )
