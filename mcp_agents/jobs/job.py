"""One piece of delegated work while it runs: what the work reports to, and what callers watch.

A blocking call is a job too. It is only not stored, and its id is not handed out.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec
import trio

from mcp_agents.children import printable
from mcp_agents.errors import ToolError
from mcp_agents.jobs.interactions import Answers, Decision, Interaction
from mcp_agents.jobs.record import Record, State
from mcp_agents.tools import Json

COMMENTARY_LIMIT = 1 << 20
MESSAGE_LIMIT = 200
MAX_WARNINGS = 10


@dataclass(frozen=True)
class Dialect:
    """All that the engine knows about a provider."""

    name: str  # the prefix of its tools and error codes
    label: str
    timeout: float
    status_interval: float = 0
    cancel_grace: float = 30
    collector: str = "wait"  # the tool, by suffix, that a new job's caller is sent to


@dataclass(frozen=True)
class Plan:
    """Work whose arguments have been checked. `work` returns the answer or raises `ToolError`."""

    work: Callable[["Job"], Awaitable[str]]
    cwd: str | None = None
    sandbox: str | None = None
    thread_id: str | None = None
    timeout: float | None = None


class Job:
    def __init__(
        self, record: Record, dialect: Dialect, save: Callable[[Record], Awaitable[None]] | None
    ) -> None:
        self.record = record
        self.dialect = dialect
        self.background = save is not None
        self.request_id: str | None = None
        self.can_ask = self.background
        self.scope = trio.CancelScope()  # carries the hard deadline
        self.started = self.last_activity = trio.current_time()
        self.latest = record.message  # `record.message` follows it, at the status interval
        self.command = ""  # for the owner's terminal only
        self.partial = ""  # what the agent has said, in case it fails
        self.answer: str | None = None  # once set, the job is completed even if it was stopped
        self.steer: Callable[[str], Awaitable[Json]] | None = None
        self.interactions: dict[str, Interaction] = {}
        self.stop_reason: tuple[State, ToolError] | None = None
        self.successor: Job | None = None
        self.working = True  # may outlast a terminal state, if the agent ignores a cancel
        self.accepted = self.concluding = self.stored = self.read = False
        self.attempts = 1
        self.ended = math.inf
        self.save = save
        self._changed = trio.Event()
        self._published = self.started

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def facts(self) -> Json:
        return self.record.facts

    # What the work calls.

    async def bind_thread(self, thread_id: str) -> None:
        """Call before the turn is sent, so that the thread can be found even after a crash."""
        if self.record.thread_id != thread_id:
            self.facts["threadId"] = thread_id
            if self.save:
                await self.save(self.record)

    async def accept(self) -> None:
        """The agent has taken the work on."""
        self.accepted = True
        if self.record.state == "starting":
            self._move("running", "working")
            if self.save:
                await self.save(self.record)

    def touch(self) -> None:
        self.last_activity = trio.current_time()

    def report(self, phase: str) -> None:
        """Never a prompt, a command, a path or reasoning: this goes out as progress."""
        message = self._phrase(phase)
        if message != self.latest and self.record.state in ("starting", "running"):
            self.latest = message
            self._publish_if_due()
            self._notify()

    def comment(self, text: str) -> None:
        record = self.record
        record.commentary_end += len(text) + 2
        record.commentary = (record.commentary + text + "\n\n")[-COMMENTARY_LIMIT:]
        record.commentary_start = record.commentary_end - len(record.commentary)

    def warn(self, warning: str) -> None:
        warnings, warning = self.facts.setdefault("warnings", []), warning[:300]
        if warning not in warnings and len(warnings) < MAX_WARNINGS:
            warnings.append(warning)

    async def ask(self, interaction: Interaction) -> Decision | Answers:
        name = self.dialect.name
        if not self.can_ask:
            raise needs_background(self.dialect)
        self.interactions[interaction.id] = interaction
        self._move(self.record.state, f"waiting for an answer (see {name}-interactions)")
        try:
            with trio.move_on_after(interaction.lifetime):
                await interaction.resolved.wait()
            if not interaction.resolved.is_set():
                message = "nobody answered the agent's request in time; reply to the thread"
                raise ToolError(f"{name}_interaction_timeout", message)
            return interaction.outcome
        finally:
            del self.interactions[interaction.id]
            self.touch()
            if self.record.state == "running" and not self.interactions:
                self._move("running", "working")
            self._notify()  # Another request may be waiting to be shown.

    # What callers and the engine call.

    def stop(self, reason: ToolError, state: State = "failed") -> None:
        """Ask the work to stop. The first reason given is the one reported."""
        if not self.concluding and not self.stop_reason:
            self.stop_reason = state, reason
            self._move("canceling", "stopping")
            self.scope.cancel()

    def cancel(self, why: str = "the turn was canceled") -> None:
        message = f"{why}; if it could write, check the workspace before you retry"
        self.stop(ToolError(f"{self.dialect.name}_turn_interrupted", message), "canceled")

    def snapshot(self) -> Record:
        if not self.record.terminal:
            self._publish_if_due()
            self.record.elapsed = trio.current_time() - self.started
            self.record.quiet = trio.current_time() - self.last_activity
        return self.record

    async def wait_until(self, reached: Callable[[], object]) -> None:
        while self.snapshot() and not reached():
            with trio.move_on_at(self._due):
                await self._changed.wait()

    async def wait_ended(self) -> None:
        await self.wait_until(lambda: self.record.terminal)

    def conclusion(self, answer: str | None, error: ToolError | None) -> Record:
        """The final record. It is shown through `settle`, after it has been stored."""
        state, reason = self.stop_reason or ("failed", error)
        record = msgspec.structs.replace(self.snapshot(), state="completed", result=answer or "")
        if answer is None and reason:
            partial = {"partial": self.partial} if self.partial else {}
            record = record.failed(partial | reason.payload(), state)
        record.message = self._phrase(record.state)
        return record

    def settle(self, final: Record) -> None:
        final.cursor = self.record.cursor + 1
        self.record, self.latest, self.ended = final, final.message, trio.current_time()
        self.partial = self.command = ""
        self._notify()

    def _phrase(self, phase: str) -> str:
        words = printable(phase[: 4 * MESSAGE_LIMIT]).split()
        return " ".join([f"{self.dialect.label}:", *words])[:MESSAGE_LIMIT]

    def _move(self, state: State, phase: str) -> None:
        """A change in the life cycle, which is never held back."""
        if not self.concluding:
            self.record.state, self.latest = state, self._phrase(phase)
            self._publish()
            self._notify()

    @property
    def _due(self) -> float:
        # Each step of the cursor costs a poller a model turn, so mere progress is paced.
        waiting = self.latest != self.record.message
        return self._published + self.dialect.status_interval if waiting else math.inf

    def _publish_if_due(self) -> None:
        if trio.current_time() >= self._due:
            self._publish()

    def _publish(self) -> None:
        self.record.message, self._published = self.latest, trio.current_time()
        self.record.cursor += 1

    def _notify(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


def needs_background(dialect: Dialect) -> ToolError:
    name = dialect.name
    return ToolError(
        f"{name}_interaction_requires_background",
        f"this client cannot show the agent's approvals and questions; use {name}-start, "
        f"then {name}-interactions and {name}-interaction-resolve",
    )
