"""The threads that one App Server has loaded. Each is in use, then rests, and then is leaving.

Loading takes longer than a short turn, so a finished thread rests there for a reply. No other Codex
can continue it meanwhile, so it rests only for as long as none wants to.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import trio

from mcp_agents.jsonl import Json
from mcp_agents.jsonrpc import Peer

REST_SECONDS = 60  # Codex's own default is the same.
POLL_SECONDS = 0.1
MAX_RESTING = 8


@dataclass
class Loaded:
    request: object  # Only a turn that would load it with an equal request may take it over.
    reply: Json
    temp: Path | None
    rests_until: float | None = None
    is_leaving: bool = False


class LoadedThreads:
    def __init__(self, peer: Peer) -> None:
        self.by_id: dict[str, Loaded] = {}
        self._peer = peer
        self._rest_began = trio.Event()

    def take_over(self, thread_id: str, request: object) -> Loaded | None:
        """The thread, if it is resting and was loaded just as it would be now."""
        loaded = self.by_id.get(thread_id)
        if not loaded or loaded.is_leaving or loaded.request != request:
            return None
        loaded.rests_until = None
        return loaded

    def rest(self, thread_id: str) -> None:
        self.by_id[thread_id].rests_until = trio.current_time() + REST_SECONDS
        self._rest_began.set()

    def let_go(self, thread_id: str) -> None:
        """Have a thread that runs no turn unloaded."""
        if (loaded := self.by_id.get(thread_id)) and not loaded.is_leaving:
            loaded.is_leaving, loaded.rests_until = True, None
            self._peer.request("thread/unsubscribe", {"threadId": thread_id})

    def note_closed(self, thread_id: str) -> None:
        # News of an earlier unloading can come after the thread has been loaded again.
        if (loaded := self.by_id.get(thread_id)) and loaded.is_leaving:
            del self.by_id[thread_id]

    async def end_rests(self, is_wanted_elsewhere: Callable[[str], bool]) -> None:
        """Runs for as long as the server does."""
        while True:
            rests = [
                (each.rests_until, key) for key, each in self.by_id.items() if each.rests_until
            ]
            if not rests:
                self._rest_began = trio.Event()
                await self._rest_began.wait()
            for rank, (end, thread_id) in enumerate(sorted(rests, reverse=True)):
                is_spare = rank >= MAX_RESTING or end <= trio.current_time()
                if is_spare or is_wanted_elsewhere(thread_id):
                    self.let_go(thread_id)
            await trio.sleep(POLL_SECONDS)
