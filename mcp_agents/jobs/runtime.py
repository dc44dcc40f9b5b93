"""One agent serving one project: where turns become jobs."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Literal

import trio
from msgspec import Struct
from msgspec.structs import replace

from mcp_agents import state
from mcp_agents.agents import registry
from mcp_agents.errors import state_unavailable
from mcp_agents.jobs import control, requests
from mcp_agents.jobs.directory import Directory
from mcp_agents.jobs.engine import Engine, Plan
from mcp_agents.jobs.job import Job, needs_background
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import Store, expire_hourly
from mcp_agents.presence import Presence, open_presence
from mcp_agents.settings import SANDBOXES, Settings
from mcp_agents.turns.project import Project, Root
from mcp_agents.turns.request import TurnRequest, check
from mcp_agents.turns.run import run_turn
from supervisors import Supervisor, open_supervisor

DRAIN = 0.3  # A client may kill its servers half a second after it first signals them.

# How far a job must have come for its start to return.
Stage = Literal["stored", "bound", "accepted"]


class Order(Struct, frozen=True, kw_only=True):
    """A turn, and how it is to be run as a job."""

    tool: str
    turn: TurnRequest
    background: bool
    timeout: float | None = None
    can_ask: bool = False


class Runtime:
    def __init__(
        self,
        settings: Settings,
        root: Root,
        supervisor: Supervisor,
        presence: Presence,
        *,
        detached: bool,
    ) -> None:
        self.settings = settings
        self.driver = driver = registry.load(settings.provider)
        self.name = driver.name
        self.project = Project(driver, settings, root, presence, supervisor)
        store = Store(self.project.threads.directory, settings.provider)
        self.engine = Engine(
            supervisor,
            driver,
            settings,
            store,
            presence.name,
            before_save=self._restore,
            detached=detached,
        )
        self.jobs = Directory(self._stores, self.engine, self._sees)
        self.listener: control.Listener | None = None
        self._supervisor = supervisor

    async def start_turn(self, order: Order) -> Job:
        """Raises `ToolError`, and records nothing, if the turn is refused."""
        turn = await check(self.project, order.turn)
        if self.settings.approval_policy != "never" and not (order.background or order.can_ask):
            raise needs_background(self.driver)
        if turn.thread_id and not turn.request.prompt.review:
            prompt = replace(
                turn.request.prompt, resumes_goal=await self._pause_goal(turn.thread_id)
            )
            turn = dataclasses.replace(turn, request=replace(turn.request, prompt=prompt))
        plan = Plan(
            work=partial(run_turn, self.project, turn),
            tool=order.tool,
            background=order.background,
            title=turn.title,
            cwd=turn.policy.cwd,
            sandbox=turn.policy.sandbox if turn.policy.sandbox in SANDBOXES else None,
            thread_id=turn.thread_id,
            timeout=order.timeout,
            can_ask=order.can_ask,
        )
        return await self.engine.start(plan)

    async def start_in_background(self, order: Order, stage: Stage) -> Record:
        job = await self.start_turn(order)
        try:
            if stage != "stored":
                await job.wait_until(
                    lambda record: record.accepted or (stage == "bound" and record.thread_id)
                )
            await trio.lowlevel.checkpoint_if_cancelled()
        except trio.Cancelled:
            job.cancel()  # Nobody has been told its id.
            raise
        if not job.record.terminal:
            job.record.cursor = 0  # The caller has missed nothing so far.
        return job.snapshot()

    async def _pause_goal(self, thread_id: str) -> bool:
        """Stop our pursuit of the thread's goal to let a prompt in, and say if there was one."""
        for job in self.engine.working():
            if job.record.tool == self.engine.goal_tool and job.record.thread_id == thread_id:
                was_wanted = not job.stop_reason
                job.cancel("a reply took over the thread and its goal")
                await job.wait_ended()
                return was_wanted
        return False

    async def respond(self, request: control.AnyRequest) -> requests.Response:
        if isinstance(request, requests.Survey):
            return requests.survey(self.engine, self.project.root.path)
        return await requests.respond(self.engine, request)

    async def _stores(self) -> list[Store]:
        earlier = (await self.project.all_threads())[1:]
        return [
            self.engine.store,
            *(Store(each.directory, self.settings.provider) for each in earlier),
        ]

    def _sees(self, record: Record) -> bool:
        return self.project.contains(record.cwd or self.project.root.path)

    def _restore(self) -> None:
        """If the state directory has been deleted, others would take our jobs for dead."""
        if self._supervisor.closing:  # A late save may come after the lock and socket have gone.
            return
        with suppress(OSError):
            self.project.presence.restore()
            if self.listener:
                self.listener.restore()


@asynccontextmanager
async def open_runtime(
    settings: Settings, root: Root, *, detached: bool = False
) -> AsyncIterator[Runtime]:
    """Leaving the block ends every job, and stores how it ended."""
    prefix = registry.load(settings.provider).prefix
    async with AsyncExitStack() as stack:
        try:
            presence = stack.enter_context(open_presence())
            supervision = open_supervisor(f"project {root.path}", drain=DRAIN)
            supervisor = await stack.enter_async_context(supervision)
            runtime = Runtime(settings, root, supervisor, presence, detached=detached)
            listener = control.open_listener(presence.name, runtime.respond)
            runtime.listener = await supervisor.start_service("control socket", listener)
        except OSError as error:
            raise state_unavailable(prefix, error) from None
        supervisor.spawn("expiry", expire_hourly, state.provider_root(settings), settings.provider)
        yield runtime
