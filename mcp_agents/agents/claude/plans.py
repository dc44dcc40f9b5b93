"""The four kinds of work: a question, a review, a new thread and a reply."""

import uuid
from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Meta

from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jobs.job import Job, Plan
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers import threads
from mcp_agents.providers.claude.confinement import confine
from mcp_agents.providers.claude.turn import Launch, Turn
from mcp_agents.providers.headless import Question
from mcp_agents.providers.threads import Policy, Threads
from mcp_agents.tools import AbsolutePath, Arguments, Json, Sandbox, Text

BLOCKING_TIMEOUT = 900

Model = Annotated[Text, Meta(description="A Claude model name or alias; default: the server's")]
Effort = Literal["low", "medium", "high", "xhigh", "max"]


class Task(Arguments):
    prompt: Text
    cwd: AbsolutePath
    model: Model | None = None
    effort: Effort | None = None


class Review(Task):
    detach: threads.Detach = False


class NewThread(Task, kw_only=True):
    sandbox: Sandbox
    outputSchema: threads.OutputSchema | None = None
    forkFrom: threads.ForkFrom | None = None
    worktree: threads.InWorktree = False


class NewThreadJob(NewThread, kw_only=True):
    detach: threads.Detach = False


class FollowUp(Arguments):
    threadId: Text
    prompt: Text
    outputSchema: threads.OutputSchema | None = None


class FollowUpJob(FollowUp):
    detach: threads.Detach = False


def question(runtime: Runtime, arguments: Question) -> Plan:
    runtime.check_sandbox("danger-full-access", "claude_code, which has no sandbox,")
    settings, cwd = runtime.settings, str(runtime.project.root)
    launch = Launch(cwd, (settings.model or "claude-fable-5-1"), (settings.effort or "xhigh"))

    async def work(job: Job) -> str:
        return await Turn(runtime, job, launch, arguments.prompt).run()

    return Plan(work, cwd, timeout=arguments.timeout or _timeout(runtime, arguments))


def review(runtime: Runtime, arguments: Review) -> Plan:
    policy = _policy(runtime, arguments, "read-only")

    async def work(job: Job) -> str:
        async with (
            threads.turn_frame(runtime, job, policy),
            confine(runtime, job, policy) as launch,
        ):
            return await Turn(runtime, job, replace(launch, harmless=True), arguments.prompt).run()

    return Plan(work, policy.cwd, policy.sandbox)


def new_thread(runtime: Runtime, arguments: NewThread) -> Plan:
    stated = _policy(runtime, arguments, arguments.sandbox)
    _check_schema(arguments.outputSchema)
    thread_id, known = str(uuid.uuid4()), Threads(runtime)
    session = [f"--session-id={thread_id}"]
    if arguments.forkFrom:
        runtime.check_inside(_stored(runtime, arguments.forkFrom).cwd)
        session += [f"--resume={arguments.forkFrom.lower()}", "--fork-session"]

    async def work(job: Job) -> str:
        policy = stated
        if arguments.worktree:
            policy = await threads.move_to_worktree(runtime, job, stated)
        try:
            async with known.lease(thread_id):
                known.save(thread_id, policy)
                await job.bind_thread(thread_id)
                return await _turn(runtime, job, policy, arguments, session)
        except ToolError as error:
            if policy.worktree and not job.accepted:
                remove = policy.worktree.describe()["remove"]
                error.message += f". No thread can use the new worktree, so remove it: {remove}"
            raise
        finally:
            if not job.accepted:  # Claude never opened it, so there is nothing to reply to.
                known.forget(thread_id)
                job.facts.pop("threadId", None)

    return Plan(work, stated.cwd, stated.sandbox, timeout=_timeout(runtime, arguments))


def follow_up(runtime: Runtime, arguments: FollowUp) -> Plan:
    thread_id, policy = arguments.threadId.lower(), _stored(runtime, arguments.threadId)
    threads.check_unmoved(runtime, thread_id, policy)
    _check_schema(arguments.outputSchema)

    async def work(job: Job) -> str:
        async with Threads(runtime).lease(thread_id):
            return await _turn(runtime, job, policy, arguments, [f"--resume={thread_id}"])

    return Plan(work, policy.cwd, policy.sandbox, thread_id, _timeout(runtime, arguments))


async def _turn(
    runtime: Runtime, job: Job, policy: Policy, arguments: NewThread | FollowUp, session: list[str]
) -> str:
    async with threads.turn_frame(runtime, job, policy), confine(runtime, job, policy) as launch:
        launch = replace(launch, session=session, schema=arguments.outputSchema)
        return await Turn(runtime, job, launch, arguments.prompt).run()


def _policy(runtime: Runtime, arguments: Task, sandbox: str) -> Policy:
    return Policy(
        cwd=runtime.check_workspace(arguments.cwd, sandbox),
        sandbox=sandbox,
        model=arguments.model or (runtime.settings.model or "claude-fable-5-1"),
        effort=arguments.effort or (runtime.settings.effort or "xhigh"),
    )


def _stored(runtime: Runtime, thread_id: str) -> Policy:
    if policy := Threads(runtime).load(thread_id):
        return policy
    message = "no bridge of this project started that thread; start one with the claude tool"
    raise ToolError("claude_thread_not_found", message)


def _check_schema(schema: Json | None) -> None:
    threads.check_schema(schema)
    if schema is not None and schema.get("type") != "object":  # It becomes a tool's input.
        raise InvalidArguments(("outputSchema", 'must have "type": "object" at its top'))


def _timeout(runtime: Runtime, arguments: Arguments) -> float | None:
    is_job = isinstance(arguments, NewThreadJob | FollowUpJob)
    return None if is_job else runtime.settings.timeout or BLOCKING_TIMEOUT
