"""Finds a job, and reaches it wherever it is: in this runtime, in another, or only in a store."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, requests
from mcp_agents.jobs.engine import Engine
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.requests import JobRequest, Look, Response
from mcp_agents.jobs.store import RETENTION_DAYS, Store

OWNER_RETRIES = 100
MAX_CANDIDATES = 10


class Directory:
    """`sees` says which jobs the caller may know of. The terminal has no `engine`."""

    def __init__(
        self,
        stores: Callable[[], Awaitable[list[Store]]],
        engine: Engine | None = None,
        sees: Callable[[Record], bool] = lambda record: True,
    ) -> None:
        self._stores = stores
        self._engine = engine
        self._sees = sees
        self._last_loaded: Record | None = None

    async def find(self, given: str) -> tuple[Record, Store | None]:
        """The head of the one job whose id starts so, and its store unless this runtime has it."""
        prefix = given.strip().lower()
        own = (record for record in self._own() if record.id.startswith(prefix))
        found: dict[str, tuple[Record, Store | None]] = {each.id: (each, None) for each in own}
        trouble = None
        for store in await self._stores() if prefix and prefix not in found else ():
            try:
                heads = await store.starting_with(prefix, MAX_CANDIDATES)
            except ToolError as error:
                trouble = trouble or error
                continue
            found = {head.id: (head, store) for head in heads if self._sees(head)} | found
            if prefix in found:
                break
        if len(found) > 1:
            candidates = ", ".join(sorted(found)[:MAX_CANDIDATES])
            message = f"{prefix} could be any of {candidates}; give more of the id"
            raise ToolError("job_id_ambiguous", message, jobId=given[:100])
        if not found or not prefix:
            message = f"no such job here, or it ended over {RETENTION_DAYS} days ago; check the id"
            raise trouble or ToolError("job_not_found", message, jobId=given[:100])
        return found.popitem()[1]

    async def send(self, request: JobRequest) -> tuple[Record, Response]:
        """The job as it is afterwards. One that has ended is whole, and nothing is done to it."""
        for _ in range(OWNER_RETRIES):
            head, store = await self.find(request.job_id)
            request.job_id = head.id
            if store and head.terminal and (record := await self._load(store, head)):
                return record, Response()
            with suppress(control.Unreachable):
                if self._engine and head.owner == self._engine.owner:
                    response = await requests.respond(self._engine, request)
                else:
                    response = await control.ask(head.owner, request)
                if response.record:
                    return response.record, response
                continue  # It has ended and been stored since we found it.
            # Only its lock says whether the owner has ended, and the store looks at that.
            await trio.sleep(control.PATIENCE / OWNER_RETRIES)
        raise control.unresponsive(head.owner)

    async def look(self, look: Look) -> Record:
        return (await self.send(look))[0]

    async def running(self) -> list[Record]:
        """The heads of the jobs that have not ended, in any runtime."""
        found: dict[str, Record] = {}
        for store in await self._stores():
            with suppress(ToolError):  # A broken store must not cut us off from our own jobs.
                found |= {head.id: head for head in await store.unfinished()}
        found |= {record.id: record for record in self._own()}
        return [each for each in found.values() if not each.terminal and self._sees(each)]

    async def newest(self, limit: int) -> tuple[list[Record], int, list[ToolError]]:
        """Their heads, the number of older jobs, and what is wrong with any unreadable store."""
        found: dict[str, Record] = {}
        older, troubles = 0, []
        for store in await self._stores():
            try:
                heads, left = await store.newest(limit, self._sees)
            except ToolError as error:
                troubles.append(error)
            else:
                found |= {head.id: head for head in heads}
                older += left
        found |= {record.id: record for record in self._own()}
        ordered = sorted(found.values(), key=lambda record: -record.created)
        return ordered[:limit], older + len(ordered[limit:]), troubles

    async def _load(self, store: Store, head: Record) -> Record | None:
        """The last one is kept, so that a long result is not loaded again for each page."""
        if not self._last_loaded or self._last_loaded.head() != head:
            self._last_loaded = await store.load(head.id)
        return self._last_loaded

    def _own(self) -> list[Record]:
        return [job.snapshot() for job in self._engine.all()] if self._engine else []
