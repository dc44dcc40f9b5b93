"""A child process and all its descendants, owned by one `async with` block.

A process group is not enough, because shells and daemons leave theirs. So each tree gets a keeper
as its parent (see `keeping`), and cancellation, timeout, shutdown and the owner's own death all
take one path: the lifeline closes.
"""

import errno
import marshal
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import trio
from trio.lowlevel import FdStream

from supervisors import descendants, keeper, keeping, system
from supervisors.tree import named, open_companions

KEEPER_SLACK = 2  # A keeper counts as stuck this many seconds past its own deadlines.
WANTED_DESCRIPTORS = 10240  # macOS grants no more, whatever its hard limit says.
Farewell = tuple[Sequence[str], float]

_keepers: set[int] = set()
_adopting = False
_users_descriptor_limit: int | None = None


class OutputTooLarge(Exception):
    pass


class KeeperUnavailable(OSError):
    """The fault is in our own installation, not in the program that was to be run."""

    def __init__(self) -> None:
        cause = "this program's own files were moved, upgraded or removed while it was running"
        super().__init__(errno.ESTALE, f"{cause}; restart it, or the client that started it")


def adopt_orphans() -> None:
    """Reap what a killed keeper leaves behind, where the system allows it.

    Only for a program that starts every child through this module: any other child of its own
    would be taken for an orphan.
    """
    global _adopting
    _adopting = system.set_subreaper(True)


def raise_descriptor_limit() -> None:
    """Lift our own soft limit, which is 256 on macOS. Children still get the user's."""
    global _users_descriptor_limit
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_DESCRIPTORS
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            _users_descriptor_limit = soft


