"""The tools that have an agent review changes."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from mcp_agents.agents.api import Choice, Driver, Prompt, Resume, ReviewTarget
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.mcp import calls
from mcp_agents.mcp.tool import Arguments, Call, Reply, Text, Tool
from mcp_agents.mcp.turn_tools import Detach
from mcp_agents.turns.request import TurnRequest


class Review(Arguments):
    threadId: Text
    target: ReviewTarget
    delivery: Annotated[
        Literal["inline", "detached"], Meta(description="detached: on a new thread")
    ] = "inline"
    detach: Detach = False


async def _request(runtime: Runtime, asked: Review) -> TurnRequest:
    """A review is read-only whatever its thread may do."""
    prompt, thread_id = Prompt(text="", review=asked.target), asked.threadId
    if asked.delivery == "inline":
        origin = Resume(thread_id)
        return TurnRequest(prompt=prompt, origin=origin, sandbox="read-only", review_of=thread_id)
    policy = (await runtime.project.find_thread(thread_id)).policy
    choice = Choice(model=policy.model, effort=policy.effort)
    return TurnRequest(prompt=prompt, cwd=policy.cwd, choice=choice, review_of=thread_id)


async def review(runtime: Runtime, asked: Review, call: Call) -> Reply:
    return await calls.run_blocking(runtime, await _request(runtime, asked), call)


async def start_review(runtime: Runtime, asked: Review, call: Call) -> Reply:
    turn = await _request(runtime, asked)
    return await calls.run_in_background(runtime, turn, call, detach=asked.detach)


def review_tools(driver: Driver) -> list[Tool[Any]]:
    name = driver.name
    about = f"Run {driver.label}'s code review, read-only, and wait for the findings."
    as_job = f"As {name}-review, but returns a jobId at once."
    return [
        Tool(f"{name}-review", about, "consults", Review, review, without=("detach",)),
        Tool(f"{name}-review-start", as_job, "consults", Review, start_review),
    ]
