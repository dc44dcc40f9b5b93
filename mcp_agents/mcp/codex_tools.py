"""The tools for what only Codex has: goals, archiving, and a fork with no prompt."""

from functools import partial
from typing import Annotated, Any, Literal, cast

import msgspec
from msgspec import Meta

from mcp_agents.flags import MAX_GOAL
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jsonl import Json, as_json
from mcp_agents.mcp.history_tools import as_reply
from mcp_agents.mcp.tool import Arguments, Call, Count, Reply, Text, Tool
from mcp_agents.mcp.views import present
from mcp_agents.turns.project import KnownThread
from mcp_agents.turns.request import terms_for
lazy from mcp_agents.agents.codex.agent import CodexAgent

GoalStatus = Literal["active", "paused", "blocked", "usageLimited", "budgetLimited", "complete"]


class OnThread(Arguments):
    threadId: Text


class SetGoal(OnThread):
    objective: Annotated[Text, Meta(max_length=MAX_GOAL)] | None = None
    status: GoalStatus | None = None
    tokenBudget: Count | None = None

    def __post_init__(self) -> None:
        if (self.objective, self.status, self.tokenBudget) == (None, None, None):
            raise ValueError("must have at least one of objective, status and tokenBudget")


class ForkThread(OnThread):
    lastTurnId: Text | None = None


async def _find(runtime: Runtime, asked: OnThread) -> tuple[KnownThread, CodexAgent]:
    thread = await runtime.project.find_thread(asked.threadId)
    return thread, cast("CodexAgent", await runtime.project.agent(thread.home))


async def fork(runtime: Runtime, asked: ForkThread, call: Call) -> Reply:
    source, codex = await _find(runtime, asked)
    terms = await terms_for(runtime.project, source.policy)
    thread = await codex.fork_thread(terms, source.policy.choice, source.id, asked.lastTurnId)
    source.home.save(thread["id"], source.policy)
    data = {"sourceThreadId": source.id, "thread": thread}
    return Reply(f"Forked into thread {thread['id']}; continue it with codex-reply.", data)


async def set_archived(archived: bool, runtime: Runtime, asked: OnThread, call: Call) -> Reply:
    thread, codex = await _find(runtime, asked)
    async with thread.home.lease(thread.id):
        shown = await codex.set_archived(thread.id, archived)
    text = f"Thread {thread.id} is {'archived' if archived else 'unarchived'}."
    return Reply(text, {"sourceThreadId": thread.id, "thread": shown})


async def get_goal(runtime: Runtime, asked: OnThread, call: Call) -> Reply:
    thread, codex = await _find(runtime, asked)
    return as_reply({"threadId": thread.id, "goal": await codex.get_goal(thread.id)})


async def set_goal(runtime: Runtime, asked: SetGoal, call: Call) -> Reply:
    if asked.objective or asked.status == "active":  # That is a prompt for the thread's next turns.
        thread = await runtime.project.find_thread(asked.threadId)
        runtime.project.check_sandbox(thread.policy.sandbox)
    fields = present(msgspec.structs.asdict(asked) | {"threadId": None})
    return await _change_goal(runtime, asked, fields)


async def clear_goal(runtime: Runtime, asked: OnThread, call: Call) -> Reply:
    return await _change_goal(runtime, asked, None)


async def _change_goal(runtime: Runtime, asked: OnThread, fields: Json | None) -> Reply:
    """A running turn takes the change at once. Otherwise it is only stored."""
    thread, codex = await _find(runtime, asked)
    was_taken, goal = await codex.change_running_goal(thread.id, fields)
    if was_taken:
        return as_reply({"threadId": thread.id, "goal": goal})
    for job in runtime.engine.working():
        is_ending = job.record.accepted and job.steer is None
        if job.record.thread_id == thread.id and is_ending:
            await job.wait_ended()
    async with thread.home.lease(thread.id):
        goal = await codex.change_goal_at_rest(thread.id, fields)
    data = {"threadId": thread.id, "goal": goal}
    is_waiting = goal and goal["status"] == "active"
    footer = "Codex takes it up at the next codex-reply." if is_waiting else ""
    return Reply(as_json(data), data, footer)


TOOLS: list[Tool[Any]] = [
    Tool(
        "codex-goal-set",
        "Change a thread's goal: give at least one of objective, status and tokenBudget. Codex "
        "pursues an active goal after the running turn, or after the next reply.",
        "writes",
        SetGoal,
        set_goal,
    ),
    Tool(
        "codex-goal-get",
        "Read a thread's goal and the tokens spent on it.",
        "reads",
        OnThread,
        get_goal,
    ),
    Tool("codex-goal-clear", "Remove a thread's goal.", "writes", OnThread, clear_goal),
    Tool(
        "codex-thread-fork",
        "Copy a thread with its sandbox and model, optionally only up to lastTurnId.",
        "manages",
        ForkThread,
        fork,
    ),
    Tool(
        "codex-thread-archive",
        "Put a thread away. It can still be read, but not continued.",
        "manages",
        OnThread,
        partial(set_archived, True),
    ),
    Tool(
        "codex-thread-unarchive",
        "Bring an archived thread back.",
        "manages",
        OnThread,
        partial(set_archived, False),
    ),
]
