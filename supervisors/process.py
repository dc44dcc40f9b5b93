"""A child process and all its descendants, owned by one `async with` block.

A process group is not enough, because shells and daemons leave theirs. So each tree gets a keeper
as its parent (see `keeper`), and cancellation, timeout, shutdown and the owner's own death all take
one path: the lifeline closes.
"""

import errno
import marshal
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import trio
from trio.lowlevel import FdStream

from supervisors import keeper
from supervisors.tree import named, open_companions

KEEPER_SLACK = 2  # seconds past its own deadlines after which a keeper counts as stuck
Farewell = tuple[Sequence[str], float]

_keepers: set[int] = set()
_adopting = False


class OutputTooLarge(Exception):
    pass


def adopt_orphans() -> None:
    """Reap what a killed keeper leaves behind.

    Only for a program that starts every child through this module: any other child of its own
    would be taken for an orphan.
    """
    global _adopting
    _adopting = True
    keeper.set_subreaper(True)


def _locate(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    # Here, not in the keeper: a relative PATH entry must not resolve inside the child's `cwd`.
    if not (program := shutil.which(argv[0], path=env.get("PATH", os.defpath))):
        raise FileNotFoundError(errno.ENOENT, "program not found", argv[0])
    if any("\0" in word for word in argv):
        raise OSError(errno.EINVAL, "an argument contains a NUL character", argv[0])
    return [os.path.abspath(program), *argv[1:]]


def _has_variable(pid: int, setting: bytes) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
        return setting in environment.read().split(b"\0")
    return False


class ProcessTree:
    """A running tree. `pid` and the three streams are those of its first process, the leader."""

    stdin: FdStream
    stdout: FdStream
    stderr: FdStream

    def __init__(
        self, parent: subprocess.Popen[bytes], lifeline: socket.socket, env: Mapping[str, str]
    ) -> None:
        self.pid = 0
        self._keeper = parent
        self._lifeline = trio.SocketStream(trio.socket.from_stdlib_socket(lifeline))
        self._env = env
        self._grace = self._leader_grace = self._farewell_timeout = 0.0
        self._reports: dict[str, int] = {}
        self._unread = b""
        self._reading = trio.Lock()
        self._keeper_gone = False

    async def wait(self) -> int:
        """The leader's exit status, negative for a signal. A killed keeper counts as SIGKILL."""
        await self._await_report("exited")
        return self._reports.get("exited", -signal.SIGKILL)

    @property
    def farewell_status(self) -> int | None:
        """After the block: the farewell's exit status, or None if it did not run to its end."""
        return self._reports.get("farewell")

    async def set_farewell(self, argv: Sequence[str], timeout: float) -> None:
        """Name the command that the keeper runs before it ends the tree, replacing any earlier."""
        self._farewell_timeout = max(self._farewell_timeout, timeout)
        await self._order((_locate(argv, self._env), timeout))

    async def kill_marked(self, name: str, value: str) -> None:
        """Kill the processes that began with this variable, orphans too. Only Linux shows them."""
        setting, quiet_rounds = os.fsencode(f"{name}={value}"), 0
        while quiet_rounds < 2:  # In mid-exec a process shows no variables.
            quiet_rounds += 1
            for pid in keeper.with_descendants(keeper.children(self._keeper.pid)):
                if _has_variable(pid, setting) and keeper.send_signal(pid, signal.SIGKILL):
                    quiet_rounds = 0
            await trio.sleep(keeper.POLL)

    async def _order(self, order: tuple[object, ...]) -> None:
        data = marshal.dumps(order)  # type: ignore[arg-type]
        with suppress(trio.BrokenResourceError):
            await self._lifeline.send_all(len(data).to_bytes(4, "big") + data)

    async def _await_report(self, wanted: str | None) -> None:
        async with self._reading:
            while wanted not in self._reports and not self._keeper_gone:
                chunk = b""
                with suppress(trio.BrokenResourceError):
                    chunk = await self._lifeline.receive_some()
                self._keeper_gone = not chunk
                *lines, self._unread = (self._unread + chunk).split(b"\n")
                for word, number in map(bytes.split, lines):
                    self._reports[word.decode()] = int(number)

    async def _close(self) -> None:
        with suppress(OSError):
            self._lifeline.socket.shutdown(socket.SHUT_WR)
        steps = self._leader_grace + self._farewell_timeout + self._grace
        with trio.move_on_after(steps + KEEPER_SLACK):
            self._keeper.send_signal(signal.SIGCONT)
            await self._await_report(None)
        if not self._keeper_gone:
            self._keeper.kill()
        while self._keeper.poll() is None:
            await trio.sleep(keeper.POLL / 4)
        _keepers.discard(self._keeper.pid)
        if self._keeper.returncode == 0:
            return
        if _adopting:
            with trio.move_on_after(self._grace + KEEPER_SLACK):
                for pause in keeper.reaping(self.pid, self._grace, spare=_keepers):
                    await trio.sleep(pause)
        elif self.pid:
            keeper.send_signal(-self.pid, signal.SIGKILL)


@asynccontextmanager
async def open_process_tree(
    argv: Sequence[str],
    *,
    cwd: str | os.PathLike[str] = ".",
    env: Mapping[str, str] | None = None,
    grace: float = 2,
    locks: Sequence[int] = (),
    linger: bool = False,
    farewell: Farewell | None = None,
) -> AsyncIterator[ProcessTree]:
    """Run `argv`. When the block ends the tree gets TERM, then KILL after `grace`, and is awaited.

    The tree also ends when its leader exits, unless it may `linger`. `locks` are descriptors that
    stay open until it is gone, even if this process dies first. `farewell` is a command and its
    time limit, as for `set_farewell`; in a lingering tree it runs only once the leader has exited
    or been stopped. Raises `OSError` if the program cannot start.
    """
    await trio.lowlevel.checkpoint_if_cancelled()
    env = dict(os.environ if env is None else env)
    command = _locate(argv, env)
    last_words = farewell and (_locate(farewell[0], env), farewell[1])
    with ExitStack() as ours:
        with ExitStack() as theirs:
            lifeline, far_end = socket.socketpair()
            ours.callback(lifeline.close)
            theirs.callback(far_end.close)
            streams, ends = [], []
            for direction in (-1, 1, 1):
                near, far = os.pipe()[::direction]
                streams.append(ours.enter_context(closing(FdStream(near))))
                theirs.callback(os.close, far)
                ends.append(far)
            inherited = [far_end.fileno(), *locks]
            # Synchronous, so that no sweep for orphans can see the keeper before it is listed.
            # Its own group in our session: if it is stopped when we die, the kernel wakes it.
            parent = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, *map(str, inherited)],
                stdin=ends[0],
                stdout=ends[1],
                stderr=ends[2],
                pass_fds=inherited,
                process_group=0,
            )
        _keepers.add(parent.pid)
        tree = ProcessTree(parent, lifeline, env)
        tree.stdin, tree.stdout, tree.stderr = streams
        tree._grace, tree._farewell_timeout = grace, farewell[1] if farewell else 0
        tree._leader_grace = grace if linger else 0
        try:
            await tree._order((command, os.fspath(cwd), env, grace, linger, last_words))
            await tree._await_report("started")
            if "started" not in tree._reports:
                code = tree._reports.get("failed", errno.ECHILD)
                raise OSError(code, os.strerror(code), argv[0])
            tree.pid = tree._reports["started"]
            with named(f"{os.path.basename(argv[0])} pid {tree.pid}"):
                yield tree
        finally:
            with trio.CancelScope(shield=True):
                await tree._close()


