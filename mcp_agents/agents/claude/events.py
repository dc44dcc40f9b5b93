"""Claude Code's stream events, what they add up to, and whether to try again. No I/O happens here.

An attempt is one run of the CLI. It is over when every message sent has had its result, when a
result is an error, or when the credentials have been rejected too often to be worth waiting for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from mcp_agents import jsonl
from mcp_agents.tools import Json

# The CLI would go on for three minutes. One or two rejections may be a token being refreshed.
MAX_REJECTIONS = 3


class Other(msgspec.Struct):
    type: str


class System(msgspec.Struct):
    subtype: str = ""
    mcp_servers: list[Json] = []
    error_status: int | None = None
    original_model: str = ""
    fallback_model: str = ""


class Block(msgspec.Struct):
    type: str
    text: str = ""
    name: str = ""
    input: Json = {}


class Message(msgspec.Struct):
    model: str = ""
    content: list[Block] = []


class Assistant(msgspec.Struct):
    message: Message
    parent_tool_use_id: str | None = None

    @property
    def is_real(self) -> bool:
        """The CLI words its own errors as messages from the model."""
        return self.message.model != "<synthetic>"


class RateLimit(msgspec.Struct):
    rate_limit_info: Json = {}


class Usage(msgspec.Struct):
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    server_tool_use: Any = None
    output_tokens_details: Any = None
    cache_creation: Any = None
    iterations: Any = None


def _is_zero(value: object) -> bool:
    return all(map(_is_zero, value.values())) if isinstance(value, dict) else not value


class Result(msgspec.Struct):
    is_error: bool = False
    subtype: str = ""
    result: str | None = None
    errors: list[str] = []
    structured_output: Any = None
    api_error: str | None = None
    api_error_code: str | None = None
    api_error_status: int | None = None
    startup_failure_reason: str | None = None
    user_message_uuids: list[str] | None = None
    permission_denials: list[Json] = []
    num_turns: int | None = None
    duration_api_ms: float | None = None
    usage: Usage | None = None
    total_cost_usd: Any = None
    subagent_stats: Any = None
    modelUsage: Json | None = None
    model_usage_since_last_result: dict[str, Json] = {}

    @property
    def needs_credits(self) -> bool:
        named = self.api_error == "model_requires_usage_credits"
        return self.is_error and (named or self.api_error_code == "credits_required")

    @property
    def proves_idle(self) -> bool:
        """A field that is missing proves nothing."""
        if not self.usage or (self.num_turns, self.duration_api_ms, self.modelUsage) != (1, 0, {}):
            return False
        spent = self.total_cost_usd, self.subagent_stats, self.permission_denials
        return all(map(_is_zero, (*spent, msgspec.to_builtins(self.usage))))


Event = Other | System | Assistant | RateLimit | Result
DELTA = b'{"type":"stream_event"'
_KIND = msgspec.json.Decoder(Other)
_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "system": msgspec.json.Decoder(System),
    "assistant": msgspec.json.Decoder(Assistant),
    "rate_limit_event": msgspec.json.Decoder(RateLimit),
    "result": msgspec.json.Decoder(Result),
}


def parse(line: bytes) -> Event:
    event = Other("")
    try:
        event = jsonl.decode(_KIND, line)
        return jsonl.decode(_DECODERS[event.type], line) if event.type in _DECODERS else event
    except ValueError as error:
        if event.type == "result":  # No other will come, so it must end the attempt.
            return Result(is_error=True, errors=[f"its result cannot be read ({error})"])
        return event


@dataclass
class Attempt:
    unanswered: set[str] = field(default_factory=set)  # the ids of messages sent
    results: list[Result] = field(default_factory=list)
    began: bool = False
    model_spoke: bool = False
    tool_ran: bool = False
    rejections: int = 0

    def hear(self) -> None:
        self.model_spoke, self.rejections = True, 0

    def take(self, event: Event) -> None:
        match event:
            case System(subtype="init"):
                self.began = True
            case System(subtype="api_retry", error_status=401):
                self.rejections += 1
                if self.rejections == MAX_REJECTIONS:
                    self.results.append(Result(is_error=True, api_error_status=401))
            case Other(type="stream_event"):
                self.hear()
            case Other(type="assistant" | "tool_progress"):  # Unreadable counts as the worst.
                self.model_spoke = self.tool_ran = True
            case Assistant(is_real=True):
                self.hear()
                self.tool_ran |= any("tool_use" in block.type for block in event.message.content)
            case Result():
                self.results.append(event)
                self.unanswered -= set(event.user_message_uuids or self.unanswered)

    @property
    def over(self) -> bool:
        return bool(self.results) and (self.results[-1].is_error or not self.unanswered)

    @property
    def text(self) -> str:
        """A message that came too late to steer gets an answer of its own, after the first."""
        answers = (each.result for each in self.results if not each.is_error)
        return "\n\n".join(answer for answer in answers if answer and answer.strip())

    @property
    def is_empty(self) -> bool:
        return self.over and not self.results[-1].is_error and not self.text

    @property
    def needs_credits(self) -> bool:
        return self.over and self.results[-1].needs_credits

    @property
    def did_nothing(self) -> bool:
        return not self.model_spoke and all(each.proves_idle for each in self.results)


def next_step(
    attempts: Sequence[Attempt], *, harmless: bool
) -> Literal["stop", "repeat", "switch"]:
    """What follows the last attempt. Each way to go on is open once, so there are three at most.

    Work is `harmless` if doing it twice can change neither a file nor a thread.
    """
    *earlier, last = attempts
    if last.needs_credits and not any(each.needs_credits for each in earlier):
        return "switch" if harmless or all(each.did_nothing for each in attempts) else "stop"
    if last.is_empty and not any(each.is_empty for each in earlier):
        return "stop" if last.tool_ran else "repeat"
    return "stop"


def usage(attempts: Sequence[Attempt]) -> Json:
    """Cached tokens are a part of the input, as they are for Codex."""
    results = [result for attempt in attempts for result in attempt.results]
    counts = [result.usage for result in results if result.usage]
    cached = sum(each.cache_read_input_tokens for each in counts)
    taken = cached + sum(each.input_tokens + each.cache_creation_input_tokens for each in counts)
    given = sum(each.output_tokens for each in counts)
    models = [model for each in results for model in each.model_usage_since_last_result.values()]
    cost = round(sum(model.get("costUSD") or 0 for model in models), 6)
    tokens = {"inputTokens": taken, "cachedInputTokens": cached, "outputTokens": given}
    return tokens | {"totalTokens": taken + given} | ({"costUsd": cost} if cost else {})
