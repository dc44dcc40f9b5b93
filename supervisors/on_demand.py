"""A shared resource that starts when someone needs it, and again after it has died.

Each life of the resource is a generation. Nothing restarts eagerly and no user is retried: whoever
held a dead generation learns that from the resource itself, and decides what it means.
"""

import itertools
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio

from supervisors.tree import Supervisor, logger


class TooManyFailures(Exception):
    """The resource keeps dying, so it is left alone for `retry_after` seconds."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"too many failures; retry in {math.ceil(retry_after)} s")
        self.retry_after = retry_after


class Generation:
    """One life of a resource. `idle` is how long it outlives its last user."""

    def __init__(self, number: int, idle: float) -> None:
        self.number = number
        self.idle = idle
        self.closed = trio.Event()
        self._scope = trio.CancelScope()
        self._settled = trio.Event()  # The resource is ready, or never will be.
        self._users = 0
        self._retired = False

    def retire(self) -> None:
        """Take no new users, and close when the present ones have left."""
        self._retired = True
        self._count_users(0)

    def stop(self) -> None:
        """Close now, under any users."""
        self._scope.cancel()

    @property
    def closing(self) -> bool:
        return self._scope.cancel_called

    @property
    def accepting(self) -> bool:
        return not (self._retired or self.closing)

    def _count_users(self, change: int) -> None:
        self._users += change
        if self._users:
            self._scope.deadline = math.inf
        elif self._retired:
            self.stop()
        elif self._settled.is_set():
            self._scope.deadline = trio.current_time() + self.idle


class _Life[T](Generation):
    outcome: tuple[T] | Exception  # The tuple tells the resource from an error.


class OnDemand[T]:
    """Runs generations as workers of `supervisor`.

    `open_resource` signals the death of its resource by raising. After `max_failures` such deaths
    within `window` seconds, no generation starts until the oldest has left the window. A failed
    start goes to those who waited for it and is not counted: the next caller may have mended it.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        name: str,
        open_resource: Callable[[Generation], AbstractAsyncContextManager[T]],
        *,
        idle: float = math.inf,
        max_failures: int = 5,
        window: float = 30,
    ) -> None:
        self._supervisor = supervisor
        self._name = name
        self._open_resource = open_resource
        self._idle = idle
        self._window = window
        self._failures = deque([-math.inf] * max_failures, maxlen=max_failures)
        self._numbers = itertools.count(1)
        self._shared: _Life[T] | None = None

    @asynccontextmanager
    async def use(self, *, private: bool = False) -> AsyncIterator[T]:
        """Borrow the shared generation, or a private one that closes when the block ends."""
        if private:
            life = self._begin()
            life._retired = True
        elif self._shared and self._shared.accepting:
            life = self._shared
        else:
            life = self._shared = self._begin()
        life._count_users(+1)
        try:
            await life._settled.wait()
            if isinstance(life.outcome, Exception):
                raise life.outcome
            yield life.outcome[0]
        finally:
            life._count_users(-1)

    def _begin(self) -> _Life[T]:
        retry_after = self._failures[0] + self._window - trio.current_time()
        if retry_after > 0:
            raise TooManyFailures(retry_after)
        life = _Life[T](next(self._numbers), self._idle)
        life.outcome = trio.ClosedResourceError(f"{self._name} was stopped while starting")
        # The start has a task of its own, so that a caller who gives up does not cancel it.
        self._supervisor.spawn(f"{self._name} generation {life.number}", self._live, life)
        return life

    async def _live(self, life: _Life[T]) -> None:
        try:
            with life._scope:
                async with self._open_resource(life) as value:
                    life.outcome = (value,)
                    life._settled.set()
                    life._count_users(0)
                    try:
                        await trio.sleep_forever()
                    finally:
                        life._retired = True  # No user may join during the slower clean-up.
        except Exception as error:
            if life._settled.is_set():
                self._failures.append(trio.current_time())
                logger.warning("%s generation %d failed: %s", self._name, life.number, error)
            else:
                life.outcome = error
        finally:
            life._retired = True
            life._settled.set()
            life.closed.set()
