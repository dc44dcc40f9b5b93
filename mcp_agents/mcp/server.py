"""A provider as an MCP server. This is the one place where exceptions become replies.

A tool runs as a supervised `call`, and an MCP request only attends it. That is what lets a modern
client, which answers a form by repeating its request, come back to the same call.
"""

import itertools
import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import mcp_types as types
import msgspec
import trio
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from mcp_agents import __version__, jsonl, jsonrpc, logfile
from mcp_agents.errors import ProtocolError, ToolError
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jsonl import Json
from mcp_agents.mcp import tasks, views
from mcp_agents.mcp.projects import Projects
from mcp_agents.mcp.providers import Provider
from mcp_agents.mcp.tool import Arguments, Call, Filled, Form, Reply, Task, Tool
from mcp_agents.turns.project import Root

Context = ServerRequestContext[Any, Any]
MAX_LEGACY_ROUNDS = 8
UNCOLLECTED_FOR = 600  # how long a reply waits for a client that left to fill in a form
TASK_POLL_MS = 1000  # The client polls without asking its model, so this costs no tokens.
FORM_KEY = "interaction"
STRING_ID_MARK = "text/"  # what stdio puts before a string id, for the SDK's eyes only
# What an HTTP request's ASGI scope carries for us.
PROJECT_KEY, GONE_KEY = "mcp_agents.project", "mcp_agents.gone"
DEPTH_KEY = "mcp_agents.depth"


class Exchange:
    """One call, and whichever request attends it at the moment."""

    def __init__(self, context: Context, identity: tuple[object, ...]) -> None:
        self.context: Context | None = context
        self.identity = identity
        self.scope = trio.CancelScope()
        self.key = secrets.token_urlsafe()
        self.send, self.receive = trio.open_memory_channel[Reply | ToolError | Form](0)
        self.answers, self._answers = trio.open_memory_channel[Filled](math.inf)
        self._steps = itertools.count(1)
        self._rounds = 0

    async def progress(self, message: str) -> None:
        if self.context:
            await self.context.session.report_progress(next(self._steps), None, message)

    async def elicit_modern(self, form: Form) -> Filled:
        await self.send.send(form)
        # An answer to a form that was withdrawn must not be taken for an answer to this one.
        self.answers, self._answers = trio.open_memory_channel[Filled](1)
        return await self._answers.receive()

    async def elicit_legacy(self, form: Form) -> Filled:
        assert self.context
        self._rounds += 1
        problem = f"a blocking call may ask {MAX_LEGACY_ROUNDS} times"
        if self._rounds <= MAX_LEGACY_ROUNDS:
            with suppress(MCPError, ValidationError):
                session, request_id = self.context.session, self.context.request_id
                filled = await session.elicit_form(form.message, form.schema, request_id)
                return _filled(filled)
            problem = "the client could not show the agent's request"
        message = f"{problem}; run the work as a job, with codex-start or codex-reply-start"
        raise ToolError("codex_interaction_requires_background", message)


