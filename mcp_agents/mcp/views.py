"""Records as replies. No I/O happens here."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

import msgspec

from mcp_agents.agents import registry
from mcp_agents.errors import ToolError
from mcp_agents.jobs.record import Record
from mcp_agents.jsonl import FRAME_LIMIT, Json, as_json, summarize
from mcp_agents.mcp import conventions
from mcp_agents.mcp.budget import (
    ENVELOPE_BYTES,
    FIELD_BYTES,
    REPLY_BYTES,
    bounded,
    cut,
    fitting,
    size,
)
from mcp_agents.mcp.tool import Reply, Task

STATUS_MESSAGE_BYTES = 80
ALSO_IN_TEXT = ("output", "findings", "summary")  # The text of the answer says all that these do.


def iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def outcome_fields(record: Record) -> Json:
    """All that a result says beside the answer: the outcome and, for a failure, the error."""
    fields: Json = msgspec.to_builtins(record.outcome)
    if not record.error:
        fields.pop("partial", None)
    return fields | (record.error or {})


def failure(record: Record, **extra: object) -> ToolError:
    fields: Json = {"jobId": record.id} | bounded(outcome_fields(record)) | extra
    return ToolError(**fields)


def whole(record: Record) -> Json:
    """The fields of a blocking call's result, with nothing cut short."""
    fields = {"jobId": record.id, "state": record.state} | outcome_fields(record)
    return fields if record.error else fields | {"content": record.result}


def listing(key: str, items: Sequence[Json], empty: str, **more: object) -> Reply:
    lines = "\n".join(map(as_json, items))
    return Reply(lines or empty, {key: list(items), **more}, summarize(more))


def phases(records: Collection[Record]) -> str:
    ended = sum(record.terminal for record in records)
    running = (f"{each.id[:8]} {each.progress}" for each in records if not each.terminal)
    return "; ".join([f"{ended} of {len(records)} jobs have ended", *running])


def task(task_id: str, records: Sequence[Record]) -> Task:
    """The task of these jobs while it works."""
    message = f"{phases(records)} (mcp-agents watch)"
    if len(records) == 1:
        message = f"{records[0].progress} (mcp-agents watch {records[0].id[:8]})"
    created = min(each.created for each in records)
    updated = max(each.created + each.elapsed for each in records)
    return Task(id=task_id, message=message, created=created, updated=updated)


def _page(record: Record, offset: int, text: str) -> Json:
    end = offset + len(text)
    return {
        "offset": offset,
        "nextOffset": end,
        "endOffset": len(record.result),
        "done": end == len(record.result),
        "text": text,
    }


