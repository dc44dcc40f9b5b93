"""Codex, through the `codex mcp-server` that it had until 0.153. Nothing else imports this."""

from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

import trio

from mcp_agents import children
from mcp_agents.errors import InvalidArguments, ProtocolError, ToolError
from mcp_agents.jobs.calls import Handler, Planner, background, blocking
from mcp_agents.jobs.job import Dialect, Job, Plan
from mcp_agents.jobs.runtime import Provider, Runtime
from mcp_agents.jobs.steering import steering_tools
from mcp_agents.jobs.tools import job_tools
from mcp_agents.providers.codex import arguments, launch
from mcp_agents.providers.codex.home import Logins
from mcp_agents.providers.codex_legacy.server import Server
from mcp_agents.providers.headless import sweep_scratch
from mcp_agents.providers.threads import Policy, check_unmoved, turn_frame
from mcp_agents.tools import Call, Json, Reply, Tool

REMOVED_IN = (0, 154, 0)
MAX_IDLE_THREADS = 16  # Each is a process.
NO_ANSWER = -32001
UNANSWERED = ("codex_idle_timeout", "codex_hard_timeout", "codex_turn_interrupted")


class Ask(arguments.NewThread):
    goal: str | None = None


class Continue(arguments.FollowUp):
    goal: str | None = None


class Legacy(Runtime):
    def dialect(self) -> Dialect:
        settings = self.settings
        pacing, grace = settings.status_interval or 30, settings.cancel_grace
        return Dialect("codex", "Codex", settings.timeout or 7200, pacing, grace, "status")

    async def start_services(self) -> None:
        self.idle: dict[str, Server] = {}  # least recently used first
        self._version: tuple[int, ...] | None = None
        self.logins = Logins()
        sweep_scratch(self, "homes")

    def goal(self, given: str | None) -> str | None:
        goal = ((self.settings.goal or "") if given is None else given).strip()
        return f"Keep working towards this goal until it is met:\n{goal}" if goal else None

    async def check_version(self) -> None:
        """A newer Codex would take the word `mcp-server` for a prompt."""
        try:
            self._version = self._version or await children.probe_version("codex")
        except LookupError as reason:
            if str(reason) != "timeout":
                raise _incompatible(f"`codex --version` does not work ({reason})") from None
        if (version := self._version) and not launch.OLDEST <= version < REMOVED_IN:
            self._version = None
            raise _incompatible(f"this is Codex {children.dotted(version)}")

    async def run_turn(self, job: Job, server: Server, tool: str, given: Json) -> str:
        """A turn that does not complete takes its server, and so its commands, with it."""
        async with AsyncExitStack() as frame:
            try:
                await frame.enter_async_context(turn_frame(self, job, server.policy))
                answer = await server.call(job, tool, given)
                self.idle[job.facts["threadId"]] = server
            except BaseException as error:
                server.task.cancel()
                with trio.CancelScope(shield=True):
                    await server.task.wait()
                if isinstance(error, ToolError) and error.code == "codex_auth_invalidated":
                    self.logins.rejected = server.user.login_time
                raise
            if len(self.idle) > MAX_IDLE_THREADS:
                self.idle.pop(next(iter(self.idle))).task.cancel()
            job.answer = answer
        return answer

    def find(self, thread_id: str) -> Server:
        if (server := self.idle.get(thread_id)) and not server.peer.closed:
            return server
        if any(job.accepted and job.record.thread_id == thread_id for job in self.jobs.working()):
            message = "a turn is running on this thread; wait for it"
            raise ToolError("codex_thread_busy", message, threadId=thread_id)
        raise ToolError(
            "codex_thread_not_found",
            f"this bridge keeps only its last {MAX_IDLE_THREADS} threads, and none whose turn "
            "failed or was stopped; start one with codex, or use --provider codex",
        )


def _incompatible(problem: str) -> ToolError:
    return ToolError(
        "codex_app_server_incompatible",
        f"{problem}, and codex-legacy needs 0.149.1 to 0.153: Codex dropped `codex mcp-server` in "
        "0.154.0. Start the bridge with --provider codex",
    )


