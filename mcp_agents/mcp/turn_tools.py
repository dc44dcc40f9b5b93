"""The tools that give an agent a prompt. Each description is paid for by the calling model."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from mcp_agents import log
from mcp_agents.agents.api import Choice, Driver, Fork, New, Prompt, Resume
from mcp_agents.agents.terms import AS_CONFIGURED
from mcp_agents.flags import MAX_GOAL
from mcp_agents.jobs.runtime import Runtime, Stage
from mcp_agents.jsonl import Json, as_json
from mcp_agents.mcp import calls
from mcp_agents.mcp.conventions import Conventions
from mcp_agents.mcp.tool import AbsolutePath, Arguments, Call, Reply, Text, Tool
from mcp_agents.settings import SANDBOXES
from mcp_agents.turns.request import TurnRequest

MAX_TIMEOUT_MS = 2**31 - 1
SANDBOX_MEANINGS = {
    "read-only": "read-only runs commands but changes nothing",
    "workspace-write": "workspace-write also edits cwd, which can be undone",
    "danger-full-access": "danger-full-access has no sandbox, and needs the user's leave",
}

Sandbox = Literal["read-only", "workspace-write", "danger-full-access"]
Cwd = Annotated[AbsolutePath, Meta(description="Absolute working directory")]
Model = Annotated[Text, Meta(description="Omit for the user's own")]
Images = Annotated[list[AbsolutePath], Meta(max_length=32, description="Absolute image paths")]
Detach = Annotated[bool, Meta(description="Keep running if this connection ends")]
Notify = Annotated[bool, Meta(description="If you are Codex: be woken when the job ends")]
ForkFrom = Annotated[Text, Meta(description="threadId whose history the new thread starts with")]
InWorktree = Annotated[bool, Meta(description="Work on a copy of the checkout, to apply later")]
OutputSchema = Annotated[Json, Meta(description="JSON Schema; the answer is returned in output")]
NewGoal = Annotated[
    str, Meta(max_length=MAX_GOAL, description="Pursued in further turns, as a job, until met")
]
ChangedGoal = Annotated[
    str, Meta(max_length=MAX_GOAL, description="Replaces the goal; blank clears it")
]


class Task(Arguments, kw_only=True):
    prompt: str
    cwd: Cwd
    model: Model | None = None
    effort: Model | None = None
    images: Images | None = None
    detach: Detach = False
    notify: Notify = False


class NewThread(Task, kw_only=True):
    sandbox: Sandbox
    allow_subagents: bool = False
    goal: NewGoal | None = None
    outputSchema: OutputSchema | None = None
    forkFrom: ForkFrom | None = None
    worktree: InWorktree = False

    def request(self) -> TurnRequest:
        return TurnRequest(
            prompt=_prompt_of(self),
            origin=Fork(self.forkFrom) if self.forkFrom else New(),
            cwd=self.cwd,
            sandbox=self.sandbox,
            choice=Choice(model=self.model, effort=self.effort, subagents=self.allow_subagents),
            worktree=self.worktree,
        )


class FollowUp(Arguments):
    threadId: Text
    prompt: str
    goal: ChangedGoal | None = None
    images: Images | None = None
    outputSchema: OutputSchema | None = None
    detach: Detach = False
    notify: Notify = False

    def request(self) -> TurnRequest:
        return TurnRequest(prompt=_prompt_of(self), origin=Resume(self.threadId))


def _prompt_of(asked: NewThread | FollowUp) -> Prompt:
    images, schema = asked.images or [], asked.outputSchema
    return Prompt(text=asked.prompt, images=images, schema=schema, goal=asked.goal)


def fitted_to(driver: Driver, conventions: Conventions, *, blocking: bool) -> dict[str, Any]:
    """The options of a `Tool` that offer only what this agent is capable of."""
    able = driver.capabilities
    offered = {
        "allow_subagents": able.subagents,
        "goal": able.goals,
        "images": able.images,
        "outputSchema": able.schema,
        "forkFrom": able.fork,
        "worktree": conventions.has_wait and "workspace-write" in able.sandboxes,
        "detach": conventions.has_wait and not blocking,
        "notify": conventions.has_wait and not blocking,
    }
    sandboxes = [name for name in SANDBOXES if name in able.sandboxes]
    meanings = "; ".join(SANDBOX_MEANINGS[name] for name in sandboxes)
    narrowed: dict[str, Json] = {"sandbox": {"enum": sandboxes, "description": meanings}}
    if able.efforts:
        narrowed["effort"] = {"enum": list(able.efforts)}
    return {
        "without": [name for name, is_offered in offered.items() if not is_offered],
        "renamed": conventions.argument_names,
        "narrowed": narrowed,
    }


def thread_tools(
    driver: Driver, conventions: Conventions, *, start_name: str = "", limit: float | None = None
) -> list[Tool[Any]]:
    """`limit` is the time that a blocking call has, unless --timeout is given."""
    name, label = driver.name, driver.label
    stage: Stage = "accepted" if conventions.has_wait else "stored"
    collector = f"{name}-wait" if conventions.has_wait else f"{name}-status"
    can_write = "workspace-write" in driver.capabilities.sandboxes
    effect: Literal["writes", "consults"] = "writes" if can_write else "consults"

    async def block(runtime: Runtime, asked: NewThread | FollowUp, call: Call) -> Reply:
        timeout = runtime.settings.timeout or limit
        return await calls.run_blocking(runtime, asked.request(), call, timeout)

    async def start(runtime: Runtime, asked: NewThread | FollowUp, call: Call) -> Reply:
        return await calls.run_in_background(
            runtime, asked.request(), call, detach=asked.detach, wake=asked.notify, stage=stage
        )

    blocking = fitted_to(driver, conventions, blocking=True)
    background = fitted_to(driver, conventions, blocking=False)
    new = (
        f"Give {label} a task or a question on a new thread, and wait for its answer. It sees only "
        f"the prompt and the files, so give it the context. Returns a threadId for {name}-reply."
    )
    reply = "Continue a thread and wait for the answer. Its cwd, sandbox and model stay the same."
    new_job = f"As {name}, but returns a jobId at once. Up to 8 run together; see {collector}."
    if conventions.has_wait:
        new_job += " If you get a task, its id is the jobId and it brings the answer: do not wait."
    reply_job = f"As {name}-reply, but returns a jobId at once."
    return [
        Tool(name, new, effect, NewThread, block, **blocking),
        Tool(f"{name}-reply", reply, effect, FollowUp, block, **blocking),
        Tool(start_name or f"{name}-start", new_job, effect, NewThread, start, **background),
        Tool(f"{name}-reply-start", reply_job, effect, FollowUp, start, **background),
    ]


async def consult(runtime: Runtime, asked: Task, call: Call) -> Reply:
    """A new read-only thread, as a job."""
    turn = TurnRequest(
        prompt=Prompt(text=asked.prompt, images=asked.images or []),
        cwd=asked.cwd,
        sandbox="read-only",
        choice=Choice(model=asked.model, effort=asked.effort),
    )
    return await calls.run_in_background(
        runtime, turn, call, detach=asked.detach, wake=asked.notify, stage="bound"
    )


class Question(Arguments, forbid_unknown_fields=False):
    prompt: Text
    timeout_ms: Annotated[int, Meta(ge=1, description="Replaces the time limit")] | None = None


@dataclass(frozen=True)
class QuestionTool(Tool[Question]):
    """As forgiving as the original's, whose callers pass all sorts of things."""

    def parse(self, given: Json) -> Question:
        if ignored := sorted(given.keys() - {"prompt", "timeout_ms"}):
            log(f"{self.name} ignores these arguments: {ascii(ignored)[:200]}")
        kept: Json = {}
        if type(milliseconds := given.get("timeout_ms")) is int:
            kept["timeout_ms"] = milliseconds
        if (prompt := given.get("prompt")) is not None:
            kept["prompt"] = prompt if type(prompt) is str else as_json(prompt)
        return super().parse(kept)


def question_tool(name: str, description: str, limit: float | None = None) -> QuestionTool:
    """One prompt for the CLI as its user has configured it, with no thread."""

    async def ask(runtime: Runtime, asked: Question, call: Call) -> Reply:
        timeout = runtime.settings.timeout or limit
        if asked.timeout_ms:
            timeout = min(asked.timeout_ms, MAX_TIMEOUT_MS) / 1000
        turn = TurnRequest(prompt=Prompt(text=asked.prompt), sandbox=AS_CONFIGURED)
        return await calls.run_blocking(runtime, turn, call, timeout)

    return QuestionTool(name, description, "writes", Question, ask)
