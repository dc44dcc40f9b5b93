"""What one loaded thread's events mean for the turn that holds it. No I/O happens here.

Events are applied as they are read, with no queue between, so a flood costs no memory. Whatever
needs I/O is left in `requests` and `questions` for the thread to pick up.
"""

import re
from collections import deque
from collections.abc import Callable
from typing import Literal

import msgspec

from mcp_agents import jsonl, jsonrpc
from mcp_agents.agents import events
from mcp_agents.agents.codex import requests, turn
from mcp_agents.agents.codex.requests import Request
from mcp_agents.agents.codex.turn import Change, Item, Turn
from mcp_agents.agents.events import ALIVE, Answers, Event, Question
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

UNREADABLE = (msgspec.DecodeError, LookupError, TypeError)
NOT_ACTIVITY = ("error", "warning")  # Codex retries an unreachable model for ever.
STEPS = ("commandExecution", "fileChange", "mcpToolCall", "sleep")
TALK = ("userMessage", "reasoning", "agentMessage")
TOKENS = (
    "inputTokens",
    "cachedInputTokens",
    "outputTokens",
    "reasoningOutputTokens",
    "totalTokens",
)
NOT_SAVED = re.compile("failed to save|no space left", re.IGNORECASE)
NOT_ALLOWED = re.compile("approval|reject|cancel|denied|blocked", re.IGNORECASE)

Waiting = Literal["for_turn", "for_goal", "for_nothing"]


def unreadable(method: str | None) -> ToolError:
    message = f"Codex sent a {method} message that cannot be read; update mcp-agents"
    return ToolError("codex_protocol_error", message)


