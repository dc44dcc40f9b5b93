"""Runs jobs: admits them, bounds them, and brings each to exactly one stored, final state."""

import time
import uuid
from contextlib import suppress

import msgspec
import trio

from mcp_agents import log
from mcp_agents.errors import ToolError
from mcp_agents.jobs.job import Dialect, Job, Plan
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import RETENTION, Store
from mcp_agents.jsonl import FRAME_LIMIT
from supervisors import Supervisor, open_companions
from supervisors.tree import logger

MAX_ACTIVE, MAX_KEPT, MAX_BLOCKING = 8, 32, 32
KEPT_FOR = 3600  # in memory; after that a result is read from the store


class Engine:
    def __init__(self, supervisor: Supervisor, dialect: Dialect, store: Store, owner: str) -> None:
        self.dialect = dialect
        self.store = store
        self.owner = owner
        self.detached = False
        self._supervisor = supervisor
        self._jobs: dict[str, Job] = {}
        self._released = trio.Event()
        self._recalled: Record | None = None  # so that paging does not load a result per page

    def get(self, job_id: str) -> Job | None:
        self._forget_old()
        return self._jobs.get(job_id)

    def all(self) -> list[Job]:
        return list(self._jobs.values())

    def working(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.working]

    async def start(self, tool: str, plan: Plan, *, background: bool) -> Job:
        """The job has not begun when this returns, so the caller may still adjust it."""
        self._admit(background)
        job = self._create(tool, plan, background)
        job.scope.deadline = job.started + (plan.timeout or self.dialect.timeout)
        if background:
            try:
                with trio.CancelScope(shield=True):
                    await self.store.save(job.record)
            except ToolError:
                del self._jobs[job.id]
                raise
            if self._supervisor.closing:  # It began to while we were saving.
                job.cancel("the bridge shut down")
                with trio.CancelScope(shield=True):
                    await self._conclude(job, None, None)
                raise shutting_down(self.dialect.name)
            deadline_ms = round((job.scope.deadline - job.started) * 1000)
            log(f"{self.dialect.label} job started (job_id={job.id}, deadline_ms={deadline_ms})")
        self._supervisor.spawn(f"job {job.id[:8]} ({tool})", self._run, job, plan)
        return job

    async def hand_over(self, job: Job, answer: str, tool: str, id_field: str) -> Job:
        """Complete `job`, and let its work go on as a background job under the same deadline."""
        job.successor = successor = self._create(tool, job.record, background=True)
        successor.scope, successor.started = job.scope, job.started
        job.facts[id_field] = successor.id
        job.working = False
        with trio.CancelScope(shield=True):
            await successor.accept()
            await self._conclude(job, answer, None)
        return successor

    def mark_read(self, job_id: str) -> None:
        if job := self._jobs.get(job_id):
            job.read = True
            self._release()

    async def wait_unneeded(self, *, until_read: bool) -> None:
        """Return when nothing runs, and no result waits here that would be missed."""
        while True:
            self._forget_old()
            unread = [job for job in self.all() if not job.read and (until_read or not job.stored)]
            if not unread and not self.working():
                return
            with trio.move_on_after(60):
                await self._released.wait()

    async def recall(self, job_id: str) -> Record | None:
        record = self._recalled
        if not record or record.id != job_id or _ended(record) < time.time() - RETENTION:
            record = await self.store.load(job_id)
        if record and record.terminal:
            self._recalled = record
        return record

    @property
    def is_full(self) -> bool:
        active = sum(job.background and not job.record.terminal for job in self._jobs.values())
        return active >= MAX_ACTIVE

    def capacity_error(self, active: int, kept: int) -> ToolError:
        name = self.dialect.name
        return ToolError(
            "capacity_exceeded" if name == "codex" else "job_capacity_full",
            f"too many jobs; wait for one to end, or stop one with {name}-cancel",
            activeJobs=active,
            retainedJobs=kept,
            maxActiveJobs=MAX_ACTIVE,
            maxRetainedJobs=MAX_KEPT,
        )

    def _admit(self, background: bool) -> None:
        if self._supervisor.closing:
            raise shutting_down(self.dialect.name)
        self._forget_old()
        peers = [job for job in self._jobs.values() if job.background == background]
        active = sum(not job.record.terminal for job in peers)
        if not background:
            if active >= MAX_BLOCKING:
                message = f"{MAX_BLOCKING} blocking calls are running; retry when one has ended"
                raise ToolError("capacity_exceeded", message, maxBlockingCalls=MAX_BLOCKING)
            return
        spare = [job for job in peers if not job.working and (job.stored or job.read)]
        if active >= MAX_ACTIVE or len(peers) - len(spare) >= MAX_KEPT:
            raise self.capacity_error(active, len(peers))
        for job in spare[: max(0, len(peers) + 1 - MAX_KEPT)]:
            del self._jobs[job.id]

    def _forget_old(self) -> None:
        now = trio.current_time()
        for job in self.all():
            if not job.working and now > job.ended + (KEPT_FOR if job.stored else RETENTION):
                del self._jobs[job.id]

    def _create(self, tool: str, plan: Plan | Record, background: bool) -> Job:
        record = Record(
            id=str(uuid.uuid4()),
            tool=tool,
            owner=self.owner,
            created=time.time(),
            detached=self.detached,
            cwd=plan.cwd,
            sandbox=plan.sandbox,
            message=f"{self.dialect.label}: starting",
            facts={"threadId": plan.thread_id} if plan.thread_id else {},
        )
        job = Job(record, self.dialect, self._save_quietly if background else None)
        self._jobs[job.id] = job
        return job

    async def _run(self, first: Job, plan: Plan) -> None:
        """The work has its own task, so that the job can end even if its clean-up cannot."""
        name, limit = self.dialect.name, first.scope.deadline - first.started
        answer: str | None = None
        error: ToolError | None = None
        work_scope, done = trio.CancelScope(), trio.Event()

        async def work() -> None:
            nonlocal answer, error
            try:
                with work_scope:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    answer = await plan.work(first)
            except ToolError as failure:
                error = failure
            except Exception:
                logger.exception("%s job %s crashed", name, first.id)
                error = ToolError(f"{name}_job_failed", "an internal error; see the bridge's log")
            finally:
                done.set()

        async with open_companions() as nursery:
            nursery.start_soon(work)
            try:
                with first.scope:
                    await done.wait()
            finally:
                with trio.CancelScope(shield=True):
                    if not done.is_set() or (answer is None and error is None):
                        _stop(first.successor or first, limit)
                        work_scope.cancel()
                        with trio.move_on_after(self.dialect.cancel_grace):
                            await done.wait()
                    job = first.successor or first
                    job.working = not done.is_set()
                    await self._conclude(job, job.answer if answer is None else answer, error)
                    await done.wait()
                    job.working = False
                    if not first.background:
                        del self._jobs[first.id]
                    self._release()

    async def _conclude(self, job: Job, answer: str | None, error: ToolError | None) -> None:
        if job.concluding:
            return
        job.concluding = True
        if answer and len(answer) > FRAME_LIMIT // 4 and len(answer.encode()) > FRAME_LIMIT:
            job.partial, answer = answer[:4000], None
            message = "the answer is larger than 10 MiB; ask for it to be written to a file"
            error = ToolError("result_too_large", message)
        final = job.conclusion(answer, error)
        if job.background:
            try:
                await self.store.save(msgspec.structs.replace(final, cursor=final.cursor + 1))
                job.stored = True
            except ToolError as failure:
                job.warn(f"this result will not outlive the bridge: {failure.message}")
            log(
                f"{self.dialect.label} job terminal (job_id={job.id}, state={final.state}, "
                f"attempts={job.attempts}, elapsed_ms={round(final.elapsed * 1000)})"
            )
        job.settle(final)

    async def _save_quietly(self, record: Record) -> None:
        with suppress(ToolError):
            await self.store.save(record)

    def _release(self) -> None:
        self._released.set()
        self._released = trio.Event()


def _stop(job: Job, limit: float) -> None:
    """Name the reason for a stop that nobody asked for."""
    if trio.current_time() >= job.scope.deadline:
        message = f"the work passed its limit of {limit:g} s and was stopped; raise --timeout"
        job.stop(ToolError(f"{job.dialect.name}_hard_timeout", message))
    else:
        job.cancel("the bridge shut down")


def _ended(record: Record) -> float:
    return record.created + record.elapsed


def shutting_down(name: str) -> ToolError:
    code = "codex_server_shutting_down" if name == "codex" else "server_shutting_down"
    return ToolError(code, "the bridge is shutting down; reconnect and call again")
