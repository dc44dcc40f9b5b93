"""One job's hold on one loaded thread: it follows the turns there, and leaves nothing running."""

import math
import time
from contextlib import ExitStack, suppress
from functools import partial

import msgspec
import trio

from mcp_agents import jsonl, jsonrpc
from mcp_agents.agents.api import (
    Answer,
    Choice,
    Context,
    Host,
    New,
    Origin,
    Prompt,
    Resume,
    ReviewTarget,
    TurnNotActive,
)
from mcp_agents.agents.codex import loading, models, policy, requests, review, schemas, turn
from mcp_agents.agents.codex.app_server import AppServer, outcome_unknown
from mcp_agents.agents.codex.asking import Asking
from mcp_agents.agents.codex.goal import Goal
from mcp_agents.agents.codex.loaded import Loaded
from mcp_agents.agents.codex.loading import Plan
from mcp_agents.agents.codex.login import Rejections
from mcp_agents.agents.codex.session import Session
from mcp_agents.agents.codex.sidecars import LiveTurn, Sidecars
from mcp_agents.agents.events import Accepted, Configured, Warned
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from supervisors import open_companions

INTERRUPT_RETRY_SECONDS = 0.05
GOAL_START_SECONDS = 30  # An active goal that starts no turn for this long waits for a reply.