class Session:
    def __init__(self, emit: Callable[[Event], None], on_change: Callable[[], None]) -> None:
        self.thread_id = ""
        self.turn: Turn | None = None  # This is the one that is running.
        self.finished: deque[Turn] = deque()
        self.failure: ToolError | None = None
        self.follows_goal = True
        self.goal_active = self.had_goal = False
        self.used_tools = False
        self.is_unsaved = False
        self.running_commands: set[str] = set()
        self.requests: deque[Request] = deque()
        self.open_requests: set[jsonrpc.RequestId] = set()
        self.questions: deque[list[Question]] = deque()
        self.unanswered: list[Question] = []
        self._emit_now = emit
        self._on_change = on_change
        self._held: list[Event] | None = None
        self._is_pursuing = False
        self._steps: set[str] = set()
        self._edits: dict[str, list[Change]] = {}
        self._spent = dict.fromkeys(TOKENS, 0)
        self._totals: dict[str, int] = {}
        self._asked = self._declined = 0
        self._handlers: dict[str | None, Callable[[Json], None]] = {
            "thread/goal/updated": lambda params: self.note_goal(params["goal"]),
            "thread/goal/cleared": lambda params: self.note_goal(None),
            "thread/tokenUsage/updated": self._on_usage,
            "serverRequest/resolved": lambda params: self.close_request(params["requestId"]),
            "mcpServer/startupStatus/updated": self._on_mcp_status,
            "model/rerouted": lambda params: self._emit(events.Configured(model=params["toModel"])),
            "warning": self._on_warning,
        }

    # What the thread asks.

    @property
    def turn_id(self) -> str | None:
        return self.turn.id if self.turn else None

    @property
    def goal_goes_on(self) -> bool:
        """Whether the goal has started, or will start, a turn that nobody has waited for."""
        return bool(self.goal_active or self.turn or self.finished)

    def outcome(self) -> Turn | Waiting:
        """The next turn that has ended, or else what there is to wait for."""
        if self.finished:
            return self.finished.popleft()
        if self.failure:
            raise self.failure
        if self.turn:
            return "for_turn"
        return "for_goal" if self.goal_active else "for_nothing"

    # What the thread reports.

    def begin(self) -> None:
        """The prompt is about to be sent, and its events may come before its acknowledgement."""
        self.turn = Turn()

    def pursue(self) -> None:
        """The goal's turns now have a job, which gets what they have done so far."""
        held, self._held, self._is_pursuing = self._held or [], None, True
        for event in held:
            self._emit(event)

    def note_goal(self, goal: Json | None) -> None:
        self.goal_active = self.follows_goal and goal is not None and goal["status"] == "active"
        self.had_goal |= self.goal_active
        self._on_change()

    def note_answers(self, answers: Answers) -> None:
        self.unanswered = [each for each in self.unanswered if not answers.get(each.id)]
        self._emit(events.Unanswered(list(self.unanswered)))

    def close_request(self, request_id: jsonrpc.RequestId) -> None:
        self.open_requests.discard(request_id)
        self._on_change()

    def fail(self, error: ToolError) -> None:
        self.failure = self.failure or error
        self._on_change()

    def warnings(self) -> list[str]:
        """What the caller should know of a turn that has completed. Each is given once."""
        found = []
        if self._declined == 1:
            found.append("an action was declined, and did not run")
        elif self._declined:
            found.append(f"{self._declined} actions were declined, and did not run")
        if self.running_commands and not self.goal_goes_on:
            found.append(
                f"{len(self.running_commands)} command(s) were still running when the turn ended, "
                "and were stopped; a server does not outlive its turn"
            )
        self._declined = 0
        return found

    # What Codex sends.

    def receive(self, frame: jsonrpc.Frame, thread_id: str) -> None:
        method = frame.method
        if method not in NOT_ACTIVITY:
            self._emit_now(ALIVE)
        try:
            if frame.id is not None:
                self._on_request(frame.id, str(method), msgspec.json.decode(frame.params))
            elif method in turn.EVENTS:
                event = turn.EVENTS[method].decode(frame.params)
                if thread_id == self.thread_id:
                    self._on_event(event)
                elif isinstance(event, turn.ItemStarted) and event.item.changes:
                    self._edits[event.item.id] = event.item.changes  # A subagent may ask for it.
            elif method in self._handlers:
                self._handlers[method](msgspec.json.decode(frame.params))
        except UNREADABLE:
            self.fail(unreadable(method))

    def receive_oversized(self, line: jsonl.Oversized) -> None:
        message = "Codex sent a message over 64 MiB; ask for the output to be written to a file"
        if b'"turn/completed"' in line.head[:64]:
            self.turn = None
        self.fail(ToolError("result_too_large", message))

    def _emit(self, event: Event) -> None:
        if self._held is None:
            self._emit_now(event)
        else:
            self._held.append(event)

    def _on_event(self, event: turn.Event) -> None:
        if isinstance(event, turn.ItemCompleted):
            self.running_commands.discard(event.item.id)
        if self.turn is None and not isinstance(event, turn.TurnStarted):
            return  # It is about a command that has outlived its turn.
        self.turn = current = turn.advance(self.turn or Turn(), event)
        match event:
            case turn.ItemStarted(item):
                self._on_item_started(current, item)
            case turn.ItemCompleted(item):
                self._on_item_completed(current, item)
            case turn.Errored(failure, willRetry=True):
                self._end_steps()
                self._emit(events.Retrying((failure.additionalDetails or failure.message)[:300]))
            case turn.Errored(failure):
                self._on_warning({"message": failure.message})
            case turn.TurnStarted():
                self._on_change()
            case turn.TurnCompleted():
                self._on_turn_completed(current)

    def _on_turn_completed(self, ended: Turn) -> None:
        self._end_steps()
        if ended.hook_refusal and ended.answer:
            text = f"one of the user's hooks refused a steer ({ended.hook_refusal})"
            self._emit(events.Warned(text))
        if not self.failure:  # After a failure, such as a lost message, its answer may be wrong.
            self.finished.append(ended)
        self.turn = None
        if not self._is_pursuing and self._held is None:
            # What comes next is the goal's doing, and must not be booked to the caller's turn.
            self._held, self._spent = [], dict.fromkeys(TOKENS, 0)
        self._on_change()

    def _on_item_started(self, current: Turn, item: Item) -> None:
        label = turn.activity(current, item)
        if item.type in TALK:
            self._end_steps()
        else:
            self.used_tools = True
        if item.type == "commandExecution":
            self.running_commands.add(item.id)
        if item.changes:
            self._edits[item.id] = item.changes
        if label and item.type in STEPS:
            self._steps.add(item.id)
            self._emit(events.StepStarted(item.id, label, item.command))
        elif label:
            self._emit(events.Phase(label))

    def _end_steps(self) -> None:
        """The model has the floor again, so a command that still runs is in the background."""
        while self._steps:
            self._emit(events.StepEnded(self._steps.pop()))

    def _on_item_completed(self, current: Turn, item: Item) -> None:
        self._edits.pop(item.id, None)
        if item.id in self._steps:
            self._steps.remove(item.id)
            self._emit(events.StepEnded(item.id))
        if item.status == "declined":
            self._declined += 1
        elif item.type == "mcpToolCall" and NOT_ALLOWED.search(str(item.error or "")):
            self._emit(
                events.Warned(
                    f"the tool {item.tool} of the MCP server {item.server} was denied; approve it "
                    "in your Codex config, or use --approval_policy on-request"
                )
            )
        elif item.type == "agentMessage" and turn.is_question(item):
            self._on_question(item)
        elif item.type in ("agentMessage", "exitedReviewMode"):
            if item.phase == "commentary":
                self._emit(events.Remark(item.text))
            self._emit(events.Partial(current.answer))

    def _on_question(self, item: Item) -> None:
        asked = requests.questions_in(item.text, item.questions, self._asked + 1)
        self._asked += len(asked)
        self.unanswered += asked
        self._emit(events.Unanswered(list(self.unanswered)))
        self.questions.append(asked)
        self._on_change()

    def _on_usage(self, params: Json) -> None:
        usage, thread_id = params["tokenUsage"], params["threadId"]
        # Codex repeats the last figures at a resume and after a failure.
        total, before = usage["total"]["totalTokens"], self._totals.get(thread_id)
        self._totals[thread_id] = total
        if total == before or not self.turn_id:
            return
        for name in TOKENS:
            self._spent[name] += usage["last"].get(name, 0)
        self._emit(events.Spent(msgspec.convert(self._spent, events.Usage)))
        if thread_id == self.thread_id:  # Codex counts once a response's tools have all returned.
            self._end_steps()

    def _on_mcp_status(self, params: Json) -> None:
        if params["status"] == "failed":
            self._emit_now(events.Warned(f"the MCP server {params['name']} did not start"))

    def _on_warning(self, params: Json) -> None:
        if NOT_SAVED.search(params["message"]) and not self.is_unsaved:
            self.is_unsaved = True
            text = "Codex could not save this turn in its thread, so a reply will not know of it"
            self._emit_now(events.Warned(f"{text}; free some disk space"))

    def _on_request(self, request_id: jsonrpc.RequestId, method: str, params: Json) -> None:
        changes = self._edits.get(params.get("itemId", ""), [])
        self.requests.append(Request(request_id, method, params, changes))
        self.open_requests.add(request_id)
        self._on_change()
