"""Each provider's instructions and tools. They follow from its agent's capabilities.

Only what the original had beyond that, or under another name, is spelled out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_agents.agents import registry
from mcp_agents.agents.api import Driver
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.mcp import codex_tools, conventions, steering_tools, turn_tools
from mcp_agents.mcp.change_tools import change_tools
from mcp_agents.mcp.conventions import Conventions
from mcp_agents.mcp.history_tools import history_tools
from mcp_agents.mcp.job_tools import collecting_tools, job_tools
from mcp_agents.mcp.review_tools import review_tools
from mcp_agents.mcp.tool import Arguments, Call, Reply, Tool

CLAUDE_BLOCKING_LIMIT = 900
Tools = list[Tool[Any]]


@dataclass(frozen=True)
class Provider:
    driver: Driver
    conventions: Conventions
    instructions: str
    tools: Sequence[Tool[Any]]

    @cached_property
    def by_name(self) -> dict[str, Tool[Any]]:
        return {tool.name: tool for tool in self.tools}


class Anything(Arguments, forbid_unknown_fields=False):
    pass


async def _pong(runtime: Runtime, asked: Anything, call: Call) -> Reply:
    return Reply("pong")


PING = Tool("ping", "Check that the bridge answers. Starts no agent.", "reads", Anything, _pong)


def _generated(driver: Driver, *, has_archive: bool = False) -> Tools:
    """The tools that follow from the capabilities, but for those that take a prompt."""
    name, able = driver.name, driver.capabilities
    tools = [*collecting_tools(name), *job_tools(name), steering_tools.peek_tool(name)]
    tools += review_tools(driver)
    if "workspace-write" in able.sandboxes:
        tools += change_tools(name)
    if able.steer:
        tools.append(steering_tools.steer_tool(name))
    if able.ask:
        tools += steering_tools.interaction_tools(name)
    if able.history:
        tools += history_tools(driver, has_archive=has_archive)
    return tools


def _instructions(driver: Driver, start: str = "") -> str:
    """Codex shows its model the first 250 characters, and later all of it before every tool."""
    name = driver.name
    start = start or f"{name}-start"
    first = (
        f"Delegate to {driver.label}. A task or second opinion: {name}, then {name}-reply. A code "
        f"review: {name}-review. Long or parallel work: {start}, then {name}-wait unless you will "
        "be woken; never poll."
    )
    if "workspace-write" not in driver.capabilities.sandboxes:
        return f"{first} It only reads."
    return (
        f"{first} Its edits: {name}-diff, {name}-undo. From a worktree: {name}-apply, "
        f"{name}-discard. Ask for the least sandbox that will do."
    )


def _any_agent(driver: Driver, usage: Conventions) -> tuple[str, Tools]:
    return _instructions(driver), [
        PING,
        *turn_tools.thread_tools(driver, usage),
        *_generated(driver),
    ]


def _codex(driver: Driver, usage: Conventions) -> tuple[str, Tools]:
    tools = [*turn_tools.thread_tools(driver, usage), *_generated(driver, has_archive=True)]
    return _instructions(driver), [PING, *tools, *codex_tools.TOOLS]


def _codex_legacy(driver: Driver, usage: Conventions) -> tuple[str, Tools]:
    instructions = (
        "Delegate coding work and second opinions to Codex. codex starts a thread and waits; "
        "codex-reply continues it. For long work use codex-start, codex-status, then codex-result."
    )
    tools = [*turn_tools.thread_tools(driver, usage), *job_tools("codex")]
    return instructions, [*tools, steering_tools.peek_tool("codex")]


def _claude(driver: Driver, usage: Conventions) -> tuple[str, Tools]:
    start = "claude-thread-start"
    question = turn_tools.question_tool(
        "claude_code",
        "One question for Claude Code as the user has configured it: hooks and MCP servers "
        "included, no sandbox, no follow-up. Prefer claude, unless those are needed.",
        CLAUDE_BLOCKING_LIMIT,
    )
    consult = Tool(
        "claude-start",
        "Ask Claude for a read-only second opinion, as a job on a new thread that takes replies. "
        f"It sees only the prompt and the files. For edits, use {start}.",
        "consults",
        turn_tools.Task,
        turn_tools.consult,
        **turn_tools.fitted_to(driver, usage, blocking=False),
    )
    threads = turn_tools.thread_tools(driver, usage, start_name=start, limit=CLAUDE_BLOCKING_LIMIT)
    return _instructions(driver, start), [PING, question, consult, *threads, *_generated(driver)]


def _gemini(driver: Driver, usage: Conventions) -> tuple[str, Tools]:
    question = turn_tools.question_tool(
        "gemini",
        "Ask Gemini one question and wait for the answer. It runs as the user has configured agy, "
        "in an empty directory, so put all that it needs in the prompt. Only its commands are "
        "sandboxed.",
    )
    instructions = "Get a second opinion from Google's Gemini, through the Antigravity CLI."
    return instructions, [PING, question]


_SPELLED_OUT: dict[str, Callable[[Driver, Conventions], tuple[str, Tools]]] = {
    "codex": _codex,
    "codex-legacy": _codex_legacy,
    "claude": _claude,
    "gemini": _gemini,
}


def load(name: str) -> Provider:
    driver, usage = registry.load(name), conventions.of(name)
    return Provider(driver, usage, *_SPELLED_OUT.get(name, _any_agent)(driver, usage))
