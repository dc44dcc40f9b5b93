"""Runs jobs: admits them, bounds them, and brings each to exactly one stored, final state."""

import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import trio
from msgspec.structs import replace

from mcp_agents import log, logfile
from mcp_agents.agents import events
from mcp_agents.agents.api import Driver
from mcp_agents.errors import ToolError, shutting_down
from mcp_agents.jobs.job import Job, Work
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.store import Store, TooManyDetached
from mcp_agents.jsonl import FRAME_LIMIT
from mcp_agents.settings import Settings
from mcp_agents.turns.outcome import HandedOver, Outcome
from supervisors import Supervisor, open_companions
from supervisors.tree import logger

MAX_ACTIVE, MAX_UNSTORED, MAX_BLOCKING = 8, 32, 32
UNSTORED_KEPT = 24 * 3600  # A result that could not be stored stays in memory this long.
PARTIAL_OF_OVERSIZED = 4000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Work whose arguments have been checked."""

    work: Work
    tool: str
    background: bool
    title: str = ""
    cwd: str | None = None
    sandbox: str | None = None
    thread_id: str | None = None
    timeout: float | None = None
    can_ask: bool = False  # It says whether a blocking call's caller can answer the agent.


class Engine:
    """It holds each job until that has been stored, and its work has ended."""

    def __init__(
        self,
        supervisor: Supervisor,
        driver: Driver,
        settings: Settings,
        store: Store,
        owner: str,
        *,
        before_save: Callable[[], None],
        detached: bool = False,
    ) -> None:
        self.driver = driver
        self.settings = settings
        self.store = store
        self.owner = owner
        self.goal_tool = f"{driver.name}-goal"
        self._detached = detached
        self._before_save = before_save
        self._supervisor = supervisor
        self._jobs: dict[str, Job] = {}
        self._successors: dict[Job, Job] = {}
        self._unstored: set[Job] = set()
        self._follow_ups = 0
        self._released = trio.Event()

    def get(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def all(self) -> list[Job]:
        return list(self._jobs.values())

    def working(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.working]

    async def start(self, plan: Plan) -> Job:
        """The job is stored, but has not begun, when this returns."""
        self._admit(plan.background)
        job = self._create(plan)
        limit = plan.timeout or self.settings.timeout or self.driver.timeout
        job.scope.deadline = job.started + limit
        with trio.CancelScope(shield=True):
            try:
                await self._save(job.record, MAX_ACTIVE if self._detached else None)
            except ToolError:
                del self._jobs[job.id]
                raise
            if self._supervisor.closing:
                # The supervisor began to close while the record was being saved.
                job.cancel("the bridge shut down")
                await self._conclude(job, None)
                raise shutting_down()
        if plan.background:
            deadline_ms = round(limit * 1000)
            log(f"{self.driver.label} job started (job_id={job.id}, deadline_ms={deadline_ms})")
        self._supervisor.spawn(f"job {job.id[:8]} ({plan.tool})", self._run, job, plan.work, limit)
        return job

    async def save(self, job: Job) -> None:
        with suppress(ToolError):  # The save of its final state will report the trouble.
            await self._save(job.record)

    def make_successor(self, job: Job) -> Job | None:
        """A background job under the same deadline. It is not listed before the hand-over."""
        if not job.is_background and self._active(background=True) >= MAX_ACTIVE:
            return None
        before = job.record.outcome
        record = replace(job.record.head(), id=str(uuid.uuid4()), created=time.time(), cursor=0)
        record.tool, record.background = self.goal_tool, True
        record.state, record.accepted = "starting", False
        record.commentary_start = record.commentary_end = 0
        kept = ("thread_id", "sandbox", "model", "effort", "network", "worktree")
        record.outcome = Outcome(**{name: getattr(before, name) for name in kept})
        successor = Job(record, self, can_ask=True)
        successor.scope, successor.started = job.scope, job.started
        return successor

    async def hand_over(self, job: Job, successor: Job) -> bool:
        """Complete `job`, and let its work go on as `successor`."""
        if job.stop_reason or job.scope.cancel_called:
            return False
        self._jobs[successor.id] = self._successors[job] = successor
        successor.emit(events.Accepted())
        job.emit(HandedOver(successor.id))
        with trio.CancelScope(shield=True):
            await self.save(successor)
            await self._conclude(job, None)
        self._retire(job)
        return True

    def mark_read(self, job_id: str) -> None:
        """A result that only this bridge holds has reached a caller, and may make room."""
        if (job := self._jobs.get(job_id)) in self._unstored:
            self._unstored.discard(job)
            self._release()

    def follow_up(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run something that outlasts a job, and for which this runtime is still needed."""

        async def run() -> None:
            try:
                await work()
            finally:
                self._follow_ups -= 1
                self._release()

        self._follow_ups += 1
        self._supervisor.spawn(name, run)

    async def wait_unneeded(self) -> None:
        """Return when nothing runs, and no result waits here that would be missed."""
        while self._unstored or self._follow_ups or self.working():
            with trio.move_on_after(60):
                await self._released.wait()
            self._forget_old()

    def _active(self, *, background: bool) -> int:
        peers = (job for job in self._jobs.values() if job.is_background == background)
        return sum(not job.record.terminal for job in peers)

    def _admit(self, background: bool) -> None:
        if self._supervisor.closing:
            raise shutting_down()
        self._forget_old()
        active = self._active(background=background)
        if background and (active >= MAX_ACTIVE or len(self._unstored) >= MAX_UNSTORED):
            raise self._capacity_error(active)
        if not background and active >= MAX_BLOCKING:
            message = f"{MAX_BLOCKING} blocking calls are running; retry when one has ended"
            raise ToolError("capacity_exceeded", message, maxBlockingCalls=MAX_BLOCKING)

    def _capacity_error(self, active: int) -> ToolError:
        message = f"too many jobs; wait for one to end, or stop one with {self.driver.name}-cancel"
        if active < MAX_ACTIVE:
            message = "too many results could not be stored; read them, and free some disk space"
        return ToolError(
            "job_capacity_full",
            message,
            activeJobs=active,
            retainedJobs=active + len(self._unstored),
            maxActiveJobs=MAX_ACTIVE,
            maxRetainedJobs=MAX_UNSTORED,
        )

    def _forget_old(self) -> None:
        """Only results that could not be stored are left here once their work has ended."""
        ended = [job for job in self._jobs.values() if not job.working]
        spare = [job for job in ended if job not in self._unstored][:-MAX_UNSTORED]
        cutoff = trio.current_time() - UNSTORED_KEPT
        for job in {*spare, *(job for job in ended if job.started + job.record.elapsed < cutoff)}:
            del self._jobs[job.id]
            self._unstored.discard(job)

    def _create(self, plan: Plan) -> Job:
        record = Record(
            id=str(uuid.uuid4()),
            tool=plan.tool,
            owner=self.owner,
            created=time.time(),
            title=plan.title,
            background=plan.background,
            detached=self._detached,
            cwd=plan.cwd,
            sandbox=plan.sandbox,
            thread_id=plan.thread_id,
            outcome=Outcome(thread_id=plan.thread_id),
        )
        job = self._jobs[record.id] = Job(record, self, can_ask=plan.background or plan.can_ask)
        return job

    async def _save(self, record: Record, max_detached: int | None = None) -> None:
        self._before_save()
        try:
            await self.store.save(record, max_detached=max_detached)
        except TooManyDetached:
            raise self._capacity_error(MAX_ACTIVE) from None

    async def _run(self, first: Job, work: Work, limit: float) -> None:
        """The work has its own task, so that the job can end even if its clean-up cannot."""
        error: ToolError | None = None
        work_scope, done = trio.CancelScope(), trio.Event()

        async def do_work() -> None:
            nonlocal error
            try:
                with work_scope:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    await work(first)
            except ToolError as failure:
                error = failure
            except Exception:
                logger.exception("%s job %s crashed", self.driver.name, first.id)
                message = f"an internal error; {logfile.advice()}"
                error = ToolError(self.driver.code("job_failed"), message)
            finally:
                done.set()

        async with open_companions() as nursery:
            nursery.start_soon(do_work)
            try:
                with first.scope:
                    await done.wait()
            finally:
                with trio.CancelScope(shield=True):
                    job = self._successors.get(first, first)
                    if not done.is_set() or (job.answer is None and error is None):
                        self._name_the_stop(job, limit)
                        work_scope.cancel()
                        with trio.move_on_after(self.settings.cancel_grace):
                            await done.wait()
                    job = self._successors.pop(first, first)
                    await self._conclude(job, error)
                    if not done.is_set():
                        await done.wait()
                    self._retire(job)

    def _name_the_stop(self, job: Job, limit: float) -> None:
        """Give the reason for a stop that nobody asked for."""
        if trio.current_time() >= job.scope.deadline:
            message = (
                f"the work passed its limit of {limit:g} s and was stopped; --timeout sets that, "
                "unless the call names its own"
            )
            job.time_out(ToolError(self.driver.code("hard_timeout"), message))
        elif self._supervisor.closing:
            job.cancel("the bridge shut down")
        else:
            job.cancel()  # The job that it took over from was canceled during the hand-over.

    async def _conclude(self, job: Job, error: ToolError | None) -> None:
        if job.concluding:
            return
        answer = job.answer or ""
        if len(answer) > FRAME_LIMIT // 4 and len(answer.encode(errors="replace")) > FRAME_LIMIT:
            job.answer = None
            job.emit(events.Partial(answer[:PARTIAL_OF_OVERSIZED]))
            message = "the answer is larger than 10 MiB; ask for it to be written to a file"
            error = ToolError("result_too_large", message)
        job.concluding = True
        final = job.conclusion(error)
        try:
            await self._save(final)
        except ToolError as failure:
            self._unstored.add(job)
            warning = f"this result will not outlive the bridge: {failure.message}"
            final.outcome.apply(events.Warned(warning))
        if job.is_background:
            log(
                f"{self.driver.label} job terminal (job_id={job.id}, state={final.state}, "
                f"attempts={final.attempts}, elapsed_ms={round(final.elapsed * 1000)})"
            )
        job.settle(final)

    def _retire(self, job: Job) -> None:
        job.working = False
        if job not in self._unstored:
            self._jobs.pop(job.id, None)
        self._release()

    def _release(self) -> None:
        self._released.set()
        self._released = trio.Event()
