"""The work that Codex is given: a new thread, a reply, a review. Each plan serves two tools."""

import os
from contextlib import AsyncExitStack

import msgspec
from msgspec.structs import replace

from mcp_agents.errors import InvalidArguments
from mcp_agents.jobs.job import Job, Plan, needs_background
from mcp_agents.providers.codex import models, turn
from mcp_agents.providers.codex.arguments import Ask, Continue, Review
from mcp_agents.providers.codex.backend import Codex
from mcp_agents.providers.codex.launch import PROFILES
from mcp_agents.providers.codex.session import Session
from mcp_agents.providers.threads import (
    Policy,
    check_schema,
    check_unmoved,
    move_to_worktree,
    turn_frame,
    validated_output,
)
from mcp_agents.tools import Json

GOAL_TOOL = "codex-goal"
GOAL_PATIENCE = 30  # an active goal that starts no turn for this long waits for the next reply
NO_GOALS = {"features.goals": False}  # Otherwise resuming a thread sets its goal going.


class Prompt(msgspec.Struct, frozen=True):
    input: list[Json]
    schema: Json | None
    goal: str | None  # None keeps the thread's goal, and blank clears it
    resumes_goal: bool = False  # the one that was paused to let this prompt go first


def _prompt(codex: Codex, arguments: Ask | Continue, default_goal: str | None = None) -> Prompt:
    check_schema(arguments.outputSchema)
    images = arguments.images or []
    for number, path in enumerate(images, 1):
        if not os.path.isfile(codex.real_path(path)):
            raise InvalidArguments(("images", f"item {number} is not an existing file"))
    parts = [{"type": "text", "text": arguments.prompt}]
    parts += [{"type": "localImage", "path": path} for path in images]
    goal = default_goal if arguments.goal is None else arguments.goal
    return Prompt(parts, arguments.outputSchema, goal and goal.strip())


def _check_caller(codex: Codex, job: Job) -> None:
    if codex.settings.approval_policy != "never" and not job.can_ask:
        raise needs_background(job.dialect)


def _questions(job: Job) -> Json:
    return {"features.default_mode_request_user_input": job.can_ask}


async def _open_thread(
    codex: Codex, session: Session, held: AsyncExitStack, policy: Policy, source: str | None
) -> Policy:
    """Start or fork a thread, and take its lease before anyone can know of it."""
    method, params = ("thread/fork", {"threadId": source}) if source else ("thread/start", {})
    config = _questions(session.job)
    reply = await codex.load(session.app, method, policy, config=config, **params)
    policy = replace(policy, model=reply["model"], effort=reply.get("reasoningEffort"))
    session.attach(reply["thread"]["id"])
    session.job.facts["model"], session.loaded_as = policy.model, (policy, config)
    await held.enter_async_context(codex.threads.lease(session.thread_id))
    codex.threads.save(session.thread_id, policy)
    return policy


async def _resume(codex: Codex, session: Session, policy: Policy, config: Json) -> None:
    thread_id, app, model = session.thread_id, session.app, policy.model
    rested, _ = app.resting.pop(thread_id, (None, None))
    if not model or rested != (policy, config):
        if rested:  # A subscribed thread would ignore the new settings.
            await app.wait_unloaded(thread_id)
        reply = await codex.load(app, "thread/resume", policy, config=config, threadId=thread_id)
        model = reply["model"]
    session.job.facts["model"], session.loaded_as = model, (policy, config)


def _answer(codex: Codex, session: Session, ended: turn.Turn | None) -> str:
    assert ended
    if warning := turn.quota_warning(session.app.rate_limits):
        session.job.warn(warning)
    if error := turn.error_of(ended, session.app.rate_limits):
        if error.code == "codex_auth_invalidated":
            codex.logins.rejected = session.app.user.login_time
            session.app.generation.retire()
        raise error
    return ended.answer


async def _converse(
    codex: Codex, session: Session, frame: AsyncExitStack, policy: Policy, prompt: Prompt
) -> str:
    """One turn, and then as a job of their own whatever turns the thread's goal starts."""
    job = session.job
    # An active goal would start a turn of its own at once, and the prompt has to go first.
    if prompt.goal:
        await session.set_goal(objective=prompt.goal, status="paused", origin="user")
    await frame.enter_async_context(turn_frame(codex, job, policy))
    # Read-only is what the thread was loaded and checked as, and naming it again costs time.
    profile = None if policy.sandbox == "read-only" else PROFILES[policy.sandbox]
    params = {"input": prompt.input, "permissions": profile, "outputSchema": prompt.schema}
    await session.begin("turn/start", completes_job=prompt.schema is None, **params)
    if prompt.goal or prompt.resumes_goal:
        await session.set_goal(status="active", origin="user")
    job.steer = session.steer
    await job.accept()
    answer = _answer(codex, session, await session.next_turn())
    if prompt.schema is not None:
        job.facts["output"] = validated_output(prompt.schema, answer)
    job.answer = answer
    if not (session.goal_active or session.turn or session.finished):
        return answer

    if codex.jobs.is_full and not job.background:
        await session.set_goal(status="paused")
        job.warn("too many jobs are running, so the goal is paused; codex-goal-set resumes it")
        return answer
    await frame.aclose()
    model = job.facts["model"]
    session.job = job = await codex.jobs.hand_over(job, answer, GOAL_TOOL, "goalJobId")
    job.steer, job.facts["model"] = session.steer, model
    await frame.enter_async_context(turn_frame(codex, job, policy))
    answer = ""
    while ended := await session.next_turn(GOAL_PATIENCE):
        answer = _answer(codex, session, ended)
    return answer


