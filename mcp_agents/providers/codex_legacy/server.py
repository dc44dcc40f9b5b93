"""One `codex mcp-server` and the one thread that it holds.

Threads do not share a server, because this protocol cannot stop a turn's commands: an interrupt
leaves them running. Only the end of the process tree does, and that must cost no other thread.
"""

import math
import shlex
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import trio

from mcp_agents import __version__, children, jsonl, jsonrpc, state
from mcp_agents.errors import ToolError
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers.codex import launch, requests
from mcp_agents.providers.codex.home import UserHome, furnish, login_rejected, override, unavailable
from mcp_agents.tools import Json
from supervisors import Generation, open_companions, open_process_tree

NO_THREAD = "it was not repeated and its thread has ended; check the workspace, then call codex"
ACTIVITY = {"exec_command_begin": "running a command", "patch_apply_begin": "making an edit"}
DECISIONS = {
    "accept": "approved",
    "acceptForSession": "approved_for_session",
    "decline": {"denied": {"rejection": "rejected by the user"}},
}
_PARAMS = msgspec.json.Decoder(Json | None)


class Server:
    def __init__(self, runtime: Runtime, generation: Generation, user: UserHome) -> None:
        self.generation, self.user = generation, user
        self.config = launch.required_settings(runtime, user)
        self.peer = jsonrpc.Peer(jsonrpc="2.0")
        self._runtime = runtime
        # None marks the answer, which must not overtake the events before it.
        self._post, self._inbox = trio.open_memory_channel[jsonrpc.Frame | None](math.inf)

    def on_frame(self, frame: jsonrpc.Frame) -> None:
        self._post.send_nowait(frame)

    async def call(self, job: Job, tool: str, arguments: Json) -> str:
        async def mark_answer() -> None:
            await pending.settled.wait()
            self._post.send_nowait(None)

        job.touch()
        _, pending = self.peer.request("tools/call", {"name": tool, "arguments": arguments})
        async with open_companions() as nursery:
            nursery.start_soon(mark_answer)
            with trio.CancelScope() as overdue:
                while frame := await self._next(job):
                    params = jsonl.decode(_PARAMS, frame.params) or {}
                    if frame.id is not None:
                        self.peer.send(id=frame.id, result=await self._approve(job, params))
                    elif await _note(job, params.get("msg", {})):
                        overdue.relative_deadline = self._runtime.settings.terminal_grace
        if overdue.cancelled_caught:  # Codex has been known to finish a turn and never answer.
            return job.partial
        try:
            result = await pending.result()
        except jsonrpc.Closed:
            raise ToolError("codex_outcome_unknown", f"Codex died; {NO_THREAD}") from None
        except jsonrpc.Refused as refusal:
            raise _failed(str(refusal)) from None
        text = "".join(block.get("text", "") for block in result["content"])
        if result.get("isError"):
            raise _failed(text)
        return text

    async def _next(self, job: Job) -> jsonrpc.Frame | None:
        settings = self._runtime.settings
        idle = settings.codex_idle_timeout or math.inf
        with trio.move_on_at(job.last_activity + idle):
            while True:
                with trio.move_on_after(settings.wait_interval or math.inf):
                    return await self._inbox.receive()
                if not job.background:
                    job.report(f"silent for {trio.current_time() - job.last_activity:.0f} s")
        message = f"the turn was silent for {idle:g} s (--codex_idle_timeout); {NO_THREAD}"
        raise ToolError("codex_idle_timeout", message)

    async def _approve(self, job: Job, params: Json) -> Json:
        if job.background or not job.can_ask:
            raise ToolError(
                "codex_unexpected_approval",
                "Codex asked for approval, which only a blocking call from a client with forms "
                "can give here; use --provider codex, or --approval_policy never",
            )
        method = requests.COMMAND if "codex_command" in params else requests.FILE_CHANGE
        asked = {"command": shlex.join(params.get("codex_command", ()))}
        paths = ", ".join(params.get("codex_changes", ())) or params.get("message", "")
        answer = await requests.settle(self._runtime, job, method, asked, paths)
        return {"decision": DECISIONS.get(answer["decision"], "abort")}


def _failed(reason: str) -> ToolError:
    return ToolError("codex_turn_failed", f"the turn failed: {reason[:2000]}; {NO_THREAD}")


async def _note(job: Job, event: Json) -> bool:
    """Whether the turn is complete."""
    kind = event.get("type", "")
    if kind != "stream_error":  # A retry is no progress.
        job.touch()
    if kind == "session_configured":
        job.facts["model"] = event["model"]
        await job.bind_thread(event["thread_id"])
    elif kind in ("task_started", "turn_started"):
        await job.accept()
    elif kind == "agent_message":
        job.partial = event["message"]
        if event.get("phase") == "commentary":
            job.comment(event["message"])
    elif kind in ACTIVITY:
        job.report(ACTIVITY[kind])
    elif kind == "error" and event.get("codex_error_info") == "unauthorized":
        raise login_rejected()
    elif kind == "turn_aborted":
        raise ToolError("codex_turn_interrupted", f"Codex aborted the turn; {NO_THREAD}")
    elif kind in ("task_complete", "turn_complete"):
        job.partial = event.get("last_agent_message") or ""
        return True
    return False


@asynccontextmanager
async def open_server(runtime: Runtime, generation: Generation) -> AsyncIterator[Server]:
    """Its home is its own, and the keeper deletes it even if the bridge is killed."""

    async def read() -> None:
        with suppress(ValueError):
            await server.peer.read(tree.stdout, server.on_frame, lambda oversized: None)
        generation.retire()
        server.peer.close()

    async def watch() -> None:
        await tree.wait()
        await trio.sleep(0.2)  # The reader normally gets there first, unless a child has the pipe.
        generation.retire()
        server.peer.close()

    user, stderr = UserHome.read(), children.Stderr(launch.origin_only)
    server = Server(runtime, generation, user)
    try:
        store = Path(tempfile.mkdtemp(dir=state.private_dir(runtime.state_dir / "homes")))
        furnish(home := store / "home", user)
    except OSError as error:
        raise runtime.state_error(error) from None
    async with (
        open_process_tree(
            [
                "codex",
                "mcp-server",
                *(w for pair in server.config.items() for w in override(*pair)),
            ],
            cwd=runtime.project.root,
            env=children.environment(CODEX_HOME=str(home), CODEX_SQLITE_HOME=str(home)),
            grace=launch.GRACE,
            locks=[runtime.presence.lock],
            linger=True,
            farewell=(["/bin/rm", "-rf", str(store)], 5),
        ) as tree,
        open_companions() as nursery,
    ):
        nursery.start_soon(server.peer.outbox.drain, tree.stdin)
        nursery.start_soon(stderr.drain, tree.stderr, "codex")
        nursery.start_soon(read)
        nursery.start_soon(watch)
        client = {"name": "mcp-agents", "version": __version__}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        try:
            with trio.fail_after(runtime.settings.init_timeout):
                await server.peer.request("initialize", hello)[1].result()
        except (jsonrpc.Closed, jsonrpc.Refused, trio.TooSlowError):
            problem = "`codex mcp-server` did not start; see the bridge's log"
            raise unavailable(f"{problem}, or use --provider codex") from None
        server.peer.send(method="notifications/initialized")
        try:
            yield server
        finally:
            server.peer.close()
