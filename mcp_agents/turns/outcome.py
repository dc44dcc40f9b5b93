"""What a turn's events add up to. No I/O happens here.

A turn that fails or is cancelled has an outcome too, so it is built up as the events come.
"""

from typing import Any

from msgspec import UNSET, Struct, UnsetType

from mcp_agents.agents import events
from mcp_agents.agents.api import Finding
from mcp_agents.agents.events import Question, Usage
from mcp_agents.turns.findings import Scope, Verdict
from mcp_agents.workspace import ChangedFile, Worktree

MAX_WARNINGS = 10
WARNING_LENGTH = 500


class Placed(Struct, frozen=True):
    """Where the turn runs. It comes again if a worktree that held no work is removed."""

    cwd: str
    sandbox: str | None
    worktree: Worktree | None = None


class Bound(Struct, frozen=True):
    thread_id: str | None  # None takes back a thread that its agent never opened.


class Changed(Struct, frozen=True):
    files: list[ChangedFile]


class Answered(Struct, frozen=True):
    """From here on the turn is completed, even if it is stopped while it cleans up."""

    text: str
    output: Any = UNSET


class Reviewed(Struct, frozen=True):
    """A review that was asked of a thread. It may have run on a new one."""

    asked_of: str


class HandedOver(Struct, frozen=True):
    job_id: str  # That job follows the turns that the thread's goal starts.


TurnEvent = (
    events.Event | Placed | Bound | Changed | Answered | Reviewed | HandedOver | Scope | Verdict
)


class Outcome(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """Encoded, these are the fields of a result. Only `apply` changes them."""

    thread_id: str | None = None
    review_thread_id: str | None = None
    goal_job_id: str | None = None
    sandbox: str | None = None
    model: str | None = None
    effort: str | None = None
    network: bool | list[str] | None = None
    usage: Usage | None = None
    changed_files: list[ChangedFile] | None = None
    worktree: dict[str, Any] | None = None
    reviewed: Scope | None = None
    findings: list[Finding] | None = None
    summary: str = ""
    output: Any | UnsetType = UNSET
    questions: list[Question] = []
    warnings: list[str] = []
    warnings_omitted: int = 0
    partial: str = ""

    def apply(self, event: TurnEvent) -> None:
        match event:
            case events.Partial(text):
                self.partial = text
            case events.Restarted():
                self.partial = ""
            case events.Configured():
                self.model, self.effort = event.model or self.model, event.effort or self.effort
                self.network = self.network if event.network is None else event.network
            case events.Spent(usage):
                self.usage = usage
            case events.Unanswered(questions):
                self.questions = questions
            case events.Warned(text):
                self._warn(text[:WARNING_LENGTH])
            case Placed(_, sandbox, worktree):
                self.sandbox, self.worktree = sandbox, worktree.describe() if worktree else None
            case Bound(thread_id):
                self.thread_id = thread_id
            case Reviewed(asked_of):
                self.review_thread_id, self.thread_id = self.thread_id, asked_of
            case Changed(files):
                self.changed_files = files
            case Scope():
                self.reviewed = event
            case Verdict(summary, findings):
                self.summary, self.findings = summary, findings
            case Answered(_, output):
                self.output, self.partial = output, ""
            case HandedOver(job_id):
                self.goal_job_id = job_id

    def _warn(self, warning: str) -> None:
        if warning in self.warnings:
            return
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(warning)
        else:
            self.warnings_omitted += 1
