"""A job as plain data: what is stored, and what every job tool renders."""

from typing import Any, Literal

import msgspec

State = Literal["starting", "running", "canceling", "completed", "failed", "canceled"]
TERMINAL = ("completed", "failed", "canceled")


class Record(msgspec.Struct, kw_only=True):
    id: str
    tool: str
    owner: str  # the address of the runtime that runs it
    created: float  # Unix time
    detached: bool = False
    cwd: str | None = None
    sandbox: str | None = None
    state: State = "starting"
    cursor: int = 0  # counts the changes of state and message
    message: str = ""
    elapsed: float = 0
    quiet: float = 0  # seconds since the agent last did anything
    facts: dict[str, Any] = {}  # result fields, under their wire names
    error: dict[str, Any] | None = None
    commentary_start: int = 0
    commentary_end: int = 0
    commentary: str = ""
    result: str = ""

    @property
    def terminal(self) -> bool:
        return self.state in TERMINAL

    @property
    def thread_id(self) -> str | None:
        return self.facts.get("threadId")

    def orphaned(self) -> "Record":
        """The last record of a job whose owner ended first."""
        name = self.tool.partition("-")[0]
        message = (
            "the bridge that ran this job ended first, which stopped the job; it was not "
            "repeated, so check the workspace, then reply to its thread or start again"
        )
        last = self.failed({"code": f"{name}_outcome_unknown", "message": message})
        last.message, last.cursor = f"{name.title()}: failed", self.cursor + 1
        return last

    def failed(self, error: dict[str, Any], state: State = "failed") -> "Record":
        return msgspec.structs.replace(self, state=state, error=error)
