"""Finds jobs for the terminal's commands, among all of this user's bridges and stores."""

import argparse
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import trio

from mcp_agents import flags, layout, presence, state
from mcp_agents.agents.registry import AGENTS
from mcp_agents.commands.display import fail
from mcp_agents.commands.parser import Parser
from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, requests
from mcp_agents.jobs.directory import Directory
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import Store, stores_under
from mcp_agents.settings import Settings

SURVEY_SECONDS = 2  # All bridges are asked at once.
CANCEL_REASON = "the user canceled the turn from the terminal"
JOB_HELP = "a job's id, or enough of its start to tell it from the others"


@dataclass
class Survey:
    bridges: list[requests.Overview] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def running(self) -> list[tuple[Record, str]]:
        """Each job with its bridge's project, oldest first."""
        seen = [(job, bridge.project) for bridge in self.bridges for job in bridge.jobs]
        return sorted(seen, key=lambda each: each[0].created)


async def survey(only: str | None = None) -> Survey:
    """`only` is the name of the one runtime to ask."""

    async def ask(name: str) -> None:
        with suppress(ToolError, msgspec.ValidationError), trio.move_on_after(SURVEY_SECONDS):
            with suppress(control.Unreachable):
                if overview := (await control.ask(name, requests.Survey())).overview:
                    found.bridges.append(overview)
            return
        found.problems.append(f"the bridge with pid {presence.pid_of(name)} does not answer")

    found = Survey()
    async with trio.open_nursery() as nursery:
        for name in [only] if only else presence.live_names():
            nursery.start_soon(ask, name)
    return found


class Jobs(Directory):
    """Every job of this user's. `codex_root` is where Codex's are, if not in the usual place."""

    def __init__(self, codex_root: str | None = None) -> None:
        super().__init__(self._all_stores)
        given = ["--codex-state-root", codex_root] if codex_root else []
        roots = {state.state_root() / provider: provider for provider in AGENTS}
        roots[state.provider_root(flags.parse(given, os.environ))] = "codex"
        stores = (store for root, name in roots.items() for store in stores_under(root, name))
        self._known = {store.path.resolve(): store for store in stores}

    async def _all_stores(self) -> list[Store]:
        return list(self._known.values())

    async def locate(self, given: str) -> tuple[Record, Store]:
        """The head of the one job whose id starts so, and its store."""
        try:
            head, store = await self.find(given)
        except ToolError as error:
            if error.code != "job_not_found":
                raise
            live = await survey()  # A running bridge may have a state root that we were not told.
            for bridge in live.bridges:
                store = Store(Path(bridge.state_dir), bridge.provider)
                self._known[store.path.resolve()] = store
            try:
                head, store = await self.find(given)
            except ToolError:
                problem = f"no job's id starts with {given}" if given.strip() else "the id is empty"
                fail("; ".join([problem, *live.problems, "see mcp-agents ps --all"]))
        assert store  # Only an engine has jobs that are in no store.
        return head, store


def settings_for(store: Store, codex_root: str | None, given: Sequence[str] = ()) -> Settings:
    """Those of a runtime that works beside the jobs of `store`. `given` are further flags."""
    if store.provider == "codex" and codex_root:
        given = [*given, f"--codex-state-root={codex_root}"]
    return flags.parse(["--provider", store.provider, *given], os.environ)


def repository_of(store: Store) -> Path:
    return layout.repository_served(store.path.parent) or Path.cwd()


def is_a_person() -> bool:
    """An agent that may run our command must not gain by it what its tools would refuse.

    A terminal proves nothing, since an agent can give its commands one.
    """
    return not any(map(os.environ.get, ("CLAUDECODE", "CODEX_THREAD_ID", "MCP_AGENTS_DEPTH")))


def add_state_root(parser: Parser) -> None:
    parser.add_argument("--codex-state-root", metavar="DIR", help="if the bridge was given one")


def run(
    parser: Parser,
    arguments: list[str],
    command: Callable[[argparse.Namespace, Jobs], Awaitable[int | None]],
) -> int:
    """Parse the arguments and run the command. A `ToolError` becomes the exit status 1."""
    add_state_root(parser)
    options = parser.parse(arguments)
    try:
        return trio.run(command, options, Jobs(options.codex_state_root)) or 0
    except ToolError as error:
        fail(error.message)
