"""What every agent gives the bridge, and what the bridge gives every agent.

An agent raises `ToolError` for each failure that a caller can act on. It never repeats a prompt
that may have had an effect.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from mcp_agents.agents.events import Answers, Decision, Event, Interaction
from mcp_agents.agents.terms import Restrictions, Terms
from mcp_agents.jsonl import Json
from mcp_agents.presence import Presence
from mcp_agents.settings import Settings
from supervisors import Supervisor

# What an agent is given.


class KnownThreads(Protocol):
    """The threads that bridges have started from one state folder."""

    def knows(self, thread_id: str) -> bool: ...

    def lease(self, thread_id: str) -> AbstractAsyncContextManager[None]:
        """Be the thread's one writer. Raises `ToolError` if it has another."""

    def is_leased_elsewhere(self, thread_id: str) -> bool:
        """Whether another runtime is the thread's writer."""

    def forget(self, thread_id: str) -> None: ...


@dataclass(frozen=True)
class Context:
    """Where one agent works, for as long as it is open."""

    settings: Settings
    root: Path  # The bridge was started in this folder, or was asked to serve it.
    state_dir: Path  # It may not exist yet. All bridges of the project share it.
    presence: Presence  # Each process tree must hold its lock.
    supervisor: Supervisor  # Its services outlive every turn.
    threads: KnownThreads


class Choice(Struct, frozen=True, kw_only=True):
    """The model and effort of the call, else of the flags. None means the user's own."""

    model: str | None = None
    effort: str | None = None
    subagents: bool = False


class New(Struct, frozen=True, tag=True):
    pass


class Resume(Struct, frozen=True, tag=True):
    thread_id: str


class Fork(Struct, frozen=True, tag=True):
    thread_id: str  # The new thread starts with this one's history.


Origin = New | Resume | Fork


class Uncommitted(Struct, frozen=True, tag="uncommittedChanges", forbid_unknown_fields=True):
    pass


class BaseBranch(Struct, frozen=True, tag="baseBranch", forbid_unknown_fields=True):
    branch: str


class Commit(Struct, frozen=True, tag="commit", forbid_unknown_fields=True):
    sha: str
    title: str | None = None


class Custom(Struct, frozen=True, tag="custom", forbid_unknown_fields=True):
    instructions: str


ReviewTarget = Uncommitted | BaseBranch | Commit | Custom


class Prompt(Struct, frozen=True, kw_only=True):
    """An agent gets only the parts that its capabilities name."""

    text: str
    images: list[str] = []  # These are real paths of files that the turn may read.
    schema: Json | None = None  # The answer's text must be JSON that fits. The bridge checks it.
    review: ReviewTarget | None = None  # With this, `text` is only the caller's concern, if any.
    quotes_files: bool = False  # The text quotes files, so the CLI must not expand an `@path`.
    goal: str | None = None  # None keeps the thread's goal, and "" clears it.
    resumes_goal: bool = False  # The bridge paused the thread's goal to let this prompt go first.


class Host(Protocol):
    """The bridge's side of one turn."""

    @property
    def can_ask(self) -> bool:
        """Whether anybody would answer `ask`."""

    @property
    def is_background(self) -> bool:
        """Whether the turn is a job, whose caller can answer while the agent works on."""

    @property
    def seconds_left(self) -> float:
        """The time that is left until the turn is stopped."""

    def emit(self, event: Event) -> None:
        """It is synchronous, so that a flood of events stays cheap."""

    async def bind(self, thread_id: str, choice: Choice) -> None:
        """Record the thread with the choice that its replies keep, and take its lease.

        Call it once for a new or forked thread: before the prompt is sent, if the id is known.
        """

    async def ask(self, request: Interaction) -> Decision | Answers:
        """Raises `ToolError` if nobody can answer, nobody does in time, or the answer would lift
        the sandbox above the bridge's ceiling."""


# What an agent gives.


class Finding(Struct, frozen=True, rename="camel", omit_defaults=True, kw_only=True):
    title: str
    body: str
    priority: int  # From 0, the worst, to 3.
    file: str  # An agent may give an absolute path. In a result it starts at the repository's root.
    line_start: int
    line_end: int
    unlocated: bool = False


class Answer(Struct, frozen=True):
    text: str
    findings: list[Finding] | None = None  # Only a native review that could be read has them.
    # If the thread's goal starts further turns, this follows them and gives the last one's answer.
    pursue_goal: Callable[[], Awaitable[Answer]] | None = None


class Thread(Protocol):
    """A conversation, open for one prompt."""

    async def run(self, prompt: Prompt) -> Answer:
        """Return as soon as the answer is known, and leave the cleaning up to the block's end.

        A cancel scope stops it. It emits `Configured` and `Accepted`, and never returns no text.
        """

    async def steer(self, text: str) -> str | None:
        """Add a message to the running turn, and return the agent's id for that turn, if any.

        Raises `TurnNotActive` if the turn has ended.
        """


