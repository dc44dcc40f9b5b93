"""A job as plain data: what is stored, what other bridges are told, and what every view shows."""

from typing import Any, Literal

import msgspec

from mcp_agents.agents.events import Interaction
from mcp_agents.turns.outcome import Outcome

State = Literal["starting", "running", "canceling", "completed", "failed", "canceled"]
TERMINAL = ("completed", "failed", "canceled")
ORPHANED = (
    "the bridge that ran this job ended first, which stopped the job; it was not "
    "repeated, so check the workspace, then reply to its thread or start again"
)


class Request(msgspec.Struct, frozen=True):
    """An interaction that waits for its answer. Times are Unix times."""

    id: str
    interaction: Interaction
    created: float
    expires: float


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Its head is all that a listing needs, and stays small however much the job has done."""

    id: str
    tool: str  # The work was asked for under this name.
    owner: str  # The runtime of this name runs it.
    created: float  # It is a Unix time.
    title: str = ""
    background: bool = True
    detached: bool = False
    cwd: str | None = None
    sandbox: str | None = None
    thread_id: str | None = None
    state: State = "starting"
    accepted: bool = False
    attempts: int = 1
    cursor: int = 0  # It counts the changes of state and message.
    message: str = ""
    elapsed: float = 0
    quiet: float = 0  # The agent last did anything this many seconds ago.
    error: dict[str, Any] | None = None
    commentary_start: int = 0
    commentary_end: int = 0

    # These are not in the head.
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    commentary: str = ""
    result: str = ""

    # These are known only while it runs.
    phase: str = ""  # `message` follows it, at the status interval.
    remark: str = ""  # It is the start of what the agent last said.
    command: str = ""  # Only the user's terminal shows it.
    requests: list[Request] = []

    @property
    def terminal(self) -> bool:
        return self.state in TERMINAL

    @property
    def is_asking(self) -> bool:
        """Whether any caller may answer it now. A blocking call asks only its own caller."""
        return self.background and bool(self.requests)

    @property
    def progress(self) -> str:
        """A remark is mostly followed at once by a command, so as a phase nobody would see it."""
        if not self.remark or self.remark[:20] in self.phase:
            return self.phase
        return f'{self.phase}; last said "{self.remark}"'

    @property
    def was_stopped(self) -> bool:
        """Whether a cancel or the end of its bridge ended it, and no fault in the work."""
        return self.state == "canceled" or (self.error or {}).get("message") == ORPHANED

    def head(self) -> Record:
        body = {"outcome": Outcome(), "commentary": "", "result": ""}
        return msgspec.structs.replace(self, **body, phase="", remark="", command="", requests=[])

    def orphaned(self, prefix: str) -> Record:
        """The last record of a job whose owner ended first. `prefix` starts its error's code."""
        return msgspec.structs.replace(
            self,
            state="failed",
            error={"code": f"{prefix}_outcome_unknown", "message": ORPHANED},
            message=f"{self.message.partition(':')[0]}: failed",
            cursor=self.cursor + 1,
        )
