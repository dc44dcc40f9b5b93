"""Hands a turn to a process of its own, which outlives this bridge and exits when the job ends."""

import sys
from contextlib import suppress

import trio
from msgspec import Struct

from mcp_agents import children, logfile
from mcp_agents.errors import ToolError
from mcp_agents.jobs import control
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.runtime import Order, Runtime, Stage
from mcp_agents.jsonl import Json
from supervisors import spawn_independent

# With -P, nothing is imported from the user's repository, in which the bridge runs.
OWNER = [sys.executable, "-P", "-m", "mcp_agents.commands.owner"]


class Assignment(Struct):
    """What the owner of a detached job is told."""

    settings: Json
    root: str
    is_boundary: bool
    order: Order
    stage: Stage
    caller: Json | None  # The owner wakes this caller when the job has ended.


async def start_detached(
    runtime: Runtime, order: Order, stage: Stage, caller: Json | None = None
) -> Record:
    settings, root = runtime.settings, runtime.project.root
    runtime.project.check_depth(order.turn.depth)
    if children.keepers_above():
        raise ToolError(
            "detach_not_allowed",
            "this bridge runs under a delegated agent, and all that it starts ends with that "
            "agent; call again without detach",
        )
    assignment = Assignment(vars(settings), str(root.path), root.is_boundary, order, stage, caller)
    limit = (settings.timeout or runtime.driver.timeout) + control.REPLY_SECONDS
    with trio.move_on_after(limit), suppress(control.Unreachable):
        if record := (await control.exchange(spawn_independent(OWNER), assignment)).record:
            runtime.jobs.remember(record)
            return record
    raise ToolError(
        runtime.driver.code("outcome_unknown"),
        f"the job's owner ended before it answered; look for the job with {runtime.name}-jobs "
        f"before you retry, and for the cause in the newest file in {logfile.directory()}",
    )
