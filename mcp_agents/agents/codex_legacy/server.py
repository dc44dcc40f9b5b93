"""One `codex mcp-server` and the one thread that it holds.

Threads do not share a server, because this protocol cannot stop a turn's commands: an interrupt
leaves them running. Only the end of the process tree does, and that must cost no other thread.
"""

import math
import shlex
import shutil
from contextlib import closing, suppress

import msgspec
import trio

from mcp_agents import __version__, children, jsonl, jsonrpc, log
from mcp_agents.errors import ToolError
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers.codex import launch, requests
from mcp_agents.providers.codex.home import UserHome, furnish, login_rejected, override, unavailable
from mcp_agents.providers.headless import make_scratch
from mcp_agents.providers.threads import Policy
from mcp_agents.tools import Json
from supervisors import ProcessTree, open_companions, open_process_tree

NO_THREAD = "it was not repeated and its thread has ended; check the workspace, then call codex"
ACTIVITY = {"exec_command_begin": "running a command", "patch_apply_begin": "making an edit"}
DECISIONS = {
    "accept": "approved",
    "acceptForSession": "approved_for_session",
    "decline": {"denied": {"rejection": "rejected by the user"}},
}
_PARAMS = msgspec.json.Decoder(Json | None)


class Server:
    """Starts at once, and lives until it is stopped, it dies or the runtime ends."""

    def __init__(self, runtime: Runtime, policy: Policy) -> None:
        self.policy, self.user = policy, UserHome.read()
        self.config = launch.required_settings(runtime, self.user)
        self.peer = jsonrpc.Peer(jsonrpc="2.0")  # closed as soon as the server is of no more use
        self._runtime = runtime
        # None marks the answer, which must not overtake the events before it.
        self._post, self._inbox = trio.open_memory_channel[jsonrpc.Frame | None](math.inf)
        try:
            self._store = make_scratch(runtime, "homes")
            furnish(self._store / "home", self.user)
        except OSError as error:
            raise runtime.state_error(error) from None
        self.task = runtime.supervisor.spawn("mcp-server", self._live)

    async def _live(self) -> None:
        home, stderr = str(self._store / "home"), children.Stderr(launch.origin_only)
        overrides = [word for pair in self.config.items() for word in override(*pair)]
        try:
            async with (
                open_process_tree(
                    ["codex", "mcp-server", *overrides],
                    cwd=self._runtime.project.root,
                    env=children.environment(CODEX_HOME=home, CODEX_SQLITE_HOME=home),
                    grace=launch.GRACE,
                    locks=[self._runtime.presence.lock],
                    linger=True,
                    farewell=(["/bin/rm", "-rf", str(self._store)], 5),  # even if we are killed
                ) as tree,
                open_companions() as nursery,
            ):
                nursery.start_soon(self.peer.outbox.drain, tree.stdin)
                nursery.start_soon(stderr.drain, tree.stderr, "codex")
                nursery.start_soon(_limit_drain, tree, nursery.cancel_scope)
                with closing(self.peer), suppress(ValueError):
                    await self.peer.read(tree.stdout, self._post.send_nowait, lambda long: None)
        except OSError as error:
            log(f"codex mcp-server cannot start: {error}")
        finally:
            self.peer.close()
            shutil.rmtree(self._store, ignore_errors=True)

    async def _shake_hands(self) -> None:
        client = {"name": "mcp-agents", "version": __version__}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        try:
            with trio.fail_after(self._runtime.settings.init_timeout):
                await self.peer.request("initialize", hello)[1].result()
        except (jsonrpc.Closed, jsonrpc.Refused, trio.TooSlowError):
            problem = "`codex mcp-server` did not start; see the bridge's log"
            raise unavailable(f"{problem}, or use --provider codex") from None
        self.peer.send(method="notifications/initialized")

    async def call(self, job: Job, tool: str, arguments: Json) -> str:
        async def mark_answer() -> None:
            await pending.settled.wait()
            self._post.send_nowait(None)

        if tool == "codex":  # the first turn
            await self._shake_hands()
        job.touch()
        _, pending = self.peer.request("tools/call", {"name": tool, "arguments": arguments})
        async with open_companions() as nursery:
            nursery.start_soon(mark_answer)
            with trio.CancelScope() as overdue:
                while frame := await self._next(job):
                    params = jsonl.decode(_PARAMS, frame.params) or {}
                    if frame.id is not None:
                        self.peer.send(id=frame.id, result=await self._approve(job, params))
                    elif await _note(job, params.get("msg", {}), self.policy):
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
        idle = settings.idle_timeout or math.inf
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


async def _note(job: Job, event: Json, policy: Policy) -> bool:
    """Whether the turn is complete."""
    kind = event.get("type", "")
    if kind != "stream_error":  # A retry is no progress.
        job.touch()
    if kind == "session_configured":
        profile = (event.get("active_permission_profile") or {}).get("id")
        if profile != launch.PROFILES[policy.sandbox]:
            message = f"Codex did not apply the {policy.sandbox} sandbox, so the turn was stopped"
            raise ToolError("codex_protocol_error", f"{message}; {NO_THREAD}")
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


async def _limit_drain(tree: ProcessTree, reading: trio.CancelScope) -> None:
    await tree.wait()
    await trio.sleep(0.2)  # The reader normally gets there first, unless a child has the pipe.
    reading.cancel()
