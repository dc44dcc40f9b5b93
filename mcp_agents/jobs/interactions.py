"""An approval or a question that an agent is waiting on, and its form for the caller's user."""

import time
import uuid
from datetime import UTC, datetime
from typing import Literal, get_args

import msgspec
import trio

from mcp_agents.errors import ToolError
from mcp_agents.tools import Filled, Form, Json

Decision = Literal["accept", "acceptForSession", "decline", "cancel"]
Answers = dict[str, list[str]]
DECISIONS = get_args(Decision)


class Option(msgspec.Struct):
    label: str
    description: str = ""


class Question(msgspec.Struct, omit_defaults=True):
    id: str
    header: str
    question: str
    options: list[Option] | None = None


def iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class Interaction:
    """Resolved at most once. With no `questions` it is an approval."""

    def __init__(
        self,
        kind: Literal["command_approval", "file_change_approval", "user_input"],
        turn_id: str | None,
        *,
        lifetime: float,
        display: str = "",
        questions: list[Question] | None = None,
    ) -> None:
        self.id = str(uuid.uuid4())
        self.kind = kind
        self.turn_id = turn_id
        self.lifetime = lifetime
        # Nobody should approve a command in the belief that they have seen all of it.
        self.display = display if len(display) <= 500 else display[:480] + " [... cut short]"
        self.questions = questions
        self.resolved = trio.Event()
        self.outcome: Decision | Answers = "cancel"
        self._full_display = display
        self._created = time.time()

    def describe(self) -> Json:
        details = {"display": self.display, "questions": msgspec.to_builtins(self.questions)}
        return {
            "interactionId": self.id,
            "kind": self.kind,
            "turnId": self.turn_id,
            "createdAt": iso(self._created),
            "expiresAt": iso(self._created + self.lifetime),
        } | {name: value for name, value in details.items() if value}

    def resolve(self, outcome: Decision | Answers) -> None:
        if self.resolved.is_set():
            raise ToolError("interaction_already_resolved", "someone else has just resolved it")
        if isinstance(outcome, dict) == (self.questions is None):
            wanted = "a decision" if self.questions is None else "answers"
            raise ToolError("interaction_type_mismatch", f"this interaction takes {wanted}")
        known = [question.id for question in self.questions or ()]
        if isinstance(outcome, dict) and outcome.keys() - known:
            raise ToolError("interaction_answer_unknown", f"its questions are {', '.join(known)}")
        self.outcome = outcome
        self.resolved.set()

    def form(self, agent: str) -> Form:
        fields: Json = {"decision": {"type": "string", "enum": list(DECISIONS)}}
        message = f"{agent} asks for approval: {self._full_display}"
        if self.questions is not None:
            fields = {question.id: _field(question) for question in self.questions}
            message = "\n".join([f"{agent} asks:", *(each.question for each in self.questions)])
        return Form(message, {"type": "object", "properties": fields, "required": list(fields)})

    def resolve_with(self, filled: Filled) -> None:
        given = filled.content if filled.action == "accept" else {}
        if self.questions is not None:
            self.resolve({q.id: [str(given[q.id])] for q in self.questions if q.id in given})
        elif given.get("decision") in DECISIONS:
            self.resolve(given["decision"])
        else:
            self.resolve("cancel" if filled.action == "cancel" else "decline")


def _field(question: Question) -> Json:
    field: Json = {"type": "string", "title": question.header, "description": question.question}
    if question.options:
        field["enum"] = [option.label for option in question.options]
    return field
