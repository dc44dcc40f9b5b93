"""chrome-devtools-mcp as one MCP session, across the processes that serve it.

Ids pass unchanged both ways. A new process is given the client's handshake privately, and is never
given a tool call or an answer that was meant for an earlier one.
"""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import trio

from mcp_agents import children, jsonl, jsonrpc, log
from mcp_agents.browser import launch
from mcp_agents.jsonl import Json
from mcp_agents.jsonrpc import Frame, RequestId
from mcp_agents.settings import Settings
from supervisors import open_companions, open_process_tree

PRIVATE_ID_PREFIX = "mcp-agents/browser/"
DRAIN_SECONDS = 1
OBJECT = msgspec.json.Decoder(Json)
# None means that the answer was unreadable, or that its process was replaced first.
Answer = Json | jsonl.Oversized | None


@dataclass(frozen=True)
class _Asked:
    line: bytes
    method: str | None
    settle: Callable[[Answer], None]


def _with_id(line: bytes, request_id: RequestId) -> bytes:
    return jsonl.encode(jsonl.decode(OBJECT, line) | {"id": request_id})


class Downstream:
    def __init__(self, settings: Settings, to_client: Callable[[Json], None]) -> None:
        self.port = launch.free_port()
        self._settings, self._to_client = settings, to_client
        self._numbers = itertools.count(1)
        self._asked: dict[RequestId | None, _Asked] = {}
        self._hello = self._initialized = b""  # These two lines are the client's handshake.
        self._shown_ids: set[RequestId] = set()  # The client has had requests with these ids.
        # The rest belongs to the current process. For each of its open requests, `_own_ids` leads
        # from the id that the client was shown to the one that the process chose.
        self._own_ids: dict[RequestId | None, RequestId] = {}
        self._outbox = jsonrpc.Outbox()
        self._scope = trio.CancelScope()
        self._greeted = trio.Event()
        self._greeted.set()

    def ask(self, line: bytes, frame: Frame, settle: Callable[[Answer], None]) -> None:
        """Pass on a request. `settle` is called at most once."""
        self._asked[frame.id] = _Asked(line, frame.method, settle)
        self._outbox.put(line + b"\n")

    def forget(self, request_id: RequestId | None) -> bool:
        """Drop the answer, should one come. Returns whether one was due."""
        return self._asked.pop(request_id, None) is not None

    def tell(self, line: bytes, frame: Frame) -> None:
        """Pass on a notification, or an answer that the current process waits for."""
        if frame.method == "notifications/initialized":
            self._initialized = line + b"\n"
        if frame.method is not None:
            self._outbox.put(line + b"\n")
        elif (own := self._own_ids.pop(frame.id, None)) is not None:
            self._outbox.put(_with_id(line, own))

    def restart(self, *, new_port: bool = False) -> None:
        """From this moment, nothing more is heard from the present process or sent to it."""
        if new_port:
            taken = self.port
            while self.port == taken:
                self.port = launch.free_port()
        self._scope.cancel()
        self._scope, self._outbox, self._own_ids = trio.CancelScope(), jsonrpc.Outbox(), {}
        self._greeted = trio.Event()
        if self._hello:
            self._outbox.put(self._initialized)
        else:
            self._greeted.set()
        for request_id, asked in list(self._asked.items()):
            if asked.method == "tools/call":
                self._asked.pop(request_id).settle(None)
            else:  # Only tool calls have effects, so any other request can be repeated.
                self._outbox.put(asked.line + b"\n")

    async def run(self) -> int:
        """Returns the exit status of a process that ended by itself. Raises `OSError`."""
        while True:
            with self._scope as scope:
                status = await self._run_process(scope, self._outbox, self._greeted)
                if not scope.cancel_called:
                    return status

    async def _run_process(
        self, scope: trio.CancelScope, outbox: jsonrpc.Outbox, greeted: trio.Event
    ) -> int:
        async def write() -> None:
            if not greeted.is_set():
                request_id = f"{PRIVATE_ID_PREFIX}initialize/{next(self._numbers)}"
                with suppress(trio.BrokenResourceError):
                    await tree.stdin.send_all(_with_id(self._hello, request_id))
                await greeted.wait()
            await outbox.drain(tree.stdin)

        async def read() -> None:
            async for lines in jsonl.Batches(tree.stdout, jsonl.FRAME_LIMIT):
                for line in lines:
                    if not scope.cancel_called:
                        self._receive(line)
            drained.set()

        argv, env, cwd = launch.command(self._settings, self.port)
        stderr, drained = children.Stderr(), trio.Event()
        async with open_process_tree(argv, env=env, cwd=cwd) as tree, open_companions() as nursery:
            nursery.start_soon(write)
            nursery.start_soon(read)
            nursery.start_soon(stderr.drain, tree.stderr, "chrome-devtools")
            status = await tree.wait()
            with trio.move_on_after(DRAIN_SECONDS):
                await drained.wait()
                await stderr.ended.wait()
        return status

    def _receive(self, line: bytes | jsonl.Oversized) -> None:
        if isinstance(line, jsonl.Oversized):
            return self._on_unreadable(line, line)
        try:
            frame, message = jsonl.decode(jsonrpc.FRAME, line), jsonl.decode(OBJECT, line)
        except ValueError:
            return self._on_unreadable(
                jsonl.Oversized(line[: jsonl.EDGE], line[-jsonl.EDGE :]), None
            )
        if frame.method is not None:
            self._to_client(self._with_unique_id(frame, message))
        elif str(frame.id).startswith(f"{PRIVATE_ID_PREFIX}initialize/"):
            self._greeted.set()
        elif asked := self._asked.pop(frame.id, None):
            if asked.method == "initialize" and not frame.error:
                self._hello = asked.line
            asked.settle(message)

    def _on_unreadable(self, ends: jsonl.Oversized, answer: Answer) -> None:
        """Settle the request whose id can be found at either end of the line."""
        request_id = None if b'"method"' in ends.head[:64] else jsonrpc.id_of(ends)
        if asked := self._asked.pop(request_id, None):
            asked.settle(answer)
        elif ends.head.strip():
            log(f"WARNING: dropped a line from {launch.PROGRAM} that could not be relayed")

    def _with_unique_id(self, frame: Frame, message: Json) -> Json:
        """The process's message as the client gets it, with no request id used twice.

        Each process counts from 0, so a late answer to the last one could pass for one to this.
        """
        if frame.id is not None:
            shown = frame.id
            if shown in self._shown_ids:
                shown = f"{PRIVATE_ID_PREFIX}downstream-request/{next(self._numbers)}"
            self._shown_ids.add(shown)
            self._own_ids[shown] = frame.id
            return message | {"id": shown}
        if frame.method == "notifications/cancelled":
            params = message.get("params") or {}
            for shown_id, own in self._own_ids.items():
                if own == params.get("requestId"):
                    return message | {"params": params | {"requestId": shown_id}}
        return message
