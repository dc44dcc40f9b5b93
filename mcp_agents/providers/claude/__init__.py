"""Claude Code: one question, a read-only review, or a thread that may write."""

from mcp_agents.jobs.calls import blocking, plain_answer
from mcp_agents.jobs.job import Dialect, Job, Plan
from mcp_agents.jobs.runtime import Provider, Runtime
from mcp_agents.providers import PING
from mcp_agents.providers.claude.turn import Launch, Turn
from mcp_agents.providers.headless import Question, QuestionTool


class Claude(Runtime):
    def dialect(self) -> Dialect:
        return Dialect("claude", "Claude", self.settings.timeout or 7200)


def question(runtime: Claude, arguments: Question) -> Plan:
    runtime.check_sandbox("danger-full-access", "claude_code, which has no sandbox,")
    settings, cwd = runtime.settings, str(runtime.project.root)
    launch = Launch(cwd, settings.claude_model, settings.claude_effort)

    async def work(job: Job) -> str:
        return await Turn(runtime, job, launch, arguments.prompt).run()

    return Plan(work, cwd, timeout=arguments.timeout or settings.timeout or 900)


TOOLS = [
    PING,
    QuestionTool(
        "claude_code", "Ask Claude Code.", "writes", Question, blocking(question, plain_answer)
    ),
]
PROVIDER = Provider(Claude, "Ask Claude Code.", TOOLS, "claude")