class Calls:
    def __init__(self, projects: Projects) -> None:
        self._provider = projects.provider
        self._projects = projects
        self._parked: dict[str, Exchange] = {}

    async def __call__(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult | Json:
        http: Json = context.request.scope if context.request else {}
        try:
            project = http.get(PROJECT_KEY) or self._projects.default
            if params.request_state is not None:
                exchange = self._resume(context, params, project)
            elif params.name == "ping" and "ping" in self._provider.by_name:
                return _result(Reply("pong", {} if self._provider.conventions.is_codex else None))
            else:
                exchange = self._begin(context, params, project)
            outcome = await self._attend(exchange, http.get(GONE_KEY) or trio.CancelScope())
            if isinstance(outcome, ToolError):
                raise outcome
        except ToolError as error:
            return _result(self._refusal(params.name, error))
        if isinstance(outcome, Form):
            asked: types.InputRequests = {FORM_KEY: _elicitation(outcome)}
            return types.InputRequiredResult(input_requests=asked, request_state=exchange.key)
        if outcome.task:
            return {"resultType": "task"} | _task_fields(outcome.task)
        return _result(outcome)

    def _begin(
        self, context: Context, params: types.CallToolRequestParams, project: Root
    ) -> Exchange:
        if not (tool := self._provider.by_name.get(params.name)):
            known = ", ".join(self._provider.by_name)
            raise ToolError("unknown_tool", f"unknown tool {params.name[:100]}; there are {known}")
        arguments = tool.parse(params.arguments or {})
        exchange = Exchange(context, (project, params.name, params.arguments))
        kind = "string" if isinstance(context.request_id, str) else "number"
        request_id = str(context.request_id).removeprefix(STRING_ID_MARK)
        call = Call(tool.name, f"{kind}:{request_id}")
        client, able = context.session.client_params, context.session.client_capabilities
        modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        call.client, call.meta = client.client_info.name if client else "", dict(context.meta or {})
        call.takes_tasks = modern and tasks.EXTENSION in ((able and able.extensions) or {})
        if call.meta.get("progress_token") is not None:
            call.progress = exchange.progress
        if _shows_forms(able):
            call.elicit = exchange.elicit_modern if modern else exchange.elicit_legacy
        run = partial(self._run, exchange, project, tool, arguments, call)
        self._projects.calls.spawn(f"call {request_id[:40]} ({tool.name})", run)
        return exchange

    def _resume(
        self, context: Context, params: types.CallToolRequestParams, project: Root
    ) -> Exchange:
        exchange = self._parked.get(params.request_state or "")
        filled = (params.input_responses or {}).get(FORM_KEY)
        identity = (project, params.name, params.arguments)
        if not exchange or exchange.identity != identity or type(filled) is not types.ElicitResult:
            raise ProtocolError(
                jsonrpc.INVALID_PARAMS,
                "invalid_arguments",
                "this requestState is unknown, used up, or not for this call and its form",
                reason="invalid_foreground_interaction_state",
            )
        del self._parked[exchange.key]
        exchange.context, exchange.key = context, secrets.token_urlsafe()
        exchange.answers.send_nowait(_filled(filled))
        return exchange

    async def _attend(self, exchange: Exchange, gone: trio.CancelScope) -> Reply | ToolError | Form:
        outcome: Reply | ToolError | Form | None = None
        try:
            with gone, suppress(trio.EndOfChannel):
                outcome = await exchange.receive.receive()
        finally:
            exchange.context = None
            if isinstance(outcome, Form):
                self._parked[exchange.key] = exchange
            else:
                exchange.scope.cancel()
        if outcome is None:
            return ToolError("internal_error", f"the call ended unexpectedly; {logfile.advice()}")
        return outcome

    async def _run(
        self,
        exchange: Exchange,
        project: Root,
        tool: Tool[Arguments],
        arguments: Arguments,
        call: Call,
    ) -> None:
        try:
            with exchange.scope, exchange.send:
                outcome: Reply | ToolError
                try:
                    request = exchange.context and exchange.context.request
                    if request and tool.effect != "reads":  # Polls are spared the search.
                        call.depth = await request.scope[DEPTH_KEY]()
                    async with self._projects.use(project, call.depth) as runtime:
                        outcome = await tool.run(runtime, arguments, call)
                except ToolError as error:
                    outcome = error
                with trio.move_on_after(UNCOLLECTED_FOR):
                    await exchange.send.send(outcome)
        finally:
            self._parked.pop(exchange.key, None)

    def _refusal(self, name: str, error: ToolError) -> Reply:
        error.code = self._provider.conventions.error_codes.get(error.code, error.code)
        if isinstance(error, ProtocolError):
            raise MCPError(error.number, f"mcp-agents: {error.message}", error.payload())
        if error.code == "invalid_arguments" and self._provider.conventions.is_codex:
            schema = self._provider.by_name[name].schema
            details = {
                "toolName": name,
                "allowedArguments": list(schema["properties"]),
                "requiredArguments": schema.get("required", []),
            }
            message = f"mcp-agents: invalid arguments for {name}: {error.message}"
            raise MCPError(jsonrpc.INVALID_PARAMS, message, error.payload() | details)
        return Reply.of_error(error)


class TaskParams(types.RequestParams):
    task_id: str
    input_responses: dict[str, types.ElicitResult] = {}  # noqa: RUF012 (Pydantic copies it.)


class TaskRequests:
    def __init__(self, projects: Projects) -> None:
        self._projects = projects

    async def get(self, context: Context, params: TaskParams) -> Json:
        shows_forms = _shows_forms(context.session.client_capabilities)
        async with self._use(context) as runtime:
            return _task_fields(await tasks.get(runtime, params.task_id, shows_forms=shows_forms))

    async def update(self, context: Context, params: TaskParams) -> Json:
        filled = {key: _filled(each) for key, each in params.input_responses.items()}
        async with self._use(context) as runtime:
            await tasks.update(runtime, params.task_id, filled)
        return {}

    async def cancel(self, context: Context, params: TaskParams) -> Json:
        async with self._use(context) as runtime:
            await tasks.cancel(runtime, params.task_id)
        return {}

    @asynccontextmanager
    async def _use(self, context: Context) -> AsyncIterator[Runtime]:
        http: Json = context.request.scope if context.request else {}
        try:
            async with self._projects.use(http.get(PROJECT_KEY) or self._projects.default) as used:
                yield used
        except ToolError as error:
            # A client takes invalid parameters to mean that there is no such task.
            may_pass = error.code not in ("job_not_found", "job_id_ambiguous")
            number = types.INTERNAL_ERROR if may_pass else jsonrpc.INVALID_PARAMS
            raise MCPError(number, f"mcp-agents: {error.message}", error.payload()) from None


def _task_fields(task: Task) -> Json:
    def plain(model: BaseModel) -> Json:
        return model.model_dump(by_alias=True, mode="json", exclude_none=True)

    fields: Json = {
        "taskId": task.id,
        "status": task.status,
        "statusMessage": jsonl.scrub(task.message),
        "createdAt": views.iso(task.created),
        "lastUpdatedAt": views.iso(task.updated),
        "ttlMs": None,
        "pollIntervalMs": TASK_POLL_MS,
    }
    if task.forms:
        asked = task.forms.items()
        fields["inputRequests"] = {key: plain(_elicitation(form)) for key, form in asked}
    if task.reply:
        fields["result"] = plain(_result(task.reply))
    return fields


def _elicitation(form: Form) -> types.ElicitRequest:
    params = types.ElicitRequestFormParams(message=form.message, requested_schema=form.schema)
    return types.ElicitRequest(params=params)


def _filled(result: types.ElicitResult) -> Filled:
    return Filled(result.action, dict(result.content or {}))


def _shows_forms(capabilities: types.ClientCapabilities | None) -> bool:
    declared = capabilities.elicitation if capabilities else None
    return declared is not None and (declared.form is not None or declared.url is None)


def _result(reply: Reply) -> types.CallToolResult:
    # One lone surrogate would end the connection.
    reply = msgspec.json.decode(jsonl.encode(reply), type=Reply)
    texts = [reply.text, reply.footer] if reply.footer else [reply.text]
    content: list[types.ContentBlock] = [types.TextContent(text=text) for text in texts]
    if reply.data is None:
        return types.CallToolResult(content=content, is_error=reply.is_error)
    return types.CallToolResult(
        content=content, structured_content=reply.data, is_error=reply.is_error
    )


def build_server(provider: Provider, projects: Projects | None) -> Server[Any]:
    """Without `projects` it can only describe itself."""

    def constant(result: type[Any], **fields: object) -> Any:
        async def handle(context: Context, params: object) -> Any:
            return result(**fields)

        return handle

    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        tools = [types.Tool.model_validate(tool.describe()) for tool in provider.tools]
        return types.ListToolsResult(tools=tools)

    def input_schema(name: str) -> Json | None:
        return tool.schema if (tool := provider.by_name.get(name)) else None

    empty_lists: dict[str, Any] = {
        "on_list_prompts": constant(types.ListPromptsResult, prompts=[]),
        "on_list_resources": constant(types.ListResourcesResult, resources=[]),
        "on_list_resource_templates": constant(
            types.ListResourceTemplatesResult, resource_templates=[]
        ),
    }
    # The SDK passes a task on as it is, though its types do not know of one.
    calls: Any = Calls(projects) if projects else None
    server: Server[Any] = Server(
        "mcp-agents",
        version=__version__,
        instructions=provider.instructions,
        on_list_tools=list_tools,
        on_call_tool=calls,
        get_tool_input_schema=input_schema,
        **(empty_lists if provider.conventions.is_codex else {}),
    )
    if f"{provider.driver.name}-wait" in provider.by_name:
        server.extensions[tasks.EXTENSION] = {}
        if projects:
            requests = TaskRequests(projects)
            server.add_request_handler("tasks/get", TaskParams, requests.get)
            server.add_request_handler("tasks/update", TaskParams, requests.update)
            server.add_request_handler("tasks/cancel", TaskParams, requests.cancel)
    return server
