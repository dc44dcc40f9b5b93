"""One piece of work while it runs: it adds its events up into a record, which callers watch."""

import math
from collections.abc import Awaitable, Callable
from typing import Protocol

import trio
from msgspec.structs import replace

from mcp_agents.agents import events
from mcp_agents.agents.api import Driver
from mcp_agents.agents.events import Answers, Decision, Interaction
from mcp_agents.children import printable
from mcp_agents.errors import ToolError
from mcp_agents.jobs.interactions import Pending
from mcp_agents.jobs.record import Record, State
from mcp_agents.settings import Settings
from mcp_agents.turns.outcome import Answered, Bound, Placed, Reviewed, TurnEvent
from mcp_agents.turns.run import Steer

COMMENTARY_LIMIT = 1 << 20
MESSAGE_LIMIT, REMARK_LIMIT = 200, 100


class Manager(Protocol):
    """The engine, as its jobs see it."""

    driver: Driver
    settings: Settings

    async def save(self, job: Job) -> None: ...

    def make_successor(self, job: Job) -> Job | None: ...

    async def hand_over(self, job: Job, successor: Job) -> bool: ...


class Job:
    """The work's side of this is `turns.run.Observer`."""

    def __init__(self, record: Record, engine: Manager, *, can_ask: bool) -> None:
        self.id = record.id
        self.record = record
        self.is_background = record.background
        self.can_ask = can_ask
        self.steer: Steer | None = None
        self.request_id: str | None = None  # A blocking call's client knows it by this.
        self.scope = trio.CancelScope()  # It carries the hard deadline.
        self.started = trio.current_time()
        self.answer: str | None = None
        self.stop_reason: tuple[State, ToolError] | None = None
        self.pending: dict[str, Pending] = {}
        self.working = True  # This outlasts the final state if the agent ignores a cancel.
        self.concluding = False
        self._engine = engine
        self._driver = engine.driver
        self._last_activity = self._published = self.started
        self._steps: dict[str, events.StepStarted] = {}
        self._trouble: events.Retrying | None = None
        self._changed = trio.Event()
        record.message = record.phase = self._phrase("starting")

    # What the work calls.

    @property
    def deadline(self) -> float:
        return self.scope.deadline

    def emit(self, event: TurnEvent) -> None:
        if isinstance(event, events.Retrying):
            self._trouble = event
            return self._report("waiting to retry its model")
        self._last_activity = trio.current_time()
        if event is not events.ALIVE and not self.concluding:
            self.record.outcome.apply(event)
            self._take(event)

    def _take(self, event: TurnEvent) -> None:
        record = self.record
        match event:
            case events.Phase(label):
                self._report(label)
            case events.StepStarted(step):
                self._steps[step], self._trouble = event, None
                self._report_steps()
            case events.StepEnded(step) if self._steps.pop(step, None):
                self._report_steps()
            case events.Remark(text):
                self._trouble = None
                self._comment(text)
                record.remark = _one_line(text)[:REMARK_LIMIT]
                self._report(text)
            case events.Accepted() if not record.accepted:
                record.accepted = True
                if record.state == "starting":
                    self._move("running", "working")
            case events.Restarted():
                record.attempts += 1
                self._report("trying again")
            case Placed(cwd, sandbox):
                record.cwd, record.sandbox = cwd, sandbox
            case Bound() | Reviewed():
                record.thread_id = record.outcome.thread_id
                self._notify()
            case Answered(text):
                self.answer = text

    async def save(self) -> None:
        await self._engine.save(self)

    def make_successor(self) -> Job | None:
        return self._engine.make_successor(self)

    async def hand_over(self, successor: Job) -> bool:
        return await self._engine.hand_over(self, successor)

    async def ask(self, request: Interaction) -> Decision | Answers:
        driver, lifetime = self._driver, self._engine.settings.interaction_timeout
        if not self.can_ask:
            raise needs_background(driver)
        pending = Pending(request, lifetime)
        self.pending[pending.request.id] = pending
        self._move(self.record.state, f"waiting for an answer (see {driver.name}-interactions)")
        try:
            with trio.move_on_after(lifetime):
                await pending.resolved.wait()
            if not pending.resolved.is_set():
                message = "nobody answered the agent's request in time; reply to the thread"
                raise ToolError(driver.code("interaction_timeout"), message)
            return pending.reply
        finally:
            del self.pending[pending.request.id]
            self._last_activity = trio.current_time()
            if self.record.state == "running" and not self.pending:
                self._move("running", "working")
            self._notify()  # Another request may be waiting to be shown.

    def time_out(self, error: ToolError) -> None:
        """The error also names what the agent last struggled with, which is often the cause."""
        if trouble := self._trouble:
            message = f"{error.message}. Its last error was: {printable(trouble.cause)[:500]}"
            fields = {"resetsAt": trouble.resets_at} if trouble.resets_at else {}
            error = ToolError(error.code, message, **fields)
        self.stop(error)

    # What callers and the engine call.

    def stop(self, reason: ToolError, state: State = "failed") -> None:
        """Ask the work to stop. The first reason that is given is the one reported."""
        if not self.concluding and not self.stop_reason:
            self.stop_reason = state, reason
            self._move("canceling", "stopping")
            self.scope.cancel()

    def cancel(self, why: str = "the turn was canceled") -> None:
        message = f"{why}; if it could write, see changedFiles before you retry"
        self.stop(ToolError(self._driver.code("turn_interrupted"), message), "canceled")

    def snapshot(self) -> Record:
        record = self.record
        if not record.terminal:
            self._publish_if_due()
            record.elapsed = trio.current_time() - self.started
            record.quiet = trio.current_time() - self._last_activity
            unresolved = (each for each in self.pending.values() if not each.resolved.is_set())
            record.requests = [each.request for each in unresolved]
        return record

    async def wait_until(self, reached: Callable[[Record], object]) -> Record:
        """Return when `reached` is true of the record, or the job has ended."""
        while not ((record := self.snapshot()).terminal or reached(record)):
            with trio.move_on_at(self._due):
                await self._changed.wait()
        return record

    async def wait_ended(self) -> Record:
        return await self.wait_until(lambda record: False)

    def conclusion(self, error: ToolError | None) -> Record:
        """The final record. `settle` shows it, after it has been stored."""
        record = replace(self.snapshot(), state="completed", result=self.answer or "")
        state, reason = self.stop_reason or ("failed", error)
        if self.answer is None and reason:
            record.state, record.error = state, reason.payload()
        record.message = record.phase = self._phrase(record.state)
        record.cursor, record.command, record.requests = record.cursor + 1, "", []
        record.remark = ""
        return record

    def settle(self, final: Record) -> None:
        self.record = final
        self._notify()

    # Progress.

    def _report(self, phase: str) -> None:
        record, message = self.record, self._phrase(phase)
        if message != record.phase and record.state in ("starting", "running") and not self.pending:
            record.phase = message
            self._publish_if_due()
            self._notify()

    def _report_steps(self) -> None:
        latest = next(reversed(self._steps.values()), None)
        self.record.command = latest.command if latest else ""
        self._report(latest.label if latest else "working")

    def _comment(self, text: str) -> None:
        record = self.record
        record.commentary_end += len(text) + 2
        record.commentary = (record.commentary + text + "\n\n")[-COMMENTARY_LIMIT:]
        record.commentary_start = record.commentary_end - len(record.commentary)

    def _phrase(self, phase: str) -> str:
        return f"{self._driver.label}: {_one_line(phase)}"[:MESSAGE_LIMIT]

    def _move(self, state: State, phase: str) -> None:
        """A change in the life cycle, which is never held back."""
        if not self.concluding:
            self.record.state, self.record.phase = state, self._phrase(phase)
            self._publish()
            self._notify()

    @property
    def _due(self) -> float:
        # Each step of the cursor costs a poller a model turn, so mere progress is paced.
        if self.concluding or self.record.phase == self.record.message:
            return math.inf
        return self._published + status_interval(self._driver, self._engine.settings)

    def _publish_if_due(self) -> None:
        if trio.current_time() >= self._due:
            self._publish()

    def _publish(self) -> None:
        self.record.message, self._published = self.record.phase, trio.current_time()
        self.record.cursor += 1

    def _notify(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


Work = Callable[[Job], Awaitable[None]]  # It emits `Answered`, or raises `ToolError`.


def _one_line(text: str) -> str:
    return " ".join(printable(text[: 4 * MESSAGE_LIMIT]).split())


def status_interval(driver: Driver, settings: Settings) -> float:
    return driver.status_interval if settings.status_interval is None else settings.status_interval


def needs_background(driver: Driver) -> ToolError:
    name = driver.name
    return ToolError(
        driver.code("interaction_requires_background"),
        f"this caller cannot show the agent's approvals and questions; use {name}-start, "
        f"then {name}-interactions and {name}-interaction-resolve",
    )
