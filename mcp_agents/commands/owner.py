"""The owner of one detached job: a runtime with no client, which exits when the job has ended.

It is told its job, and gives the reply of the `-start` tool, on the socket that is its stdout.
"""

import os
import socket
from pathlib import Path

import msgspec
import trio

from mcp_agents import providers
from mcp_agents.commands import lifetime
from mcp_agents.jobs import control
from mcp_agents.jobs.calls import Commission
from mcp_agents.jobs.runtime import Project, open_runtime
from mcp_agents.settings import Settings
from mcp_agents.tools import Call, Reply


async def _own(commission: Commission, settings: Settings, sock: socket.socket) -> None:
    provider = providers.load(settings.provider)
    tool = provider.by_name[commission.request.tool]
    project = Project(Path(commission.project), commission.is_boundary)

    async def start() -> Reply:
        return await tool.run(runtime, tool.parse(commission.request.arguments), Call(tool.name))

    async with open_runtime(provider, settings, project) as runtime:
        runtime.jobs.detached = True
        async with trio.SocketStream(trio.socket.from_stdlib_socket(sock)) as stream:
            delivered = await control.answer(stream, start)
        if delivered:  # Otherwise nobody has the job's id, and leaving cancels it.
            await runtime.jobs.wait_unneeded(until_read=False)


def main() -> None:
    sock = socket.socket(fileno=os.dup(1))
    os.dup2(2, 1)
    with sock.makefile("rb") as lines:
        commission = msgspec.json.decode(lines.readline(), type=Commission)
    settings = Settings(**commission.settings)
    lifetime.run(settings, lambda: _own(commission, settings, sock))


if __name__ == "__main__":
    main()
