"""Claude Code: one question, a read-only review, or a thread that may write."""

from mcp_agents.jobs.calls import background, blocking, plain_answer
from mcp_agents.jobs.job import Dialect
from mcp_agents.jobs.runtime import Provider, Runtime
from mcp_agents.jobs.steering import steering_tools
from mcp_agents.jobs.tools import job_tools
from mcp_agents.providers import PING
from mcp_agents.providers.claude import plans
from mcp_agents.providers.headless import Question, QuestionTool, sweep_scratch
from mcp_agents.tools import Tool

INSTRUCTIONS = (
    "Delegate to Claude Code. For a review or second opinion: claude-start, then claude-wait. For "
    "edits or follow-ups: claude-thread-start, claude-wait, claude-reply-start. claude, "
    "claude-reply and claude_code block, so keep them for short work."
)


class Claude(Runtime):
    def dialect(self) -> Dialect:
        return Dialect("claude", "Claude", self.settings.timeout or 7200)

    async def start_services(self) -> None:
        sweep_scratch(self, "launches")


_JOBS = job_tools("claude")
TOOLS = [
    PING,
    QuestionTool(
        "claude_code",
        "Ask Claude Code one short question and wait for the answer. It runs in the server's "
        "project as the user has configured it, hooks and MCP servers included, with no sandbox.",
        "writes",
        Question,
        blocking(plans.question, plain_answer),
    ),
    Tool(
        "claude-start",
        "Start a one-shot, read-only Claude review of cwd as a job. Give the whole task in prompt: "
        "Claude can read files and git history, and nothing of your conversation.",
        "consults",
        plans.Review,
        background(plans.review, until_accepted=False),
    ),
    *(_JOBS[suffix] for suffix in ("status", "result", "cancel", "wait", "jobs")),
    Tool(
        "claude",
        "Start a Claude thread and wait for its answer. workspace-write lets it edit and run "
        "commands in cwd, with no network. The thread keeps its cwd, sandbox, model and effort.",
        "writes",
        plans.NewThread,
        blocking(plans.new_thread),
    ),
    Tool(
        "claude-thread-start",
        "Like claude, but returns a job at once. Use it for long or parallel work.",
        "writes",
        plans.NewThreadJob,
        background(plans.new_thread),
    ),
    Tool(
        "claude-reply",
        "Continue a Claude thread, with its history and its sandbox, and wait for the answer.",
        "writes",
        plans.FollowUp,
        blocking(plans.follow_up),
    ),
    Tool(
        "claude-reply-start",
        "Like claude-reply, but returns a job at once.",
        "writes",
        plans.FollowUpJob,
        background(plans.follow_up),
    ),
    steering_tools("claude")["steer"],
]
PROVIDER = Provider(Claude, INSTRUCTIONS, TOOLS, "claude")
