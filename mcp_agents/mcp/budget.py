"""Fits long values into a reply that no client will cut. No I/O happens here."""

import bisect
from collections.abc import Sequence

from mcp_agents import jsonl
from mcp_agents.jsonl import Json

PAGE_CHARACTERS = 32_768
REPLY_BYTES = 36_000  # Codex cuts the middle out of a larger result.
ENVELOPE_BYTES = 400  # This is what the protocol adds around a reply, with room for longer offsets.
FIELD_BYTES = 8_000
LONG_FIELDS = ("changedFiles", "partial", "summary", "findings", "questions", "warnings", "message")


def size(value: object) -> int:
    return len(jsonl.encode(value)) - 1


def fitting(items: Sequence[object], budget: int) -> int:
    """How many leading items or characters fit in `budget` bytes of JSON."""
    if size(items) <= budget:
        return len(items)
    return max(bisect.bisect(range(len(items)), budget, key=lambda n: size(items[:n])) - 1, 0)


def cut(text: str, offset: int, budget: int) -> str:
    """The page at `offset`. It is sent twice, as text and as data, within `budget` bytes."""
    window = text[offset : offset + PAGE_CHARACTERS]
    return window[: fitting(window, budget // 2)]


def bounded(fields: Json, budget: int = FIELD_BYTES) -> Json:
    """`fields` with the few that can be long cut down to about `budget` bytes in all."""
    kept = dict(fields)
    if size(kept) > budget and size(kept.get("output")) > budget // 2:
        del kept["output"]  # The text of the answer is the same JSON.
        kept["outputOmitted"] = True
    for name in LONG_FIELDS:
        if (excess := size(kept) - budget) > 0 and (value := kept.get(name)):
            room = max(size(value) - excess, budget // 8)
            kept[name] = value[: fitting(value[:budget], room)]
            if omitted := len(value) - len(kept[name]):
                kept[f"{name}Omitted"] = omitted + kept.get(f"{name}Omitted", 0)
    if kept.get("partialOmitted"):
        kept["more"] = (
            f"the result tool pages the rest of partial, from offset {len(kept['partial'])}"
        )
    if kept.get("findingsOmitted") and not kept["findings"]:
        del kept["findings"]  # An empty list would mean a clean review.
    return kept
