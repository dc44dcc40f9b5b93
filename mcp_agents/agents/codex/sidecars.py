"""Files from which other programs can tell which turns are live. They hold no content."""

import os
import shutil
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

from mcp_agents import jsonl, presence, state
from mcp_agents.agents.api import Context
from mcp_agents.agents.terms import Terms
from mcp_agents.jsonl import Json
from supervisors import open_companions

HEARTBEAT_SECONDS = 30
COALESCE_SECONDS = 0.05  # This also keeps the writes out of the way of a reply.


class LiveTurn(NamedTuple):
    thread_id: str
    turn_id: str | None
    terms: Terms
    state: str
    started: float


def _iso(moment: float) -> str:
    text = datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def _row(turn: LiveTurn, now: str) -> Json:
    return {
        "threadId": turn.thread_id or None,
        "turnId": turn.turn_id,
        "cwd": jsonl.scrub(str(turn.terms.cwd)),
        "sandbox": turn.terms.sandbox,
        "state": turn.state,
        "startedAt": _iso(turn.started),
        "updatedAt": now,
        "rolloutPath": None,
    }


def _is_alive(sidecar: Path) -> bool:
    """A sidecar of the Node.js bridge has a pid but no address. A damaged one has only its age."""
    try:
        owner = msgspec.json.decode((sidecar / "owner.json").read_bytes())
        if "address" in owner:
            return presence.is_alive(owner["address"])
        os.kill(owner["pid"], 0)
    except ProcessLookupError:
        return False
    except OSError, msgspec.DecodeError, LookupError, TypeError:
        with suppress(OSError):
            return time.time() - sidecar.stat().st_mtime < 2 * HEARTBEAT_SECONDS
    return True


class Sidecars:
    def __init__(self, context: Context, live_turns: Callable[[], list[LiveTurn]]) -> None:
        self._context = context
        self._live_turns = live_turns
        self._child: Json = {"childPid": None, "generation": 0}
        self._started = _iso(time.time())
        self._changed = trio.Event()
        self._directory = context.state_dir / "bridges" / context.presence.name

    def note_server(self, pid: int, generation: int) -> None:
        self._child = {"childPid": pid, "generation": generation}
        self.changed()

    def changed(self) -> None:
        self._changed.set()

    def others_alive(self) -> bool:
        """Whether another bridge of the project is running."""
        return any(map(_is_alive, self._others()))

    def _others(self) -> set[Path]:
        return set(self._directory.parent.iterdir()) - {self._directory}

    def _remove_dead(self) -> None:
        for sidecar in self._others():
            if not _is_alive(sidecar):
                shutil.rmtree(sidecar, ignore_errors=True)

    def _write(self) -> None:
        now, directory = _iso(time.time()), state.private_dir(self._directory)
        common = {"version": 1, "bridgeId": directory.name, "updatedAt": now, **self._child}
        common["projectCwd"] = jsonl.scrub(str(self._context.root))
        address = str(presence.file_of(self._context.presence.name, ""))
        owner = {"pid": os.getpid(), "startedAt": self._started, "address": address}
        turns = {
            "bridgePid": os.getpid(),
            "turns": [_row(each, now) for each in self._live_turns()],
        }
        for name, own in (("owner.json", owner), ("active-turns.json", turns)):
            state.write_atomically(directory / name, msgspec.json.encode(common | own))

    async def _keep_current(self) -> None:
        while True:
            with trio.move_on_after(HEARTBEAT_SECONDS):
                await self._changed.wait()
            await trio.sleep(COALESCE_SECONDS)
            self._changed = trio.Event()
            with suppress(OSError):
                self._write()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        try:
            with suppress(OSError):  # The first turn reports a state folder that is unusable.
                self._write()
                self._remove_dead()
            async with open_companions() as nursery:
                nursery.start_soon(self._keep_current)
                yield
        finally:
            shutil.rmtree(self._directory, ignore_errors=True)
