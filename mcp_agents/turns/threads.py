"""What Codex threads and Claude threads share: stored policy, one writer, and the turn's frame."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import trio
from msgspec import Meta

from mcp_agents import state
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jobs import control
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.tools import Json, Text
from mcp_agents.workspace import Worktree, create_worktree, record_changes

REAPING_TIME = 4  # how long a dead bridge's keepers may take to end its agents

Detach = Annotated[bool, Meta(description="Keep running if this connection ends")]
ForkFrom = Annotated[Text, Meta(description="threadId whose history the new thread starts with")]
InWorktree = Annotated[bool, Meta(description="Work on a new git branch in its own worktree")]
OutputSchema = Annotated[Json, Meta(description="JSON Schema; the answer is returned in output")]


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """What a thread was started with. Neither CLI can be trusted to remember it."""

    version: int = 1
    cwd: str
    sandbox: str = "read-only"
    model: str | None = None
    effort: str | None = None
    subagents: bool = False
    worktree: Worktree | None = None


class Threads:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def _path(self, kind: str, thread_id: str, suffix: str) -> Path:
        return self._runtime.state_dir / kind / (state.digest(thread_id) + suffix)

    def load(self, thread_id: str) -> Policy | None:
        try:
            stored = self._path("threads", thread_id, ".json").read_bytes()
            return msgspec.json.decode(stored, type=Policy)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            return None
        except OSError as error:
            raise self._runtime.state_error(error) from None

    def save(self, thread_id: str, policy: Policy) -> None:
        path = self._path("threads", thread_id, ".json")
        try:
            state.private_dir(path.parent)
            state.write_atomically(path, msgspec.json.encode(policy))
        except OSError as error:
            raise self._runtime.state_error(error) from None

    def forget(self, thread_id: str) -> None:
        """For a thread that has been deleted, so that nobody will lease it again."""
        self._path("threads", thread_id, ".json").unlink(missing_ok=True)
        self._path("leases", thread_id, ".lock").unlink(missing_ok=True)

    def busy(self, thread_id: str) -> ToolError:
        name = self._runtime.name
        message = f"a turn is running on this thread; wait for it, or use {name}-steer"
        return ToolError(f"{name}_thread_busy", message, threadId=thread_id)

    @asynccontextmanager
    async def lease(self, thread_id: str) -> AsyncIterator[None]:
        """Be the thread's one writer, among all bridges. Leave only when the agent has stopped.

        The kernel frees the lock if this bridge dies, but its agent lives a moment longer. So the
        file names the bridge, whose own lock its keepers hold until that agent is gone.
        """
        path = self._path("leases", thread_id, ".lock")
        try:
            state.private_dir(path.parent)
            lock = state.try_lock(path)
        except OSError as error:
            raise self._runtime.state_error(error) from None
        if lock is None:
            raise self.busy(thread_id)
        with open(lock, "r+b", buffering=0) as file:
            if previous := os.fsdecode(file.read()):
                with trio.move_on_after(REAPING_TIME) as patience:
                    while control.is_alive(previous):
                        await trio.sleep(0.02)
                if patience.cancelled_caught:
                    raise self.busy(thread_id)
            try:
                file.truncate(0)
                os.pwrite(lock, os.fsencode(self._runtime.presence.address), 0)
            except OSError as error:
                raise self._runtime.state_error(error) from None
            try:
                yield
            finally:
                file.truncate(0)


def check_unmoved(runtime: Runtime, thread_id: str, policy: Policy) -> None:
    """Before a reply: the sandbox would follow a link that has taken the place of `cwd`."""
    try:
        if runtime.check_workspace(policy.cwd, policy.sandbox) != policy.cwd:
            problem = f"the thread's cwd {policy.cwd} has become a link"
            raise ToolError("cwd_not_found", f"{problem}; restore it, or start a new thread")
    except ToolError as error:
        error.fields["threadId"] = thread_id
        raise


async def move_to_worktree(runtime: Runtime, job: Job, policy: Policy) -> Policy:
    worktree, cwd = await create_worktree(policy.cwd, runtime.worktrees, job)
    job.record.cwd = cwd
    return msgspec.structs.replace(policy, cwd=cwd, worktree=worktree)


@asynccontextmanager
async def turn_frame(runtime: Runtime, job: Job, policy: Policy) -> AsyncIterator[None]:
    """Around one turn, however it ends: say what it ran with and what it changed."""
    job.record.cwd, job.record.sandbox = policy.cwd, policy.sandbox
    job.facts["sandbox"] = policy.sandbox
    if policy.sandbox == "read-only" and not policy.worktree:
        yield
    else:
        async with record_changes(policy.cwd, policy.worktree, job):
            yield


def check_schema(schema: Json | None) -> None:
    if schema is not None:
        import jsonschema

        if not isinstance(schema.get("$schema", ""), str):
            raise InvalidArguments(("outputSchema", "must have text as its $schema"))
        try:
            jsonschema.validators.validator_for(schema).check_schema(schema)
        except jsonschema.SchemaError as error:
            fault = f"is not a valid JSON Schema at {error.json_path}"
            raise InvalidArguments(("outputSchema", fault)) from None


def validated_output(schema: Json, answer: str) -> Any:
    import jsonschema
    import referencing
    import referencing.exceptions

    # With a registry of our own, a `$ref` to a URL is an error rather than a download.
    validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
    try:
        validator.validate(output := msgspec.json.decode(answer))
        return output
    except msgspec.DecodeError:
        problem = "is not JSON"
    except jsonschema.ValidationError as error:
        problem = f"does not match outputSchema at {error.json_path} ({error.validator})"
    except (referencing.exceptions.Unresolvable, RecursionError):
        problem = "cannot be checked, as outputSchema has a $ref that cannot be resolved"
    message = f"the answer {problem}; it is in partial, and a reply can ask for another"
    raise ToolError("output_schema_mismatch", message, partial=answer)
