"""Holds the workspace's recording of a turn in a task of its own, beside the agent."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio

from supervisors import open_companions


class Recording:
    def __init__(self) -> None:
        self._ready, self._over, self._closed = trio.Event(), trio.Event(), trio.Event()

    async def hold(self, recording: AbstractAsyncContextManager[object]) -> None:
        try:
            async with recording:
                self._ready.set()
                # A cancelled agent writes on until it has stopped, and only `end` knows when.
                with trio.CancelScope(shield=True):
                    await self._over.wait()
        finally:
            self._closed.set()

    async def wait_ready(self) -> None:
        await self._ready.wait()

    async def end(self) -> None:
        self._over.set()
        with trio.CancelScope(shield=True):
            await self._closed.wait()


class Recorder:
    """With no recording, its waits return at once."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._recordings: list[Recording] = []

    def begin(self, recording: AbstractAsyncContextManager[object]) -> None:
        self._recordings.append(Recording())
        self._nursery.start_soon(self._recordings[-1].hold, recording)

    async def wait_ready(self) -> None:
        """Return when the files as they were are safe."""
        for recording in self._recordings:
            await recording.wait_ready()

    async def pass_to_newest(self) -> None:
        """End the earlier recordings once the newest is ready, so that no write falls between."""
        await self.wait_ready()
        for recording in self._recordings[:-1]:
            await recording.end()

    async def end(self) -> None:
        """Say that the agent has stopped, and return when its changes are recorded."""
        for recording in self._recordings:
            await recording.end()


@asynccontextmanager
async def open_recorder() -> AsyncIterator[Recorder]:
    async with open_companions() as nursery:
        recorder = Recorder(nursery)
        try:
            yield recorder
        finally:
            await recorder.end()
