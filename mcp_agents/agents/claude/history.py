"""Threads as Claude Code's own transcripts tell them. Everything here blocks on files."""

import mmap
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mcp_agents import jsonl
from mcp_agents.agents.api import Message, PastTurn, ThreadPage, ThreadQuery, TurnPage
from mcp_agents.agents.claude import failures, stream, user
from mcp_agents.errors import InvalidArguments
from mcp_agents.jsonl import Json, as_json

PREVIEW_LENGTH = 200
_THREAD_ID = re.compile(r"[0-9a-f-]{36}")
_CURSOR = re.compile(r"(\d+):([0-9a-f-]{36})")
_INTERRUPTION = "[Request interrupted by user"


class Content(Struct):
    content: str | list[stream.Block] = ""
    stop_reason: str | None = None
    model: str = ""


class Attachment(Struct):
    type: str = ""
    prompt: Any = None
    commandMode: str = ""


class Row(Struct):
    type: str
    uuid: str = ""
    timestamp: datetime | None = None
    cwd: str = ""
    message: Content = msgspec.field(default_factory=Content)
    attachment: Attachment = msgspec.field(default_factory=Attachment)
    isSidechain: bool = False
    isMeta: bool = False
    isCompactSummary: bool = False
    isApiErrorMessage: bool = False

    @property
    def text(self) -> str:
        if isinstance(content := self.message.content, str):
            return content
        return "\n".join(block.text for block in content if block.type == "text")

    @property
    def is_prompt(self) -> bool:
        is_typed = self.type == "user" and not (self.isMeta or self.isCompactSummary)
        return is_typed and bool(self.text) and not self.text.startswith(_INTERRUPTION)


_ROW = msgspec.json.Decoder(Row)


def _transcript(thread_id: str) -> Path:
    if _THREAD_ID.fullmatch(thread_id := thread_id.lower()):
        for file in user.config_dir().glob(f"projects/*/{thread_id}.jsonl"):
            return file
    raise failures.no_transcript()


def _rows(file: Path) -> Iterator[Row]:
    with suppress(FileNotFoundError), file.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # A killed Claude Code may leave half a line.
                if not (row := jsonl.decode(_ROW, line)).isSidechain:
                    yield row


def has_message(thread_id: str, message_id: str) -> bool:
    """Whether the transcript has that message's line, up to its end."""
    for file in user.config_dir().glob(f"projects/*/{thread_id}.jsonl"):
        with (
            suppress(OSError, ValueError),
            file.open("rb") as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            found = content.rfind(f'"uuid":"{message_id}"'.encode())
            return found >= 0 and content.find(b"\n", found) >= 0
    return False


def _describe(file: Path) -> Json:
    first = next((row for row in _rows(file) if row.is_prompt), Row(""))
    updated = int(file.stat().st_mtime)
    return {
        "id": file.stem,
        "cwd": first.cwd,
        "preview": first.text.strip()[:PREVIEW_LENGTH],
        "createdAt": int(first.timestamp.timestamp()) if first.timestamp else updated,
        "updatedAt": updated,
    }


def describe_thread(thread_id: str) -> Json:
    return _describe(_transcript(thread_id))


def list_threads(query: ThreadQuery, is_ours: Callable[[str], bool]) -> ThreadPage:
    """The newest comes first. A cursor is the time and the id of the last thread shown."""
    if query.archived:  # Claude Code has no archive.
        return ThreadPage([])
    files = {}
    for file in user.config_dir().glob("projects/*/*.jsonl"):
        with suppress(FileNotFoundError):
            if _THREAD_ID.fullmatch(file.stem) and is_ours(file.stem):
                files[file.stat().st_mtime_ns, file.stem] = file
    places = sorted(files, reverse=True)
    if query.cursor:
        if not (found := _CURSOR.fullmatch(query.cursor)):
            raise InvalidArguments(("cursor", "must be the nextCursor of an earlier page"))
        places = [place for place in places if place < (int(found[1]), found[2])]
    threads: list[Json] = []
    for place in places:
        with suppress(FileNotFoundError):
            thread = _describe(files[place])
            if query.cwd in (None, thread["cwd"]):
                threads.append(thread)
        if len(threads) == query.limit and place != places[-1]:
            return ThreadPage(threads, f"{place[0]}:{place[1]}")
    return ThreadPage(threads)


def read_turns(thread_id: str, start: int, limit: int) -> TurnPage:
    turns = list(islice(_turns(_transcript(thread_id)), start, start + limit + 1))
    return TurnPage(turns[:limit], has_more=len(turns) > limit)


def _turns(file: Path) -> Iterator[PastTurn]:
    turn = None
    for row in _rows(file):
        if row.is_prompt:
            if turn:
                yield turn
            turn = PastTurn(row.uuid, "interrupted", [Message(row.uuid, "user", row.text)])
        elif turn:
            turn = _extend(turn, row)
    if turn:
        yield turn


def _extend(turn: PastTurn, row: Row) -> PastTurn:
    steer = row.attachment
    if steer.type == "queued_command" and steer.commandMode == "prompt":
        turn.messages.append(Message(row.uuid, "user", str(steer.prompt)))
    if row.type != "assistant":
        return turn
    if row.isApiErrorMessage:
        return replace(turn, status="failed")
    if row.message.model == stream.SYNTHETIC:
        return turn
    is_final = row.message.stop_reason in ("end_turn", "stop_sequence", "max_tokens")
    if row.text:
        phase = "final_answer" if is_final else "commentary"
        turn.messages.append(Message(row.uuid, "agent", row.text, phase))
    for block in row.message.content:
        if isinstance(block, stream.Block) and block.name == "StructuredOutput":
            turn.messages.append(Message(block.id, "agent", as_json(block.input), "final_answer"))
            is_final = True
    return replace(turn, status="completed" if is_final else "interrupted")