async def run_process_tree(
    argv: Sequence[str],
    *,
    stdin: bytes = b"",
    limit: int = 10 << 20,
    cwd: str | os.PathLike[str] = ".",
    env: Mapping[str, str] | None = None,
    grace: float = 2,
) -> subprocess.CompletedProcess[bytes]:
    """Run a command to its end. More than `limit` bytes on a stream raise `OutputTooLarge`."""
    stdout, stderr = bytearray(), bytearray()

    async def feed(stream: FdStream) -> None:
        with suppress(trio.BrokenResourceError):
            await stream.send_all(stdin)
        stream.close()

    async def gather(stream: FdStream, into: bytearray, done: trio.Event) -> None:
        async for chunk in stream:
            into += chunk
            if len(into) > limit:
                raise OutputTooLarge(f"{argv[0]} printed more than {limit} bytes")
        done.set()

    opened = open_process_tree(argv, cwd=cwd, env=env, grace=grace)
    async with opened as tree, open_companions() as nursery:
        drained = trio.Event(), trio.Event()
        nursery.start_soon(feed, tree.stdin)
        nursery.start_soon(gather, tree.stdout, stdout, drained[0])
        nursery.start_soon(gather, tree.stderr, stderr, drained[1])
        status = await tree.wait()
        with trio.move_on_after(grace + KEEPER_SLACK):
            for done in drained:
                await done.wait()
    return subprocess.CompletedProcess(argv, status, bytes(stdout), bytes(stderr))


def spawn_independent(argv: Sequence[str]) -> trio.SocketStream:
    """Start a program that is not our descendant, and that must supervise itself.

    Its descriptor 1 is the other end of the returned socket, which the caller closes.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        keeper.set_subreaper(False)  # or it would come back to us when the shell exits
        try:
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *argv],
                stdin=subprocess.DEVNULL,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                check=True,
            )
        finally:
            keeper.set_subreaper(_adopting)
    return trio.SocketStream(trio.socket.from_stdlib_socket(ours))
