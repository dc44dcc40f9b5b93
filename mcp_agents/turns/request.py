"""A turn as it is asked for, and the checks that can refuse it before anything is recorded."""

import os
from dataclasses import dataclass
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

from mcp_agents import workspace
from mcp_agents.agents.api import Choice, Fork, New, Origin, Prompt, Resume
from mcp_agents.agents.terms import AS_CONFIGURED, Terms
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.turns import guard, review, schema
from mcp_agents.turns.project import KnownThread, Project
from mcp_agents.turns.review import Review
from mcp_agents.turns.threads import Policy, Threads

TITLE_LENGTH = 80


class TurnRequest(Struct, frozen=True, kw_only=True):
    """A reply takes its place and its choice from its thread, and may only ask for read-only."""

    prompt: Prompt
    origin: Origin = New()
    cwd: str | None = None
    sandbox: str | None = None
    choice: Choice = Choice()
    worktree: bool = False
    is_review: bool = False  # Its prompt then has only the caller's concern and target, if any.
    review_of: str | None = None  # A review that was asked of this thread reports its id.
    by_person: bool = False  # A person asked at the terminal, and no model did.
    depth: int = 0  # The caller runs under this many delegated agents.


@dataclass(frozen=True)
class CheckedTurn:
    request: TurnRequest
    policy: Policy
    terms: Terms
    home: Threads
    is_foreign: bool = False
    review: Review | None = None

    @property
    def thread_id(self) -> str | None:
        origin = self.request.origin
        return origin.thread_id if isinstance(origin, Resume) else None

    @property
    def title(self) -> str:
        text = f"Review {self.review.scope.what}" if self.review else self.request.prompt.text
        return " ".join(text[: 10 * TITLE_LENGTH].split())[:TITLE_LENGTH]


async def check(project: Project, request: TurnRequest) -> CheckedTurn:
    project.check_depth(request.depth)
    origin = request.origin
    source = None if isinstance(origin, New) else await project.find_thread(origin.thread_id)
    if source and isinstance(origin, Resume):
        policy = policy_to_continue(project, source, request.sandbox, by_person=request.by_person)
    else:
        policy = _policy_of_new_thread(project, request)
    terms = await terms_for(project, policy)
    prepared = await _prepare_review(project, request, terms) if request.is_review else None
    prompt = prepared.prompt if prepared else await _checked_prompt(project, request, terms)
    home = source.home if source else project.threads
    if not isinstance(origin, Resume) and project.settings.allowed_models and not policy.model:
        policy = replace(policy, model=await _default_model(project, terms, policy))
    is_foreign = bool(source and source.is_foreign and not isinstance(origin, Fork))
    return CheckedTurn(replace(request, prompt=prompt), policy, terms, home, is_foreign, prepared)


async def terms_for(project: Project, policy: Policy) -> Terms:
    root, settings = project.root.path, project.settings
    terms = await trio.to_thread.run_sync(guard.terms_for, policy, root, settings)
    guard.check_cwd(terms)
    if policy.worktree:
        terms = guard.with_environment(
            terms, *await workspace.worktree_environment(policy.worktree)
        )
    return terms


def _policy_of_new_thread(project: Project, request: TurnRequest) -> Policy:
    settings, asked = project.settings, request.choice
    sandbox = request.sandbox or "read-only"
    project.check_sandbox(sandbox, by_person=request.by_person)
    cwd = request.cwd or str(project.root.path)
    if sandbox != AS_CONFIGURED:
        cwd = project.check_workspace(cwd, sandbox)
    model, effort = asked.model or settings.model, asked.effort or settings.effort
    if model and settings.allowed_models and model not in settings.allowed_models:
        raise InvalidArguments(("model", f"must be one of {', '.join(settings.allowed_models)}"))
    efforts = project.driver.capabilities.efforts
    if effort and efforts and effort not in efforts:
        raise InvalidArguments(("effort", f"must be one of {', '.join(efforts)}"))
    return Policy(cwd=cwd, sandbox=sandbox, model=model, effort=effort, subagents=asked.subagents)


async def _default_model(project: Project, terms: Terms, policy: Policy) -> str:
    allowed = project.settings.allowed_models
    own = (await (await project.agent()).inspect(terms, policy.choice)).model
    return own if own and own in allowed else allowed[0]


def policy_to_continue(
    project: Project, thread: KnownThread, sandbox: str | None = None, *, by_person: bool = False
) -> Policy:
    """Raises `ToolError` if this bridge may not run the thread. `sandbox` can only lower it."""
    policy = thread.policy
    if sandbox == "read-only":
        policy = replace(policy, sandbox="read-only", worktree=None, subagents=False)
    try:
        project.check_sandbox(policy.sandbox, by_person=by_person)
        if not os.path.isdir(policy.cwd):
            problem = f"the thread's folder {policy.cwd} is gone"
            way_on = "go on with forkFrom" if project.driver.capabilities.fork else "start anew"
            raise ToolError("cwd_not_found", f"{problem}; {way_on} in another cwd")
        real = project.check_workspace(policy.cwd, policy.sandbox)
        # The sandbox would follow a link that has taken the place of cwd. A thread that no bridge
        # started may have begun under one.
        if real != policy.cwd and not thread.is_foreign:
            problem = f"the thread's cwd {policy.cwd} has become a link"
            raise ToolError("cwd_not_found", f"{problem}; restore it, or start a new thread")
        allowed = project.settings.allowed_models
        if allowed and policy.model not in allowed:
            message = f"this thread's model is not among {', '.join(allowed)}; use forkFrom"
            raise ToolError("model_not_allowed", message)
    except ToolError as error:
        error.fields["threadId"] = thread.id
        raise
    return replace(policy, cwd=real)


async def _prepare_review(project: Project, request: TurnRequest, terms: Terms) -> Review:
    def may_read(path: Path) -> bool:
        return project.contains(path) and terms.may_read(path)

    return await review.prepare(request.prompt, terms.top, project.driver.capabilities, may_read)


async def _checked_prompt(project: Project, request: TurnRequest, terms: Terms) -> Prompt:
    prompt, limit = request.prompt, project.driver.capabilities.max_prompt
    if not (prompt.text.strip() or prompt.images or prompt.goal):
        raise InvalidArguments(("prompt", "must be non-blank text"))
    if limit and len(prompt.text) > limit:
        raise InvalidArguments(("prompt", f"must be text of at most {limit} characters"))
    images = [project.real_path(path) for path in prompt.images]
    for number, (given, real) in enumerate(zip(prompt.images, images, strict=True), 1):
        if not os.path.isfile(real):
            raise InvalidArguments(("images", f"item {number} is not an existing file"))
        if not terms.may_read(Path(given)):
            raise InvalidArguments(("images", f"item {number} is a file that agents may not read"))
    if prompt.schema is not None:
        await schema.check(prompt.schema)
    goal = prompt.goal
    if goal is None and not isinstance(request.origin, Resume):
        goal = project.settings.goal
    return replace(prompt, images=images, goal=goal and goal.strip())
