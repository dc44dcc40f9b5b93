"""The threads of one state folder: what each was started with, and who may write to it now."""

import os
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import msgspec
import trio

from mcp_agents import presence, state
from mcp_agents.agents.api import Choice, Driver
from mcp_agents.errors import ToolError, state_unavailable
from mcp_agents.workspace import Worktree

VERSION = 1
REAPING_TIME = 4  # A dead bridge's keepers may take this many seconds to end its agents.


class Policy(msgspec.Struct, frozen=True, kw_only=True):
    """What a thread was started with. No CLI can be trusted to remember it."""

    version: int = VERSION
    cwd: str
    sandbox: str = "read-only"
    model: str | None = None
    effort: str | None = None
    subagents: bool = False
    worktree: Worktree | None = None

    @property
    def choice(self) -> Choice:
        return Choice(model=self.model, effort=self.effort, subagents=self.subagents)

    @property
    def may_write(self) -> bool:
        """Even a read-only thread's worktree is written, by its set-up command."""
        return self.sandbox != "read-only" or self.worktree is not None

    def with_choice(self, choice: Choice) -> Policy:
        return msgspec.structs.replace(self, **msgspec.structs.asdict(choice))


def canonical_id(thread_id: str) -> str:
    """The CLIs accept several spellings of an id, but leases and events know only one."""
    try:
        return str(uuid.UUID(thread_id))
    except ValueError:
        return thread_id


class _Versioned(msgspec.Struct):
    version: int = VERSION


class Threads:
    def __init__(self, directory: Path, driver: Driver, owner: str) -> None:
        self.directory = directory
        self._driver = driver
        self._owner = owner

    def knows(self, thread_id: str) -> bool:
        return os.path.exists(self._policy_file(thread_id))

    def load(self, thread_id: str) -> Policy:
        file = self._policy_file(thread_id)
        with self._state_errors():
            stored = file.read_bytes()
        try:
            if msgspec.json.decode(stored, type=_Versioned).version <= VERSION:
                return msgspec.json.decode(stored, type=Policy)
        except msgspec.DecodeError:
            message = f"the thread's policy in {file} is damaged; start a new thread"
            raise ToolError("thread_policy_unreadable", message, threadId=thread_id) from None
        message = f"the thread's policy in {file} is from a newer mcp-agents; upgrade this one"
        raise ToolError("thread_policy_too_new", message, threadId=thread_id)

    def save(self, thread_id: str, policy: Policy) -> None:
        file = self._policy_file(thread_id)
        with self._state_errors():
            state.private_dir(file.parent)
            state.write_atomically(file, msgspec.json.encode(policy))

    def forget(self, thread_id: str) -> None:
        """For a thread that has been deleted, so that nobody will lease it again."""
        self._policy_file(thread_id).unlink(missing_ok=True)
        self._lease_file(thread_id).unlink(missing_ok=True)

    @asynccontextmanager
    async def lease(self, thread_id: str) -> AsyncIterator[None]:
        """Be the thread's one writer, among all bridges. Leave only when the agent has stopped.

        The kernel frees the lock if this bridge dies, but its agent lives a moment longer. So the
        file names the bridge, whose own lock its keepers hold until that agent is gone.
        """
        path = self._lease_file(thread_id)
        with self._state_errors():
            state.private_dir(path.parent)
            lock = state.try_lock(path)
        if lock is None:
            raise self._busy(thread_id)
        with open(lock, "r+b", buffering=0) as file:
            if previous := os.fsdecode(file.read()):
                with trio.move_on_after(REAPING_TIME) as patience:
                    while presence.is_alive(previous):
                        await trio.sleep(0.02)
                if patience.cancelled_caught:
                    raise self._busy(thread_id)
            with self._state_errors():
                file.truncate(0)
                os.pwrite(lock, os.fsencode(self._owner), 0)
            try:
                yield
            finally:
                file.truncate(0)

    def is_leased_elsewhere(self, thread_id: str) -> bool:
        """It takes no lock, which would make a lease fail."""
        try:
            return os.fsdecode(self._lease_file(thread_id).read_bytes()) not in ("", self._owner)
        except OSError:
            return False

    def _busy(self, thread_id: str) -> ToolError:
        message = "a turn is running on this thread, or it is open in a terminal; wait for it"
        if self._driver.capabilities.steer:
            message += f", or use {self._driver.name}-steer"
        return ToolError(self._driver.code("thread_busy"), message, threadId=thread_id)

    def _policy_file(self, thread_id: str) -> Path:
        return self.directory / "threads" / f"{state.digest(thread_id)}.json"

    def _lease_file(self, thread_id: str) -> Path:
        return self.directory / "leases" / f"{state.digest(thread_id)}.lock"

    @contextmanager
    def _state_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise state_unavailable(self._driver.prefix, error) from None
