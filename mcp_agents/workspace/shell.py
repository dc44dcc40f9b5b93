"""Many short commands under one keeper, which takes several times as long to start as git does."""

import os
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from mcp_agents import children, layout
from supervisors import (
    OutputTooLarge,
    ProcessTree,
    open_companions,
    open_process_tree,
    run_process_tree,
)

OUTPUT_LIMIT = 256 << 20
SIDE_BY_SIDE = 8
KILLED = "the shell that runs git was killed"
_INHERITED = re.compile(r"(?!GIT_).*|GIT_((CONFIG|AUTHOR|COMMITTER|LFS)_.*|EXEC_PATH|CEILING_.*)")


class GitError(Exception):
    pass


class Command(NamedTuple):
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = {}
    stdin: bytes = b""
    highest_status: int = 0  # A higher exit status is a failure.


def _environment(workspaces: Sequence[Path]) -> dict[str, str]:
    """Its PATH has no folder of the checkouts that these workspaces are in."""
    checkouts = [*map(layout.checkout_of, workspaces), *map(layout.repository_of, workspaces)]
    path = [*children.trusted_path(*checkouts), os.defpath]  # A short PATH may lack `rm`.
    env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return env | {"PATH": os.pathsep.join(path)}


def _failure(command: Command, status: int, stderr: bytes) -> GitError:
    said = " ".join(stderr.decode(errors="replace").split())
    return GitError(said[-400:] or f"{command.argv[0]} exited with status {status}")


async def run_alone(command: Command) -> str:
    """As `Shell.run`, for a single command."""
    env = _environment([command.cwd]) | dict(command.env)
    done = await run_process_tree(
        command.argv, cwd=command.cwd, env=env, stdin=command.stdin, limit=OUTPUT_LIMIT
    )
    if not 0 <= done.returncode <= command.highest_status:
        raise _failure(command, done.returncode, done.stderr)
    return os.fsdecode(done.stdout).removesuffix("\n")


def errors_of(output: Path) -> Path:
    return output.with_suffix(".err")


def read_output_bytes(output: Path) -> bytes:
    if output.stat().st_size > OUTPUT_LIMIT:
        raise OutputTooLarge(f"git printed more than {OUTPUT_LIMIT} bytes")
    return output.read_bytes()


def read_output(output: Path) -> str:
    return os.fsdecode(read_output_bytes(output)).removesuffix("\n")


class Shell:
    """Tasks may share it. The commands of a cancelled call run on until it is stopped."""

    def __init__(
        self, tree: ProcessTree, closing: AsyncExitStack, scratch: Path, path: str
    ) -> None:
        self.scratch, self.path = scratch, path
        self._tree, self._closing = tree, closing
        self._sending, self._reading = trio.Lock(), trio.Lock()
        self._statuses: dict[str, int] = {}
        self._unread = b""

    def new_file(self) -> Path:
        return self.scratch / secrets.token_hex(6)

    async def run(self, command: Command) -> str:
        """The output, less its last newline. Raises `GitError` if the command fails."""
        (output,) = await self.run_together(command)
        return await trio.to_thread.run_sync(read_output, output)

    async def run_together(self, *commands: Command) -> list[Path]:
        """Run them side by side, and return the files that hold their output."""
        outputs = [self.new_file() for _ in commands]
        await self._send("".join(map(self._start, commands, outputs, strict=True)))
        statuses = [await self._status_of(output.name) for output in outputs]
        for command, output, status in zip(commands, outputs, statuses, strict=True):
            if status > command.highest_status:
                raise _failure(command, status, errors_of(output).read_bytes())
        return outputs

    def _start(self, command: Command, output: Path) -> str:
        source = Path(os.devnull)
        if command.stdin:
            source = output.with_suffix(".in")
            source.write_bytes(command.stdin)
        steps = [f"cd {shlex.quote(str(command.cwd))}"]
        if command.env:
            steps.append(f"export {shlex.join(map('='.join, command.env.items()))}")
        steps.append(shlex.join(command.argv))
        files = (shlex.quote(str(file)) for file in (source, output, errors_of(output)))
        redirections = "<{} >{} 2>{}".format(*files)
        return f"{{ {{ {' && '.join(steps)}; }} {redirections}; echo {output.name} $?; }} &\n"

    async def _send(self, script: str) -> None:
        async with self._sending:
            try:
                await self._tree.stdin.send_all(os.fsencode(script))
            except trio.BrokenResourceError, trio.ClosedResourceError:
                raise GitError(KILLED) from None
            except trio.Cancelled:
                self._tree.stdin.close()  # What followed half a command would be misread.
                raise

    async def _status_of(self, name: str) -> int:
        while name not in self._statuses:
            async with self._reading:
                if name in self._statuses:
                    break
                if not (chunk := await self._tree.stdout.receive_some()):
                    raise GitError(KILLED)
                *lines, self._unread = (self._unread + chunk).split(b"\n")
                for ended, status in map(bytes.split, lines):
                    self._statuses[ended.decode()] = int(status)
        return self._statuses.pop(name)

    async def stop(self) -> None:
        """End whatever a cancelled call has left running."""
        await self._closing.aclose()

    async def is_alive(self) -> bool:
        with suppress(GitError):
            await self._send("echo alive 0\n")
            return await self._status_of("alive") == 0
        return False


async def for_each[T](items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    """A few at a time. The first failure stops the rest, and is raised bare."""
    pending = iter(items)

    async def worker(done: trio.Event) -> None:
        for item in pending:
            await work(item)
        done.set()

    async with open_companions() as nursery:
        workers = [trio.Event() for _ in range(SIDE_BY_SIDE)]
        for done in workers:
            nursery.start_soon(worker, done)
        for done in workers:
            await done.wait()


@asynccontextmanager
async def open_shell(
    scratch: Path,
    *workspaces: Path,
    locks: Sequence[int] = (),
    farewell: tuple[Sequence[str], float] | None = None,
) -> AsyncIterator[Shell]:
    """It leaves its files in `scratch`. The keywords are those of `open_process_tree`."""
    env = _environment(workspaces)
    opened = open_process_tree(["/bin/sh"], cwd="/", env=env, locks=locks, farewell=farewell)
    async with AsyncExitStack() as closing:
        tree = await closing.enter_async_context(opened)
        # At the end of its input, the shell exits sooner than a signal would end it.
        closing.callback(tree.stdin.close)
        yield Shell(tree, closing, scratch, env["PATH"])
