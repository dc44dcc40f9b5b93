"""The life cycle of a turn: worktree, lease, policy, snapshot, the agent, schema, changes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol, Self

import trio
from msgspec import UNSET
from msgspec.structs import replace

from mcp_agents import workspace
from mcp_agents.agents import events
from mcp_agents.agents.api import Answer, Choice, Thread
from mcp_agents.agents.events import Answers, Decision, Interaction
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.settings import SANDBOXES
from mcp_agents.turns import findings, schema
from mcp_agents.turns.idle import IdleLimit
from mcp_agents.turns.outcome import Answered, Bound, Changed, Placed, Reviewed, TurnEvent
from mcp_agents.turns.project import FULL_ACCESS, Project
from mcp_agents.turns.recorder import Recorder, open_recorder
from mcp_agents.turns.request import CheckedTurn, terms_for
from mcp_agents.turns.review import Review
from mcp_agents.turns.worktree_setup import run_setup

Steer = Callable[[str], Awaitable[str | None]]
NO_POLICY = "this thread has no stored policy, so it is read-only; forkFrom can change that"


class Observer(Protocol):
    """Whoever runs a turn. The events that it is given add up to the turn's `Outcome`."""

    id: str
    can_ask: bool
    is_background: bool
    steer: Steer | None

    @property
    def deadline(self) -> float: ...

    def emit(self, event: TurnEvent) -> None: ...

    async def save(self) -> None:
        """Store what is known so far, so that it survives a crash."""

    async def ask(self, request: Interaction) -> Decision | Answers: ...

    def time_out(self, error: ToolError) -> None:
        """Fail with this error, and do not wait long for an agent that will not stop."""

    def make_successor(self) -> Self | None:
        """An observer for the turns that follow, if there is room. Nobody else sees it yet."""

    async def hand_over(self, successor: Self) -> bool:
        """Complete this work and let the successor's begin, unless this work has been stopped."""


async def run_turn(project: Project, turn: CheckedTurn, observer: Observer) -> None:
    """Raises `ToolError` if it fails. When this ends, however it does, nothing of it is running."""
    await _Turn(project, turn, observer).run()


