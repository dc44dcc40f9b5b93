"""The client's requests, each answered exactly once unless the client cancels it.

Tool calls go to the downstream one at a time, which is how it runs them anyway. So when a browser
dies, only one call has an unknown outcome, and the others are known not to have been sent.
"""

import itertools
from contextlib import AsyncExitStack, suppress

import msgspec
import trio

from mcp_agents import jsonl, jsonrpc
from mcp_agents.browser import replies
from mcp_agents.browser.downstream import PRIVATE_ID_PREFIX, Answer, Downstream
from mcp_agents.browser.lease import Leases
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.jsonrpc import Frame, RequestId
from mcp_agents.settings import Settings
from mcp_agents.wire import Wire
from supervisors import Supervisor, open_companions

DEFAULT_TIMEOUT_SECONDS = 600
PROGRESS_SECONDS = 5
NO_ANSWER = -32001


class Meta(msgspec.Struct):
    progressToken: RequestId | None = None


class Params(msgspec.Struct):
    """The little that the relay needs to know of any method's parameters."""

    name: str = ""
    cursor: str | None = None
    requestId: RequestId | None = None
    meta: Meta = msgspec.field(name="_meta", default_factory=Meta)


PARAMS = msgspec.json.Decoder(Params)


class Request:
    def __init__(self, line: bytes, frame: Frame, params: Params, timeout: float) -> None:
        self.line, self.frame, self.params, self.id = line, frame, params, frame.id
        self.is_call = frame.method == "tools/call"
        self.scope = trio.move_on_at(trio.current_time() + timeout)
        self.first_in_line = trio.Event()  # Every earlier tool call has been answered.
        self.answered = trio.Event()
        self.sent = False
        self.answer: Answer = None

    def settle(self, answer: Answer) -> None:
        self.answer = answer
        self.answered.set()

    @property
    def result(self) -> Json:
        result = self.answer.get("result") if isinstance(self.answer, dict) else None
        return result if isinstance(result, dict) else {}


