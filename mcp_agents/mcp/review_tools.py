"""The tools that have an agent review changes."""

from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from mcp_agents.agents.api import Choice, Driver, Prompt, Resume, ReviewTarget
from mcp_agents.errors import InvalidArguments
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.mcp import calls, conventions, turn_tools
from mcp_agents.mcp.tool import Arguments, Call, Reply, Text, Tool
from mcp_agents.mcp.turn_tools import Cwd, Detach, Model, Notify
from mcp_agents.turns.request import TurnRequest

Target = Annotated[
    ReviewTarget | None,
    Meta(description="Default: uncommitted changes, else the branch. sha may be a range A..B"),
]
Focus = Annotated[str, Meta(max_length=20_000, description="What to look at most")]


class _Options(Arguments, kw_only=True):
    target: Target = None
    focus: Focus = ""
    model: Model | None = None
    effort: Model | None = None
    detach: Detach = False
    notify: Notify = False

    def request_in(self, cwd: str | None, usual: Choice) -> TurnRequest:
        """A review is read-only, whatever its thread may do."""
        return TurnRequest(
            prompt=Prompt(text=self.focus, review=self.target),
            is_review=True,
            cwd=cwd,
            sandbox="read-only",
            choice=Choice(model=self.model or usual.model, effort=self.effort or usual.effort),
        )


class Review(_Options, kw_only=True):
    cwd: Cwd


class ReviewOfThread(_Options, kw_only=True):
    """A native review can also be asked of a thread, as in the original."""

    cwd: Cwd | None = None
    threadId: Annotated[Text, Meta(description="In place of cwd")] | None = None
    delivery: Annotated[
        Literal["inline", "detached"], Meta(description="With threadId; detached: on a new thread")
    ] = "inline"


async def _request(runtime: Runtime, asked: Review | ReviewOfThread) -> TurnRequest:
    if isinstance(asked, Review) or not asked.threadId:
        if not asked.cwd:
            raise InvalidArguments(("cwd", "is required, unless threadId is given"))
        return asked.request_in(asked.cwd, Choice())
    if asked.cwd:
        raise InvalidArguments(("cwd", "cannot be given with threadId"))
    if asked.delivery == "detached":
        policy = (await runtime.project.find_thread(asked.threadId)).policy
        return replace(asked.request_in(policy.cwd, policy.choice), review_of=asked.threadId)
    if asked.model or asked.effort:
        raise InvalidArguments(("delivery", "must be detached for another model or effort"))
    turn = asked.request_in(None, Choice())
    return replace(turn, origin=Resume(asked.threadId), review_of=asked.threadId)


async def review(runtime: Runtime, asked: Review | ReviewOfThread, call: Call) -> Reply:
    return await calls.run_blocking(runtime, await _request(runtime, asked), call)


async def start_review(runtime: Runtime, asked: Review | ReviewOfThread, call: Call) -> Reply:
    turn = await _request(runtime, asked)
    return await calls.run_in_background(
        runtime, turn, call, detach=asked.detach, wake=asked.notify
    )


def review_tools(driver: Driver) -> list[Tool[Any]]:
    name, usage = driver.name, conventions.of(driver.name)
    arguments: Any = ReviewOfThread if driver.capabilities.native_review else Review
    about = (
        f"Have {driver.label} review the changes in cwd's repository, read-only, and wait for its "
        f"findings (priority 0 is worst). Returns a threadId for {name}-reply."
    )
    as_job = f"As {name}-review, but returns a jobId at once."
    blocking = turn_tools.fitted_to(driver, usage, blocking=True)
    background = turn_tools.fitted_to(driver, usage, blocking=False)
    return [
        Tool(f"{name}-review", about, "consults", arguments, review, **blocking),
        Tool(f"{name}-review-start", as_job, "consults", arguments, start_review, **background),
    ]
