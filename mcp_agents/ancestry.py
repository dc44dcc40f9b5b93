"""How many delegated agents a process runs under, as its ancestors show.

A client may filter the environment of what it starts, but it cannot change what stands above.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import psutil

from mcp_agents.children import DEPTH_VARIABLE

# On macOS psutil can raise SystemError for a process that it may not read.
UNREADABLE = (psutil.Error, OSError, SystemError)


def _is_keeper(process: psutil.Process) -> bool:
    with suppress(*UNREADABLE):
        # A keeper's command line is `python -I -S SCRIPT ...`.
        return any(word.endswith("supervisors/keeper.py") for word in process.cmdline()[3:4])
    return False


def _stated_depth(process: psutil.Process) -> int:
    with suppress(*UNREADABLE, ValueError):
        return int(process.environ().get(DEPTH_VARIABLE, 0))
    return 0


def _lineage(pid: int) -> Iterator[psutil.Process]:
    """That process and its ancestors, as far up as we may look."""
    with suppress(*UNREADABLE):
        while pid > 0:
            yield (process := psutil.Process(pid))
            pid = process.ppid()


def depth_of(pid: int) -> int:
    """Zero unless it is under a keeper. A daemon's keeper may stand for several agents."""
    depth = keepers = stated_below = 0
    for process in _lineage(pid):
        if _is_keeper(process):
            depth = max(depth, keepers + max(stated_below, 1))
            keepers, stated_below = keepers + 1, 0
        else:
            stated_below = max(stated_below, _stated_depth(process))
    return depth


def _connections() -> Iterator[tuple[int | None, Any]]:
    """Each TCP socket that we may see, with its process."""
    try:
        yield from [(each.pid, each) for each in psutil.net_connections("tcp")]
    except UNREADABLE:  # macOS shows the whole table only to root.
        for pid in sorted(psutil.pids(), reverse=True):
            with suppress(*UNREADABLE):
                yield from [(pid, each) for each in psutil.Process(pid).net_connections("tcp")]


def depth_of_client(port: int, server_port: int) -> int:
    """That of the process which has connected to us from `port`. This is slow."""
    for pid, each in _connections():
        if pid and each.raddr and (each.laddr.port, each.raddr.port) == (port, server_port):
            return depth_of(pid)
    return 0