def _locate(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
    # Here, not in the keeper: a relative PATH entry must not resolve inside the child's `cwd`.
    if not (program := shutil.which(argv[0], path=env.get("PATH", os.defpath))):
        raise FileNotFoundError(errno.ENOENT, "program not found", argv[0])
    if any("\0" in word for word in argv):
        raise OSError(errno.EINVAL, "an argument contains a NUL character", argv[0])
    return [os.path.abspath(program), *argv[1:]]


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
        self._marker = b"SUPERVISORS_TREE_%s=1" % os.urandom(8).hex().encode()
        self._reports: dict[str, int] = {}
        self._unread = b""
        self._read_done: trio.Event | None = None  # Set by the one task that is reading.
        self._writing = trio.Lock()
        self._requests = 0
        self._keeper_gone = False

    async def wait(self) -> int:
        """The leader's exit status, negative for a signal. A killed keeper counts as SIGKILL."""
        await self._read_until(lambda: "exited" in self._reports)
        return self._reports.get("exited", -signal.SIGKILL)

    @property
    def farewell_status(self) -> int | None:
        """After the block: the farewell's exit status, or None if it did not run to its end."""
        return self._reports.get("farewell")

    async def set_farewell(self, argv: Sequence[str], timeout: float) -> None:
        """Name the command that the keeper runs before it ends the tree, replacing any earlier."""
        self._farewell_timeout = max(self._farewell_timeout, timeout)
        await self._order(("farewell", (_locate(argv, self._env), timeout)))

    @asynccontextmanager
    async def open_share(self, name: str, value: str) -> AsyncIterator[None]:
        """One of several uses of the tree, whose processes begin with this variable.

        Leaving the block kills them. An orphan that shows no variables may be any share's, so it
        is killed by the last to end of those that were open at its birth.
        """
        mark = os.fsencode(f"{name}={value}")
        try:
            # The keeper must list the older processes before the share's own can be born.
            await self._have_done("share", mark)
            yield
        finally:
            with trio.CancelScope(shield=True):
                await self._have_done("sweep", mark)

    async def _have_done(self, action: str, mark: bytes) -> None:
        """Order it and wait until it is done, unless the keeper is stuck."""
        self._requests = number = self._requests + 1
        with trio.move_on_after(keeping.SWEEP_SECONDS + KEEPER_SLACK):
            self._keeper.send_signal(signal.SIGCONT)
            await self._order((action, mark, number))
            await self._read_until(lambda: self._reports.get("done", 0) >= number)

    async def _order(self, order: object) -> None:
        data = marshal.dumps(order)  # type: ignore[arg-type]
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with self._writing:
                await self._lifeline.send_all(len(data).to_bytes(4, "big") + data)

    async def _read_until(self, condition: Callable[[], bool]) -> None:
        """Also returns when the keeper has gone. Any number of tasks may wait at once."""
        await trio.lowlevel.checkpoint()
        while not (condition() or self._keeper_gone):
            if self._read_done is not None:
                await self._read_done.wait()
                continue
            self._read_done = done = trio.Event()
            chunk = b""
            try:
                with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                    chunk = await self._lifeline.receive_some()
            finally:
                self._read_done = None
                done.set()
            self._keeper_gone = not chunk
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            for word, number in map(bytes.split, lines):
                self._reports[word.decode()] = int(number)

    async def _start(self, program: str, **order: object) -> None:
        order |= {"protocol": keeping.PROTOCOL, "env": self._env, "marker": self._marker}
        await self._order(order | {"descriptor_limit": _users_descriptor_limit})
        await self._read_until(lambda: "started" in self._reports)
        if "started" in self._reports:
            self.pid = self._reports["started"]
        elif code := self._reports.get("failed"):
            raise OSError(code, os.strerror(code), program)
        elif await self._keeper_status() < 0:
            raise OSError(errno.ECHILD, "the process that was starting it was killed", program)
        else:
            raise KeeperUnavailable

    async def _keeper_status(self) -> int:
        """Only for a keeper that is known to be exiting."""
        while (status := self._keeper.poll()) is None:
            await trio.sleep(descendants.POLL_SECONDS / 4)
        return status

    async def _close(self) -> None:
        with suppress(OSError):
            self._lifeline.socket.shutdown(socket.SHUT_WR)
        steps = self._leader_grace + self._farewell_timeout + self._grace
        with trio.move_on_after(steps + KEEPER_SLACK):
            self._keeper.send_signal(signal.SIGCONT)
            await self._read_until(lambda: False)
        if not self._keeper_gone:
            self._keeper.kill()
        status = await self._keeper_status()
        _keepers.discard(self._keeper.pid)
        if status != 0:
            await self._end_what_the_keeper_left()

    async def _end_what_the_keeper_left(self) -> None:
        with trio.move_on_after(self._grace + KEEPER_SLACK):
            if _adopting:
                # Not in a thread, where a new keeper could be seen before it is listed.
                for pause in descendants.ending(descendants.Adopted(_keepers), self._grace):
                    await trio.sleep(pause)
                return
            left = descendants.Followed(self._marker)
            if self.pid:
                left.add_session(self.pid)
            rounds = descendants.ending(left, self._grace)
            while pause := await trio.to_thread.run_sync(next, rounds, 0.0):
                await trio.sleep(pause)


def _start_keeper(locks: Sequence[int], env: Mapping[str, str], ours: ExitStack) -> ProcessTree:
    """Synchronous, so that no sweep for orphans can see the keeper before it is listed."""
    with ExitStack() as theirs:
        lifeline, far_end = socket.socketpair()
        ours.enter_context(lifeline)
        theirs.enter_context(far_end)

        def pipe(*, we_write: bool) -> tuple[FdStream, int]:
            reading, writing = os.pipe()
            near, far = (writing, reading) if we_write else (reading, writing)
            theirs.callback(os.close, far)
            return ours.enter_context(closing(FdStream(near))), far

        stdin, their_stdin = pipe(we_write=True)
        stdout, their_stdout = pipe(we_write=False)
        stderr, their_stderr = pipe(we_write=False)
        inherited = [far_end.fileno(), *locks]
        try:
            # In its own group of our session, the kernel wakes it if it is stopped when we die.
            parent = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, *map(str, inherited)],
                stdin=their_stdin,
                stdout=their_stdout,
                stderr=their_stderr,
                pass_fds=inherited,
                process_group=0,
            )
        except FileNotFoundError:
            raise KeeperUnavailable from None
    _keepers.add(parent.pid)
    tree = ProcessTree(parent, lifeline, env)
    tree.stdin, tree.stdout, tree.stderr = stdin, stdout, stderr
    return tree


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
        tree = _start_keeper(locks, env, ours)
        tree._grace, tree._farewell_timeout = grace, farewell[1] if farewell else 0
        tree._leader_grace = grace if linger else 0
        try:
            await tree._start(
                argv[0],
                argv=command,
                cwd=os.fspath(cwd),
                grace=grace,
                linger=linger,
                farewell=last_words,
            )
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
    script = '"$@" &'
    if _users_descriptor_limit:
        script = f"ulimit -Sn {_users_descriptor_limit}; {script}"
    with theirs:
        system.set_subreaper(False)  # Otherwise it would come back to us when the shell exits.
        try:
            subprocess.run(
                ["/bin/sh", "-c", script, "sh", *argv],
                stdin=subprocess.DEVNULL,
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                check=True,
            )
        finally:
            system.set_subreaper(_adopting)
    return trio.SocketStream(trio.socket.from_stdlib_socket(ours))
