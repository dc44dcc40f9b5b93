"""Files from which other programs can tell which turns are live. They hold no content."""

import os
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import trio

from mcp_agents import jsonl, state
from mcp_agents.jobs import control
from mcp_agents.jobs.interactions import iso
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers.codex.session import Session
from mcp_agents.tools import Json
from supervisors import open_companions

HEARTBEAT = 30
COALESCE = 0.05  # also keeps the writes out of the way of a reply


def _turn(session: Session, now: str) -> Json:
    job, record = session.job, session.job.record
    phase = "waiting_for_input" if job.interactions else "active" if job.accepted else "starting"
    if job.stop_reason or session.closing:
        phase = "canceling" if session.turn else "terminal_undelivered"
    return {
        "threadId": session.thread_id or None,
        "turnId": session.turn_id,
        "cwd": record.cwd,
        "sandbox": record.sandbox,
        "state": "outcome_unknown" if session.app.peer.closed else phase,
        "startedAt": iso(record.created),
        "updatedAt": now,
        "rolloutPath": None,
    }


def _is_alive(sidecar: Path) -> bool:
    """When in doubt, yes. The Node.js bridge's sidecars have a pid but no address."""
    try:
        owner = msgspec.json.decode((sidecar / "owner.json").read_bytes())
        if "address" in owner:
            return control.is_alive(owner["address"])
        os.kill(owner["pid"], 0)
    except ProcessLookupError:
        return False
    except (OSError, msgspec.DecodeError, LookupError, TypeError):
        with suppress(OSError):
            return time.time() - sidecar.stat().st_mtime < 2 * HEARTBEAT
    return True


class Sidecars:
    def __init__(self, runtime: Runtime, sessions: list[Session]) -> None:
        self.child: Json = {"childPid": None, "generation": 0}
        self._runtime = runtime
        self._sessions = sessions
        self._started = iso(time.time())
        self._changed = trio.Event()
        self._directory = runtime.state_dir / "bridges" / Path(runtime.presence.address).name

    def changed(self) -> None:
        self._changed.set()

    def others_alive(self) -> bool:
        """Also clears away the sidecars of dead bridges."""
        others = set(self._directory.parent.iterdir()) - {self._directory}
        dead = {sidecar for sidecar in others if not _is_alive(sidecar)}
        for sidecar in dead:
            shutil.rmtree(sidecar, ignore_errors=True)
        return others != dead

    def _write(self) -> None:
        now, directory = iso(time.time()), state.private_dir(self._directory)
        common = {"version": 1, "bridgeId": directory.name, "updatedAt": now, **self.child}
        common["projectCwd"] = jsonl.scrub(str(self._runtime.project.root))
        address = self._runtime.presence.address
        owner = {"pid": os.getpid(), "startedAt": self._started, "address": address}
        turns = {"bridgePid": os.getpid(), "turns": [_turn(s, now) for s in self._sessions]}
        for name, own in (("owner.json", owner), ("active-turns.json", turns)):
            state.write_atomically(directory / name, msgspec.json.encode(common | own))

    async def _keep_current(self) -> None:
        while True:
            with trio.move_on_after(HEARTBEAT):
                await self._changed.wait()
            await trio.sleep(COALESCE)
            self._changed = trio.Event()
            with suppress(OSError):
                self._write()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        try:
            self._write()
            self.others_alive()
            async with open_companions() as nursery:
                nursery.start_soon(self._keep_current)
                yield
        finally:
            shutil.rmtree(self._directory, ignore_errors=True)
