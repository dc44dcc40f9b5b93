"""A cancel scope for a turn that has gone silent."""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import trio

from supervisors import open_companions

LATENESS = 0.5  # A sleep that ends this many seconds late shows that the bridge itself was paused.


class IdleLimit:
    """The time runs only while no step is under way and nobody is being asked."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds or math.inf
        self.steps: set[object] = set()
        self._last_activity = trio.current_time()

    def touch(self) -> None:
        self._last_activity = trio.current_time()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self.steps.add(step := object())
        try:
            yield
        finally:
            self.steps.discard(step)
            self.touch()

    @asynccontextmanager
    async def open_scope(self) -> AsyncIterator[trio.CancelScope]:
        self.touch()
        async with open_companions() as nursery:
            with trio.CancelScope() as scope:
                nursery.start_soon(self._watch, scope)
                yield scope

    async def _watch(self, scope: trio.CancelScope) -> None:
        while (deadline := self._last_activity + self.seconds) > trio.current_time():
            await trio.sleep_until(deadline)
            # After Ctrl-Z, what the agent did meanwhile is still unread in its pipe.
            if self.steps or trio.current_time() > deadline + LATENESS:
                self.touch()
        scope.cancel()