class _Report:
    """Passes on what the workspace says."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def warn(self, text: str) -> None:
        self._observer.emit(events.Warned(text))

    def changed(self, files: list[workspace.ChangedFile]) -> None:
        self._observer.emit(Changed(files))


class _Turn:
    """One run. It is also the agent's `Host`."""

    def __init__(self, project: Project, turn: CheckedTurn, observer: Observer) -> None:
        self._project = project
        self._turn = turn
        self._observer = observer
        self._policy = turn.policy
        self._idle = IdleLimit(project.settings.idle_timeout)
        self._lease = AsyncExitStack()
        self._new_thread_id: str | None = None
        self._was_accepted = self._was_answered = False

    async def run(self) -> None:
        turn = self._turn
        async with self._lease, self._open_place() as terms:
            if turn.thread_id:
                await self._lease.enter_async_context(turn.home.lease(turn.thread_id))
            if turn.is_foreign and not turn.review:
                self._warn(NO_POLICY)
            agent = await self._project.agent(turn.home)
            async with open_recorder() as recorder:
                # The snapshot is taken while the agent loads.
                self._record(recorder, terms, self._observer)
                origin, choice = turn.request.origin, self._policy.choice
                async with agent.open_thread(terms, choice, origin, self) as thread:
                    await recorder.wait_ready()
                    await self._converse(thread, recorder, terms)

    @asynccontextmanager
    async def _open_place(self) -> AsyncIterator[Terms]:
        """Afterwards, takes back what was made for a turn that came to nothing."""
        turn, terms = self._turn, self._turn.terms
        try:
            if turn.request.worktree:
                parent = self._project.worktrees
                worktree, cwd = await workspace.create_worktree(
                    self._policy.cwd, parent, _Report(self._observer), terms.hidden
                )
                self._policy = replace(self._policy, cwd=cwd, worktree=worktree)
                if command := self._project.settings.worktree_setup:
                    self._announce_place()
                    self._observer.emit(events.Phase("setting up the worktree"))
                    await run_setup(self._project, self._policy, command)
                terms = await terms_for(self._project, self._policy)
            self._announce_place()
            if self._policy.worktree:
                for note in terms.notes:
                    self._warn(note)
            yield terms
        finally:
            if self._new_thread_id and not self._was_accepted:
                turn.home.forget(self._new_thread_id)
                self._observer.emit(Bound(None))
            if turn.request.worktree and self._policy.worktree and not self._was_answered:
                with trio.CancelScope(shield=True):
                    if await workspace.discard_if_unused(self._policy.worktree):
                        self._policy = turn.policy
                        self._announce_place()

    def _announce_place(self) -> None:
        policy = self._policy
        sandbox = policy.sandbox if policy.sandbox in SANDBOXES else None
        self._observer.emit(Placed(policy.cwd, sandbox, policy.worktree))

    def _warn(self, text: str) -> None:
        self._observer.emit(events.Warned(text))

    def _record(
        self, recorder: Recorder, terms: Terms, observer: Observer, follows: str | None = None
    ) -> None:
        policy = self._policy
        if policy.may_write and self._project.driver.capabilities.works_in_cwd:
            recording = workspace.record_changes(
                policy.cwd,
                policy.worktree,
                _Report(observer),
                job_id=observer.id,
                follows=follows,
                title=self._turn.title,
                may_read=terms.may_read,
                hidden=terms.hidden,
                owner=self._project.presence.name,
            )
            recorder.begin(recording)

    async def _converse(self, thread: Thread, recorder: Recorder, terms: Terms) -> None:
        request = self._turn.request
        if self._turn.review:
            return await self._review(thread, self._turn.review, terms)
        answer = await self._follow(thread, lambda: thread.run(request.prompt))
        # After an answer that does not fit the schema, a reply will need the worktree too.
        self._was_answered, output = True, UNSET
        if request.prompt.schema is not None:
            self._observer.emit(events.Partial(answer.text))
            output = await schema.validated(request.prompt.schema, answer.text)
        self._observer.emit(Answered(answer.text, output))
        if answer.pursue_goal and (successor := self._observer.make_successor()):
            # The agent is already at work on its goal, and waits for no snapshot.
            self._record(recorder, terms, successor, follows=self._observer.id)
            await recorder.pass_to_newest()
            if await self._observer.hand_over(successor):
                self._observer = successor
                answer = await self._follow(thread, answer.pursue_goal)
                self._observer.emit(Answered(answer.text))

    async def _review(self, thread: Thread, review: Review, terms: Terms) -> None:
        emit = self._observer.emit
        if asked_of := self._turn.request.review_of:
            emit(Reviewed(asked_of))
        emit(review.scope)
        for warning in review.warnings:
            self._warn(warning)
        answer = await self._follow(thread, lambda: thread.run(review.prompt))
        emit(events.Partial(answer.text))
        is_native = review.prompt.review is not None
        verdict = await findings.verdict_of(answer, review.scope, terms, is_native=is_native)
        if verdict.findings is None:
            self._warn(findings.UNREADABLE)
        text = await trio.to_thread.run_sync(findings.in_words, review.scope, verdict)
        emit(verdict)
        emit(Answered(text))

    async def _follow(self, thread: Thread, work: Callable[[], Awaitable[Answer]]) -> Answer:
        observer, driver = self._observer, self._project.driver
        observer.steer = thread.steer if driver.capabilities.steer else None
        try:
            async with self._idle.open_scope():
                return await work()
        finally:
            observer.steer = None
        error = ToolError(
            driver.code("idle_timeout"),
            f"{driver.label} did nothing for {self._idle.seconds:g} s and was stopped; check that "
            "its model can be reached, or raise the bridge's idle timeout",
        )
        observer.time_out(error)
        raise error

    # What the agent calls.

    @property
    def can_ask(self) -> bool:
        return self._observer.can_ask

    @property
    def is_background(self) -> bool:
        return self._observer.is_background

    @property
    def seconds_left(self) -> float:
        return self._observer.deadline - trio.current_time()

    def emit(self, event: events.Event) -> None:
        if event is not events.ALIVE:
            match event:
                case events.Retrying():
                    return self._observer.emit(event)
                case events.StepStarted(step):
                    self._idle.steps.add(step)
                case events.StepEnded(step):
                    self._idle.steps.discard(step)
                case events.Accepted():
                    self._was_accepted = True
        self._idle.touch()
        self._observer.emit(event)

    async def bind(self, thread_id: str, choice: Choice) -> None:
        home = self._turn.home
        await self._lease.enter_async_context(home.lease(thread_id))
        self._new_thread_id = thread_id
        home.save(thread_id, self._policy.with_choice(choice))
        self._observer.emit(Bound(thread_id))
        await self._observer.save()

    async def ask(self, request: Interaction) -> Decision | Answers:
        if not request.pauses_agent:
            return await self._observer.ask(request)
        with self._idle.suspended():
            reply = await self._observer.ask(request)
        if request.leaves_sandbox and reply in ("accept", "acceptForSession"):
            self._project.check_ceiling(FULL_ACCESS, "an accepted escalation")
        return reply
