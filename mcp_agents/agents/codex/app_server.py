"""One running App Server: requests with their failure rules, and events routed by thread."""

import re
from collections import deque
from pathlib import Path
from typing import Any, Protocol

import msgspec
import trio
lazy import tenacity

from mcp_agents import jsonl, jsonrpc
from mcp_agents.agents.api import KnownThreads
from mcp_agents.agents.codex import login
from mcp_agents.agents.codex.config import unavailable
from mcp_agents.agents.codex.home import identity_of
from mcp_agents.agents.codex.loaded import LoadedThreads
from mcp_agents.agents.codex.user import User
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.settings import Settings
from supervisors import Generation, ProcessTree

READ_TIMEOUT = 30
QUOTA_TIMEOUT = 2
UNLOAD_TIMEOUT, UNLOAD_POLL = 15, 0.05
INTERNAL_ERROR = -32603
DELTAS = {
    "item/agentMessage/delta",
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
}
# Nearly all of Codex's errors have one code, so only their words tell them apart.
STILL_LOADED = re.compile("already has an active writer|is closing")
BAD_CONFIG = re.compile(r"config\.toml|(load|invalid) config", re.IGNORECASE)
PROVIDER_CHANGE = re.compile("model provider from `(.*)` to `(.*)`")
HINTS = {
    "no rollout found|thread not (found|loaded)|invalid (session|thread) id": (
        "see codex-thread-list for this project's threads; an archived one needs unarchiving"
    ),
    "is archived": "use codex-thread-unarchive first",
    "sandbox helper": "its sandbox cannot start, so check that `codex sandbox -- true` works here",
    "No space left|disk is full": "free some disk space",
}


class Listener(Protocol):
    def on_frame(self, frame: jsonrpc.Frame, thread_id: str) -> None: ...
    def on_oversized(self, line: jsonl.Oversized) -> None: ...
    def on_closed(self) -> None: ...


class ServerFault(ToolError):
    """This server has gone bad and has been retired. A new one may do better."""


class _Addressed(msgspec.Struct, gc=False):
    threadId: str | None = None


_ADDRESS = msgspec.json.Decoder(_Addressed | None)


def outcome_unknown() -> ServerFault:
    return ServerFault(
        "codex_outcome_unknown",
        "Codex died or stopped answering after the work was sent; it was not repeated, so check "
        "the workspace, then reply to the thread",
    )


def provider_mismatch(actual: str, expected: str) -> ToolError:
    return ToolError(
        "codex_provider_mismatch",
        f"Codex would send the prompt to {actual}, not to your {expected}, so nothing was sent; "
        "start a new thread, with forkFrom if it needs an earlier one's history",
    )


def _still_loaded(error: BaseException) -> bool:
    return isinstance(error, ToolError) and error.code == "codex_thread_busy"