class Relay:
    def __init__(self, settings: Settings, wire: Wire, supervisor: Supervisor) -> None:
        self._timeout = settings.timeout or DEFAULT_TIMEOUT_SECONDS
        self.downstream = Downstream(settings, self._pass_on)
        self.leases = Leases(settings, self._timeout, supervisor, self.downstream)
        self.ending = "the bridge is shutting down"  # Requests that are cut short are told this.
        self._wire, self._supervisor = wire, supervisor
        self._open: dict[RequestId | None, Request] = {}  # They are in order of arrival.
        self._tools: set[str] | None = None  # It is None until a whole list has been seen.

    async def listen(self) -> None:
        while True:
            self._dispatch(*await self._wire.receive())

    def _dispatch(self, line: bytes, frame: Frame) -> None:
        params = Params()
        with suppress(ValueError):  # The downstream says what is wrong with them.
            params = jsonl.decode(PARAMS, frame.params)
        if frame.method == "notifications/cancelled":
            if request := self._open.get(params.requestId):
                if self.downstream.forget(request.id):
                    self.downstream.tell(line, frame)
                request.scope.cancel()
                self._close(request)
        elif frame.method is None or frame.id is None:
            self.downstream.tell(line, frame)
        else:
            self._on_request(Request(line, frame, params, self._timeout))

    def _on_request(self, request: Request) -> None:
        if request.id in self._open:
            message = "a request with this id is still open; use a new id"
            number = jsonrpc.INVALID_REQUEST
            self._wire.refuse(None, number, code="duplicate_request_id", message=message)
        elif str(request.id).startswith(PRIVATE_ID_PREFIX):
            message = f"ids that begin with {PRIVATE_ID_PREFIX} are the bridge's own; use another"
            self._fail(request, ToolError("reserved_request_id", message))
        elif request.is_call and self._tools and request.params.name not in self._tools:
            message = "there is no such tool; see tools/list"
            self._wire.refuse(
                request.id, jsonrpc.INVALID_PARAMS, code="unknown_tool", message=message
            )
        else:
            self._open[request.id] = request
            self._admit_next_call()
            if not request.is_call:  # Its task could not keep the order, so it is sent from here.
                self._send(request)
            self._supervisor.spawn(f"request {str(request.id)[:40]}", self._serve, request)

    def _send(self, request: Request) -> None:
        request.sent = True
        self.downstream.ask(request.line, request.frame, request.settle)

    def _admit_next_call(self) -> None:
        if first := next((each for each in self._open.values() if each.is_call), None):
            first.first_in_line.set()

    def _close(self, request: Request) -> bool:
        """Returns whether the request was still open. Only then may it be answered."""
        if self._open.get(request.id) is not request:
            return False
        del self._open[request.id]
        self.downstream.forget(request.id)
        self._admit_next_call()
        return True

    async def _serve(self, request: Request) -> None:
        outcome: Json | ToolError | None = None
        try:
            with request.scope:
                outcome = await (self._call(request) if request.is_call else self._query(request))
        except ToolError as error:
            outcome = error
        finally:
            if self._close(request):
                outcome = outcome or self._give_up(request)
                if isinstance(outcome, ToolError):
                    self._fail(request, outcome)
                else:
                    self._wire.send(jsonl.encode(outcome))

    def _give_up(self, request: Request) -> ToolError:
        """The error for a request that its deadline or the bridge's end has cut short."""
        cause, code = self.ending, "server_shutting_down"
        if request.scope.cancelled_caught:
            cause = f"there was no answer within {self._timeout:g} s (--timeout)"
            code = "browser_timeout"
        if not request.is_call:
            return ToolError(code, cause)
        if not request.sent:
            return ToolError(code, f"{cause}; this call was not sent", outcomeUnknown=False)
        if request.scope.cancelled_caught:
            self.downstream.restart()  # Otherwise later calls would wait behind this one.
        return replies.outcome_unknown(cause)

    async def _query(self, request: Request) -> Json:
        await request.answered.wait()
        if not isinstance(request.answer, dict):
            raise ToolError("browser_bad_answer", "the answer was malformed or over 10 MiB")
        if request.frame.method == "tools/list":
            replies.add_caveats(tools := request.result.get("tools", []))
            paged = request.params.cursor or request.result.get("nextCursor")
            self._tools = None if paged else {tool.get("name") for tool in tools}
        return request.answer

    async def _call(self, request: Request) -> Json:
        if self.leases.has_unreported_loss:
            await request.first_in_line.wait()
            raise self._report_loss(replies.not_sent())
        async with AsyncExitStack() as stack:
            async with open_companions() as nursery:
                nursery.start_soon(self._send_progress, request)
                lease = await stack.enter_async_context(self.leases.use())
            await request.first_in_line.wait()
            if not await lease.verify():
                raise self._report_loss(replies.not_sent())
            await trio.lowlevel.checkpoint_if_cancelled()
            self._send(request)
            await request.answered.wait()
            if replies.could_not_connect(request.result):
                await self.leases.ask_status(lease)
                self.downstream.restart()  # It can stay stuck on a connection that failed.
            if not await lease.verify():
                cause = "the browser went away, with its pages; the next call gets a new one"
                raise self._report_loss(replies.outcome_unknown(cause))
        if isinstance(request.answer, jsonl.Oversized):
            message = "the call ran, but its result is over 10 MiB; ask for less, or pass filePath"
            raise ToolError("result_too_large", message, stateLost=False)
        if request.answer is None or not (request.result or "error" in request.answer):
            raise replies.outcome_unknown("the answer could not be read")
        return request.answer

    def _report_loss(self, loss: ToolError) -> ToolError:
        self.leases.has_unreported_loss = False
        return loss

    async def _send_progress(self, request: Request) -> None:
        token = request.params.meta.progressToken
        if token is None or self.leases.ready:
            return
        for step in itertools.count(1):
            params = {"progressToken": token, "progress": step, "message": "Acquiring a browser"}
            self._pass_on({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
            await trio.sleep(PROGRESS_SECONDS)

    def _pass_on(self, message: Json) -> None:
        if message["method"] == "notifications/tools/list_changed":
            self._tools = None
        self._wire.send(jsonl.encode(message))

    def _fail(self, request: Request, error: ToolError) -> None:
        if request.is_call:
            result = replies.failure(error, request.result)
            self._wire.send(jsonl.encode({"jsonrpc": "2.0", "id": request.id, "result": result}))
        else:
            self._wire.refuse(request.id, NO_ANSWER, code=error.code, message=error.message)
