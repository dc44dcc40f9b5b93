"""The tools for threads and goals. None of them starts a turn."""

from contextlib import suppress

import msgspec

from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jobs import views
from mcp_agents.providers.codex.app_server import AppServer
from mcp_agents.providers.codex.arguments import (
    ForkThread,
    ListThreads,
    OnThread,
    ReadThread,
)
from mcp_agents.providers.codex.backend import Codex
from mcp_agents.providers.codex.work import NO_GOALS
from mcp_agents.providers.threads import Policy
from mcp_agents.tools import Call, Json, Reply, as_json

SHOWN = "id preview modelProvider model cwd createdAt updatedAt status archived name gitInfo"
PREVIEW = 200
PAGE_BYTES = 15_000  # It is sent twice, and clients cut long results.
TURN_BYTES = 1 << 20  # for a turn that needs a page to itself


def _shown(thread: Json) -> Json:
    shown = {key: thread[key] for key in SHOWN.split() if key in thread}
    return shown | ({"preview": shown["preview"][:PREVIEW]} if "preview" in shown else {})


def _as_reply(data: Json) -> Reply:
    return Reply(as_json(data), data)


async def list_threads(codex: Codex, arguments: ListThreads, call: Call) -> Reply:
    cwd = arguments.cwd and codex.real_path(arguments.cwd)
    kinds = ["vscode", "appServer", "subAgentReview"]
    kinds += ["cli", "exec"] if codex.settings.codex_shared_home else []
    async with codex.connect() as app:
        query = msgspec.structs.asdict(arguments) | {"cwd": cwd, "sourceKinds": kinds}
        page = await app.list_threads(**query)
    threads = [_shown(each) for each in page["data"] if codex.contains(each["cwd"])]
    return _as_reply({"threads": threads, "nextCursor": page.get("nextCursor")})


def _conversation(turn: Json) -> Json:
    """Only what was said: no reasoning, commands or their output."""
    items = []
    for item in turn["items"]:
        if item["type"] == "agentMessage":
            items.append({key: item.get(key) for key in ("id", "type", "phase", "text")})
        elif item["type"] == "userMessage":
            texts = [part["text"] for part in item["content"] if part["type"] == "text"]
            content = [{"type": "text", "text": text} for text in texts]
            items.append({"id": item["id"], "type": item["type"], "content": content})
    return {"id": turn["id"], "status": turn["status"], "items": items}


async def _turns(app: AppServer, thread_id: str, view: str, limit: int, cursor: object) -> Json:
    order = {"sortDirection": "asc", "itemsView": view, "limit": limit, "cursor": cursor}
    page: Json = await app.read("thread/turns/list", threadId=thread_id, **order)
    return page


async def _history(app: AppServer, thread_id: str, start: int, limit: int) -> Json:
    """Our cursor counts turns, so Codex's own has to be walked to there."""
    cursor, skipped = None, 0
    while skipped < start:
        page = await _turns(app, thread_id, "notLoaded", min(start - skipped, 100), cursor)
        skipped, cursor = skipped + len(page["data"]), page.get("nextCursor")
        if not cursor:
            return {"turns": [], "nextCursor": None}
    turns: list[Json] = []
    used = 0
    while len(turns) < limit and (cursor or not turns):
        # A few at a time, since Codex sends their commands' output along.
        page = await _turns(app, thread_id, "full", min(limit - len(turns), 10), cursor)
        for turn in map(_conversation, page["data"]):
            if (used := used + views.size(turn)) > (PAGE_BYTES if turns else TURN_BYTES):
                full: Json = {"turns": turns, "nextCursor": str(start + len(turns))}
                return full if turns else full | {"historyTruncated": True}
            turns.append(turn)
        if not (cursor := page.get("nextCursor")):
            break
    return {"turns": turns, "nextCursor": str(start + len(turns)) if cursor else None}


