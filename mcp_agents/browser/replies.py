"""What the bridge adds to the downstream's answers, and says in their place."""

from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json, summarize

_TIMING = "The browser may be across a slow link: treat timings as hints, never as a gate."
CAVEATS = {
    "performance_start_trace": _TIMING,
    "performance_stop_trace": _TIMING,
    "performance_analyze_insight": _TIMING,
    "lighthouse_audit": _TIMING,
    "upload_file": "The browser may be remote, and then cannot open a path on this machine.",
}


def add_caveats(tools: list[Json]) -> None:
    for tool in tools:
        if caveat := CAVEATS.get(tool.get("name", "")):
            tool["description"] = f"{tool.get('description', '')}\n\n{caveat}".lstrip()


def could_not_connect(result: Json) -> bool:
    text = str(result.get("content")).lower() if result.get("isError") else ""
    return "could not connect to chrome" in text and "failed to fetch browser websocket url" in text


def failure(error: ToolError, native: Json) -> Json:
    """The error as a tool result. What the downstream answered, `native`, comes first in it."""
    # Without extra fields there is no footer: a lease command's own line is the whole text.
    texts = [error.message]
    if error.fields:
        texts.append(summarize({"code": error.code, **error.fields}))
    blocks = [{"type": "text", "text": text} for text in texts]
    return native | {
        "content": [*(native.get("content") or ()), *blocks],
        "structuredContent": (native.get("structuredContent") or {}) | error.payload(),
        "isError": True,
    }


def not_sent() -> ToolError:
    return ToolError(
        "browser_lease_replaced",
        "the browser has gone, and its pages and logins with it; this call was not sent. The next "
        "call gets a new browser, so begin again by opening the page",
        failClosed=True,
        stateLost=True,
        outcomeUnknown=False,
        action="reacquire_before_next_call",
    )


def outcome_unknown(cause: str) -> ToolError:
    return ToolError(
        "browser_lease_replaced",
        f"{cause}. This call may or may not have taken effect, and was not repeated; earlier page "
        "ids and snapshots are void. Inspect the application's state before you retry",
        stateLost=True,
        outcomeUnknown=True,
        action="inspect_state_never_blindly_replay",
    )
