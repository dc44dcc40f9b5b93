"""Many short commands under one keeper, which takes several times as long to start as git does."""

import os
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from mcp_agents import children, layout
from supervisors import OutputTooLarge, ProcessTree, open_process_tree, run_process_tree

OUTPUT_LIMIT = 256 << 20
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
    path = children.trusted_path(*checkouts)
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


def read_output(output: Path) -> str:
    if output.stat().st_size > OUTPUT_LIMIT:
        raise OutputTooLarge(f"git printed more than {OUTPUT_LIMIT} bytes")
    return os.fsdecode(output.read_bytes()).removesuffix("\n")


class Shell:
    """One task uses it at a time. After a cancelled call it takes no more."""

    def __init__(
        self, tree: ProcessTree, closing: AsyncExitStack, scratch: Path, path: str
    ) -> None:
        self.scratch, self.path = scratch, path
        self.is_idle = True
        self._tree, self._closing = tree, closing

    def new_file(self) -> Path:
        return self.scratch / secrets.token_hex(6)

    async def run(self, command: Command) -> str:
        """The output, less its last newline. Raises `GitError` if the command fails."""
        (output,) = await self.run_together(command)
        return await trio.to_thread.run_sync(read_output, output)

    async def run_together(self, *commands: Command) -> list[Path]:
        """Run them side by side, and return the files that hold their output."""
        outputs = [self.new_file() for _ in commands]
        lines = list(map(self._start, commands, outputs))
        statuses = await self._ask("".join(lines) + "wait; echo .\n")
        for command, output in zip(commands, outputs, strict=True):
            if (status := int(statuses[output.name])) > command.highest_status:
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
        steps.append(f"exec {shlex.join(command.argv)}")
        files = (shlex.quote(str(file)) for file in (source, output, errors_of(output)))
        redirections = "<{} >{} 2>{}".format(*files)
        return f"{{ ({' && '.join(steps)}) {redirections}; echo {output.name} $?; }} &\n"

    async def _ask(self, script: str) -> dict[str, str]:
        if not self.is_idle:
            raise GitError("an earlier git command has not ended")
        self.is_idle = False
        reply = b""
        with suppress(trio.BrokenResourceError):
            await self._tree.stdin.send_all(os.fsencode(script))
            async for chunk in self._tree.stdout:
                reply += chunk
                if reply.endswith(b".\n"):
                    self.is_idle = True
                    words = reply.decode().split()[:-1]
                    return dict(zip(words[::2], words[1::2], strict=True))
        raise GitError("the shell that runs git was killed")

    async def stop(self) -> None:
        """End whatever a cancelled call has left running."""
        await self._closing.aclose()

    async def is_alive(self) -> bool:
        with suppress(GitError):
            await self._ask("echo .\n")
        return self.is_idle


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
        yield Shell(await closing.enter_async_context(opened), closing, scratch, env["PATH"])
