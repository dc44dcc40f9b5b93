"""What `ps`, `watch`, `result` and `cancel` share: finding jobs, and showing untrusted text."""

import argparse
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import msgspec
import trio

from mcp_agents import flags, state
from mcp_agents.children import printable
from mcp_agents.commands.usage import Parser
from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, overview
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import FILE_NAME, Store

PATIENCE = 2  # seconds; all bridges are asked at once
SHORT_ID = 8
JOB_HELP = "a job's id, or enough of its start to tell it from the others"
STYLES = {"running": "green", "waiting": "bold yellow", "canceling": "yellow", "failed": "red"}


def parse(parser: Parser, arguments: list[str]) -> argparse.Namespace:
    """The options, with `stores`: the job store of each provider and project."""
    flag = "--codex-state-root"
    parser.add_argument(flag, metavar="DIR", help="as given to the bridge, if it was")
    options = parser.parse(arguments)
    given = [flag, options.codex_state_root] if options.codex_state_root else []
    roots = {state.state_root() / provider for provider in flags.PROVIDERS}
    roots.add(state.provider_root(flags.parse(given, os.environ)))
    files = {file.resolve() for root in roots for file in root.glob(f"projects/*/v1/{FILE_NAME}")}
    options.stores = [Store(file.parent) for file in files]
    return options


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def fail(message: str) -> NoReturn:
    sys.exit(f"error: {printable(message)}")


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


@dataclass(frozen=True)
class Sighting:
    job: overview.Activity
    address: str  # of its owner
    project: str | None = None  # known only while it runs
    stored: tuple[Store, Record] | None = None  # The record may lack its result.

    @property
    def label(self) -> str:
        return one_line(self.job.id[:SHORT_ID])

    @property
    def state(self) -> str:
        return "waiting" if self.job.waiting_for_input else self.job.state

    @property
    def place(self) -> str:
        path = Path(self.project or self.job.cwd or "")
        at_home = Path.home() in path.parents
        return one_line(f"~/{path.relative_to(Path.home())}" if at_home else str(path))


@dataclass
class Survey:
    bridges: dict[str, overview.Overview] = field(default_factory=dict)  # by address
    problems: list[str] = field(default_factory=list)

    @property
    def running(self) -> list[Sighting]:
        """Oldest first."""
        seen = [Sighting(job, at, b.project) for at, b in self.bridges.items() for job in b.jobs]
        return sorted(seen, key=lambda each: -each.job.elapsed_seconds)


async def survey(only: str | None = None) -> Survey:
    async def ask(address: str) -> None:
        with suppress(ToolError, msgspec.ValidationError), trio.move_on_after(PATIENCE):
            try:
                reply = await control.ask(address, control.Request(overview.REQUEST))
                found.bridges[address] = msgspec.convert(reply.data, overview.Overview)
            except control.Unreachable:
                pass
            return
        found.problems.append(f"the bridge with pid {control.pid_of(address)} does not answer")

    found = Survey()
    async with trio.open_nursery() as nursery:
        for address in [only] if only else control.live_addresses(control.run_dir()):
            nursery.start_soon(ask, address)
    return found


async def stored(stores: list[Store], prefix: str = "") -> list[Sighting]:
    """Oldest first."""
    found = []
    for store in stores:
        try:
            for head in await store.heads():
                if not head.id.startswith(prefix):
                    continue
                job = overview.of_record(head)
                job.elapsed_seconds = round(time.time() - head.created, 1)
                job.last_activity_seconds = round(max(job.elapsed_seconds - head.elapsed, 0), 1)
                found.append(Sighting(job, head.owner, stored=(store, head)))
        except ToolError as error:
            note(f"warning: {error.message}")
    return sorted(found, key=lambda each: -each.job.elapsed_seconds)


async def find(stores: list[Store], given: str) -> Sighting:
    """The one job or blocking turn whose id starts so, running or finished."""
    if not (prefix := given.strip().lower()):
        fail("the job's id is empty; see mcp-agents ps --all")
    live = await survey()
    matches = {each.job.id: each for each in live.running if each.job.id.startswith(prefix)}
    matches |= {each.job.id: each for each in await stored(stores, prefix)}
    if len(matches) > 1:
        fail(f"{given} could be any of {', '.join(sorted(matches)[:10])}; give more of the id")
    if not matches:
        advice = "jobs are kept for 24 hours, see mcp-agents ps --all"
        fail("; ".join([f"no job's id starts with {given}", *live.problems, advice]))
    return matches.popitem()[1]
