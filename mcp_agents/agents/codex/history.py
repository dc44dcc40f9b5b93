"""Reading Codex's threads, and deleting its helpers' old ones. Nothing here starts a turn."""

import time
from contextlib import suppress

from mcp_agents.agents.api import KnownThreads, Message, PastTurn, TurnPage
from mcp_agents.agents.codex.app_server import AppServer
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

SHOWN = (
    *("id", "preview", "modelProvider", "model", "cwd", "createdAt", "updatedAt"),
    *("status", "archived", "name", "gitInfo"),
)
HELPER_KINDS = ["appServer", "subAgentReview"]
PREVIEW_CHARACTERS = 200
PAGE_CHARACTERS = 2 << 20  # No caller shows more than this at once.
DAY_SECONDS = 24 * 3600


def shown(thread: Json) -> Json:
    fields = {key: thread[key] for key in SHOWN if key in thread}
    if "preview" in fields:
        fields["preview"] = fields["preview"][:PREVIEW_CHARACTERS]
    return fields


def _past_turn(turn: Json) -> PastTurn:
    messages = []
    for item in turn["items"]:
        if item["type"] == "agentMessage":
            messages.append(Message(item["id"], "agent", item["text"], item.get("phase")))
        elif item["type"] == "userMessage":
            texts = [part["text"] for part in item["content"] if part["type"] == "text"]
            messages.append(Message(item["id"], "user", "\n".join(texts)))
    return PastTurn(turn["id"], turn["status"], messages)


async def _turns(app: AppServer, thread_id: str, view: str, limit: int, cursor: object) -> Json:
    query = {"sortDirection": "asc", "itemsView": view, "limit": limit, "cursor": cursor}
    page: Json = await app.read("thread/turns/list", threadId=thread_id, **query)
    return page


async def has_turns(app: AppServer, thread_id: str) -> bool:
    return bool((await _turns(app, thread_id, "notLoaded", 1, None))["data"])


async def read_turns(app: AppServer, thread_id: str, start: int, limit: int) -> TurnPage:
    """Our cursor counts turns, so Codex's own has to be walked to there."""
    cursor, skipped = None, 0
    while skipped < start:
        page = await _turns(app, thread_id, "notLoaded", min(start - skipped, 100), cursor)
        skipped, cursor = skipped + len(page["data"]), page.get("nextCursor")
        if not cursor:
            return TurnPage([], has_more=False)
    turns: list[PastTurn] = []
    size = 0
    while len(turns) < limit and size < PAGE_CHARACTERS:
        # Only a few are read at a time, since Codex sends their commands' output along.
        page = await _turns(app, thread_id, "full", min(limit - len(turns), 10), cursor)
        turns += map(_past_turn, page["data"])
        size = sum(len(message.text) for each in turns for message in each.messages)
        if not (cursor := page.get("nextCursor")):
            break
    return TurnPage(turns, has_more=bool(cursor))


async def _helpers(app: AppServer, *, archived: bool) -> list[Json]:
    threads, cursor = [], None
    while True:
        page = await app.list_threads(
            sourceKinds=HELPER_KINDS, archived=archived, limit=100, cursor=cursor
        )
        threads += page["data"]
        if not (cursor := page["nextCursor"]):
            return threads


async def expire(app: AppServer, threads: KnownThreads, days: int) -> None:
    """Delete the helper threads that have not been used for so many days.

    Our own threads are of the kind `vscode`, and stay: deleting one takes its descendants too.
    """
    cutoff = time.time() - days * DAY_SECONDS
    helpers = [*await _helpers(app, archived=False), *await _helpers(app, archived=True)]
    for thread in helpers:
        if thread["updatedAt"] >= cutoff or thread["status"]["type"] not in ("idle", "notLoaded"):
            continue
        with suppress(ToolError):
            async with threads.lease(thread["id"]):
                await app.change("thread/goal/clear", threadId=thread["id"])
                await app.change("thread/delete", threadId=thread["id"])
                threads.forget(thread["id"])
