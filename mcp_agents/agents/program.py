"""An agent's CLI that is run anew for each turn, with its pipes looked after."""

import errno
import os
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
lazy import psutil

from mcp_agents import children, jsonrpc
from mcp_agents.agents.api import Context, Host
from mcp_agents.agents.events import Warned
from mcp_agents.errors import InvalidArguments, ToolError
from supervisors import ProcessTree, open_companions, open_process_tree

GRACE = 2  # Killed any sooner after SIGTERM, Claude leaves its commands and their files behind.
DRAIN = GRACE + 1  # A process that the keeper cannot reach may hold a dead CLI's pipes this long.


class Cli(trio.abc.ReceiveStream):
    """A running CLI, read as its stdout. Closing `input` closes its stdin."""

    def __init__(self, tree: ProcessTree) -> None:
        self.stderr = children.Stderr()
        self._tree = tree
        self.input = jsonrpc.Outbox()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        with suppress(trio.ClosedResourceError):
            return bytes(await self._tree.stdout.receive_some(max_bytes))
        return b""

    async def aclose(self) -> None:
        await self._tree.stdout.aclose()

    async def exit_status(self) -> int | None:
        """Call this after the CLI's last output. Returns None if it does not exit in time."""
        status = None
        with trio.move_on_after(GRACE):
            status = await self._tree.wait()
            await self.stderr.ended.wait()
        return status

    async def warn_of_strays(self, host: Host) -> None:
        """Name what the CLI's commands have left running, as it ends with the turn."""
        if names := await trio.to_thread.run_sync(_strays, self._tree.pid):
            listed = ", ".join(sorted(names)[:5])
            host.emit(Warned(f"still running when the turn ended, and so stopped: {listed}"))

    async def _feed(self) -> None:
        await self.input.drain(self._tree.stdin)
        await self._tree.stdin.aclose()

    async def _limit_drain(self) -> None:
        await self._tree.wait()
        await trio.sleep(DRAIN)
        await self.aclose()


def _strays(leader: int) -> set[str]:
    """A process whose parent has gone is adopted by the keeper, which is the leader's parent."""
    names = set()
    with suppress(psutil.Error):
        for process in psutil.Process(psutil.Process(leader).ppid()).children():
            with suppress(psutil.Error):
                if process.pid != leader and process.status() != psutil.STATUS_ZOMBIE:
                    names.add(children.printable(process.name()))
    return names


@asynccontextmanager
async def open_cli(
    context: Context,
    argv: Sequence[str],
    *,
    cwd: str | Path,
    env: Mapping[str, str],
    unavailable: str,
    install: str,
    farewell: tuple[list[str], float] | None = None,
) -> AsyncIterator[Cli]:
    """Leaving the block ends the CLI and all that it started.

    If it cannot start, the error has the code `unavailable`, and `install` says how to get it.
    """
    cli = None
    locks = [context.presence.lock]
    try:
        async with (
            open_process_tree(
                argv, cwd=cwd, env=env, grace=GRACE, locks=locks, farewell=farewell
            ) as tree,
            open_companions() as nursery,
        ):
            cli = Cli(tree)
            nursery.start_soon(cli._feed)
            nursery.start_soon(cli._limit_drain)
            nursery.start_soon(cli.stderr.drain, tree.stderr)
            yield cli
    except OSError as error:
        if cli:
            raise
        if error.errno in (errno.E2BIG, errno.EINVAL):
            fault = ("arguments", f"cannot be passed on: {error.strerror}")
            raise InvalidArguments(fault) from None
        if not os.path.isdir(cwd):
            raise ToolError("cwd_not_found", f"cwd {cwd} is no longer a directory") from None
        raise start_failure(error, argv[0], unavailable, install, env.get("PATH")) from None


def start_failure(
    error: OSError, program: str, code: str, install: str, path: str | None = None
) -> ToolError:
    """Installing is advised only where it would help."""
    found = shutil.which(program, mode=os.F_OK, path=path)
    cause, way_out = error.strerror, "call again"
    if error.errno in (errno.EMFILE, errno.ENFILE):
        way_out = "run fewer turns at once, or raise the limit of open files (ulimit -n)"
    elif error.errno in (errno.EAGAIN, errno.ENOMEM):
        way_out = "the machine is short of memory or processes, so run fewer turns at once"
    elif error.errno == errno.ENOEXEC:
        cause, way_out = f"{found} is not a program for this machine", install
    elif error.errno in (errno.ENOENT, errno.EACCES) and found and not os.access(found, os.X_OK):
        cause, way_out = f"{found} is not executable", "give it that permission with chmod +x"
    elif error.errno == errno.ENOENT and found:
        cause, way_out = f"the interpreter that {found} names is missing", install
    elif error.errno == errno.ENOENT:
        way_out = install
    elif error.errno == errno.EACCES:
        way_out = "check the permissions of the program and of cwd"
    return ToolError(code, f"{program} cannot start ({cause}); {way_out}")


def ending(status: int | None) -> str:
    if status is None:
        return "closed its output"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