class AppServer:
    # `launch` sets these two when it starts the process.
    tree: ProcessTree
    tools: Path

    def __init__(self, generation: Generation, settings: Settings, user: User, home: Path) -> None:
        self.generation = generation
        self.user = user
        self.home = home
        self.login = login.fingerprint(user)
        self.cancel_grace = max(settings.cancel_grace, 1)
        self.exit_status: int | None = None
        self.version: tuple[int, ...] = ()
        self.provider = "openai"
        self.requirements: Json = {}
        self.signed_in = True
        self.peer = jsonrpc.Peer()
        self.listeners: dict[str, Listener] = {}
        self.only_listener: Listener | None = None  # It gets its subagents' events too.
        self.loaded = LoadedThreads(self.peer)
        self._settings = settings
        self._needed_files: dict[Path, object] = {}
        self._rate_limits: dict[str, Json] = {}
        self._unclaimed: deque[tuple[str, jsonrpc.Frame]] = deque(maxlen=256)
        self._last_delta = 0, ""
        self._models: list[Json] | None = None

    def depend_on(self, *files: Path) -> None:
        self._needed_files |= {file: identity_of(file) for file in files}

    def is_intact(self) -> bool:
        """Codex runs its own program as its sandbox, so it breaks when that is replaced."""
        return all(identity_of(file) == known for file, known in self._needed_files.items())

    def check_home(self) -> None:
        """Without the link to the user's config, Codex would quietly use its own defaults."""
        if identity_of(self.home / "config.toml") != identity_of(self.user.home / "config.toml"):
            message = f"{self.home} was deleted under Codex, so nothing was sent; call again"
            raise self.fault("codex_state_unavailable", message)

    # Requests.

    async def request(self, method: str, **params: object) -> Any:
        """The caller bounds the wait. Unlike with `read` and `change`, silence ends no server."""
        return await self.answer_to(self.peer.request(method, params)[1], changes=False)

    async def read(self, method: str, **params: object) -> Any:
        with trio.move_on_after(READ_TIMEOUT):
            return await self.request(method, **params)
        message = f"Codex did not answer {method} within {READ_TIMEOUT} s; call again"
        raise self.fault("codex_app_server_timeout", message)

    async def change(self, method: str, **params: object) -> Any:
        """A cancel waits out its grace for the answer, which alone says what to undo."""
        await trio.lowlevel.checkpoint_if_cancelled()
        _, pending = self.peer.request(method, params)
        try:
            with trio.move_on_after(self._settings.mutation_timeout):
                await pending.settled.wait()
        except trio.Cancelled:
            with trio.move_on_after(self.cancel_grace, shield=True):
                await pending.settled.wait()
            if not pending.settled.is_set():
                self.generation.retire()
                raise
        if not pending.settled.is_set():
            self.generation.stop()
            raise outcome_unknown()
        # The caller must get the answer. A pending cancel takes effect at its next await.
        with trio.CancelScope(shield=True):
            return await self.answer_to(pending, changes=True)

    async def change_once_unloaded(self, method: str, **params: object) -> Any:
        """For a thread that this or another server has finished with, but may not have let go."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_still_loaded),
            wait=tenacity.wait_fixed(UNLOAD_POLL),
            stop=tenacity.stop_after_attempt(int(UNLOAD_TIMEOUT / UNLOAD_POLL)),
            reraise=True,
        )
        return await retrying(self.change, method, **params)

    def fault(self, code: str, message: str) -> ServerFault:
        self.generation.retire()
        return ServerFault(code, message)

    async def answer_to(self, pending: jsonrpc.Pending, *, changes: bool) -> Any:
        try:
            return await pending.result()
        except jsonrpc.Closed:
            if changes:
                raise outcome_unknown() from None
            raise self.fault("codex_app_server_unavailable", "Codex died; call again") from None
        except jsonrpc.Refused as refusal:
            raise self._explain(refusal.fault) from None

    def _explain(self, refusal: jsonrpc.Fault) -> ToolError:
        said = refusal.message[:1000]
        if STILL_LOADED.search(said):
            return ToolError(
                "codex_thread_busy",
                "another Codex process has this thread open; close it there, or resume its client "
                "if that is suspended, and call again",
            )
        if change := PROVIDER_CHANGE.search(said):
            return provider_mismatch(*change.groups())
        if BAD_CONFIG.search(said):  # The rest of the message quotes the file.
            file = self.user.home / "config.toml"
            return unavailable(f"Codex rejects {file} or the project's own; `codex` will say why")
        hints = [hint for sign, hint in HINTS.items() if re.search(sign, said)]
        error = self.fault if refusal.code == INTERNAL_ERROR else ToolError
        return error("codex_app_server_error", "; ".join([f"Codex refused: {said}", *hints]))

    # What is asked once, or seldom.

    async def learn_settings(self) -> None:
        """Codex also has layers that are in no file, such as an organisation's."""
        self.provider = (await self.read("config/read"))["config"].get("model_provider") or "openai"
        self.requirements = (await self.read("configRequirements/read"))["requirements"] or {}
        self.provider = self.requirements.get("modelProvider") or self.provider

    async def sign_in(self) -> None:
        is_restricted = login.is_restricted(self.user) or self.requirements.get(
            "allowedLoginMethods"
        )
        if key := self.user.api_key:
            await self.change("account/login/start", type="apiKey", apiKey=key)
        elif self.login is None or is_restricted:
            # With a ChatGPT login this request goes to OpenAI, so it is made only when needed.
            try:
                account = await self.read("account/read")
            except ToolError:
                return
            self.signed_in = bool(account["account"] or not account["requiresOpenaiAuth"])

    async def models(self) -> list[Json]:
        if self._models is None:
            self._models = (await self.read("model/list", includeHidden=True, limit=1000))["data"]
        return self._models

    async def rate_limits(self) -> list[Json]:
        """Codex announces only the last bucket of a response, and the main one comes first."""
        buckets = self._rate_limits
        if buckets.keys() - {"codex"}:
            with trio.move_on_after(QUOTA_TIMEOUT):
                try:
                    reply = await self.request("account/rateLimits/read")
                    buckets = buckets | (reply.get("rateLimitsByLimitId") or {})
                except ToolError:
                    pass  # Only a ChatGPT login can ask.
        return list(buckets.values())

    async def list_threads(self, **query: object) -> Any:
        # The index alone is twenty times faster. Threads of every model provider are wanted.
        return await self.read("thread/list", useStateDbOnly=True, modelProviders=[], **query)

    # Loaded threads.

    async def unload(self, thread_id: str) -> None:
        self.loaded.let_go(thread_id)
        with trio.move_on_after(UNLOAD_TIMEOUT):
            while thread_id in self.loaded.by_id and not self.peer.closed:
                await trio.sleep(UNLOAD_POLL / 10)
            return
        raise self.fault("codex_thread_busy", "Codex has not let go of the thread; call again")

    async def end_rests(self, threads: KnownThreads) -> None:
        """The threads of a retired server are wanted by the one that follows it."""
        await self.loaded.end_rests(
            lambda thread_id: (
                not self.generation.accepting or threads.is_leased_elsewhere(thread_id)
            )
        )

    # Events.

    def listen(self, thread_id: str, listener: Listener) -> None:
        """Route the thread's events to `listener`, with those that came before its id was known."""
        self.listeners[thread_id] = listener
        for early in [each for each in self._unclaimed if each[0] == thread_id]:
            self._unclaimed.remove(early)
            listener.on_frame(early[1], thread_id)

    def close(self) -> None:
        self.generation.retire()
        self.peer.close()
        for listener in self.listeners.values():
            listener.on_closed()

    def on_frame(self, frame: jsonrpc.Frame) -> None:
        address = _ADDRESS.decode(frame.params)
        thread_id = (address and address.threadId) or ""
        if frame.method in DELTAS:
            # A delta only shows that its thread is alive, so one for each read is enough.
            if (delta := (self.peer.reads, thread_id)) == self._last_delta:
                return
            self._last_delta = delta
        if frame.method in ("thread/closed", "thread/archived"):
            self.loaded.note_closed(thread_id)
        elif listener := self.listeners.get(thread_id) or (thread_id and self.only_listener):
            listener.on_frame(frame, thread_id)
        elif frame.id is not None:
            self.refuse(frame.id)
        elif frame.method == "mcpServer/startupStatus/updated":
            self._unclaimed.append((thread_id, frame))
        elif frame.method == "account/rateLimits/updated":
            bucket = msgspec.json.decode(frame.params).get("rateLimits") or {}
            self._rate_limits[bucket.get("limitId") or "codex"] = bucket

    def refuse(self, request_id: jsonrpc.RequestId) -> None:
        error = {"code": jsonrpc.METHOD_NOT_FOUND, "message": "not supported by this client"}
        self.peer.send(id=request_id, error=error)

    def on_oversized(self, line: jsonl.Oversized) -> None:
        ends = line.head + line.tail
        owners = [each for key, each in self.listeners.items() if key.encode() in ends]
        for listener in owners or self.listeners.values():  # It could be anyone's answer.
            listener.on_oversized(line)
