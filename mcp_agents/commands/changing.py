"""What `undo`, `apply` and `discard` share: each runs as a job beside the one that it acts on."""

import argparse
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from mcp_agents import flags, workspace
from mcp_agents.commands import display, terminal
from mcp_agents.commands.output import quieten_the_bridge
from mcp_agents.commands.parser import Parser
from mcp_agents.jobs import changes
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.requests import Look
from mcp_agents.jobs.runtime import Runtime, open_runtime
from mcp_agents.jobs.store import Store
from mcp_agents.turns.project import Root
from mcp_agents.workspace import Worktree
from mcp_agents.workspace.worktrees import BRANCH_PREFIX
from supervisors import open_companions

Start = Callable[[Runtime, str, Worktree], Awaitable[Job]]


@asynccontextmanager
async def open_runtime_of(store: Store, options: argparse.Namespace) -> AsyncIterator[Runtime]:
    settings = terminal.settings_for(store, options.codex_state_root)
    quieten_the_bridge()
    async with open_runtime(settings, Root(terminal.repository_of(store))) as runtime:
        yield runtime


async def see_through(job: Job) -> int:
    async def cancel_at_a_signal() -> None:
        await anext(signals)
        job.cancel(terminal.CANCEL_REASON)

    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with open_companions() as nursery:
            nursery.start_soon(cancel_at_a_signal)
            await job.wait_ended()
    display.print_answer(job.record.result)
    return display.report(job.record)


def main_for_worktree(verb: str, about: str, start: Start, arguments: list[str]) -> int:
    async def act(options: argparse.Namespace, jobs: terminal.Jobs) -> int:
        if options.job.startswith(BRANCH_PREFIX):
            worktree = await _on_branch(options.job)
            root = Root(Path(worktree.origin))
            quieten_the_bridge()
            async with open_runtime(flags.parse([], os.environ), root) as runtime:
                return await see_through(await start(runtime, verb, worktree))
        head, store = await jobs.locate(options.job)
        target = await jobs.look(Look(job_id=head.id))
        async with open_runtime_of(store, options) as runtime:
            worktree = await changes.worktree_of(runtime, target)
            return await see_through(await start(runtime, verb, worktree))

    parser = Parser(verb, about)
    parser.add_argument("job", metavar="JOB", help=f"{terminal.JOB_HELP}; or a worktree's branch")
    return terminal.run(parser, arguments, act)


async def _on_branch(branch: str) -> Worktree:
    for ledger in await trio.to_thread.run_sync(workspace.all_worktrees):
        if ledger.worktree.branch == branch:
            return ledger.worktree
    display.fail(f"no worktree has the branch {branch}; see mcp-agents worktrees")