class Views:
    """The replies of one provider."""

    def __init__(self, provider: str) -> None:
        driver = registry.load(provider)
        self._name = driver.name
        self._has_jobs = driver.capabilities.resume
        self._conventions = conventions.of(provider)

    # A job that has not ended.

    def _call(self, suffix: str, **arguments: object) -> Json:
        return {"tool": f"{self._name}-{suffix}", "arguments": arguments}

    def _next_poll(self, record: Record) -> Json | None:
        if record.state == "completed":
            return self._call("result", jobId=record.id, offset=0)
        if record.terminal:
            return None
        return self._call("status", jobId=record.id, cursor=record.cursor)

    def _way_to_collect(self, record: Record) -> Json | None:
        if self._conventions.has_wait:
            return self._call("wait", jobIds=[record.id])
        return self._next_poll(record)

    def _status_fields(self, record: Record) -> Json:
        return present(
            {
                "jobId": record.id,
                "state": record.state,
                "cursor": record.cursor,
                "message": record.message[: fitting(record.message, STATUS_MESSAGE_BYTES)],
                "elapsedSeconds": int(record.elapsed),
                "lastActivitySeconds": int(record.quiet),
                "threadId": record.thread_id,
                "code": record.error and record.error["code"],
                "resultAvailable": record.state == "completed",
                "resultTruncated": False,
            }
        )

    def status_data(self, record: Record) -> Json:
        if not self._conventions.is_codex:
            return self._status_fields(record) | present({"next": self._next_poll(record)})
        return self._status_fields(record) | {
            "commentaryStartOffset": record.commentary_start,
            "commentaryEndOffset": record.commentary_end,
            "commentaryTruncated": record.commentary_start > 0,
        }

    def status(self, record: Record) -> Reply:
        name, data = self._name, self.status_data(record)
        step = f"{name}-result" if record.terminal else f"{name}-status, cursor {record.cursor}"
        words = [record.id, record.state, *([data["code"]] if record.error else [])]
        thread = f" Thread {record.thread_id}." if record.thread_id else ""
        return Reply(f"{' '.join(words)}. {data['message']}.{thread} Next: {step}", data)

    def started(self, record: Record, notice: str | None = None) -> Reply:
        step = self._way_to_collect(record) or self._call("result", jobId=record.id)
        more = {
            "worktree": record.outcome.worktree,
            "warnings": record.outcome.warnings or None,
            "notify": notice,
            "next": step,
            "watch": f"the user can follow it with: mcp-agents watch {record.id[:8]}",
        }
        data = self.status_data(record) | present(more)
        footer = summarize({key: data[key] for key in ("jobId", "threadId", *more) if key in data})
        return Reply(f"Started job {record.id}. Follow it with {step['tool']}.", data, footer)

    def commentary(self, record: Record, offset: int) -> Reply:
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

    # A job that has ended.

    def answer(self, record: Record) -> Reply:
        """The whole answer of a completed blocking call."""
        fields = outcome_fields(record)
        as_data = {name: fields.pop(name) for name in ALSO_IN_TEXT if name in fields}
        # These come first, because a client that shortens a result keeps its start.
        head: Json = {"jobId": record.id}
        copies = 3 if as_data else 2  # The answer is the text, the content, and perhaps data too.
        may_be_cut = copies * size(record.result[:REPLY_BYTES]) + FIELD_BYTES > REPLY_BYTES
        if self._has_jobs and may_be_cut:
            head["ifCut"] = f"{self._name}-result with this jobId pages the whole answer"
        head |= bounded(fields)
        way_on = {"continue with": f"{self._name}-reply"} if record.thread_id else {}
        data = head | as_data | {"content": record.result}
        reply = Reply(record.result, data if self._has_jobs else None, summarize(head | way_on))
        if reply.data and size(reply) > FRAME_LIMIT - ENVELOPE_BYTES:
            # It is sent in two forms, and a client may drop a server whose frame is too long.
            return self.result(record, 0)
        return reply

    def _footer(self, data: Json) -> str:
        hidden = ("text", *ALSO_IN_TEXT, "offset", "resultTruncated", "resultAvailable", "cursor")
        shown = {name: value for name, value in data.items() if name not in hidden}
        if data.get("done") is False:
            shown["more"] = f"{self._name}-result, offset {data['nextOffset']}"
        return summarize(shown)

    def result(self, record: Record, offset: int) -> Reply:
        head: Json = {"jobId": record.id, "state": record.state}
        if record.error:
            if not (offset and record.outcome.partial):
                raise failure(record, state=record.state, resultAvailable=False)
            # The error has the start of what the agent had said, and later pages have the rest.
            record = msgspec.structs.replace(record, result=record.outcome.partial)
        if not record.terminal and (step := self._way_to_collect(record)):
            text = f"Job {record.id} is {record.state}. Follow it with {step['tool']}."
            return Reply(text, head | {"resultAvailable": False, "next": step})
        if offset > len(record.result):
            message = f"the result ends at offset {len(record.result)}"
            place = {"jobId": record.id, "offset": offset, "endOffset": len(record.result)}
            raise ToolError("result_offset_out_of_range", message, **place)
        fields = present({"threadId": record.thread_id})
        if offset == 0:
            fields = bounded(outcome_fields(record))

        def render(text: str) -> Reply:
            data = head | fields | {"resultTruncated": False} | _page(record, offset, text)
            return Reply(text or "(nothing more)", data, self._footer(data))

        return render(cut(record.result, offset, REPLY_BYTES - ENVELOPE_BYTES - size(render(""))))

    # Several jobs at once.

    def waited(self, records: Sequence[Record]) -> Reply:
        """Short answers are fitted first, and leave their room to long ones."""
        entries: dict[str, Json] = {}
        budget = REPLY_BYTES - ENVELOPE_BYTES
        for record in sorted(records, key=lambda each: len(each.result)):
            if record.terminal:
                entry = self._ended_entry(record, budget // (len(records) - len(entries)))
            else:
                entry = self._status_fields(msgspec.structs.replace(record, message=record.phase))
                if record.is_asking:
                    entry["needsAnswer"] = True
            entries[record.id] = entry
            budget -= size(self._of_entries([entry]))
        return self._of_entries([entries[record.id] for record in records])

    def _ended_entry(self, record: Record, budget: int) -> Json:
        """Its status with its first page, taking at most `budget` bytes of a reply."""
        fields = outcome_fields(record)
        entry = self._status_fields(record) | bounded(fields, min(FIELD_BYTES, budget // 4))

        def with_text(text: str) -> Json:
            return entry if record.error else entry | _page(record, 0, text)

        def room() -> int:
            return budget - size(self._of_entries([with_text("")])) - 20  # The offsets grow longer.

        if room() < 0:  # With many jobs at once, the details are left to `-result`.
            essentials = ("jobId", "state", "threadId", "code")
            entry = {key: entry[key] for key in essentials if key in entry}
            if "output" in fields:
                entry["outputOmitted"] = True
            if fields.get("findings"):
                entry["findingsOmitted"] = len(fields["findings"])
        return with_text(cut(record.result, 0, room()))

    def _of_entries(self, entries: Sequence[Json]) -> Reply:
        parts = [f"{self._footer(each)}\n\n{each.get('text', '')}".rstrip() for each in entries]
        return Reply("\n\n---\n".join(parts), {"jobs": list(entries)})