class TurnNotActive(Exception):
    pass


class Inspection(Struct, frozen=True, kw_only=True):
    """What a turn would get. No field holds a secret."""

    model: str | None
    effort: str | None
    account: str  # Its kind, such as "API key".
    network: bool | list[str] = False
    writable: list[str] = []
    left_out: dict[str, str] = {}  # This has the reason for each of the user's dropped settings.


class Command(Struct, frozen=True):
    argv: list[str]
    env: dict[str, str]


class ThreadQuery(Struct, frozen=True, kw_only=True):
    cursor: str | None = None
    limit: int = 20
    cwd: str | None = None
    archived: bool = False


class ThreadPage(Struct, frozen=True):
    """Newest first. Each thread has `id`, `cwd`, `preview`, `createdAt` and `updatedAt`."""

    threads: list[Json]
    next_cursor: str | None = None


class Message(Struct, frozen=True):
    id: str
    role: Literal["user", "agent"]
    text: str
    phase: str | None = None


class PastTurn(Struct, frozen=True):
    """Only what was said: no reasoning, no commands, and none of their output."""

    id: str
    status: str
    messages: list[Message]


class TurnPage(Struct, frozen=True):
    turns: list[PastTurn]
    has_more: bool


class Agent:
    """One agent at work in one project. Subclass it, and leave out what it is not capable of."""

    def open_thread(
        self, terms: Terms, choice: Choice, origin: Origin, host: Host
    ) -> AbstractAsyncContextManager[Thread]:
        """When the block has ended, nothing of the turn is running.

        Entering it sends no prompt and changes no file of the user's, placeholders aside, so that
        the bridge can take its snapshot meanwhile. The caller of a `Resume` holds its lease.
        """
        raise NotImplementedError

    async def inspect(self, terms: Terms, choice: Choice) -> Inspection:
        """Ask no model. Raises the `ToolError` that would refuse such a turn."""
        return Inspection(model=choice.model, effort=choice.effort, account="unknown")

    def open_terminal(
        self, terms: Terms, choice: Choice, thread_id: str
    ) -> AbstractAsyncContextManager[Command]:
        """The command that opens the thread in the agent's own interface, valid in the block."""
        raise NotImplementedError

    async def list_threads(self, query: ThreadQuery, is_ours: Callable[[str], bool]) -> ThreadPage:
        """`is_ours` says whether a bridge of this project started the thread with that id."""
        raise NotImplementedError

    async def describe_thread(self, thread_id: str) -> Json:
        """As in a `ThreadPage`."""
        raise NotImplementedError

    async def read_turns(self, thread_id: str, start: int, limit: int) -> TurnPage:
        """Oldest first, after the first `start`. The caller holds no lease."""
        raise NotImplementedError


class Capabilities(Struct, frozen=True, kw_only=True):
    """The bridge offers an agent's tools and arguments by these."""

    sandboxes: tuple[str, ...]  # It can enforce these. `terms.AS_CONFIGURED` is one too.
    why_no_more: str = "it cannot enforce another"  # This is why other sandboxes are refused.
    resume: bool = False
    fork: bool = False
    steer: bool = False
    ask: bool = False
    images: bool = False
    schema: bool = False
    subagents: bool = False
    goals: bool = False
    native_review: bool = False
    history: bool = False  # It has `list_threads`, `describe_thread` and `read_turns`.
    # A thread that no bridge started may be read, and continued read-only.
    foreign_threads: bool = False
    terminal: bool = False
    shell: bool = True
    works_in_cwd: bool = True
    efforts: tuple[str, ...] = ()  # If it is empty, the agent checks an effort itself.
    max_prompt: int | None = None  # In characters.


def _no_restrictions(folders: Sequence[Path]) -> Restrictions:
    return Restrictions()


@dataclass(frozen=True, kw_only=True)
class Driver:
    """What is known of an agent without starting it.

    Every bridge imports every driver, for its `restrictions`. So a driver's module imports little,
    and leaves the rest to `open`.
    """

    name: str  # Its tools start with this.
    label: str
    program: str
    capabilities: Capabilities
    open: Callable[[Context], AbstractAsyncContextManager[Agent]]  # Entering starts no process.
    # What binds every agent that works in these folders, which come outermost first. It is read
    # afresh for each turn, and raises `ToolError` rather than lose one of the user's denials.
    restrictions: Callable[[Sequence[Path]], Restrictions] = _no_restrictions
    defaults_to_full_access: Callable[[], bool] = lambda: False
    timeout: float = 7200
    status_interval: float = 0

    @property
    def prefix(self) -> str:
        return self.name.replace("-", "_")

    def code(self, name: str) -> str:
        """An error code of this agent's, such as `codex_thread_busy` for `thread_busy`."""
        return f"{self.prefix}_{name}"
