"""Codex, through its App Server."""

from functools import partial

from mcp_agents.jobs.calls import background, blocking
from mcp_agents.jobs.runtime import Provider
from mcp_agents.jobs.steering import steering_tools
from mcp_agents.jobs.tools import job_tools
from mcp_agents.providers import PING
from mcp_agents.providers.codex import admin, arguments
from mcp_agents.providers.codex.backend import Codex
from mcp_agents.providers.codex.work import plan_reply, plan_review, plan_thread
from mcp_agents.tools import Tool

INSTRUCTIONS = (
    "Delegate coding work, reviews and second opinions to OpenAI Codex. codex starts a thread and "
    "waits; codex-reply continues it. For parallel or long work use codex-start, then codex-wait. "
    "Ask for the least sandbox that will do."
)
_shared = job_tools("codex") | steering_tools("codex")

TOOLS = [
    PING,
    Tool(
        "codex",
        "Start a Codex thread and wait for its answer. Codex sees only the prompt and the files, "
        "so give it the context. Returns a threadId for codex-reply and, if it could write, "
        "changedFiles.",
        "writes",
        arguments.Ask,
        blocking(plan_thread),
    ),
    Tool(
        "codex-reply",
        "Continue a thread and wait for the answer. Its cwd, sandbox and model stay as they were.",
        "writes",
        arguments.Continue,
        blocking(plan_reply),
    ),
    Tool(
        "codex-start",
        "As codex, but returns a jobId at once. Up to 8 run together; collect with codex-wait.",
        "writes",
        arguments.AskInBackground,
        background(plan_thread),
    ),
    Tool(
        "codex-reply-start",
        "As codex-reply, but returns a jobId at once.",
        "writes",
        arguments.ContinueInBackground,
        background(plan_reply),
    ),
    *(_shared[name] for name in ("status", "commentary", "result", "cancel", "peek", "steer")),
    Tool(
        "codex-goal-set",
        "Change a thread's goal: give at least one of objective, status and tokenBudget. Codex "
        "pursues an active goal after the running turn, or after the next reply.",
        "writes",
        arguments.SetGoal,
        partial(admin.change_goal, "set"),
    ),
    Tool(
        "codex-goal-get",
        "Read a thread's goal and the tokens spent on it.",
        "reads",
        arguments.OnThread,
        admin.get_goal,
    ),
    Tool(
        "codex-goal-clear",
        "Remove a thread's goal.",
        "writes",
        arguments.OnThread,
        partial(admin.change_goal, "clear"),
    ),
    Tool(
        "codex-review",
        "Run Codex's code review, read-only, in a thread's workspace and wait for the findings.",
        "consults",
        arguments.Review,
        blocking(plan_review),
    ),
    Tool(
        "codex-review-start",
        "As codex-review, but returns a jobId at once.",
        "consults",
        arguments.ReviewInBackground,
        background(plan_review),
    ),
    Tool(
        "codex-thread-list",
        "List this project's threads, newest first. Previews quote their first prompt.",
        "reads",
        arguments.ListThreads,
        admin.list_threads,
    ),
    Tool(
        "codex-thread-read",
        "Describe a thread and, with includeTurns, page through what was said, oldest first.",
        "reads",
        arguments.ReadThread,
        admin.read_thread,
    ),
    Tool(
        "codex-thread-fork",
        "Copy a thread with its sandbox and model, optionally only up to lastTurnId.",
        "manages",
        arguments.ForkThread,
        admin.fork_thread,
    ),
    Tool(
        "codex-thread-archive",
        "Put a thread away. It can still be read, but not continued.",
        "manages",
        arguments.OnThread,
        partial(admin.move_thread, "archive"),
    ),
    Tool(
        "codex-thread-unarchive",
        "Bring an archived thread back.",
        "manages",
        arguments.OnThread,
        partial(admin.move_thread, "unarchive"),
    ),
    *(_shared[name] for name in ("interactions", "interaction-resolve", "wait", "jobs")),
]

PROVIDER = Provider(Codex, INSTRUCTIONS, TOOLS, codex_conventions=True)
