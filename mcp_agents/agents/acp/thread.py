"""One ACP session with a running CLI."""

from collections.abc import Callable
from typing import Any

import msgspec
import trio

from mcp_agents import __version__, children, jsonl, jsonrpc
from mcp_agents.agents.acp import turn
from mcp_agents.agents.acp.launch import Launch, Profile
from mcp_agents.agents.acp.user import lookup
from mcp_agents.agents.api import Answer, Driver, Prompt, Thread, TurnNotActive
from mcp_agents.agents.events import Accepted, Configured, Event, Partial, Spent
from mcp_agents.agents.images import read_image
from mcp_agents.agents.program import Cli, ending
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jsonl import Json
from supervisors import open_companions

LOG_INTERVAL = 0.25
# It comes first in each prompt, so that the CLI never takes the prompt for a slash command.
BRIEFING = (
    "Another coding agent gave you this task and sees only your final message, so make that "
    "complete. You can read and search this project's files, but change nothing and run no command."
    " The project's instructions for agents, such as AGENTS.md, are not loaded until you read them."
)


class Params(msgspec.Struct, rename="camel"):
    """The parameters of an update, or of a request for permission."""

    update: turn.Update | None = None
    tool_call: turn.Update | None = None
    options: list[Json] = []


_PARAMS = msgspec.json.Decoder(Params)


