"""One turn on a `codex mcp-server`."""

import shlex
from contextlib import ExitStack

import msgspec
import trio

from mcp_agents import jsonl, jsonrpc
from mcp_agents.agents import events
from mcp_agents.agents.api import Answer, Choice, Host, Prompt, TurnNotActive
from mcp_agents.agents.codex import left_out, loading, login, policy, requests
from mcp_agents.agents.codex.turn import Change, HookEntry, empty_answer, reason_of, refused_by_hook
from mcp_agents.agents.codex_legacy.server import Server
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.settings import Settings
from supervisors import open_companions

GOAL_PREFIX = "Keep working towards this goal until it is met:"
THREAD_ENDED = "it was not repeated and its thread has ended; check the workspace, then call codex"
STEPS = {"exec_command_begin": "running a command", "patch_apply_begin": "making an edit"}
TURN_ENDED = ("task_complete", "turn_complete")
DECISIONS = {
    "accept": "approved",
    "acceptForSession": "approved_for_session",
    "decline": {"denied": {"rejection": "rejected by the user"}},
}
_PARAMS = msgspec.json.Decoder(Json | None)


class LegacyThread:
    def __init__(self, settings: Settings, server: Server, choice: Choice, host: Host) -> None:
        # The thread can take a reply. That is false from each prompt until its answer.
        self.is_usable = bool(server.thread_id)
        self.placeholders = ExitStack()
        self._settings, self._server, self._choice, self._host = settings, server, choice, host
        self._plan = server.plan
        self._last_said = self._hook_refusal = ""
        self._steps: set[str] = set()
        requirements = policy.requirements_on_file()
        self._approvals = policy.approvals(
            settings.approval_policy, self._plan.user, requirements, can_ask=True
        )
        if self._approvals.is_imposed and self._approvals.are_relayed:
            raise policy.conflict(
                "each command needs approval, as this project is marked untrusted or your "
                "organisation requires it, and codex-legacy cannot ask; use --provider codex"
            )

    async def steer(self, text: str) -> str | None:
        raise TurnNotActive

    async def run(self, prompt: Prompt) -> Answer:
        goal = f"{GOAL_PREFIX}\n{prompt.goal}" if prompt.goal else None
        arguments: Json
        if thread_id := self._server.thread_id:
            text = "\n\n".join(filter(None, [goal, prompt.text]))
            tool, arguments = "codex-reply", {"threadId": thread_id, "prompt": text}
            self._host.emit(self._server.configured)
        else:
            tool, arguments = "codex", self._first_arguments(prompt.text, goal)
        await trio.to_thread.run_sync(self._plan.confinement.hold_guarded_paths, self.placeholders)
        self.is_usable = False
        answer = await self._call(tool, arguments)
        self.is_usable = True
        if not answer.strip():
            raise refused_by_hook(self._hook_refusal) if self._hook_refusal else empty_answer()
        return Answer(answer)

    def _first_arguments(self, text: str, goal: str | None) -> Json:
        """The server's own `-c` flags do not reach its threads, so they are all given again."""
        plan, server = self._plan, self._server
        config = left_out.for_server(plan.user, server.home)
        config |= loading.thread_config(plan, self._choice, server.tools)
        config["developer_instructions"] = "\n\n".join(filter(None, [plan.instructions, goal]))
        # A `sandbox` argument would drop the profile's denials.
        config["default_permissions"] = plan.confinement.running
        config |= {"approval_policy": self._approvals.policy, "approvals_reviewer": "user"}
        if self._choice.model:
            config["model"] = self._choice.model
        return {"prompt": text, "cwd": str(plan.terms.cwd), "config": config}

    async def _call(self, tool: str, arguments: Json) -> str:
        server = self._server
        _, pending = server.peer.request("tools/call", {"name": tool, "arguments": arguments})

        async def mark_answer() -> None:
            await pending.settled.wait()
            server.to_inbox.send_nowait(None)

        async with open_companions() as nursery:
            nursery.start_soon(mark_answer)
            with trio.CancelScope() as overdue:
                while frame := await server.inbox.receive():
                    params = jsonl.decode(_PARAMS, frame.params) or {}
                    if frame.id is not None:
                        server.peer.send(id=frame.id, result=await self._approve(frame.id, params))
                        continue
                    event = params.get("msg", {})
                    await self._on_event(event)
                    if event.get("type") in TURN_ENDED:
                        overdue.relative_deadline = self._settings.terminal_grace
        if overdue.cancelled_caught:  # Codex has been known to finish a turn and never answer.
            return self._last_said
        try:
            result = await pending.result()
        except jsonrpc.Closed:
            raise ToolError("codex_outcome_unknown", f"Codex died; {THREAD_ENDED}") from None
        except jsonrpc.Refused as refusal:
            raise _failed(str(refusal)) from None
        text = "".join(block.get("text", "") for block in result["content"])
        if result.get("isError"):
            raise _failed(text)
        return text

    async def _approve(self, request_id: jsonrpc.RequestId, params: Json) -> Json:
        cannot_ask = self._host.is_background or not self._host.can_ask
        if cannot_ask and self._approvals.are_relayed:
            raise ToolError(
                "codex_unexpected_approval",
                "Codex asked for approval, which only a blocking call from a client with forms "
                "can give here; use --provider codex, or --approval_policy never",
            )
        changes = [
            Change(path, change.get("unified_diff") or change.get("content", ""))
            for path, change in params.get("codex_changes", {}).items()
        ]
        asked = {"command": shlex.join(params.get("codex_command", ()))}
        asked["reason"] = params.get("codex_reason") or ""
        method = requests.COMMAND if "codex_command" in params else requests.FILE_CHANGE
        request = requests.Request(request_id, method, asked, changes)
        is_confined = self._plan.terms.is_confined
        answer = await requests.settle(
            request, self._host, self._approvals, is_confined=is_confined
        )
        return {"decision": DECISIONS.get(answer["decision"], "abort")}

    async def _on_event(self, event: Json) -> None:
        kind, emit = event.get("type", ""), self._host.emit
        if kind == "stream_error":
            emit(events.Retrying((event.get("additional_details") or event["message"])[:300]))
            return
        emit(events.ALIVE)
        if kind in ("exec_command_end", "patch_apply_end"):
            self._end_steps({event["call_id"]})
        elif kind in ("token_count", "agent_message", *TURN_ENDED):
            self._end_steps(self._steps)  # A command that still runs is in the background.
        if kind == "session_configured" and not self._server.thread_id:
            await self._on_configured(event)
        elif kind in ("task_started", "turn_started"):
            emit(events.Accepted())
        elif kind == "agent_message":
            self._last_said = event["message"]
            emit(events.Partial(self._last_said))
            if event.get("phase") == "commentary":
                emit(events.Remark(self._last_said))
        elif kind in STEPS:
            self._steps.add(step := event["call_id"])
            emit(events.StepStarted(step, STEPS[kind], shlex.join(event.get("command", ()))))
        elif kind == "error" and event.get("codex_error_info") == "unauthorized":
            raise login.rejected()
        elif kind == "turn_aborted":
            raise ToolError("codex_turn_interrupted", f"Codex aborted the turn; {THREAD_ENDED}")
        elif kind == "hook_completed":
            self._on_hook(event["run"])
        elif kind in TURN_ENDED:
            self._last_said = event.get("last_agent_message") or ""

    def _on_hook(self, run: Json) -> None:
        if run["event_name"] == "user_prompt_submit" and run["status"] in ("blocked", "stopped"):
            self._hook_refusal = reason_of(msgspec.convert(run["entries"], list[HookEntry]))

    def _end_steps(self, ended: set[str]) -> None:
        for step in self._steps & ended:
            self._steps.remove(step)
            self._host.emit(events.StepEnded(step))

    async def _on_configured(self, event: Json) -> None:
        """This protocol tells what took effect only once the prompt is on its way."""
        plan, server = self._plan, self._server
        if (event.get("active_permission_profile") or {}).get("id") != plan.confinement.running:
            problem = f"Codex did not apply the {plan.terms.sandbox} sandbox"
            raise ToolError(
                "codex_protocol_error", f"{problem}, so the turn was stopped; {THREAD_ENDED}"
            )
        expected = plan.user.config.model_provider
        if expected and event.get("model_provider_id") != expected:
            problem = f"Codex did not use your model provider {expected}, so the turn was stopped"
            raise ToolError("codex_protocol_error", f"{problem}; {THREAD_ENDED}")
        model, effort = event["model"], event.get("reasoning_effort")
        server.thread_id = event["thread_id"]
        network = plan.confinement.network
        server.configured = events.Configured(model=model, effort=effort, network=network)
        self._host.emit(server.configured)
        kept = Choice(model=model, effort=effort, subagents=self._choice.subagents)
        await self._host.bind(server.thread_id, kept)


def _failed(reason: str) -> ToolError:
    return ToolError("codex_turn_failed", f"the turn failed: {reason[:2000]}; {THREAD_ENDED}")
