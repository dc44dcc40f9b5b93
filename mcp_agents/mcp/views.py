"""Records as replies. No I/O happens here."""

import bisect
from collections.abc import Sequence
from typing import Any

from mcp_agents import jsonl
from mcp_agents.errors import ToolError
from mcp_agents.jobs.record import Record
from mcp_agents.tools import Json, Reply, as_json, summarize

PAGE_CHARACTERS = 32_768
REPLY_BYTES = 36_000  # Codex cuts the middle out of a larger result.
ENVELOPE_BYTES = 400  # what the protocol adds around a reply, and offsets that grow longer
FACT_BYTES = 8_000
STATUS_MESSAGE_BYTES = 80


def size(value: object) -> int:
    return len(jsonl.encode(value)) - 1


def _fitting(items: Sequence[object], budget: int) -> int:
    """How many leading items or characters fit in `budget` bytes of JSON."""
    if size(items) <= budget:
        return len(items)
    return max(bisect.bisect(range(len(items)), budget, key=lambda n: size(items[:n])) - 1, 0)


def cut(text: str, offset: int, budget: int) -> str:
    """The page at `offset`. It is sent twice, as text and as data, within `budget` bytes."""
    window = text[offset : offset + PAGE_CHARACTERS]
    return window[: _fitting(window, budget // 2)]


def bounded(facts: Json, budget: int = FACT_BYTES) -> Json:
    """`facts` with the few that can be long cut down to about `budget` bytes in all."""
    kept = dict(facts)
    if size(kept) > budget and size(kept.get("output")) > budget // 2:
        del kept["output"]  # The text of the answer is the same JSON.
        kept["outputOmitted"] = True
    for name in ("changedFiles", "partial", "questions", "warnings", "message"):
        if (excess := size(kept) - budget) > 0 and (value := kept.get(name)):
            room = max(size(value) - excess, budget // 8)
            kept[name] = value[: _fitting(value[:budget], room)]
            if omitted := len(value) - len(kept[name]):
                kept[f"{name}Omitted"] = omitted
    return kept


def next_call(name: str, record: Record) -> Json | None:
    if record.state == "completed":
        return {"tool": f"{name}-result", "arguments": {"jobId": record.id, "offset": 0}}
    if record.terminal:
        return None
    return {"tool": f"{name}-status", "arguments": {"jobId": record.id, "cursor": record.cursor}}


def status_data(name: str, record: Record) -> Json:
    message = record.message[: _fitting(record.message, STATUS_MESSAGE_BYTES)]
    data = {
        "jobId": record.id,
        "state": record.state,
        "cursor": record.cursor,
        "message": message,
        "elapsedSeconds": int(record.elapsed),
        "lastActivitySeconds": int(record.quiet),
        "threadId": record.thread_id,
        "code": record.error and record.error["code"],
        "resultAvailable": record.state == "completed",
        "resultTruncated": False,
    }
    if name == "codex":
        data["commentaryStartOffset"] = record.commentary_start
        data["commentaryEndOffset"] = record.commentary_end
        data["commentaryTruncated"] = record.commentary_start > 0
    else:
        data["next"] = next_call(name, record)
    return {key: value for key, value in data.items() if value is not None}


def status(name: str, record: Record) -> Reply:
    data = status_data(name, record)
    step = f"{name}-result" if record.terminal else f"{name}-status, cursor {record.cursor}"
    words = [record.id, record.state, *([data["code"]] if record.error else [])]
    thread = f" Thread {record.thread_id}." if record.thread_id else ""
    return Reply(f"{' '.join(words)}. {data['message']}.{thread} Next: {step}", data)


def started(name: str, record: Record, collector: str) -> Reply:
    data = status_data(name, record) | {"next": next_call(name, record)}
    if worktree := record.facts.get("worktree"):
        data["worktree"] = worktree
    shown = ("jobId", "threadId", "worktree", "next")
    return Reply(
        f"Started job {record.id}. Follow it with {name}-{collector}.",
        data,
        summarize({key: data[key] for key in shown if key in data}),
    )


def failure(record: Record, **extra: Any) -> ToolError:
    return ToolError(**bounded(record.facts | (record.error or {})), **extra)


def answer(name: str, record: Record) -> Reply:
    """The reply to a blocking call on a thread."""
    facts = bounded({key: value for key, value in record.facts.items() if key != "output"})
    data = record.facts | facts | {"content": record.result}
    return Reply(record.result, data, summarize(facts | {"continue with": f"{name}-reply"}))


def _page(record: Record, offset: int, text: str) -> Json:
    end = offset + len(text)
    return {
        "offset": offset,
        "nextOffset": end,
        "endOffset": len(record.result),
        "done": end == len(record.result),
        "text": text,
    }


def _footer(name: str, data: Json) -> str:
    hidden = ("text", "output", "offset", "resultTruncated", "resultAvailable", "next", "cursor")
    shown = {k: v for k, v in data.items() if k not in hidden and not k.startswith("commentary")}
    if data.get("done") is False:
        shown["more"] = f"{name}-result, offset {data['nextOffset']}"
    return summarize(shown)


def result(name: str, record: Record, offset: int) -> Reply:
    head: Json = {"jobId": record.id, "state": record.state}
    if record.error:
        raise failure(record, **head, resultAvailable=False)
    if not record.terminal:
        data = head | {"resultAvailable": False, "next": next_call(name, record)}
        return Reply(f"Job {record.id} is {record.state}. Follow it with {name}-status.", data)
    if offset > len(record.result):
        message = f"the result ends at offset {len(record.result)}"
        fields = {"jobId": record.id, "offset": offset, "endOffset": len(record.result)}
        raise ToolError("result_offset_out_of_range", message, **fields)
    facts = {k: v for k, v in bounded(record.facts).items() if not offset or k == "threadId"}

    def render(text: str) -> Reply:
        data = head | facts | {"resultTruncated": False} | _page(record, offset, text)
        return Reply(text or "(nothing more)", data, _footer(name, data))

    return render(cut(record.result, offset, REPLY_BYTES - ENVELOPE_BYTES - size(render(""))))


def commentary(record: Record, offset: int) -> Reply:
    first, end = record.commentary_start, record.commentary_end
    start = max(offset, first)
    if offset > end:
        fields = {"requestedOffset": offset, "startOffset": first, "endOffset": end}
        message = f"the commentary ends at offset {end}"
        raise ToolError("commentary_offset_out_of_range", message, jobId=record.id, **fields)

    def render(text: str) -> Reply:
        offsets = {"nextOffset": start + len(text), "endOffset": end, "state": record.state}
        data = offsets | {
            "jobId": record.id,
            "latestStatus": record.message,
            "requestedOffset": offset,
            "startOffset": start,
            "caughtUp": start + len(text) == end,
            "commentaryComplete": record.terminal,
            "truncatedBefore": offset < first,
            "text": text,
        }
        return Reply(text or "(no new commentary)", data, summarize(offsets))

    budget = REPLY_BYTES - ENVELOPE_BYTES - size(render(""))
    return render(cut(record.commentary, start - first, budget))


def _wait_entry(name: str, record: Record, budget: int) -> Json:
    """A finished job's status with its first page, taking at most `budget` bytes of a reply."""
    entry = status_data(name, record)
    entry = {k: v for k, v in entry.items() if k != "next" and not k.startswith("commentary")}
    entry |= bounded(record.facts | (record.error or {}), min(FACT_BYTES, budget // 4))

    def with_text(text: str) -> Json:
        return entry if record.error else entry | _page(record, 0, text)

    def room() -> int:
        return budget - size(waited(name, [with_text("")])) - 20  # The offsets grow longer.

    if room() < 0:  # Many jobs at once: the details are left to `-result`.
        entry = {key: entry[key] for key in ("jobId", "state", "threadId", "code") if key in entry}
        entry |= {"outputOmitted": True} if "output" in record.facts else {}
    return with_text(cut(record.result, 0, room()))


def wait_entries(name: str, seen: Sequence[tuple[Record | Json, bool]]) -> list[Json]:
    """Entries that share one reply. Short answers go first, and leave their room to long ones."""
    entries: dict[int, Json] = {}
    budget = REPLY_BYTES - ENVELOPE_BYTES
    lengths = [len(job.result) if isinstance(job, Record) else 0 for job, _ in seen]
    for index in sorted(range(len(seen)), key=lengths.__getitem__):
        job, needs_answer = seen[index]
        if not isinstance(job, Record):
            entry = job
        elif job.terminal:
            entry = _wait_entry(name, job, budget // (len(seen) - len(entries)))
        else:
            entry = status_data(name, job) | ({"needsAnswer": True} if needs_answer else {})
        entries[index] = entry
        budget -= size(waited(name, [entry]))
    return [entries[index] for index in range(len(seen))]


def waited(name: str, entries: Sequence[Json]) -> Reply:
    parts = [f"{_footer(name, entry)}\n\n{entry.get('text', '')}".rstrip() for entry in entries]
    return Reply("\n\n---\n".join(parts), {"jobs": list(entries)})


def listing(key: str, items: Sequence[Json], empty: str, **more: object) -> Reply:
    lines = "\n".join(map(as_json, items))
    return Reply(lines or empty, {key: list(items), **more}, summarize(more))