def plan_thread(codex: Codex, arguments: Ask) -> Plan:
    cwd = codex.check_workspace(arguments.cwd, arguments.sandbox)
    prompt = _prompt(codex, arguments, codex.settings.goal)

    async def work(job: Job) -> str:
        _check_caller(codex, job)
        if arguments.forkFrom:
            await codex.policy_of(arguments.forkFrom)
        async with (
            AsyncExitStack() as held,
            AsyncExitStack() as frame,
            codex.open_session(job, private=arguments.allow_subagents) as session,
        ):
            asked = arguments.model, arguments.model_reasoning_effort
            listed = await session.app.models()
            model, effort = models.choose(codex.settings, session.app.user, listed, *asked)
            policy = Policy(
                cwd=cwd,
                sandbox=arguments.sandbox,
                model=model,
                effort=effort,
                subagents=arguments.allow_subagents,
            )
            if arguments.worktree:
                policy = await move_to_worktree(codex, job, policy)
            policy = await _open_thread(codex, session, held, policy, arguments.forkFrom)
            await job.bind_thread(session.thread_id)
            return await _converse(codex, session, frame, policy, prompt)

    return Plan(work, cwd, arguments.sandbox)


async def _displace_goal(codex: Codex, thread_id: str) -> bool:
    """Stop this bridge's pursuit of the thread's goal, if there is one, to let a prompt in."""
    for job in codex.jobs.working():
        if job.record.tool == GOAL_TOOL and job.record.thread_id == thread_id:
            wanted = not job.stop_reason
            job.cancel("a reply took over the thread and its goal")
            await job.wait_ended()
            return wanted
    return False


def plan_reply(codex: Codex, arguments: Continue) -> Plan:
    thread_id, prompt = arguments.threadId, _prompt(codex, arguments)

    async def work(job: Job) -> str:
        _check_caller(codex, job)
        policy = await codex.policy_of(thread_id)
        if policy.sandbox == "read-only":  # The original's threads may have begun under a link.
            codex.check_workspace(policy.cwd, policy.sandbox)
        else:
            check_unmoved(codex, thread_id, policy)
        codex.check_model(policy.model)
        if policy.model is None:
            job.warn(
                "this thread has no stored policy, so it is read-only; forkFrom can change that"
            )
        displaced = await _displace_goal(codex, thread_id)
        async with (
            codex.threads.lease(thread_id),
            AsyncExitStack() as frame,
            codex.open_session(job, private=policy.subagents) as session,
        ):
            session.attach(thread_id)
            goal = (await session.app.read("thread/goal/get", threadId=thread_id))["goal"]
            status = goal and goal["status"]
            if status == "active":
                await session.set_goal(status="paused")
                session.had_goal = True
            await _resume(codex, session, policy, _questions(job))
            if goal and prompt.goal == "":
                await session.app.change("thread/goal/clear", threadId=thread_id)
            pursued = status == "active" or (displaced and status == "paused")
            sent = replace(prompt, resumes_goal=pursued and prompt.goal is None)
            return await _converse(codex, session, frame, policy, sent)

    if known := codex.threads.load(thread_id):
        return Plan(work, known.cwd, known.sandbox, thread_id)
    return Plan(work, thread_id=thread_id)


def plan_review(codex: Codex, arguments: Review) -> Plan:
    """A review is read-only whatever its thread may do."""
    thread_id = arguments.threadId

    async def work(job: Job) -> str:
        _check_caller(codex, job)
        source = await codex.policy_of(thread_id)
        policy = replace(source, sandbox="read-only", worktree=None, subagents=False)
        job.record.cwd = codex.check_workspace(policy.cwd, policy.sandbox)
        codex.check_model(policy.model)
        async with AsyncExitStack() as held:
            if arguments.delivery == "inline":
                await held.enter_async_context(codex.threads.lease(thread_id))
            async with codex.open_session(job) as session:
                session.follows_goal = False
                if arguments.delivery == "inline":
                    session.attach(thread_id)
                    await _resume(codex, session, policy, NO_GOALS)
                else:  # Current Codex has no detached reviews of its own.
                    await _open_thread(codex, session, held, policy, None)
                job.facts.update(reviewThreadId=session.thread_id, sandbox=policy.sandbox)
                await session.begin("review/start", target=msgspec.to_builtins(arguments.target))
                await job.accept()
                return _answer(codex, session, await session.next_turn())

    return Plan(work, None, "read-only", thread_id)
