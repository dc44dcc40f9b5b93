"""One running App Server: requests with their failure rules, and events routed by thread."""

import re
from collections import deque
from typing import Any, Protocol

import msgspec
import tenacity
import trio

from mcp_agents import jsonl, jsonrpc
from mcp_agents.errors import ToolError
from mcp_agents.providers.codex.home import UserHome, unavailable
from mcp_agents.settings import Settings
from mcp_agents.tools import Json
from supervisors import Generation, ProcessTree

READ_TIMEOUT = 30
REST = 1  # Other bridges cannot continue the thread for this long.
UNLOAD_PATIENCE, UNLOAD_POLL = 15, 0.05
# Nearly all of Codex's errors have one code, so only their words tell them apart.
STILL_LOADED = re.compile("already has an active writer|is closing")
BAD_CONFIG = re.compile(r"config\.toml|(load|invalid) config", re.IGNORECASE)
HINTS = {
    "no rollout found|thread not (found|loaded)|invalid (session|thread) id": (
        "see codex-thread-list for this project's threads; an archived one needs unarchiving"
    ),
    "is archived": "use codex-thread-unarchive first",
}


class Listener(Protocol):
    def on_frame(self, frame: jsonrpc.Frame, thread_id: str) -> None: ...
    def on_oversized(self, line: jsonl.Oversized) -> None: ...
    def wake(self) -> None: ...


class _Addressed(msgspec.Struct, gc=False):
    threadId: str | None = None


_ADDRESS = msgspec.json.Decoder(_Addressed | None)


def outcome_unknown() -> ToolError:
    return ToolError(
        "codex_outcome_unknown",
        "Codex died or stopped answering after the work was sent; it was not repeated, so check "
        "the workspace, then reply to the thread",
    )


def _still_loaded(error: BaseException) -> bool:
    return isinstance(error, ToolError) and error.code == "codex_thread_busy"


