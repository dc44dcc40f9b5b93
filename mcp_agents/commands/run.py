"""`mcp-agents run AGENT [PROMPT]`: one turn, with no MCP client."""

import argparse
import os
import select
import stat
import sys
from pathlib import Path

import trio

from mcp_agents import flags
from mcp_agents.agents import registry
from mcp_agents.agents.api import Choice, New, Prompt, Resume
from mcp_agents.agents.terms import AS_CONFIGURED
from mcp_agents.commands import display, lifetime, terminal
from mcp_agents.commands.output import quieten_the_bridge
from mcp_agents.commands.parser import Parser, not_blank
from mcp_agents.errors import ToolError
from mcp_agents.flags import UsageError
from mcp_agents.jobs.detach import start_detached
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.runtime import Order, open_runtime
from mcp_agents.jsonl import FRAME_LIMIT
from mcp_agents.mcp import views
from mcp_agents.settings import SANDBOXES, Settings
from mcp_agents.turns.project import Root
from mcp_agents.turns.request import TurnRequest
from mcp_agents.turns.threads import canonical_id

QUIET_SECONDS = 2


async def follow(job: Job, prefix: str = "") -> None:
    """Show the job's progress on stderr until it has ended. If this is cancelled, so is the job."""
    said, command = 0, ""
    try:
        while not job.record.terminal:
            record = await job.wait_until(
                lambda record: (record.commentary_end, record.command) != (said, command)  # noqa: B023
            )
            for line in display.news(record, said, command):
                display.note(prefix + line)
            said, command = record.commentary_end, record.command
    finally:
        job.cancel(terminal.CANCEL_REASON)
        with trio.CancelScope(shield=True):
            await job.wait_ended()


def _prompt(given: str | None) -> str:
    """As in the agents' own CLIs, what is piped in follows the prompt that was given."""
    if given is None:
        if sys.stdin.isatty():
            display.note("Type the prompt, and end it with Ctrl-D.")
        return _read_stdin()
    mode = os.fstat(0).st_mode if sys.stdin else 0
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return given
    if not select.select([0], [], [], QUIET_SECONDS)[0]:
        display.note(
            "Waiting for the rest of the prompt on stdin; if none will come, add </dev/null."
        )
    return "\n\n".join(filter(None, [given, _read_stdin()]))


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(FRAME_LIMIT + 1)
    if len(data) > FRAME_LIMIT:
        raise UsageError("the prompt is over 10 MiB; put long input in a file, and name that")
    return data.decode("utf-8-sig", "replace")


def _turn(options: argparse.Namespace) -> TurnRequest:
    if options.thread and (options.sandbox or options.worktree or options.model or options.effort):
        raise UsageError("a thread keeps its sandbox, folder, model and effort; leave those out")
    has_no_sandbox = registry.load(options.agent).capabilities.sandboxes == (AS_CONFIGURED,)
    return TurnRequest(
        prompt=Prompt(text=_prompt(options.prompt)),
        origin=Resume(canonical_id(options.thread.strip())) if options.thread else New(),
        sandbox=options.sandbox or (AS_CONFIGURED if has_no_sandbox else None),
        choice=Choice(model=options.model, effort=options.effort),
        worktree=options.worktree,
        by_person=terminal.is_a_person(),
    )


async def _see_through(job: Job, as_json: bool) -> int:
    try:
        await follow(job)
    finally:  # After Ctrl-C the user still needs to know what it has changed.
        if as_json:
            display.print_json(views.whole(job.record))
        else:
            display.print_answer(job.record.result)
        status = display.report(job.record)
    return status


async def _run(settings: Settings, order: Order, as_json: bool) -> int:
    async with open_runtime(settings, Root(Path.cwd())) as runtime:
        if order.background:
            record = await start_detached(runtime, order, "accepted")
            if record.error and not record.accepted:
                raise views.failure(record)
            if as_json:
                display.print_json(views.Views(settings.provider).started(record).data)
            else:
                print(record.id, flush=True)
                display.note(f"Started. Collect it with: mcp-agents wait {display.label(record)}")
            return 0
        job = await runtime.start_turn(order)
        status = await _see_through(job, as_json)
        if goal := runtime.engine.get(job.record.outcome.goal_job_id or ""):
            status = await _see_through(goal, as_json)  # Leaving now would cancel it unseen.
        return status


async def _run_or_refuse(settings: Settings, order: Order, as_json: bool) -> int:
    try:
        return await _run(settings, order, as_json)
    except ToolError as error:
        if as_json:
            display.print_json(error.payload())
        display.note(f"error: {error.message}")
        return 1


def main(arguments: list[str]) -> int:
    about = (
        "Give an agent one prompt in this folder. The answer goes to stdout, and progress to "
        "stderr. The exit status is 0 only for a completed turn. It also takes the bridge's flags."
    )
    parser = Parser("run", about)
    add = parser.add_argument
    add("agent", choices=list(registry.AGENTS), metavar="AGENT", help=", ".join(registry.AGENTS))
    add("prompt", nargs="?", metavar="PROMPT", help="default: read from stdin")
    add("--sandbox", choices=SANDBOXES, help="default: read-only")
    add("--thread", type=not_blank, metavar="ID", help="continue this thread")
    add("--worktree", action="store_true", help="work on a copy of the checkout, to apply later")
    add("--detach", action="store_true", help="print the job's id, and leave it running")
    add("--model", metavar="NAME", help="default: your own")
    add("--effort", metavar="NAME", help="default: your own")
    add("--json", action="store_true", help="print every field, as JSON")
    options, given = parser.parse_with_flags(arguments)
    settings = flags.parse(["--provider", options.agent, *given], os.environ)
    order = Order(tool=f"run {options.agent}", turn=_turn(options), background=options.detach)
    quieten_the_bridge()
    lifetime.run(settings, lambda: _run_or_refuse(settings, order, options.json))
