"""The lines that Claude Code prints. Whatever we do not know is skipped."""

import re
from typing import Any

import msgspec

from mcp_agents import children, jsonl
from mcp_agents.jsonl import Json

SYNTHETIC = "<synthetic>"
_SANDBOX_FAILURE = re.compile(rb'"Sandbox is required but failed to initialize: (.{,200}?)(\. |")')


class Other(msgspec.Struct):
    type: str


class System(msgspec.Struct):
    subtype: str = ""
    mcp_servers: list[Json] = []
    error_status: int | None = None
    original_model: str = ""
    fallback_model: str = ""
    error: Any = None
    status: str | None = None
    level: str | None = None
    content: Any = None
    prompt_submit_outcome: Json | None = None


class Block(msgspec.Struct):
    type: str
    id: str = ""
    tool_use_id: str = ""
    text: str = ""
    name: str = ""
    input: Json = {}
    content: msgspec.Raw = msgspec.Raw(b"null")  # This is a tool's result, which may be large.
    is_error: bool = False

    @property
    def sandbox_failure(self) -> str | None:
        """Claude Code tells only the model if its sandbox has all it needs, and still fails."""
        found = self.is_error and _SANDBOX_FAILURE.match(memoryview(self.content))
        return found[1].decode(errors="replace") if found else None


class Message(msgspec.Struct):
    model: str = ""
    content: list[Block] = []


class Assistant(msgspec.Struct):
    message: Message
    parent_tool_use_id: str | None = None
    uuid: str = ""

    @property
    def is_real(self) -> bool:
        """The CLI words its own errors as messages from the model."""
        return self.message.model != SYNTHETIC


class UserMessage(msgspec.Struct):
    content: str | list[Block] = ""


class User(msgspec.Struct):
    """Mostly the results of tools."""

    message: UserMessage
    parent_tool_use_id: str | None = None


class Ending(msgspec.Struct):
    stop_reason: str | None = None


class Delta(msgspec.Struct):
    delta: Ending = msgspec.field(default_factory=Ending)


class Streamed(msgspec.Struct):
    event: Delta
    parent_tool_use_id: str | None = None


class Reply(msgspec.Struct):
    request_id: str = ""
    response: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None
    error_code: str | None = None


class Control(msgspec.Struct):
    response: Reply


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
    prompt_ending: Json | None = None
    modelUsage: Json | None = None
    model_usage_since_last_result: dict[str, Json] = {}

    @property
    def reason(self) -> str:
        return children.printable(self.result or "; ".join(self.errors) or self.subtype)[:1000]

    @property
    def was_blocked(self) -> bool:
        return (self.prompt_ending or {}).get("kind") == "blocked_by_hook"

    @property
    def needs_credits(self) -> bool:
        named = self.api_error == "model_requires_usage_credits"
        return self.is_error and (named or self.api_error_code == "credits_required")

    @property
    def proves_idle(self) -> bool:
        """Whether it shows that no model did anything. A field that is missing proves nothing."""
        if not self.usage or (self.num_turns, self.duration_api_ms, self.modelUsage) != (1, 0, {}):
            return False
        spent = self.total_cost_usd, self.subagent_stats, self.permission_denials
        return all(map(_is_zero, (*spent, msgspec.to_builtins(self.usage))))


Frame = Other | System | Assistant | User | Streamed | Control | RateLimit | Result
DELTA = b'{"type":"stream_event","event":{"type":"content_block_delta"'
_KIND = msgspec.json.Decoder(Other)
_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "system": msgspec.json.Decoder(System),
    "assistant": msgspec.json.Decoder(Assistant),
    "user": msgspec.json.Decoder(User),
    "stream_event": msgspec.json.Decoder(Streamed),
    "control_response": msgspec.json.Decoder(Control),
    "rate_limit_event": msgspec.json.Decoder(RateLimit),
    "result": msgspec.json.Decoder(Result),
}


def parse(line: bytes) -> Frame:
    frame = Other("")
    try:
        frame = jsonl.decode(_KIND, line)
        return jsonl.decode(_DECODERS[frame.type], line) if frame.type in _DECODERS else frame
    except ValueError as error:
        if frame.type == "result":  # No other will come, so it must end the attempt.
            return Result(is_error=True, errors=[f"its result cannot be read ({error})"])
        return frame
