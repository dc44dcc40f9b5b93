"""An agent's CLI that is run anew for each turn, with its pipes looked after."""

import errno
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from mcp_agents import children, jsonrpc
from mcp_agents.agents.api import Context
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
        """For after its last output. None if it does not exit; leaving the block then ends it."""
        status = None
        with trio.move_on_after(GRACE):
            status = await self._tree.wait()
            await self.stderr.ended.wait()
        return status

    async def _feed(self) -> None:
        await self.input.drain(self._tree.stdin)
        await self._tree.stdin.aclose()

    async def _limit_drain(self) -> None:
        await self._tree.wait()
        await trio.sleep(DRAIN)
        await self.aclose()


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
        problem = f"{argv[0]} cannot start ({error.strerror})"
        raise ToolError(unavailable, f"{problem}; {install}") from None


def ending(status: int | None) -> str:
    if status is None:
        return "closed its output"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
