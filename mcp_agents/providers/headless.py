"""An agent CLI that is run anew for each piece of work, and the tool that asks it one question."""

import errno
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

import trio
from msgspec import Meta

from mcp_agents import children, jsonrpc, log, state
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jobs import control
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.tools import Arguments, Json, Text, Tool, as_json
from supervisors import ProcessTree, open_companions, open_process_tree

GRACE = 2  # Killed any sooner after SIGTERM, Claude leaves its commands and their files behind.
DRAIN = GRACE + 1  # how long something that the keeper cannot reach may hold a dead CLI's pipes
MAX_TIMEOUT_MS = 2**31 - 1


class Question(Arguments, forbid_unknown_fields=False):
    prompt: Text
    timeout_ms: Annotated[int, Meta(ge=1, description="Replaces the time limit")] | None = None

    @property
    def timeout(self) -> float | None:
        return self.timeout_ms and min(self.timeout_ms, MAX_TIMEOUT_MS) / 1000


class QuestionTool(Tool):
    """As forgiving as the original's, whose callers pass all sorts of things."""

    def parse(self, given: Json) -> Arguments:
        if ignored := sorted(given.keys() - {"prompt", "timeout_ms"}):
            log(f"{self.name} ignores these arguments: {ascii(ignored)[:200]}")
        kept = {"timeout_ms": ms} if type(ms := given.get("timeout_ms")) is int else {}
        if (prompt := given.get("prompt")) is None:
            return super().parse(kept)
        return super().parse(kept | {"prompt": prompt if type(prompt) is str else as_json(prompt)})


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
    runtime: Runtime,
    argv: Sequence[str],
    cwd: str | Path,
    env: Mapping[str, str],
    install: str,
    farewell: tuple[list[str], float] | None = None,
) -> AsyncIterator[Cli]:
    """Leaving the block ends the CLI and all that it started. `install` says how to get it."""
    cli = None
    try:
        async with (
            open_process_tree(
                argv,
                cwd=cwd,
                env=env,
                grace=GRACE,
                locks=[runtime.presence.lock],
                farewell=farewell,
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
            raise InvalidArguments(
                ("arguments", f"cannot be passed on: {error.strerror}")
            ) from None
        runtime.check_workspace(str(cwd), "read-only")
        raise unavailable(
            runtime.name, f"{argv[0]} cannot start ({error.strerror})", install
        ) from None


def make_scratch(runtime: Runtime, kind: str) -> Path:
    """A private directory named after this bridge, which the caller removes. Raises `OSError`."""
    prefix = f"{os.path.basename(runtime.presence.address)}."
    return Path(tempfile.mkdtemp(prefix=prefix, dir=state.private_dir(runtime.state_dir / kind)))


def sweep_scratch(runtime: Runtime, kind: str) -> None:
    """What a killed bridge left there has copies of the user's settings, which may hold a key."""
    for scratch in (runtime.state_dir / kind).glob("*.*"):
        if not control.is_alive(str(control.run_dir() / scratch.stem)):
            shutil.rmtree(scratch, ignore_errors=True)


def unavailable(name: str, problem: str, remedy: str) -> ToolError:
    return ToolError(f"{name}_cli_unavailable", f"{problem}; {remedy}")


def ending(status: int | None) -> str:
    if status is None:
        return "closed its output"
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
