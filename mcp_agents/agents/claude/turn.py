"""What Claude Code's stream adds up to, and whether to try again. No I/O happens here.

An attempt is one run of the CLI. It is over when every message sent has had its result, when a
result is an error, or when the credentials have been rejected too often to be worth waiting for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from msgspec.structs import replace

from mcp_agents import children
from mcp_agents.agents import events
from mcp_agents.agents.claude.stream import (
    Assistant,
    Block,
    Frame,
    Other,
    RateLimit,
    Result,
    Streamed,
    System,
    User,
)
from mcp_agents.agents.events import ALIVE, Event
from mcp_agents.jsonl import as_json

# The CLI would go on for three minutes. One or two rejections may be a token being refreshed.
MAX_REJECTIONS = 3
MAX_NAMED_DENIALS = 5
PARTIAL_LIMIT = 4000
COMPACTION = "compaction"
LABELS = {
    "Bash": "running a command",
    **dict.fromkeys(("Read", "Glob", "Grep"), "reading files"),
    **dict.fromkeys(("Edit", "Write", "NotebookEdit"), "editing files"),
}


@dataclass
class Attempt:
    unanswered: set[str] = field(default_factory=set)  # These are the ids of messages sent.
    results: list[Result] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    began: bool = False
    model_spoke: bool = False
    tool_ran: bool = False
    command_ran: bool = False
    rejections: int = 0
    resets_at: str | None = None
    sandbox_failure: str | None = None
    last_message_id: str = ""
    last_output: str = ""  # The model last offered this JSON as its answer to a schema.
    _model: str = ""
    _hook_reason: str = ""
    _partial: str = ""
    _said: list[str] = field(default_factory=list)  # This is the text since the last tool call.
    _was_cut: bool = False
    _is_compacting: bool = False

    def hear(self) -> None:
        """Note a sign of the model, which also shows that the login is good."""
        self.model_spoke, self.rejections = True, 0

    def take(self, frame: Frame) -> list[Event]:
        """Returns what the bridge is to be told."""
        match frame:
            case System():
                return list(self._take_system(frame))
            case Streamed():
                self.hear()
                if frame.event.delta.stop_reason == "max_tokens" and not frame.parent_tool_use_id:
                    self._was_cut = True
                return [ALIVE]
            case Other(type="stream_event"):
                self.hear()
            case Other(type="assistant" | "tool_progress"):
                # A message that we cannot read may have called a tool.
                self.model_spoke = self.tool_ran = True
                return [ALIVE]
            case Assistant(is_real=True):
                self.hear()
                self.tool_ran |= any("tool_use" in block.type for block in frame.message.content)
                return [ALIVE] if frame.parent_tool_use_id else list(self._take_message(frame))
            case User(parent_tool_use_id=None) if isinstance(frame.message.content, list):
                return list(self._take_tool_results(frame.message.content))
            case RateLimit(rate_limit_info={"status": "allowed_warning"}):
                return [events.Warned("the Claude account is close to its usage limit")]
            case RateLimit(rate_limit_info={"status": "rejected", "resetsAt": int(seconds)}):
                self.resets_at = datetime.fromtimestamp(seconds, UTC).isoformat()
            case Result():
                return list(self._take_result(frame))
        return []

    def _take_system(self, frame: System) -> Iterator[Event]:
        match frame.subtype:
            case "init" if not self.began:
                self.began = True
                yield events.Accepted()
                for server in frame.mcp_servers:
                    if (status := server.get("status")) in ("failed", "needs-auth"):
                        problem = "failed to start" if status == "failed" else "needs a login"
                        yield events.Warned(f"Claude's MCP server {server.get('name')} {problem}")
            case "api_retry":
                if frame.error_status == 401:
                    self.rejections += 1
                    if self.rejections == MAX_REJECTIONS:
                        self.results.append(Result(is_error=True, api_error_status=401))
                cause = "Claude's API cannot be reached"
                if frame.error_status:
                    cause = f"Claude's API answers {frame.error_status} ({frame.error})"
                yield events.Retrying(cause, self.resets_at)
            case "model_fallback":
                tried = f"tried {frame.fallback_model}"
                yield events.Warned(f"{frame.original_model} was unavailable; {tried}")
            case "informational" if frame.prompt_submit_outcome:
                self._hook_reason = str(frame.prompt_submit_outcome.get("reason") or "")
            case "informational" if frame.level == "warning":
                yield events.Warned(children.printable(str(frame.content))[:500])
            case "status" if self._is_compacting != (frame.status == "compacting"):
                self._is_compacting = not self._is_compacting
                if self._is_compacting:
                    yield events.StepStarted(COMPACTION, "summarising the thread")
                else:
                    yield events.StepEnded(COMPACTION)

    def _take_message(self, frame: Assistant) -> Iterator[Event]:
        self.last_message_id = frame.uuid
        if frame.message.model != self._model:
            self._model = frame.message.model
            yield events.Configured(model=self._model)
        for block in frame.message.content:
            if block.type == "tool_use":
                yield from self._take_tool_call(block)
            elif block.type == "thinking":
                yield events.Phase("thinking")
            elif block.text:
                self._said.append(block.text)
                self._partial = f"{self._partial}\n\n{block.text}"[-PARTIAL_LIMIT:].lstrip()
                yield events.Partial(self._partial)

    def _take_tool_call(self, block: Block) -> Iterator[Event]:
        yield from map(events.Remark, self._said)  # Only now is it clear that they were no answer.
        self._said, self._was_cut = [], False
        self.command_ran |= block.name == "Bash"
        if block.name == "StructuredOutput":
            self.last_output = as_json(block.input)
        label = LABELS.get(block.name, "using a tool")
        yield events.StepStarted(block.id, label, str(block.input.get("command", "")))

    def _take_tool_results(self, blocks: list[Block]) -> Iterator[Event]:
        for block in blocks:
            self.sandbox_failure = self.sandbox_failure or block.sandbox_failure
            if block.tool_use_id:
                yield events.StepEnded(block.tool_use_id)

    def _take_result(self, result: Result) -> Iterator[Event]:
        if (
            result.was_blocked
        ):  # The CLI calls that a success, and gives the prompt back as the answer.
            is_steer = bool(self.answers)
            result = replace(result, is_error=not is_steer, result="", errors=[self._hook_reason])
            if is_steer:
                yield events.Warned(f"one of the user's hooks refused a steer ({result.reason})")
        self.results.append(result)
        self.unanswered -= set(result.user_message_uuids or self.unanswered)
        # The CLI has the model go on after `max_tokens`, but its result has only the last part.
        text = "".join(self._said) if self._was_cut else result.result or ""
        if text.strip() and not result.is_error:
            self.answers.append(text)
        elif self._was_cut:
            yield events.Partial(text)
        self._said, self._was_cut = [], False
        denials = result.permission_denials
        for denial in denials[:MAX_NAMED_DENIALS]:
            given = denial.get("tool_input") or {}
            target = given.get("command") or given.get("file_path") or ""
            yield events.Warned(f"denied: {denial.get('tool_name')} {target}".rstrip())
        if rest := denials[MAX_NAMED_DENIALS:]:
            tools = ", ".join(sorted({str(denial.get("tool_name")) for denial in rest}))
            yield events.Warned(f"denied: {len(rest)} more calls, {len(denials)} in all ({tools})")

    @property
    def over(self) -> bool:
        return bool(self.results) and (self.results[-1].is_error or not self.unanswered)

    @property
    def text(self) -> str:
        """A message that came too late to steer gets an answer of its own, after the first."""
        return "\n\n".join(self.answers)

    @property
    def structured_text(self) -> str:
        """The last answer alone, as the JSON that was asked for if the model gave that."""
        given = self.results[-1].structured_output
        return self.answers[-1] if given is None else as_json(given)

    @property
    def is_empty(self) -> bool:
        if not self.over or self.results[-1].is_error:
            return False
        return not self.text and self.results[-1].structured_output is None

    @property
    def needs_credits(self) -> bool:
        return self.over and self.results[-1].needs_credits

    @property
    def did_nothing(self) -> bool:
        return not self.model_spoke and all(each.proves_idle for each in self.results)


Step = Literal["stop", "repeat", "switch", "switch_and_continue"]


def next_step(attempts: Sequence[Attempt], *, may_switch: bool, may_continue: bool) -> Step:
    """What follows the last attempt. Each way to go on is open once, so there are three at most.

    The prompt is sent again only if nothing came of it. Otherwise another model can at most
    continue the thread.
    """
    *earlier, last = attempts
    if last.needs_credits and may_switch and not any(each.needs_credits for each in earlier):
        if all(each.did_nothing for each in attempts):
            return "switch"
        return "switch_and_continue" if may_continue else "stop"
    if last.is_empty and not any(each.is_empty for each in earlier):
        return "stop" if any(each.tool_ran for each in attempts) else "repeat"
    return "stop"


def usage(attempts: Sequence[Attempt]) -> events.Usage:
    results = [result for attempt in attempts for result in attempt.results]
    counts = [result.usage for result in results if result.usage]
    cached = sum(each.cache_read_input_tokens for each in counts)
    taken = cached + sum(each.input_tokens + each.cache_creation_input_tokens for each in counts)
    given = sum(each.output_tokens for each in counts)
    models = [model for each in results for model in each.model_usage_since_last_result.values()]
    cost = round(sum(model.get("costUSD") or 0 for model in models), 6)
    return events.Usage(
        input_tokens=taken,
        cached_input_tokens=cached,
        output_tokens=given,
        total_tokens=taken + given,
        cost_usd=cost or None,
    )