class CodexThread:
    def __init__(
        self,
        context: Context,
        app: AppServer,
        plan: Plan,
        host: Host,
        sidecars: Sidecars,
        rejections: Rejections,
    ) -> None:
        self.app = app
        self.session = Session(host.emit, self._wake)
        self.goal = Goal(app, self.session)
        self.placeholders = ExitStack()
        self.needs_server_ended = True
        self._is_review = False
        self._was_stopped = True  # This is cleared only when the work ends by itself.
        self._context, self._plan, self._host = context, plan, host
        self._sidecars, self._rejections = sidecars, rejections
        self._approvals = policy.approvals(
            context.settings.approval_policy, plan.user, app.requirements, can_ask=host.can_ask
        )
        self._started = time.time()
        self._origin: Origin = New()
        self._request: Json = {}
        self._loaded: Loaded | None = None
        self._configured = Configured()
        self._is_accepted = self._is_closing = False
        self._news = trio.Event()
        is_confined = plan.terms.is_confined
        self._asking = Asking(
            app.peer, self.session, host, self._approvals, self._wake, is_confined=is_confined
        )

    @property
    def id(self) -> str:
        return self.session.thread_id

    def describe(self) -> LiveTurn:
        phase = "active" if self._is_accepted else "starting"
        if self.app.peer.closed:
            phase = "outcome_unknown"
        elif self._is_closing:
            phase = "canceling" if self.session.turn else "terminal_undelivered"
        elif self._asking.is_waiting:
            phase = "waiting_for_input"
        return LiveTurn(self.id, self.session.turn_id, self._plan.terms, phase, self._started)

    # The App Server's reader calls these.

    def on_frame(self, frame: jsonrpc.Frame, thread_id: str) -> None:
        if frame.id is not None and frame.method not in requests.REFUSALS:
            self.app.refuse(frame.id)
        else:
            self.session.receive(frame, thread_id)

    def on_oversized(self, line: jsonl.Oversized) -> None:
        self.session.receive_oversized(line)

    def on_closed(self) -> None:
        self.session.fail(outcome_unknown())

    def _wake(self) -> None:
        self._asking.withdraw_closed()
        self._news.set()
        self._news = trio.Event()
        self._sidecars.changed()

    # Opening.

    async def open(self, choice: Choice, origin: Origin) -> Choice:
        """Returns the choice that the thread's replies keep."""
        self._origin, settings = origin, self._context.settings
        self._request = loading.load_request(self.app, self._plan, choice, self._approvals.policy)
        config = self._request["config"]
        config["features.default_mode_request_user_input"] = self._host.can_ask
        if self._plan.may_load_writable:  # A later switch makes Codex read its instructions again.
            self._request["permissions"] = self._plan.confinement.running
        reviewer, allowed = self._plan.user.config.review_model, settings.allowed_models
        was_named = choice.model and not isinstance(origin, Resume)
        if reviewer and (was_named or (allowed and reviewer not in allowed)):
            config["review_model"] = choice.model
        if isinstance(origin, Resume):
            self._attach(origin.thread_id)
            await self.goal.read()
            if not self.goal.was_active:  # Loading the thread would set an active goal going.
                await self._load()
            return choice
        reply = (await self._load()).reply
        kept = Choice(
            model=reply["model"], effort=reply.get("reasoningEffort"), subagents=choice.subagents
        )
        # A reply names the model and the effort, and takes over only a thread of an equal request.
        self._request |= {"model": kept.model, "modelProvider": self.app.provider}
        if kept.effort:
            config["model_reasoning_effort"] = kept.effort
        return kept

    def _attach(self, thread_id: str) -> None:
        self.session.thread_id = thread_id
        self.app.listen(thread_id, self)

    async def _load(self) -> Loaded:
        app, plan = self.app, self._plan
        if plan.may_load_writable:
            await self._hold_guarded_paths()
        if not (loaded := app.loaded.take_over(self.id, (self._request, plan.project_files))):
            await app.unload(self.id)  # A thread that is still loaded would ignore the settings.
            loaded = await loading.load(app, plan, self._origin, self._request)
            self._attach(loaded.reply["thread"]["id"])
        self._loaded = loaded
        loading.check(app, plan, self._request, loaded.reply)
        model = loaded.reply["model"]
        effort = loaded.reply.get("reasoningEffort") or models.usual_effort(
            model, await app.models()
        )
        self._configured = Configured(model=model, effort=effort, network=plan.confinement.network)
        return loaded

    async def _hold_guarded_paths(self) -> None:
        """For just before Codex first uses the writable profile."""
        await trio.to_thread.run_sync(self._plan.confinement.hold_guarded_paths, self.placeholders)

    # The turn.

    async def run(self, prompt: Prompt) -> Answer:
        if prompt.review:
            answer = await self._review(prompt.review, prompt.text)
        else:
            answer = await self._converse(prompt)
        self._was_stopped = answer.pursue_goal is not None
        return answer

    async def _converse(self, prompt: Prompt) -> Answer:
        if not self._loaded:
            await self.goal.make_way()
            await self._load()
        await self.goal.before(prompt)
        await loading.renew_instructions(self._context, self.app, self._plan, self._origin, self.id)
        profile = None
        if self._request["permissions"] != self._plan.confinement.running:
            await self._hold_guarded_paths()
            profile = self._plan.confinement.running
        strict = None
        if prompt.schema is not None:
            strict = await trio.to_thread.run_sync(schemas.strict_form, prompt.schema)
        parts = _input(prompt, is_schema_enforced=strict is not None)
        await self._begin("turn/start", input=parts, permissions=profile, outputSchema=strict)
        try:
            await self.goal.after(prompt)
        finally:  # The prompt is running, so a failure here must not have the thread forgotten.
            self._accept()
        text = await self._text_of(await self._next_turn())
        if strict and prompt.schema:
            text = await trio.to_thread.run_sync(schemas.restore, prompt.schema, text)
        return Answer(text, pursue_goal=self._pursue_goal if self.session.goal_goes_on else None)

    async def _review(self, target: ReviewTarget, focus: str) -> Answer:
        self._is_review, self.session.follows_goal = True, False
        if not (loaded := self._loaded):
            self._request["config"]["features.goals"] = False
            loaded = await self._load()
        config = self._request["config"]
        if reviewer := config.get("review_model", self._plan.user.config.review_model):
            self._configured = msgspec.structs.replace(self._configured, model=reviewer)
        transcript = loaded.reply["thread"].get("path")
        offset = review.transcript_size(transcript)
        focused = msgspec.to_builtins(review.with_focus(target, focus))
        await self._begin("review/start", target=focused)
        self._accept()
        text = await self._text_of(await self._next_turn())
        return await trio.to_thread.run_sync(review.read_answer, transcript, offset, text)

    async def _pursue_goal(self) -> Answer:
        self._accept()
        self.session.pursue()
        text = "Codex did nothing more towards the goal."
        while ended := await self._next_turn():
            await self._check(ended)
            text = ended.answer if ended.answer.strip() else text
        self._was_stopped = False
        return Answer(text)

    async def _begin(self, method: str, **params: object) -> None:
        """Send the work. From here on it may have had effects."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._host.emit(self._configured)
        self.session.begin()
        try:
            await self.app.change(method, threadId=self.id, **params)
        except ToolError as error:
            if error.code == "codex_outcome_unknown":
                self._accept()  # The thread may hold the turn, so it must not be forgotten.
            else:
                self.session.turn = None
            raise

    def _accept(self) -> None:
        self._is_accepted = True
        self._host.emit(self._configured)
        self._host.emit(Accepted())

    async def _next_turn(self) -> turn.Turn | None:
        """The next turn to end, or None if none is running and the goal starts none."""
        session, deadline = self.session, trio.current_time() + GOAL_START_SECONDS
        async with open_companions() as nursery:
            while not isinstance(outcome := session.outcome(), turn.Turn):
                if outcome == "for_nothing":
                    return None
                self._asking.put_new(nursery, self)
                with trio.move_on_at(deadline if outcome == "for_goal" else math.inf) as wait:
                    await self._news.wait()
                if wait.cancelled_caught and not session.turn:
                    return None
        return outcome

    async def _check(self, ended: turn.Turn) -> None:
        with trio.CancelScope(shield=True):  # The turn has ended, so a cancel comes too late.
            rate_limits = await self.app.rate_limits()
        for warning in filter(None, [*self.session.warnings(), turn.quota_warning(rate_limits)]):
            self._host.emit(Warned(warning))
        if error := turn.error_of(ended, rate_limits):
            if error.code == "codex_auth_invalidated":
                self._rejections.note(self.app.login)
                self.app.generation.retire()
            raise error

    async def _text_of(self, ended: turn.Turn | None) -> str:
        assert ended
        await self._check(ended)
        if ended.answer.strip():
            return ended.answer
        if self.session.unanswered:
            return "Codex has only asked questions; answer them in a reply."
        raise turn.empty_answer()

    async def steer(self, text: str) -> str | None:
        session = self.session
        while session.turn and not (session.turn.id or session.failure or self._is_closing):
            await self._news.wait()
        if self._is_review or self._is_closing or not (turn_id := session.turn_id):
            raise TurnNotActive
        parts = [{"type": "text", "text": text}]
        try:
            await self.app.change(
                "turn/steer", threadId=self.id, expectedTurnId=turn_id, input=parts
            )
        except ToolError as error:
            if "active turn" in error.message:
                raise TurnNotActive from None
            raise
        return turn_id

    # Closing.

    async def close(self) -> None:
        """Afterwards nothing of the turn is running, unless `needs_server_ended` is set."""
        with trio.move_on_after(self.app.cancel_grace, shield=True), suppress(ToolError):
            await self._release()
            # A transcript that cannot be saved keeps its thread locked.
            self.needs_server_ended = self.app.peer.closed or self.session.is_unsaved
        # A review's commands belong to a thread whose id we are not told.
        is_stopped_review = self._is_review and self._was_stopped
        if self.needs_server_ended or self.session.had_goal or is_stopped_review:
            self.app.generation.retire()  # Its exit stops whatever we could not.

    async def _release(self) -> None:
        """Stop the goal, the turn and its commands, then let go."""
        self._is_closing = True
        self._wake()
        session, request = self.session, partial(self.app.request, threadId=self.id)
        await self.goal.close(pause=self._was_stopped)
        if self._was_stopped and session.had_goal and not session.goal_active:
            self._host.emit(Warned("the thread's goal is paused; codex-goal-set resumes it"))
        while session.turn and not self.app.peer.closed:
            if session.turn.id:  # Codex refuses an interrupt until it has announced the turn.
                with suppress(ToolError):
                    await request("turn/interrupt", turnId=session.turn.id)
            if session.turn:
                with trio.move_on_after(INTERRUPT_RETRY_SECONDS):
                    await self._news.wait()
        if not self._loaded:
            return
        if self._was_stopped or session.used_tools:
            await request("thread/backgroundTerminals/clean")
        settings = self._context.settings
        if settings.codex_shared_home:
            await loading.leave_resumable(self.app, self._plan, self.id)
        # The user's own Codex takes no lease, and a loaded thread keeps its MCP servers running.
        may_rest = not (settings.codex_shared_home or settings.mcp_servers)
        if self._was_stopped or session.had_goal or not may_rest:
            self.app.loaded.let_go(self.id)
        else:
            self.app.loaded.rest(self.id)


def _input(prompt: Prompt, *, is_schema_enforced: bool) -> list[Json]:
    text = prompt.text
    if prompt.schema is not None and not is_schema_enforced:
        text += "\n\nYour final message must be only JSON, with no code fence, that fits this "
        text += f"schema:\n{jsonl.as_json(prompt.schema)}"
    images = [{"type": "localImage", "path": path} for path in prompt.images]
    return [{"type": "text", "text": text}, *images]
