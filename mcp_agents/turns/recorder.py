"""Holds the workspace's recording of a turn in a task of its own, beside the agent."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio

from supervisors import open_companions


class Recorder:
    """It holds one recording at a time. With none, `wait_ready` and `end` return at once."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._ready, self._over, self._closed = trio.Event(), trio.Event(), trio.Event()
        self._ready.set()
        self._closed.set()

    def begin(self, recording: AbstractAsyncContextManager[object]) -> None:
        async def hold() -> None:
            try:
                async with recording:
                    self._ready.set()
                    # A cancelled agent writes on until it has stopped, and only `end` knows when.
                    with trio.CancelScope(shield=True):
                        await self._over.wait()
            finally:
                self._closed.set()

        self._ready, self._over, self._closed = trio.Event(), trio.Event(), trio.Event()
        self._nursery.start_soon(hold)

    async def wait_ready(self) -> None:
        """Return when the files as they were are safe."""
        await self._ready.wait()

    async def end(self) -> None:
        """Say that the agent has stopped, and return when its changes are recorded."""
        self._over.set()
        with trio.CancelScope(shield=True):
            await self._closed.wait()


@asynccontextmanager
async def open_recorder() -> AsyncIterator[Recorder]:
    async with open_companions() as nursery:
        recorder = Recorder(nursery)
        try:
            yield recorder
        finally:
            await recorder.end()
