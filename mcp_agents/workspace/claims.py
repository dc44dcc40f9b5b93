"""Who is writing where, among all bridges. Each writer has a locked folder in the store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from mcp_agents import presence, state
from mcp_agents.errors import ToolError
from mcp_agents.workspace import store

LAST_LOOK_SECONDS = 20  # A killed bridge's turn takes at most this long to stop and be recorded.


class Claim:
    def __init__(self, place: Path, lock: int = -1) -> None:
        self.place, self.lock = place, lock
        self.job_id = place.name

    @classmethod
    def of(cls, job_id: str) -> Claim:
        return cls(store.folder("open") / job_id)

    @property
    def is_held(self) -> bool:
        return state.is_locked(self.place / "lock")

    @property
    def is_shared(self) -> bool:
        """Whether another writer has been in the same files meanwhile."""
        return (self.place / "shared").exists()

    def announce(self, region: Path, owner: str | None = None) -> None:
        """Each writer announces itself before it looks, so of two at least one sees the other."""
        store.save(self.place / "region", (region, owner))

    def _announcement(self) -> tuple[Path | None, str | None]:
        return store.load(self.place / "region", tuple[Path, str | None]) or (None, None)

    def others_in(self, region: Path) -> list[Claim]:
        others = []
        for other in map(Claim, store.folder("open").glob("[!.]*")):
            theirs, _ = other._announcement()
            overlaps = theirs and (theirs.is_relative_to(region) or region.is_relative_to(theirs))
            if overlaps and other.place != self.place:
                others.append(other)
        return others

    def share_with(self, other: Claim) -> None:
        for claim in (self, other):
            with suppress(FileNotFoundError):
                (claim.place / "shared").touch()

    async def wait_if_orphaned(self) -> None:
        """If its bridge has been killed, give its keeper the time to record the turn."""
        _, owner = self._announcement()
        with trio.move_on_after(LAST_LOOK_SECONDS):
            while owner and self.is_held and not presence.is_alive(owner):
                await trio.sleep(0.02)

    async def require_quiet(self, region: Path) -> None:
        for other in self.others_in(region):
            await other.wait_if_orphaned()
            if other.is_held:
                message = (
                    f"job {other.job_id} is writing in {region}; wait for it or cancel it, then "
                    "try again"
                )
                raise ToolError("workspace_busy", message)


@asynccontextmanager
async def open_claim(job_id: str) -> AsyncIterator[Claim]:
    async with store.open_locked_folder(store.folder("open"), job_id) as (place, lock):
        yield Claim(place, lock)
