"""What a Codex turn's events add up to. No I/O happens here.

A thread has one writer, so every turn event on it is ours and ids need no matching. Completed
items are the answer, never deltas. The first terminal event wins.
"""

from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from mcp_agents.agents.codex import login
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

NEARLY_SPENT_PERCENT = 90
# After these kinds of failure a reply would fail too, as a thread keeps its model and its history.
WAYS_OUT = {
    "contextWindowExceeded": "start a new thread, with a shorter prompt or a narrower task",
    "modelNotFound": "start a new thread with another model",
}


class Item(msgspec.Struct):
    type: str
    id: str = ""
    text: str = ""
    phase: str | None = None
    delivery: str | None = None
    questions: list[Json] | None = None
    review: str = ""
    command: str = ""
    status: Any = None
    changes: list[Change] = []
    server: str = ""
    tool: Any = None
    error: Any = None


class Change(msgspec.Struct):
    path: str
    diff: str = ""  # For a file that is added or deleted, this is its content.
    kind: Json = {}


class Failure(msgspec.Struct):
    message: str = ""
    codexErrorInfo: str | Json | None = None
    additionalDetails: str | None = None

    @property
    def kind(self) -> str:
        """Codex gives it as a string, or as the one key of an object with details."""
        info = self.codexErrorInfo or ""
        return info if isinstance(info, str) else next(iter(info))


class NativeTurn(msgspec.Struct):
    id: str
    status: str = ""
    error: Failure | None = None


class TurnStarted(msgspec.Struct):
    turn: NativeTurn


class TurnCompleted(msgspec.Struct):
    turn: NativeTurn


class ItemStarted(msgspec.Struct):
    item: Item


class ItemCompleted(msgspec.Struct):
    item: Item


class Errored(msgspec.Struct):
    error: Failure
    willRetry: bool = False


class HookEntry(msgspec.Struct):
    text: str = ""


class HookRun(msgspec.Struct):
    eventName: str = ""
    status: str = ""
    entries: list[HookEntry] = []


class HookCompleted(msgspec.Struct):
    run: HookRun


Event = TurnStarted | TurnCompleted | ItemStarted | ItemCompleted | Errored | HookCompleted
EVENTS: dict[str, msgspec.json.Decoder[Any]] = {
    "turn/started": msgspec.json.Decoder(TurnStarted),
    "turn/completed": msgspec.json.Decoder(TurnCompleted),
    "item/started": msgspec.json.Decoder(ItemStarted),
    "item/completed": msgspec.json.Decoder(ItemCompleted),
    "error": msgspec.json.Decoder(Errored),
    "hook/completed": msgspec.json.Decoder(HookCompleted),
}


class Turn(msgspec.Struct, frozen=True):
    id: str | None = None  # It comes from `turn/started`, as a review's other id stops nothing.
    ending: str | None = None  # It is completed, interrupted or failed.
    verdict: str | None = None  # This is the last final answer, or a review's text.
    last_said: str = ""  # Some models label no message as their final answer.
    failure: Failure | None = None
    hook_refusal: str = ""  # A hook of the user's gave this reason to refuse a message.
    commands: int = 0
    edits: int = 0

    @property
    def answer(self) -> str:
        return self.last_said if self.verdict is None else self.verdict


def advance(turn: Turn, event: Event) -> Turn:
    if turn.ending:
        return turn
    match event:
        case TurnStarted(native):
            return replace(turn, id=native.id)
        case TurnCompleted(native):
            return replace(
                turn, ending=native.status or "failed", failure=native.error or turn.failure
            )
        case Errored(failure):
            return replace(turn, failure=failure)
        case HookCompleted(HookRun("userPromptSubmit", "blocked" | "stopped", entries)):
            return replace(turn, hook_refusal=reason_of(entries))
        case ItemStarted(Item(type="commandExecution")):
            return replace(turn, commands=turn.commands + 1)
        case ItemStarted(Item(type="fileChange")):
            return replace(turn, edits=turn.edits + 1)
        case ItemCompleted(Item(type="exitedReviewMode", review=review)):
            return replace(turn, verdict=review)
        case ItemCompleted(Item(type="agentMessage") as item) if not is_question(item):
            verdict = item.text if item.phase == "final_answer" else turn.verdict
            return replace(turn, verdict=verdict, last_said=item.text)
    return turn


def is_question(item: Item) -> bool:
    """Codex labels a question that it asks in passing as a final answer."""
    return item.delivery == "async" or bool(item.questions)


def activity(turn: Turn, item: Item) -> str | None:
    """A label that gives nothing away."""
    return {
        "reasoning": "thinking",
        "plan": "planning",
        "commandExecution": f"running command {turn.commands}",
        "fileChange": f"making edit {turn.edits}",
        "mcpToolCall": "calling a tool",
        "sleep": "pausing",
        "webSearch": "searching the web",
        "collabAgentToolCall": "working with subagents",
        "enteredReviewMode": "reviewing",
        "contextCompaction": "compacting its context",
    }.get(item.type)


def _fullest_window(rate_limits: list[Json]) -> Json:
    windows = [
        bucket.get(name) or {} for bucket in rate_limits for name in ("primary", "secondary")
    ]
    return max(
        [{}, *windows], key=lambda each: (each.get("usedPercent", 0), each.get("resetsAt") or 0)
    )


def _reset_time(window: Json) -> str | None:
    if moment := window.get("resetsAt"):
        return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return None


def quota_warning(rate_limits: list[Json]) -> str | None:
    window = _fullest_window(rate_limits)
    if (used := window.get("usedPercent", 0)) < NEARLY_SPENT_PERCENT:
        return None
    resets = _reset_time(window)
    return f"{used:g}% of the Codex quota is spent" + (f"; it resets at {resets}" if resets else "")


def empty_answer() -> ToolError:
    message = "Codex ended its turn with no answer; check the workspace, then reply to ask again"
    return ToolError("codex_empty_result", message)


def refused_by_hook(reason: str) -> ToolError:
    message = f"one of the user's hooks refused the prompt ({reason[:500]}); reword it"
    return ToolError("codex_turn_failed", message)


def reason_of(entries: list[HookEntry]) -> str:
    return " ".join(entry.text for entry in entries).strip() or "it gave no reason"


def error_of(turn: Turn, rate_limits: list[Json]) -> ToolError | None:
    if turn.ending == "completed":
        was_refused = turn.hook_refusal and not turn.answer.strip()
        return refused_by_hook(turn.hook_refusal) if was_refused else None
    if turn.ending == "interrupted":
        message = "the turn was interrupted; check the workspace, then reply to the thread"
        return ToolError("codex_turn_interrupted", message)
    failure = turn.failure or Failure("Codex gave no reason")
    kind = failure.kind
    if kind == "unauthorized":  # Only the kind counts, as any message may have that word.
        return login.rejected()
    fields = {"reason": kind} if kind else {}
    way_out = WAYS_OUT.get(kind, "reply to the thread to try again")
    if "status 401" in failure.message:  # A rejected API key has no kind of its own.
        way_out = "correct the API key of your model provider, then reply to the thread"
    if kind == "usageLimitExceeded" and (resets := _reset_time(_fullest_window(rate_limits))):
        fields["resetsAt"], way_out = resets, f"the limit resets at {resets}"
    message = f"the turn failed: {failure.message[:2000].rstrip('.')}; {way_out}"
    return ToolError("codex_turn_failed", message, **fields)
