"""The tools that list threads and read what was said in them. None of them starts a turn."""

from typing import Annotated, Any

from msgspec import Meta

from mcp_agents.agents.api import Agent, Driver, Message, PastTurn, ThreadQuery
from mcp_agents.errors import InvalidArguments
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jsonl import Json, as_json
from mcp_agents.mcp.budget import size
from mcp_agents.mcp.tool import AbsolutePath, Arguments, Call, Reply, Text, Tool

PAGE_BYTES = 15_000  # A page is sent twice, and clients cut long results.
TURN_BYTES = 1 << 20  # A turn that needs a page to itself may have this many.
TURNS_AT_ONCE = 10

Limit = Annotated[int, Meta(ge=1, le=100, description="1 to 100, default 20")]


class ListThreads(Arguments):
    cursor: Text | None = None
    limit: Limit = 20
    cwd: AbsolutePath | None = None
    archived: bool = False


class ReadThread(Arguments):
    threadId: Text
    includeTurns: bool = False
    cursor: Text | None = None
    limit: Limit = 20


def as_reply(data: Json) -> Reply:
    return Reply(as_json(data), data)


async def list_threads(runtime: Runtime, asked: ListThreads, call: Call) -> Reply:
    """Our cursor is the number of a state folder, and the agent's own cursor there."""
    project = runtime.project
    cwd = asked.cwd and project.real_path(asked.cwd)
    homes = await project.all_threads()
    if runtime.settings.codex_shared_home:
        homes = homes[:1]  # They would all list the same threads.
    number, _, inner = (asked.cursor or "0:").partition(":")
    if not (number.isdecimal() and len(number) < 6):
        raise InvalidArguments(("cursor", "must be the nextCursor of an earlier list"))
    position, cursor = int(number), inner or None
    threads: list[Json] = []
    while position < len(homes) and len(threads) < asked.limit:
        home, limit = homes[position], asked.limit - len(threads)
        query = ThreadQuery(cursor=cursor, limit=limit, cwd=cwd, archived=asked.archived)
        page = await (await project.agent(home)).list_threads(query, home.knows)
        threads += [each for each in page.threads if project.contains(each["cwd"])]
        if cursor := page.next_cursor:
            break
        position += 1
    following = f"{position}:{cursor or ''}" if position < len(homes) else None
    return as_reply({"threads": threads, "nextCursor": following})


def _item(message: Message) -> Json:
    if message.role == "user":
        content = [{"type": "text", "text": message.text}]
        return {"id": message.id, "type": "userMessage", "content": content}
    return {"id": message.id, "type": "agentMessage", "phase": message.phase, "text": message.text}


def _shown(turn: PastTurn) -> Json:
    return {"id": turn.id, "status": turn.status, "items": list(map(_item, turn.messages))}


async def _history(agent: Agent, thread_id: str, start: int, limit: int) -> Json:
    turns: list[Json] = []
    used, has_more = 0, True
    while has_more and len(turns) < limit:
        wanted = min(limit - len(turns), TURNS_AT_ONCE)
        page = await agent.read_turns(thread_id, start + len(turns), wanted)
        for turn in map(_shown, page.turns):
            used += size(turn)
            if used > (PAGE_BYTES if turns else TURN_BYTES):
                full: Json = {"turns": turns, "nextCursor": str(start + len(turns))}
                return full if turns else full | {"historyTruncated": True}
            turns.append(turn)
        has_more = page.has_more and bool(page.turns)
    return {"turns": turns, "nextCursor": str(start + len(turns)) if has_more else None}


async def read_thread(runtime: Runtime, asked: ReadThread, call: Call) -> Reply:
    start = asked.cursor or "0"
    if not (start.isdecimal() and len(start) < 10):
        raise InvalidArguments(("cursor", "must be the nextCursor of an earlier read"))
    thread = await runtime.project.find_thread(asked.threadId)
    agent = await runtime.project.agent(thread.home)
    shown = await agent.describe_thread(thread.id)
    if asked.includeTurns:
        shown |= await _history(agent, thread.id, int(start), asked.limit)
    return as_reply({"thread": shown})


def history_tools(driver: Driver, *, has_archive: bool) -> list[Tool[Any]]:
    return [
        Tool(
            f"{driver.name}-thread-list",
            "List this project's threads, newest first. Previews quote their first prompt.",
            "reads",
            ListThreads,
            list_threads,
            without=() if has_archive else ("archived",),
        ),
        Tool(
            f"{driver.name}-thread-read",
            "Describe a thread and, with includeTurns, page through what was said, oldest first.",
            "reads",
            ReadThread,
            read_thread,
        ),
    ]
