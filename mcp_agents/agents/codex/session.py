"""One job's hold on one loaded thread: it follows the turns there, and leaves nothing running.

Events are applied as they are read, with no queue between, so a flood costs no memory.
"""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec
import trio

from mcp_agents import jsonl, jsonrpc
from mcp_agents.errors import ToolError
from mcp_agents.jobs.interactions import Interaction, Question
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jobs.steering import not_active
from mcp_agents.providers.codex import requests, turn
from mcp_agents.providers.codex.app_server import AppServer, outcome_unknown
from mcp_agents.providers.codex.turn import Item, Turn
from mcp_agents.tools import Json
from supervisors import open_companions

INTERRUPT_RETRY = 0.05
GOAL_SETTLING = 0.05  # a goal's next turn may already be on its way when the goal is paused
UNREADABLE = (msgspec.DecodeError, LookupError, TypeError)
NOT_ACTIVITY = ("error", "warning")  # Codex retries an unreachable model for ever.


class Session:
    def __init__(
        self, runtime: Runtime, app: AppServer, job: Job, on_change: Callable[[], None]
    ) -> None:
        self.app = app
        self.job = job
        self.thread_id = ""
        self.turn: Turn | None = None  # the running one
        self.finished: deque[Turn] = deque()
        self.loaded_as: object = None  # once loaded: the policy and config
        self.follows_goal = True
        self.goal_active = self.had_goal = False
        self.closing = False
        self.completes_job = False  # whether the running turn's answer is the job's, as it is
        self.goal_lock = trio.Lock()
        self._runtime = runtime
        self._on_change = on_change
        self._news = trio.Event()
        self._failure: ToolError | None = None
        self._errands: deque[Callable[[], Awaitable[None]]] = deque()
        self._requests: dict[jsonrpc.RequestId | None, trio.CancelScope] = {}
        self._edit = ""
        self._ran_commands = False
        self._totals: dict[str, int] = {}
        self._asked = 0
        self._handlers: dict[str | None, Callable[[Json], None]] = {
            "thread/goal/updated": lambda params: self.note_goal(params["goal"]),
            "thread/goal/cleared": lambda params: self.note_goal(None),
            "thread/tokenUsage/updated": self._on_usage,
            "serverRequest/resolved": self._on_resolved,
            "mcpServer/startupStatus/updated": self._on_mcp_status,
            "model/rerouted": lambda params: self.job.facts.update(model=params["toModel"]),
        }

    def attach(self, thread_id: str) -> None:
        self.thread_id = thread_id
        self.app.listen(thread_id, self)

    @property
    def turn_id(self) -> str | None:
        return self.turn.id if self.turn else None

    # Events, as the App Server's reader delivers them.

    def wake(self) -> None:
        self._news.set()
        self._news = trio.Event()
        self._on_change()

    def on_frame(self, frame: jsonrpc.Frame, thread_id: str) -> None:
        method = frame.method
        if method not in NOT_ACTIVITY:
            self.job.last_activity = trio.current_time()
        try:
            if frame.id is not None:
                self._on_request(frame)
            elif method in turn.EVENTS:
                if thread_id == self.thread_id:
                    self._on_event(turn.EVENTS[method].decode(frame.params))
            elif method in self._handlers:
                self._handlers[method](msgspec.json.decode(frame.params))
        except UNREADABLE:
            self._fail(_unreadable(method))

    def on_oversized(self, line: jsonl.Oversized) -> None:
        message = "Codex sent a message over 64 MiB; ask for the output to be written to a file"
        self._fail(ToolError("result_too_large", message))
        if b'"turn/completed"' in line.head[:64]:
            self.turn = None

    def note_goal(self, goal: Json | None) -> None:
        self.goal_active = self.follows_goal and goal is not None and goal["status"] == "active"
        self.had_goal |= self.goal_active
        self.wake()

    def _fail(self, error: ToolError) -> None:
        self._failure = self._failure or error
        self.wake()

    def _on_event(self, event: turn.Event) -> None:
        if self.turn is None and not isinstance(event, turn.TurnStarted):
            return  # about a command that has outlived its turn
        self.turn = current = turn.advance(self.turn or Turn(), event)
        match event:
            case turn.ItemStarted(item):
                self._ran_commands |= item.type not in ("userMessage", "reasoning", "agentMessage")
                self.job.command = item.command or self.job.command
                self._edit = ", ".join(change.path for change in item.changes) or self._edit
                if label := turn.activity(current, item):
                    self.job.report(label)
            case turn.ItemCompleted(item):
                self._on_item(item)
                self.job.partial = current.answer
            case turn.Errored(willRetry=True):
                self.job.report("retrying its model")
            case turn.TurnStarted():
                self.wake()
            case turn.TurnCompleted():
                if self.completes_job and current.ending == "completed" and not self._failure:
                    self.job.answer = current.answer  # even if a cancel was on its way
                self.completes_job = False
                self.finished.append(current)
                self.turn = None
                self.wake()

    def _on_item(self, item: Item) -> None:
        if item.type == "commandExecution":
            self.job.command = ""
        if item.status == "declined":
            self.job.warn("an action was declined, and did not run")
        elif item.type == "agentMessage" and turn.is_question(item):
            questions = requests.questions_in(item.text, item.questions, self._asked + 1)
            self._asked += len(questions)
            self.job.facts.setdefault("questions", []).extend(msgspec.to_builtins(questions))
            if self.job.background:
                self._errands.append(partial(self._offer, questions))
                self.wake()
        elif item.type == "agentMessage" and item.phase == "commentary":
            self.job.comment(item.text)
            self.job.report(item.text)

    def _on_usage(self, params: Json) -> None:
        usage, thread_id = params["tokenUsage"], params["threadId"]
        # Codex repeats the last figures at a resume and after a failure.
        total, before = usage["total"]["totalTokens"], self._totals.get(thread_id)
        self._totals[thread_id] = total
        if total != before and self.turn_id:
            spent = self.job.facts.setdefault("usage", dict.fromkeys(turn.USAGE, 0))
            for name in spent:
                spent[name] += usage["last"].get(name, 0)

    def _on_mcp_status(self, params: Json) -> None:
        if params["status"] == "failed":
            self.job.warn(f"the MCP server {params['name']} did not start")

    def _on_resolved(self, params: Json) -> None:
        if scope := self._requests.get(params["requestId"]):
            scope.cancel()

    def _on_request(self, frame: jsonrpc.Frame) -> None:
        if frame.method not in requests.REFUSALS:
            self.app.refuse(frame)
            return
        self._requests[frame.id] = trio.CancelScope()
        self._errands.append(partial(self._settle, frame, self._edit))
        self.wake()

    async def _settle(self, request: jsonrpc.Frame, paths: str) -> None:
        method, params = str(request.method), msgspec.json.decode(request.params)
        answer = requests.REFUSALS[method]
        try:
            with self._requests[request.id]:
                answer = await requests.settle(self._runtime, self.job, method, params, paths)
        except ToolError as error:
            self._fail(error)
        except UNREADABLE:
            self._fail(_unreadable(method))
        finally:
            self.app.peer.send(id=request.id, result=answer)
            del self._requests[request.id]
            self.wake()

    async def _offer(self, questions: list[Question]) -> None:
        """Questions answered in time steer the turn. The others go out with its result."""
        lifetime = self._runtime.settings.interaction_timeout
        interaction = Interaction(
            "user_input", self.turn_id, lifetime=lifetime, questions=questions
        )
        with suppress(ToolError):
            answers = await self.job.ask(interaction)
            if isinstance(answers, dict) and (message := requests.as_message(questions, answers)):
                await self.steer(message)
                left = [q for q in self.job.facts.pop("questions", ()) if not answers.get(q["id"])]
                self.job.facts.update({"questions": left} if left else {})

    # What the job does.

    async def begin(self, method: str, *, completes_job: bool = True, **params: object) -> None:
        """Send the work. From here on it may have had effects."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self.turn, self.completes_job = Turn(), completes_job
        try:
            await self.app.change(method, threadId=self.thread_id, **params)
        except ToolError as error:
            if error.code != "codex_outcome_unknown":
                self.turn = None
            raise
        self.job.touch()

    async def next_turn(self, patience: float = math.inf) -> Turn | None:
        """The next turn to end, or None if none runs and no goal starts one within `patience`."""
        idle = self._runtime.settings.idle_timeout or math.inf
        async with open_companions() as nursery:
            while not self._failure:
                if self.finished:
                    return self.finished.popleft()
                if self.app.peer.closed:
                    raise outcome_unknown()
                while self._errands:
                    nursery.start_soon(self._errands.popleft())
                quiet = math.inf if self._requests else idle if self.turn else patience
                deadline = self.job.last_activity + quiet
                overdue = trio.current_time() >= deadline
                if self.turn and overdue:
                    raise _idle(idle, self.turn.failure)
                if not self.turn and (overdue or not self.goal_active):
                    return None
                with trio.move_on_at(deadline):
                    await self._news.wait()
        raise self._failure

    async def steer(self, prompt: str) -> Json:
        while self.turn and not self.turn.id and not (self.closing or self.app.peer.closed):
            await self._news.wait()
        if self.closing or not (turn_id := self.turn_id):
            raise not_active("codex", self.thread_id)
        text = [{"type": "text", "text": prompt}]
        try:
            await self.app.change(
                "turn/steer", threadId=self.thread_id, expectedTurnId=turn_id, input=text
            )
        except ToolError as error:
            ended = "active turn" in error.message
            raise not_active("codex", self.thread_id) if ended else error from None
        return {"turnId": turn_id}

    async def set_goal(self, **fields: object) -> None:
        reply = await self.app.change("thread/goal/set", threadId=self.thread_id, **fields)
        self.note_goal(reply["goal"])

    async def release(self, *, stopped: bool) -> None:
        """Stop the goal, the turn and its commands, then let go. The caller bounds this."""
        self.closing = True
        self.wake()
        request = partial(self.app.request, threadId=self.thread_id)
        async with self.goal_lock:
            if self.goal_active and stopped:
                with suppress(ToolError):  # The turn must be interrupted all the same.
                    await request("thread/goal/set", status="paused")
                    self.goal_active = False
        if self.had_goal:
            if stopped and not self.goal_active:
                self.job.warn("the thread's goal is paused; codex-goal-set resumes it")
            await trio.sleep(GOAL_SETTLING)
        while self.turn and not self.app.peer.closed:
            if self.turn.id:  # Codex refuses an interrupt until it has announced the turn.
                with suppress(ToolError):
                    await request("turn/interrupt", turnId=self.turn.id)
            if self.turn:
                with trio.move_on_after(INTERRUPT_RETRY):
                    await self._news.wait()
        if not self.loaded_as:
            return
        self.app.loaded.add(self.thread_id)  # News of its previous unloading may have come late.
        if stopped or self._ran_commands:
            await request("thread/backgroundTerminals/clean")
            # Codex misses a daemon, and a sandbox that it killed while that was being set up.
            await self.app.tree.kill_marked("CODEX_THREAD_ID", self.thread_id)
        if stopped or self.had_goal:
            await request("thread/unsubscribe")
        else:
            self.app.rest(self.thread_id, self.loaded_as)


def _unreadable(method: str | None) -> ToolError:
    message = f"Codex sent a {method} message that cannot be read; update mcp-agents"
    return ToolError("codex_protocol_error", message)


def _idle(limit: float, last: turn.Failure | None) -> ToolError:
    cause = f" (last error: {last.message[:300]})" if last else ""
    return ToolError(
        "codex_idle_timeout",
        f"Codex did nothing for {limit:g} s{cause} and was stopped; check that its model "
        "can be reached, or raise --codex_idle_timeout",
    )