class AcpThread(Thread):
    """Its owner runs `listen` in a task of its own."""

    def __init__(
        self,
        cli: Cli,
        driver: Driver,
        profile: Profile,
        terms: Terms,
        launch: Launch,
        emit: Callable[[Event], None],
    ) -> None:
        self.id = ""
        self.configured = Configured()
        self._cli, self._driver, self._profile, self._terms = cli, driver, profile, terms
        self._launch, self._emit = launch, emit
        self._peer = jsonrpc.Peer(jsonrpc="2.0")
        self._peer.outbox = cli.input
        self._turn: turn.Turn | None = None  # Until the prompt, updates are replayed history.
        self._asked: dict[jsonrpc.RequestId, Params] = {}  # These requests await our answer.
        self._has_greeted = False
        self._advice = f"check that `{driver.program}` works alone"
        self._broken: ToolError | None = None

    async def start(self, thread_id: str | None) -> None:
        """Load that thread, or else make a new one."""
        client = {"name": "mcp-agents", "version": __version__}
        hello = await self._call(
            "initialize", protocolVersion=1, clientCapabilities={}, clientInfo=client
        )
        self._has_greeted = True
        version = children.parse_version(str(lookup(hello, "agentInfo", "version")))
        if (version or ()) < self._profile.oldest:
            problem = f"is older than {children.dotted(self._profile.oldest)}"
            raise self._error("unavailable", problem, f"npm install -g {self._profile.package}")
        place = {"cwd": str(self._terms.cwd), "mcpServers": []}
        if thread_id:
            session = await self._call("session/load", sessionId=thread_id, **place)
        else:
            session = await self._call("session/new", **place)
        self.id = thread_id or session["sessionId"]
        options = self._launch.options
        if provider := turn.missing_provider(session, options.get("model")):
            problem = f"has no login or settings for the provider {provider!r}"
            raise self._error("not_signed_in", problem, self._profile.sign_in)
        for name, value in options.items():
            if value == "default" and name not in turn.chosen_options(session):
                continue  # This model has no efforts.
            session = await self._call(
                "session/set_config_option", sessionId=self.id, configId=name, value=value
            )
        chosen = turn.chosen_options(session)
        model = chosen.get("model") or lookup(session, "models", "currentModelId")
        self.configured = Configured(model=model, effort=chosen.get("effort"), network=False)

    async def run(self, prompt: Prompt) -> Answer:
        text = " ".join([BRIEFING, *self._terms.notes]) + "\n\n" + prompt.text
        blocks = [{"type": "text", "text": text}]
        blocks += [await trio.to_thread.run_sync(_image, path) for path in prompt.images]
        self._turn = turn.Turn()
        self._emit(self.configured)
        self._emit(Accepted())
        try:
            async with open_companions() as nursery:
                nursery.start_soon(self._report_logged_retries)
                reply = await self._call("session/prompt", sessionId=self.id, prompt=blocks)
        finally:
            if answer := self._turn.text:
                self._emit(Partial(answer))
        if self._profile.counts_whole_turn and reply.get("usage"):
            self._emit(Spent(turn.usage_of(reply["usage"])))
        if (reason := reply.get("stopReason")) != "end_turn":
            raise self._error("turn_failed", f"stopped early ({reason})", "ask for less at once")
        if not answer:
            raise self._error("empty_answer", "gave no answer", "reply to the thread to ask again")
        return Answer(answer)

    async def steer(self, text: str) -> str | None:
        raise TurnNotActive  # ACP has no way to add to a running prompt.

    async def listen(self) -> None:
        def refuse(line: jsonl.Oversized) -> None:
            raise turn.TooLarge

        try:
            await self._peer.read(self._cli, self._receive, refuse)
        except turn.TooLarge:
            self._broken = ToolError("result_too_large", "the answer is over 10 MiB; ask for less")
        except ValueError as error:
            if self._has_greeted:
                self._broken = self._error(
                    self._code_if_lost, f"was not understood ({error})", self._advice
                )
            else:  # Without a valid Google login, Gemini CLI prints a dialogue on its output.
                problem = "printed text instead of starting, as it does when signed out"
                self._broken = self._error("not_signed_in", problem, self._profile.sign_in)
        finally:
            self._peer.close()

    def _receive(self, frame: jsonrpc.Frame) -> None:
        if frame.method == "session/update" and self._turn:
            update = jsonl.decode(_PARAMS, frame.params).update or turn.Update()
            for event in self._turn.advance(update):
                self._emit(event)
        elif frame.id is not None and frame.method == "session/request_permission":
            self._asked[frame.id] = jsonl.decode(_PARAMS, frame.params)
        elif frame.id is not None:
            fault = {"code": jsonrpc.METHOD_NOT_FOUND, "message": "not offered"}
            self._peer.send(id=frame.id, error=fault)
        for request_id, request in list(self._asked.items()):
            self._decide(request_id, request)

    def _decide(self, request_id: jsonrpc.RequestId, request: Params) -> None:
        wanted, call, may_run = "reject_once", request.tool_call, self._profile.may_run
        if self._turn and may_run and call and call.kind in ("read", "search"):
            # The request lacks the path. That comes in an update, which may be a moment later.
            if not (running := self._turn.running.pop(call.tool_call_id, None)):
                return
            if may_run(self._terms, [*self._launch.writable, *self._launch.readable], running):
                wanted = "allow_once"
        outcome = {"outcome": "cancelled"}
        for option in request.options:
            if option.get("kind") == wanted:
                outcome = {"outcome": "selected", "optionId": option["optionId"]}
        self._peer.send(id=request_id, result={"outcome": outcome})
        del self._asked[request_id]

    async def _report_logged_retries(self) -> None:
        seen = ""
        while True:
            await trio.sleep(LOG_INTERVAL)
            if (logged := self._cli.stderr.tail()) != seen and (retry := turn.logged_retry(logged)):
                self._emit(retry)
            seen = logged

    async def _call(self, method: str, **params: object) -> Any:
        try:
            return await self._peer.request(method, params)[1].result() or {}
        except jsonrpc.Refused as refusal:
            fault = refusal.fault
            if fault.code == jsonrpc.INVALID_PARAMS and (option := params.get("configId")):
                problem = f"is not one that {self._driver.label} offers"
                raise InvalidArguments((str(option), problem)) from None
            said = f"{fault.message} {lookup(fault.data, 'details') or ''}".strip()
            raise self._refusal(method, turn.classify(fault), said) from None
        except jsonrpc.Closed:
            if self._broken:
                raise self._broken from None
        status = await self._cli.exit_status()
        problem = f"{ending(status)} ({self._cli.stderr.tail(500) or 'with no message'})"
        raise self._error(self._code_if_lost, problem, self._advice)

    def _refusal(self, method: str, kind: str | None, said: str) -> ToolError:
        said = children.printable(said)[:1000]
        if kind == "rate_limited":
            return self._error(kind, f"is rate-limited ({said})", "wait, or use another model")
        if kind == "not_signed_in":
            return self._error(kind, f"is not signed in ({said})", self._profile.sign_in)
        if method == "session/load":
            return self._error("thread_not_found", f"cannot load the thread ({said})", "start anew")
        return self._error("turn_failed", f"failed ({said})", f"{self._advice} with this model")

    @property
    def _code_if_lost(self) -> str:
        return "outcome_unknown" if self._turn else "unavailable"

    def _error(self, code: str, problem: str, advice: str) -> ToolError:
        return ToolError(self._driver.code(code), f"{self._driver.label} {problem}; {advice}")


def _image(path: str) -> dict[str, str]:
    media_type, data = read_image(path)
    return {"type": "image", "mimeType": media_type, "data": data}