async def _restore_history(codex: Codex, app: AppServer, thread: Json) -> None:
    """Codex reads no turns of a thread from another home until it has loaded the thread once."""
    thread_id = thread["id"]
    if parent := thread.get("forkedFromId"):
        with suppress(ToolError):
            found = await app.read("thread/read", threadId=parent)
            await _restore_history(codex, app, found["thread"])
    policy = codex.threads.load(thread_id)
    if policy and (await _turns(app, thread_id, "notLoaded", 1, None))["data"]:
        return
    async with codex.threads.lease(thread_id), codex.connect(loads=True) as loader:
        policy = policy or Policy(cwd=thread["cwd"])
        await codex.load(loader, "thread/resume", policy, config=NO_GOALS, threadId=thread_id)
        loader.let_go(thread_id)
        codex.threads.save(thread_id, policy)


async def read_thread(codex: Codex, arguments: ReadThread, call: Call) -> Reply:
    start = arguments.cursor or "0"
    if not (start.isdecimal() and len(start) < 10):
        raise InvalidArguments(("cursor", "must be the nextCursor of an earlier read"))
    async with codex.connect() as app:
        thread = (await app.read("thread/read", threadId=arguments.threadId))["thread"]
        codex.check_inside(thread["cwd"])
        shown = _shown(thread)
        if arguments.includeTurns:
            obstacle = None
            try:
                if not codex.settings.codex_shared_home:
                    await _restore_history(codex, app, thread)
            except ToolError as error:
                obstacle = error
            shown |= await _history(app, thread["id"], int(start), arguments.limit)
            if obstacle and start == "0" and not shown["turns"] and shown.get("preview"):
                raise obstacle  # rather than pass the history off as empty
    return _as_reply({"thread": shown})


async def fork_thread(codex: Codex, arguments: ForkThread, call: Call) -> Reply:
    policy = await codex.policy_of(arguments.threadId)
    async with codex.connect(loads=True) as app:
        params = msgspec.structs.asdict(arguments)
        thread = (await codex.load(app, "thread/fork", policy, config={}, **params))["thread"]
        app.let_go(thread["id"])
        codex.threads.save(thread["id"], policy)
    data = {"sourceThreadId": arguments.threadId, "thread": _shown(thread)}
    return Reply(f"Forked into thread {thread['id']}; continue it with codex-reply.", data)


async def _change_at_rest(codex: Codex, method: str, thread_id: str, **params: object) -> Json:
    """Unload the thread first: a loaded one would start on a goal, with nobody watching."""
    async with codex.threads.lease(thread_id), codex.connect() as app:
        await app.wait_unloaded(thread_id)
        reply: Json = await app.change_once_unloaded(method, threadId=thread_id, **params)
    return reply


async def move_thread(verb: str, codex: Codex, arguments: OnThread, call: Call) -> Reply:
    thread_id = arguments.threadId
    await codex.policy_of(thread_id)
    reply = await _change_at_rest(codex, f"thread/{verb}", thread_id)
    data = {"sourceThreadId": thread_id, "thread": _shown(reply.get("thread") or {})}
    return Reply(f"Thread {thread_id} is {verb}d.", data)


async def get_goal(codex: Codex, arguments: OnThread, call: Call) -> Reply:
    await codex.policy_of(arguments.threadId)
    async with codex.connect() as app:
        reply = await app.read("thread/goal/get", threadId=arguments.threadId)
    return _as_reply({"threadId": arguments.threadId, "goal": reply["goal"]})


async def change_goal(verb: str, codex: Codex, arguments: OnThread, call: Call) -> Reply:
    """A running turn takes the change at once. Otherwise it is only stored."""
    params = {k: v for k, v in msgspec.structs.asdict(arguments).items() if v is not None}
    thread_id, method = params.pop("threadId"), f"thread/goal/{verb}"
    params["origin"] = "user"
    await codex.policy_of(thread_id)
    session = next((each for each in codex.sessions if each.thread_id == thread_id), None)
    if session and session.job.accepted and session.follows_goal:
        async with session.goal_lock:
            if not session.closing:
                reply = await session.app.change(method, threadId=thread_id, **params)
                session.note_goal(goal := reply.get("goal"))
                return _as_reply({"threadId": thread_id, "goal": goal})
        await session.job.wait_ended()
    goal = (await _change_at_rest(codex, method, thread_id, **params)).get("goal")
    data = {"threadId": thread_id, "goal": goal}
    waiting = goal and goal["status"] == "active"
    return Reply(
        as_json(data), data, "Codex takes it up at the next codex-reply." if waiting else ""
    )
