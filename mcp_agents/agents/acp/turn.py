"""What one prompt's updates and its reply mean. It does no I/O."""

import re
from collections.abc import Iterator

import msgspec

from mcp_agents import jsonl
from mcp_agents.agents.events import ALIVE, Event, Phase, Remark, Retrying, Usage
from mcp_agents.jsonl import Json
from mcp_agents.jsonrpc import Fault

AUTH_REQUIRED = -32000
_RETRY_THOUGHT = re.compile(r"\[Retry \d+/\d+\] (.*)\. Retrying in \d+s", re.DOTALL)  # Gemini CLI
_RETRY_LOG = re.compile(r'message="stream error" .*error\.error=(.*)')  # opencode
_LIMITED = re.compile(r"rate.?limit|too many requests|quota|usage limit", re.IGNORECASE)
_SIGNED_OUT = re.compile(r"unauthori[sz]ed|authenticat|api.?key|credentials", re.IGNORECASE)


class Update(msgspec.Struct, rename="camel"):
    session_update: str = ""
    content: Json | list[object] | None = None
    tool_call_id: str = ""
    kind: str | None = None
    status: str | None = None
    raw_input: object = None
    meta: Json | None = msgspec.field(name="_meta", default=None)

    @property
    def text(self) -> str:
        return str(self.content.get("text", "")) if isinstance(self.content, dict) else ""


class TooLarge(Exception):
    pass


class Turn:
    """ACP marks no message as the answer. It is the text that follows the last tool call."""

    def __init__(self) -> None:
        self.running: dict[str, Update] = {}  # These tool calls have their arguments.
        self._chunks: list[str] = []
        self._size = 0
        self._phase = ""

    @property
    def text(self) -> str:
        return "".join(self._chunks).strip()

    def advance(self, update: Update) -> Iterator[Event]:
        match update.session_update:
            case "agent_message_chunk":
                if update.meta and update.meta.get("reset"):  # The stream broke, and starts again.
                    self._take_text()
                self._chunks.append(update.text)
                self._size += len(update.text)
                if self._size > jsonl.FRAME_LIMIT:
                    raise TooLarge
                yield self._enter("answering")
            case "agent_thought_chunk":
                retry = _RETRY_THOUGHT.match(update.text[:2000])
                yield Retrying(retry[1]) if retry else self._enter("thinking")
            case "tool_call" | "tool_call_update":
                self.running.pop(update.tool_call_id, None)
                if update.status == "in_progress":
                    self.running[update.tool_call_id] = update
                if update.session_update == "tool_call" and (remark := self._take_text()):
                    yield Remark(remark)
                yield self._enter("reading files")
            case _:
                yield ALIVE

    def _take_text(self) -> str:
        text, self._chunks, self._size = self.text, [], 0
        return text

    def _enter(self, phase: str) -> Event:
        if phase == self._phase:
            return ALIVE
        self._phase = phase
        return Phase(phase)


def logged_retry(stderr: str) -> Retrying | None:
    """opencode tells of a failed model request only in its log."""
    causes = _RETRY_LOG.findall(stderr)
    return Retrying(causes[-1].strip('"')) if causes else None


def classify(fault: Fault) -> str | None:
    """Gemini CLI gives the model's HTTP status as the code. opencode gives only its words."""
    if fault.code == 429 or _LIMITED.search(fault.message):
        return "rate_limited"
    if fault.code in (401, AUTH_REQUIRED) or _SIGNED_OUT.search(fault.message):
        return "not_signed_in"
    return None


def chosen_options(session: Json) -> dict[str, str]:
    return {option["id"]: option["currentValue"] for option in session.get("configOptions", ())}


def missing_provider(session: Json, model: str | None) -> str | None:
    """opencode names a model PROVIDER/MODEL, and lists only the providers that it can use."""
    provider, slash, _ = (model or "").partition("/")
    for option in session.get("configOptions", ()):
        if slash and option["id"] == "model":
            offered = {each["value"].partition("/")[0] for each in option["options"]}
            return None if provider in offered else provider
    return None


def usage_of(counts: Json) -> Usage:
    return Usage(
        input_tokens=counts["inputTokens"],
        cached_input_tokens=counts.get("cachedReadTokens", 0),
        output_tokens=counts["outputTokens"],
        reasoning_output_tokens=counts.get("thoughtTokens"),
        total_tokens=counts["totalTokens"],
    )
