import os
import socket
import sys

import psutil
import pytest

from mcp_agents import ancestry
from supervisors import open_process_tree

CONNECT = """
import socket, sys
with socket.create_connection(("127.0.0.1", sys.argv[1])) as client:
    print(client.getsockname()[1], flush=True)
    sys.stdin.read()
"""


def refuse(kind):
    raise psutil.AccessDenied


@pytest.mark.parametrize("sees_all_sockets", [True, False])
async def test_a_client_with_a_filtered_environment_has_its_agents_depth(
    monkeypatch, sees_all_sockets
):
    if not sees_all_sockets:
        monkeypatch.setattr(psutil, "net_connections", refuse)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        agent = [
            sys.executable,
            "-c",
            "import subprocess, sys; subprocess.run(sys.argv[1:], env={})",
        ]
        argv = [*agent, sys.executable, "-c", CONNECT, str(port)]
        async with open_process_tree(argv, env={"MCP_AGENTS_DEPTH": "7"}) as tree:
            assert ancestry.depth_of_client(int(await tree.stdout.receive_some()), port) >= 7
            with socket.create_connection(("127.0.0.1", port)) as ours:
                own_depth = ancestry.depth_of(os.getpid())
                assert ancestry.depth_of_client(ours.getsockname()[1], port) == own_depth


@pytest.mark.parametrize("error", [psutil.AccessDenied(), PermissionError(), SystemError()])
async def test_processes_that_cannot_be_read_are_passed_over(monkeypatch, error):
    """So it is with `hidepid=1` on Linux, and with other users' processes on macOS."""

    def only_for(pids, method):
        def guarded(process, *arguments):
            if process.pid not in pids:
                raise error
            return method(process, *arguments)

        return guarded

    async with open_process_tree(["sleep", "300"], env={"PATH": os.defpath}) as tree:
        monkeypatch.setattr(psutil, "net_connections", refuse)
        readable = {tree.pid, psutil.Process(tree.pid).ppid()}
        for name in ("cmdline", "environ", "ppid", "net_connections"):
            method = getattr(psutil.Process, name)
            monkeypatch.setattr(psutil.Process, name, only_for(readable, method))
        assert (ancestry.depth_of(tree.pid), ancestry.depth_of_client(1, 2)) == (1, 0)
