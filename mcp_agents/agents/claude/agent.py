"""Claude Code at work in one project."""

import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import msgspec
import trio

from mcp_agents.agents.api import (
    Agent,
    Choice,
    Command,
    Context,
    Host,
    Inspection,
    Origin,
    Resume,
    Thread,
    ThreadPage,
    ThreadQuery,
    TurnPage,
)
from mcp_agents.agents.claude import (
    confinement,
    effective,
    failures,
    history,
    models,
    sandbox,
    thread,
)
from mcp_agents.agents.claude.launch import Launch, open_launch, sweep
from mcp_agents.agents.claude.plan import Plan, Shell
from mcp_agents.agents.claude.session import open_session
from mcp_agents.agents.claude.setup import Setup, read_setup
from mcp_agents.agents.terms import AS_CONFIGURED, Terms
from mcp_agents.jsonl import Json

UNRECORDED = ["--no-session-persistence"]


class Account(msgspec.Struct):
    apiProvider: str = "firstParty"
    apiKeySource: str = "none"
    tokenSource: str = "none"
    subscriptionType: str | None = None

    @property
    def kind(self) -> str | None:
        if self.apiProvider != "firstParty":
            return self.apiProvider
        if self.apiKeySource != "none":
            return f"API key ({self.apiKeySource})"
        if self.subscriptionType or self.tokenSource == "claude.ai":
            return "subscription"
        return None if self.tokenSource == "none" else f"token ({self.tokenSource})"


class Greeting(msgspec.Struct):
    """The answer to `initialize`."""

    account: Account = msgspec.field(default_factory=Account)


class Claude(Agent):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._sandbox_has_worked = False

    async def _shell(self, terms: Terms) -> Shell:
        if not terms.is_confined or (self._sandbox_has_worked and not sandbox.missing_programs()):
            return "sandboxed"
        problem = await sandbox.sandbox_problem()
        self._sandbox_has_worked = problem is None
        if problem is None:
            return "sandboxed"
        if terms.sandbox != "read-only":
            raise sandbox.unavailable(problem)
        return "none" if await sandbox.git_runs_programs(terms.top) else "filtered"

    @asynccontextmanager
    async def _open_launch(
        self, terms: Terms, choice: Choice, *, runs_commands: bool = True
    ) -> AsyncIterator[Launch]:
        settings, shell = self._context.settings, await self._shell(terms)

        def make_plan() -> tuple[Setup, Plan]:
            setup = read_setup(terms)
            if terms.sandbox == AS_CONFIGURED:
                return setup, confinement.as_configured(setup, terms)
            return setup, confinement.confine(setup, terms, settings, shell)

        setup, plan = await trio.to_thread.run_sync(make_plan, abandon_on_cancel=True)
        if not runs_commands:  # Placeholders would only be in the way of the user's own programs.
            plan.placeholders = {folder: [] for folder in plan.placeholders}
        selection = models.select(choice, setup, settings)
        async with open_launch(self._context, terms, setup, plan, selection) as launch:
            yield launch

    @asynccontextmanager
    async def open_thread(
        self, terms: Terms, choice: Choice, origin: Origin, host: Host
    ) -> AsyncIterator[Thread]:
        async with self._open_launch(terms, choice) as launch:
            thread_id = None
            if isinstance(origin, Resume):
                thread_id = origin.thread_id.lower()
            elif terms.sandbox != AS_CONFIGURED:
                await host.bind(thread_id := str(uuid.uuid4()), choice)
            async with thread.open_thread(launch, origin, thread_id, host) as opened:
                yield opened

    async def inspect(self, terms: Terms, choice: Choice) -> Inspection:
        async with (
            self._open_launch(terms, choice, runs_commands=False) as launch,
            open_session(launch, UNRECORDED) as session,
        ):
            greeting = msgspec.json.decode(await session.request("initialize"), type=Greeting)
        if not greeting.account.kind:
            raise failures.no_login(was_rejected=False)
        applied, plan = session.report.applied, launch.plan
        return Inspection(
            model=applied.model,
            effort=applied.effort_name,
            account=greeting.account.kind,
            network=effective.network(session.report, plan),
            writable=list(map(str, plan.writable)),
            left_out=plan.left_out,
        )

    @asynccontextmanager
    async def open_terminal(
        self, terms: Terms, choice: Choice, thread_id: str
    ) -> AsyncIterator[Command]:
        await self.describe_thread(thread_id)
        async with self._open_launch(terms, choice) as launch:
            async with open_session(launch, UNRECORDED):
                pass  # The interface cannot be asked whether the settings hold.
            launch.plan.briefing.append(
                "A person has now taken over this thread, and talks to you."
            )
            command = launch.command([f"--resume={thread_id.lower()}"])
            del command.env["NO_COLOR"]
            yield command

    async def list_threads(self, query: ThreadQuery, is_ours: Callable[[str], bool]) -> ThreadPage:
        return await trio.to_thread.run_sync(history.list_threads, query, is_ours)

    async def describe_thread(self, thread_id: str) -> Json:
        return await trio.to_thread.run_sync(history.describe_thread, thread_id)

    async def read_turns(self, thread_id: str, start: int, limit: int) -> TurnPage:
        return await trio.to_thread.run_sync(history.read_turns, thread_id, start, limit)


@asynccontextmanager
async def open_claude(context: Context) -> AsyncIterator[Claude]:
    await trio.to_thread.run_sync(sweep, context)
    yield Claude(context)
