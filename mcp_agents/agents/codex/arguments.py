"""The arguments of the Codex tools. Each description is paid for by the calling model."""

from typing import Annotated, Literal

from msgspec import Meta

from mcp_agents.providers.threads import Detach, ForkFrom, InWorktree, OutputSchema
from mcp_agents.tools import AbsolutePath, Arguments, Count, Sandbox, Text

MAX_PROMPT = 1 << 20  # Codex's own limit
MAX_GOAL = 4000

Prompt = Annotated[str, Meta(max_length=MAX_PROMPT)]
Cwd = Annotated[AbsolutePath, Meta(description="Absolute working directory")]
Model = Annotated[Text, Meta(description="One that Codex lists; omit for the default")]
Effort = Annotated[Text, Meta(description="Such as medium, high, xhigh, max")]
Images = Annotated[list[AbsolutePath], Meta(max_length=32, description="Absolute image paths")]
NewGoal = Annotated[
    str, Meta(max_length=MAX_GOAL, description="Pursued in further turns, as a job, until met")
]
ChangedGoal = Annotated[
    str, Meta(max_length=MAX_GOAL, description="Replaces the goal; blank clears it")
]
Limit = Annotated[int, Meta(ge=1, le=100, description="1 to 100, default 20")]
GoalStatus = Literal["active", "paused", "blocked", "usageLimited", "budgetLimited", "complete"]


class NewThread(Arguments):
    """What both Codex providers take."""

    prompt: Prompt
    cwd: Cwd
    sandbox: Sandbox
    model: Model | None = None
    model_reasoning_effort: Effort | None = None
    allow_subagents: bool = False


class Ask(NewThread):
    goal: NewGoal | None = None
    images: Images | None = None
    outputSchema: OutputSchema | None = None
    forkFrom: ForkFrom | None = None
    worktree: InWorktree = False


class AskInBackground(Ask):
    detach: Detach = False


class OnThread(Arguments):
    threadId: Text


class FollowUp(OnThread):
    """What both Codex providers take."""

    prompt: Prompt


class Continue(FollowUp):
    goal: ChangedGoal | None = None
    images: Images | None = None
    outputSchema: OutputSchema | None = None


class ContinueInBackground(Continue):
    detach: Detach = False


class SetGoal(OnThread):
    objective: Annotated[Text, Meta(max_length=MAX_GOAL)] | None = None
    status: GoalStatus | None = None
    tokenBudget: Count | None = None

    def __post_init__(self) -> None:
        if (self.objective, self.status, self.tokenBudget) == (None, None, None):
            raise ValueError("must have at least one of objective, status and tokenBudget")


class Uncommitted(Arguments, tag="uncommittedChanges"):
    pass


class BaseBranch(Arguments, tag="baseBranch"):
    branch: Text


class Commit(Arguments, tag="commit"):
    sha: Text
    title: str | None = None


class Custom(Arguments, tag="custom"):
    instructions: Annotated[Text, Meta(max_length=MAX_PROMPT)]


class Review(OnThread):
    target: Uncommitted | BaseBranch | Commit | Custom
    delivery: Annotated[
        Literal["inline", "detached"], Meta(description="detached: on a new thread")
    ] = "inline"


class ReviewInBackground(Review):
    detach: Detach = False


class ListThreads(Arguments):
    cursor: Text | None = None
    limit: Limit = 20
    cwd: AbsolutePath | None = None
    archived: bool = False


class ReadThread(OnThread):
    includeTurns: bool = False
    cursor: Text | None = None
    limit: Limit = 20


class ForkThread(OnThread):
    lastTurnId: Text | None = None
