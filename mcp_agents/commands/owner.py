"""The owner of one detached job: a runtime with no client, which exits when the job has ended.

It is told its job, and says how that has started, on the socket that is its stdout.
"""

import os
import socket
from pathlib import Path

import msgspec
import trio

from mcp_agents.commands import lifetime
from mcp_agents.jobs import control
from mcp_agents.jobs.detach import Assignment
from mcp_agents.jobs.directory import keep_findable
from mcp_agents.jobs.requests import Response
from mcp_agents.jobs.runtime import open_runtime
from mcp_agents.mcp import notify
from mcp_agents.settings import Settings
from mcp_agents.turns.project import Root
from supervisors import open_companions


async def _own(assignment: Assignment, settings: Settings, sock: socket.socket) -> None:
    async def start() -> Response:
        record = await runtime.start_in_background(assignment.order, assignment.stage)
        if assignment.caller:
            notify.arrange(runtime, record, notify.Caller(**assignment.caller))
        return Response(record)

    root = Root(Path(assignment.root), assignment.is_boundary)
    async with open_runtime(settings, root, detached=True) as runtime:
        async with trio.SocketStream(trio.socket.from_stdlib_socket(sock)) as stream:
            delivered = await control.answer(stream, start)
        if delivered:  # Otherwise nobody has the job's id, and leaving cancels it.
            async with open_companions() as nursery:
                nursery.start_soon(keep_findable, runtime.engine)
                await runtime.engine.wait_unneeded()


def main() -> None:
    sock = socket.socket(fileno=os.dup(1))
    os.dup2(2, 1)
    with sock.makefile("rb") as lines:
        assignment = msgspec.json.decode(lines.readline(), type=Assignment)
    settings = Settings(**assignment.settings)
    lifetime.run(settings, lambda: _own(assignment, settings, sock))


if __name__ == "__main__":
    main()