class AppServer:
    tree: ProcessTree  # once it has been started

    def __init__(self, generation: Generation, settings: Settings, user: UserHome) -> None:
        self.generation = generation
        self.user = user
        self.cancel_grace = max(settings.cancel_grace, 1)
        self.exit_status: int | None = None
        self.version: tuple[int, ...] = ()
        self.peer = jsonrpc.Peer()
        self.listeners: dict[str, Listener] = {}
        self.sole_user: Listener | None = None  # gets its subagents' events too
        self.loaded: set[str] = set()  # until Codex says that it has closed them
        self.resting: dict[str, tuple[object, float]] = {}  # not let go of yet, oldest first
        self.rate_limits: Json = {}
        self.signed_in = True
        self._settings = settings
        self._unclaimed: deque[tuple[str, jsonrpc.Frame]] = deque(maxlen=256)
        self._someone_rests = trio.Event()
        self._models: list[Json] | None = None

    async def request(self, method: str, **params: object) -> Any:
        """The caller bounds the wait. Unlike with `read` and `change`, silence ends no server."""
        return await self._answer_to(self.peer.request(method, params)[1], changes=False)

    async def read(self, method: str, **params: object) -> Any:
        with trio.move_on_after(READ_TIMEOUT):
            return await self.request(method, **params)
        self.generation.retire()
        message = f"Codex did not answer {method} within {READ_TIMEOUT} s; call again"
        raise ToolError("codex_app_server_timeout", message)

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
        with trio.CancelScope(shield=True):  # The cancel is felt at the caller's next await.
            return await self._answer_to(pending, changes=True)

    async def change_once_unloaded(self, method: str, **params: object) -> Any:
        """For a thread that this or another server has finished with, but may not have let go."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_still_loaded),
            wait=tenacity.wait_fixed(UNLOAD_POLL),
            stop=tenacity.stop_after_attempt(int(UNLOAD_PATIENCE / UNLOAD_POLL)),
            reraise=True,
        )
        return await retrying(self.change, method, **params)

    async def _answer_to(self, pending: jsonrpc.Pending, *, changes: bool) -> Any:
        try:
            return await pending.result()
        except jsonrpc.Closed:
            raise outcome_unknown() if changes else unavailable("Codex died; call again") from None
        except jsonrpc.Refused as refusal:
            said = str(refusal)[:1000]
        if STILL_LOADED.search(said):
            message = "another Codex process has this thread open; close it there and call again"
            raise ToolError("codex_thread_busy", message)
        if BAD_CONFIG.search(said):  # The rest of the message quotes the file.
            file = self.user.path / "config.toml"
            raise unavailable(f"Codex rejects {file} or the project's own; `codex` will say why")
        hints = [hint for sign, hint in HINTS.items() if re.search(sign, said)]
        raise ToolError("codex_app_server_error", "; ".join([f"Codex refused: {said}", *hints]))

    async def sign_in(self) -> None:
        if key := self.user.api_key:
            await self.change("account/login/start", type="apiKey", apiKey=key)
        elif not self.user.has_login_file:  # With one, asking would cost a trip to the backend.
            try:
                account = await self.read("account/read")
            except ToolError:
                return
            self.signed_in = bool(account["account"] or not account["requiresOpenaiAuth"])
            if not self.signed_in:  # Or has it fallen back to its defaults?
                await self.read("config/read")

    async def models(self) -> list[Json]:
        if self._models is None:
            self._models = (await self.read("model/list", includeHidden=True, limit=1000))["data"]
        return self._models

    async def list_threads(self, **query: object) -> Any:
        # From the index alone, which is twenty times faster, and whatever their model provider.
        return await self.read("thread/list", useStateDbOnly=True, modelProviders=[], **query)

    async def wait_unloaded(self, thread_id: str) -> None:
        if thread_id in self.loaded:
            self.let_go(thread_id)
        with trio.move_on_after(UNLOAD_PATIENCE):
            while thread_id in self.loaded and not self.peer.closed:
                await trio.sleep(UNLOAD_POLL)
            return
        raise ToolError("codex_thread_busy", "Codex has not let go of the thread yet; call again")

    def let_go(self, thread_id: str) -> None:
        """Have a thread that runs no turn unloaded."""
        self.resting.pop(thread_id, None)
        self.peer.request("thread/unsubscribe", {"threadId": thread_id})

    def rest(self, thread_id: str, loaded_as: object) -> None:
        """Keep a finished thread for a moment: loading it takes longer than a short turn."""
        self.resting[thread_id] = loaded_as, trio.current_time() + REST
        self._someone_rests.set()

    async def let_go_of_resting(self) -> None:
        while True:
            await self._someone_rests.wait()
            self._someone_rests = trio.Event()
            while self.resting:
                thread_id, (_, until) = next(iter(self.resting.items()))
                if trio.current_time() >= until:
                    self.let_go(thread_id)
                await trio.sleep_until(until)

    def listen(self, thread_id: str, listener: Listener) -> None:
        """News of a new thread's MCP servers can come before its id does."""
        self.listeners[thread_id] = listener
        for early in [each for each in self._unclaimed if each[0] == thread_id]:
            self._unclaimed.remove(early)
            listener.on_frame(early[1], thread_id)

    def close(self) -> None:
        self.generation.retire()
        self.peer.close()
        for listener in self.listeners.values():
            listener.wake()

    def on_frame(self, frame: jsonrpc.Frame) -> None:
        address = _ADDRESS.decode(frame.params)
        thread_id = (address and address.threadId) or ""
        if frame.method in ("thread/closed", "thread/archived"):
            self.loaded.discard(thread_id)
        elif listener := self.listeners.get(thread_id) or (thread_id and self.sole_user):
            listener.on_frame(frame, thread_id)
        elif frame.id is not None:
            self.refuse(frame)
        elif frame.method == "mcpServer/startupStatus/updated":
            self._unclaimed.append((thread_id, frame))
        elif frame.method == "account/rateLimits/updated":
            self.rate_limits = msgspec.json.decode(frame.params).get("rateLimits") or {}

    def refuse(self, request: jsonrpc.Frame) -> None:
        error = {"code": jsonrpc.METHOD_NOT_FOUND, "message": "not supported by this client"}
        self.peer.send(id=request.id, error=error)

    def on_oversized(self, line: jsonl.Oversized) -> None:
        ends = line.head + line.tail
        owners = [each for key, each in self.listeners.items() if key.encode() in ends]
        for listener in owners or self.listeners.values():  # If it could be anyone's answer.
            listener.on_oversized(line)
