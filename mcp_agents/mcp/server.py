"""A provider as an MCP server. This is the one place where exceptions become replies."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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
from mcp_agents.mcp.exchange import Exchange, Request, shows_forms
from mcp_agents.mcp.projects import Projects
from mcp_agents.mcp.providers import Provider
from mcp_agents.mcp.tool import Filled, Form, Reply, Task

Context = ServerRequestContext[Any, Any]
UNCLAIMED_SECONDS = 5  # Should the SDK refuse a request that had a head start, its call ends then.
TASK_POLL_MS = 1000  # The client polls without asking its model, so this costs no tokens.
FORM_KEY = "interaction"
STRING_ID_MARK = "text/"  # Stdio puts this before a string id, and only the SDK sees it.
# An HTTP request's ASGI scope carries these keys for us.
PROJECT_KEY, GONE_KEY = "mcp_agents.project", "mcp_agents.gone"
DEPTH_KEY = "mcp_agents.depth"


class _Attendant:
    def __init__(self, context: Context) -> None:
        self._session, self._request_id = context.session, context.request_id

    async def report_progress(self, step: int, message: str) -> None:
        await self._session.report_progress(step, None, message)

    async def elicit(self, form: Form) -> Filled | None:
        try:
            result = await self._session.elicit_form(form.message, form.schema, self._request_id)
        except MCPError, ValidationError:
            return None
        return _filled(result)


class Calls:
    def __init__(self, projects: Projects, head_start: Exchange | None) -> None:
        self._provider = projects.provider
        self._projects = projects
        self._parked: dict[str, Exchange] = {}  # The keys are the clients' `requestState`.
        self._head_start = head_start
        if head_start:
            head_start.scope.relative_deadline = UNCLAIMED_SECONDS

    async def __call__(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult | Json:
        try:
            request = self._read(context, params)
            if params.request_state is not None:
                exchange = self._resume(request, params)
            elif params.name == "ping" and "ping" in self._provider.by_name:
                return _result(Reply("pong", {} if self._provider.conventions.is_codex else None))
            else:
                exchange = self._begin(request)
            outcome = None
            with _http_scope(context).get(GONE_KEY) or trio.CancelScope():
                outcome = await exchange.attend(_Attendant(context))
            if outcome is None:
                message = f"the call ended unexpectedly; {logfile.advice()}"
                raise ToolError("internal_error", message)
            if isinstance(outcome, ToolError):
                raise outcome
        except ToolError as error:
            return _result(self._refusal(params.name, error))
        if isinstance(outcome, Form):
            asked: types.InputRequests = {FORM_KEY: _elicitation(outcome)}
            key = self._park(exchange)
            return types.InputRequiredResult(input_requests=asked, request_state=key)
        if outcome.task:
            return {"resultType": "task"} | _task_fields(outcome.task)
        return _result(outcome)

    def _read(self, context: Context, params: types.CallToolRequestParams) -> Request:
        http, client = _http_scope(context), context.session.client_params
        request_id = context.request_id
        assert request_id is not None
        if isinstance(request_id, str):
            request_id = request_id.removeprefix(STRING_ID_MARK)
        return Request(
            id=request_id,
            project=http.get(PROJECT_KEY) or self._projects.default,
            tool=params.name,
            arguments=params.arguments or {},
            meta=(context.params or {}).get("_meta") or {},
            client=client.client_info.name if client else "",
            capabilities=_capabilities(context),
            is_modern=context.protocol_version in MODERN_PROTOCOL_VERSIONS,
            find_depth=http.get(DEPTH_KEY),
        )

    def _begin(self, request: Request) -> Exchange:
        begun = self._head_start
        if begun and (begun.request.id, begun.request.tool) == (request.id, request.tool):
            self._head_start = None
            return begun
        return Exchange(self._projects, request)

    def _park(self, exchange: Exchange) -> str:
        key = secrets.token_urlsafe()
        self._parked[key] = exchange
        exchange.on_end = partial(self._parked.pop, key, None)
        return key

    def _resume(self, request: Request, params: types.CallToolRequestParams) -> Exchange:
        key = params.request_state or ""
        exchange, filled = self._parked.get(key), (params.input_responses or {}).get(FORM_KEY)
        is_repeat = exchange and _subject(exchange.request) == _subject(request)
        if not is_repeat or type(filled) is not types.ElicitResult:
            raise ProtocolError(
                jsonrpc.INVALID_PARAMS,
                "invalid_arguments",
                "this requestState is unknown, used up, or not for this call and its form",
                reason="invalid_foreground_interaction_state",
            )
        exchange = self._parked.pop(key)
        exchange.answer(_filled(filled))
        return exchange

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
        has_forms = shows_forms(_capabilities(context))
        async with self._use(context) as runtime:
            return _task_fields(await tasks.get(runtime, params.task_id, shows_forms=has_forms))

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
        try:
            project = _http_scope(context).get(PROJECT_KEY) or self._projects.default
            async with self._projects.use(project) as runtime:
                yield runtime
        except ToolError as error:
            # A client takes invalid parameters to mean that there is no such task.
            may_pass = error.code not in ("job_not_found", "job_id_ambiguous")
            number = types.INTERNAL_ERROR if may_pass else jsonrpc.INVALID_PARAMS
            raise MCPError(number, f"mcp-agents: {error.message}", error.payload()) from None


def _task_fields(task: Task) -> Json:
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
        fields["inputRequests"] = {
            key: _as_on_the_wire(_elicitation(form)) for key, form in task.forms.items()
        }
    if task.reply:
        fields["result"] = _as_on_the_wire(_result(task.reply))
    return fields


def _elicitation(form: Form) -> types.ElicitRequest:
    params = types.ElicitRequestFormParams(message=form.message, requested_schema=form.schema)
    return types.ElicitRequest(params=params)


def _filled(result: types.ElicitResult) -> Filled:
    return Filled(result.action, dict(result.content or {}))


def _subject(request: Request) -> object:
    return request.project, request.tool, request.arguments


def _http_scope(context: Context) -> Json:
    """It is empty on stdio."""
    return context.request.scope if context.request else {}


def _capabilities(context: Context) -> Json:
    declared = context.session.client_capabilities
    return _as_on_the_wire(declared) if declared else {}


def _as_on_the_wire(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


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


def build_server(
    provider: Provider, projects: Projects | None, head_start: Exchange | None = None
) -> Server[Any]:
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
    calls: Any = Calls(projects, head_start) if projects else None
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
