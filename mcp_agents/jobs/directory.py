"""Finds a job, and reaches it wherever it is: in this runtime, in another, or only in a store."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from mcp_agents import presence
from mcp_agents.errors import ToolError
from mcp_agents.jobs import control, requests
from mcp_agents.jobs.engine import Engine
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.requests import JobRequest, Look, Response
from mcp_agents.jobs.store import RETENTION_DAYS, Store

OWNER_RETRIES = 100
RETRY_SECONDS = control.REPLY_SECONDS / OWNER_RETRIES
UPKEEP_SECONDS = 2  # This must be well within the time that the retries take.
MAX_CANDIDATES = 10
Found = tuple[Record, Store | None]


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
        self._seen_running: set[str] = set()

    def remember(self, record: Record) -> None:
        """Note whether the job runs, in case it goes missing: see `keep_findable`."""
        if record.terminal:
            self._seen_running.discard(record.id)
        else:
            self._seen_running.add(record.id)

    async def find(self, given: str) -> Found:
        """The head of the one job whose id starts so, and its store unless this runtime has it."""
        prefix = given.strip().lower()
        found: dict[str, Found] = {}
        if prefix:
            found = await self._starting_with(prefix) or await self._await_return(prefix)
        if len(found) > 1:
            candidates = ", ".join(sorted(found)[:MAX_CANDIDATES])
            message = f"{prefix} could be any of {candidates}; give more of the id"
            raise ToolError("job_id_ambiguous", message, jobId=given[:100])
        if not found:
            message = f"no such job here, or it ended over {RETENTION_DAYS} days ago; check the id"
            raise ToolError("job_not_found", message, jobId=given[:100])
        ((head, store),) = found.values()
        if store:
            self.remember(head)
        return head, store

    async def _starting_with(self, prefix: str) -> dict[str, Found]:
        """A store that cannot be read is an error only if nothing is found elsewhere."""
        own = (record for record in self._own() if record.id.startswith(prefix))
        found: dict[str, Found] = {each.id: (each, None) for each in own}
        if prefix in found:
            return found
        trouble = None
        for store in await self._stores():
            try:
                heads = await store.starting_with(prefix, MAX_CANDIDATES)
            except ToolError as error:
                trouble = trouble or error
                continue
            found = {head.id: (head, store) for head in heads if self._sees(head)} | found
            if prefix in found:
                break
        if trouble and not found:
            raise trouble
        return found

    async def _await_return(self, prefix: str) -> dict[str, Found]:
        """Give the owner of a job that ran a moment ago the time to store it again."""
        if missing := {job_id for job_id in self._seen_running if job_id.startswith(prefix)}:
            for _ in range(OWNER_RETRIES):
                await trio.sleep(RETRY_SECONDS)
                if found := await self._starting_with(prefix):
                    return found
            self._seen_running -= missing
        return {}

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
            await trio.sleep(RETRY_SECONDS)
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


async def keep_findable(engine: Engine) -> None:
    """Store the running jobs again whenever somebody has deleted the state directory.

    Nobody else could otherwise see, await or cancel them. A save also restores the lock and socket.
    """
    while True:
        await trio.sleep(UPKEEP_SECONDS)
        with suppress(ToolError):  # The save of a job's final state will report the trouble.
            stored = set()
            if presence.is_alive(engine.owner):
                stored = {head.id for head in await engine.store.unfinished()}
            for job in engine.working():
                if not (job.concluding or job.id in stored):
                    await engine.save(job)