def plan_thread(legacy: Legacy, asked: Ask) -> Plan:
    settings, allowed = legacy.settings, legacy.settings.allowed_models
    policy = Policy(cwd=legacy.check_workspace(asked.cwd, asked.sandbox), sandbox=asked.sandbox)
    model = asked.model or settings.model or next(iter(allowed), None)
    if allowed and model not in allowed:
        raise InvalidArguments(("model", f"must be one of {', '.join(allowed)}"))
    legacy.logins.check()
    # A profile rather than `sandbox`, which would lift the denial of our state.
    config = {
        "default_permissions": launch.PROFILES[asked.sandbox],
        "approval_policy": settings.approval_policy,
        "approvals_reviewer": "user",
        "model": model,
        "model_reasoning_effort": asked.model_reasoning_effort or settings.effort,
        "features.multi_agent": asked.allow_subagents,
        "agents.enabled": asked.allow_subagents,
    }

    async def work(job: Job) -> str:
        await legacy.check_version()
        server = Server(legacy, policy)
        # The server's own `-c` flags do not reach its threads.
        stated = server.config | {k: v for k, v in config.items() if v is not None}
        given = {"prompt": asked.prompt, "cwd": policy.cwd, "config": stated}
        if goal := legacy.goal(asked.goal):
            given["developer-instructions"] = goal
        return await legacy.run_turn(job, server, "codex", given)

    return Plan(work, policy.cwd, policy.sandbox)


def plan_reply(legacy: Legacy, asked: Continue) -> Plan:
    legacy.logins.check()
    thread_id, policy = asked.threadId, legacy.find(asked.threadId).policy
    check_unmoved(legacy, thread_id, policy)
    prompt = "\n\n".join(filter(None, [legacy.goal(asked.goal), asked.prompt]))

    async def work(job: Job) -> str:
        server, job.accepted = legacy.find(thread_id), True
        del legacy.idle[thread_id]
        given = {"threadId": thread_id, "prompt": prompt}
        return await legacy.run_turn(job, server, "codex-reply", given)

    return Plan(work, policy.cwd, policy.sandbox, thread_id)


def _blocking(planner: Planner) -> Handler:
    async def run(legacy: Legacy, asked: object, call: Call) -> Reply:
        try:
            return await blocking(planner)(legacy, asked, call)
        except ToolError as error:
            if error.code == "codex_auth_invalidated":
                error.fields["content"] = error.message  # as in an answer
            if error.code not in UNANSWERED:
                raise
            raise ProtocolError(NO_ANSWER, error.code, error.message, **error.fields) from None

    return run


_background = partial(background, until_accepted=False)
_NEW = "Start a Codex thread and wait for its answer. A goal becomes its standing instruction."
_REPLY = "Continue a thread of this connection and wait. Its cwd, sandbox and model stay the same."
_JOB = "As {}, but returns a jobId at once; poll with codex-status.".format
_shared = job_tools("codex") | steering_tools("codex")
TOOLS = [
    Tool("codex", _NEW, "writes", Ask, _blocking(plan_thread)),
    Tool("codex-reply", _REPLY, "writes", Continue, _blocking(plan_reply)),
    Tool("codex-start", _JOB("codex"), "writes", Ask, _background(plan_thread)),
    Tool("codex-reply-start", _JOB("codex-reply"), "writes", Continue, _background(plan_reply)),
    replace(_shared["status"], description="Long-poll a job: returns when its cursor moves."),
    *(_shared[name] for name in ("commentary", "result", "cancel", "peek")),
]
INSTRUCTIONS = (
    "Delegate coding work and second opinions to OpenAI Codex. codex starts a thread and waits; "
    "codex-reply continues it. For long work use codex-start, codex-status, then codex-result."
)
PROVIDER = Provider(Legacy, INSTRUCTIONS, TOOLS, "codex", codex_conventions=True)
