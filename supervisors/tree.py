"""A tree of named tasks.

A supervisor has two kinds of children. Workers come and go, and stop together. Services are what
the workers use, so they stop afterwards, in reverse start order. A worker that crashes is logged,
and its siblings go on. A service that crashes takes its supervisor down, since the workers cannot
do without it. Nothing is restarted here: see `on_demand`.
"""

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import trio

logger = logging.getLogger("supervisors")


@dataclass(frozen=True)
class Node:
    """One part of the tree, as it was when the snapshot was taken."""

    name: str
    age: float
    children: list[Node]


@dataclass(eq=False)
class _Branch:
    name: str
    born: float = field(default_factory=trio.current_time)
    children: dict[_Branch, None] = field(default_factory=dict)  # This is an ordered set.

    def snapshot(self) -> Node:
        children = [child.snapshot() for child in self.children]
        return Node(self.name, trio.current_time() - self.born, children)


_root: ContextVar[_Branch] = ContextVar("root")
_here: ContextVar[_Branch | None] = ContextVar("here", default=None)


def snapshot() -> Node:
    """The whole tree that the calling task belongs to."""
    return _root.get().snapshot()


@contextmanager
def named(name: str, parent: _Branch | None = None) -> Iterator[_Branch]:
    """Show the enclosed code in snapshots, below the calling task's own node."""
    branch = _Branch(name)
    if parent := parent or _here.get():
        parent.children[branch] = None
    else:
        _root.set(branch)
    token = _here.set(branch)
    try:
        yield branch
    finally:
        _here.reset(token)
        if parent:
            del parent.children[branch]


@asynccontextmanager
async def open_companions() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks only accompany the body, and are cancelled when it ends.

    The first failure is raised bare, and any others are logged.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        first, *others = _leaves(group.split(trio.Cancelled)[1] or group)
    for other in others:
        if not isinstance(other, trio.Cancelled):
            logger.warning("a second task failed beside %s", type(first).__name__, exc_info=other)
    raise first


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


class Child:
    """A handle on one supervised task."""

    def __init__(self) -> None:
        # The shield lets the supervisor decide the order even when it is cancelled itself.
        self._scope = trio.CancelScope(shield=True)
        self._done = trio.Event()

    def cancel(self) -> None:
        self._scope.cancel()

    async def wait(self) -> None:
        await self._done.wait()


class Supervisor:
    def __init__(self, nursery: trio.Nursery, branch: _Branch) -> None:
        self._nursery = nursery
        self._branch = branch
        self._workers: dict[Child, None] = {}
        self._services: dict[Child, None] = {}
        self.closing = False

    def spawn(self, name: str, work: Callable[..., Awaitable[object]], *args: object) -> Child:
        """Start a worker. One that is started during shutdown begins already cancelled."""
        return self._launch(self._workers, name, work, *args)

    async def start_service[T](self, name: str, resource: AbstractAsyncContextManager[T]) -> T:
        """Enter `resource` in a task of its own, and leave it once the workers have stopped.

        If it raises in between, the supervisor's block is cancelled and raises that error.
        """
        send, receive = trio.open_memory_channel[tuple[T] | Exception](2)

        async def hold() -> None:
            entered = False
            try:
                async with resource as value:
                    entered = True
                    send.send_nowait((value,))
                    await trio.sleep_forever()
            except Exception as error:
                if entered:
                    raise
                send.send_nowait(error)
            finally:
                send.send_nowait(trio.ClosedResourceError(f"{name} was stopped while starting"))

        self._launch(self._services, name, hold)
        outcome = await receive.receive()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]

    def _launch(
        self,
        group: dict[Child, None],
        name: str,
        work: Callable[..., Awaitable[object]],
        *args: object,
    ) -> Child:
        child = Child()

        async def run() -> None:
            try:
                with child._scope, named(name, self._branch):
                    await work(*args)
            except Exception:
                logger.exception("%s crashed", name)
                if group is self._services and not self.closing:
                    raise
            finally:
                del group[child]
                child._done.set()

        self._nursery.start_soon(run, name=name)
        group[child] = None
        if self.closing:
            child.cancel()
        return child

    async def _shut_down(self, drain: float) -> None:
        self.closing = True
        for worker in self._workers:
            worker.cancel()
        with trio.move_on_after(drain):
            while self._workers:
                await next(iter(self._workers)).wait()
        for service in reversed(list(self._services)):
            service.cancel()
            await service.wait()


@asynccontextmanager
async def open_supervisor(name: str, *, drain: float = math.inf) -> AsyncIterator[Supervisor]:
    """Own a set of children until the block ends, however it ends, and return when all are gone.

    Workers have `drain` seconds to clean up before their services are stopped under them.
    """
    with named(name) as branch:
        async with open_companions() as nursery:
            supervisor = Supervisor(nursery, branch)
            try:
                yield supervisor
            finally:
                with trio.CancelScope(shield=True):
                    await supervisor._shut_down(drain)
