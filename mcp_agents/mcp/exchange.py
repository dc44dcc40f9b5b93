"""A tool call as a supervised task, which an MCP request only attends. No SDK is needed here.

So a modern client, which answers a form by repeating its request, comes back to the same call, and
a connection's first call can begin before the SDK has loaded.
"""

import itertools
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

import trio

from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.mcp import tasks
from mcp_agents.mcp.projects import Projects
from mcp_agents.mcp.tool import Call, Filled, Form, Reply
from mcp_agents.turns.project import Root

MAX_LEGACY_ROUNDS = 8
UNCOLLECTED_SECONDS = 600  # A reply waits this long for a client that left to fill in a form.


@dataclass(frozen=True, kw_only=True)
class Request:
    """A `tools/call`, with what is known of its client. The dictionaries are as on the wire."""

    id: int | str
    project: Root
    tool: str
    arguments: Json
    meta: Json
    client: str
    capabilities: Json
    is_modern: bool
    find_depth: Callable[[], Awaitable[int]] | None = None  # Only a daemon has to search for it.


class Attendant(Protocol):
    """The way to the client, for as long as one of its requests is open."""

    async def report_progress(self, step: int, message: str) -> None: ...

    async def elicit(self, form: Form) -> Filled | None:
        """None if the client could not show the form."""


def shows_forms(capabilities: Json) -> bool:
    declared = capabilities.get("elicitation")
    return declared is not None and ("form" in declared or "url" not in declared)


class Exchange:
    """One call, and whichever request attends it at the moment."""

    def __init__(self, projects: Projects, request: Request) -> None:
        """Begins the call. Raises `ToolError` if there is no such tool, or for bad arguments."""
        tools = projects.provider.by_name
        if request.tool not in tools:
            message = f"unknown tool {request.tool[:100]}; there are {', '.join(tools)}"
            raise ToolError("unknown_tool", message)
        self.request = request
        self.scope = trio.CancelScope()
        self.on_end: Callable[[], object] = lambda: None
        self._tool = tools[request.tool]
        self._arguments = self._tool.parse(request.arguments)
        self._attendant: Attendant | None = None
        self._attended = trio.Event()
        self._send, self._receive = trio.open_memory_channel[Reply | ToolError | Form](0)
        self._answers, _ = trio.open_memory_channel[Filled](1)
        self._steps = itertools.count(1)
        self._rounds = 0
        name = f"call {str(request.id)[:40]} ({request.tool})"
        projects.calls.spawn(name, self._run, projects)

    async def attend(self, attendant: Attendant) -> Reply | ToolError | Form | None:
        """None if the call crashed. Unless this returns a form, the call is over afterwards."""
        self._attendant, self.scope.deadline = attendant, math.inf
        self._attended.set()
        outcome = None
        try:
            outcome = await anext(self._receive, None)
        finally:
            self._attendant = None
            if not isinstance(outcome, Form):
                self.scope.cancel()
        return outcome

    def answer(self, filled: Filled) -> None:
        """For the form that `attend` has returned."""
        self._answers.send_nowait(filled)

    async def _run(self, projects: Projects) -> None:
        try:
            with self.scope, self._send:
                outcome: Reply | ToolError
                try:
                    call = await self._describe_caller()
                    async with projects.use(self.request.project, call.depth) as runtime:
                        outcome = await self._tool.run(runtime, self._arguments, call)
                except ToolError as error:
                    outcome = error
                with trio.move_on_after(UNCOLLECTED_SECONDS):
                    await self._send.send(outcome)
        finally:
            self.on_end()

    async def _describe_caller(self) -> Call:
        request = self.request
        kind = "string" if isinstance(request.id, str) else "number"
        call = Call(request.tool, f"{kind}:{request.id}", client=request.client, meta=request.meta)
        extensions = request.capabilities.get("extensions", {})
        call.takes_tasks = request.is_modern and tasks.EXTENSION in extensions
        if request.meta.get("progressToken") is not None:
            call.progress = self._report_progress
        if shows_forms(request.capabilities):
            call.elicit = self._elicit_modern if request.is_modern else self._elicit_legacy
        if request.find_depth and self._tool.effect != "reads":  # Polls are spared the search.
            call.depth = await request.find_depth()
        return call

    async def _report_progress(self, message: str) -> None:
        await self._attended.wait()
        if self._attendant:
            await self._attendant.report_progress(next(self._steps), message)

    async def _elicit_modern(self, form: Form) -> Filled:
        await self._send.send(form)
        # An answer to a form that was withdrawn must not be taken for an answer to this one.
        self._answers, answers = trio.open_memory_channel[Filled](1)
        return await answers.receive()

    async def _elicit_legacy(self, form: Form) -> Filled:
        await self._attended.wait()
        self._rounds += 1
        if self._rounds > MAX_LEGACY_ROUNDS:
            problem = f"a blocking call may ask {MAX_LEGACY_ROUNDS} times"
        elif self._attendant and (filled := await self._attendant.elicit(form)):
            return filled
        else:
            problem = "the client could not show the agent's request"
        message = f"{problem}; run the work as a job, with codex-start or codex-reply-start"
        raise ToolError("codex_interaction_requires_background", message)
