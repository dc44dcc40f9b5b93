"""An agent's approval or question as a form for the caller's user, and as a row for its model."""

from typing import get_args

import msgspec
from msgspec.structs import replace

from mcp_agents.agents.events import Answers, Decision, Interaction, Question
from mcp_agents.children import printable
from mcp_agents.jobs.record import Request
from mcp_agents.jsonl import Json
from mcp_agents.mcp.tool import Filled, Form
from mcp_agents.mcp.views import iso

DECISIONS = get_args(Decision)
ROW_CHARACTERS, PATCH_CHARACTERS = 500, 4000


def _shortened(text: str, length: int) -> str:
    """Nobody should approve something in the belief that they have seen all of it."""
    return text if len(text) <= length else text[: length - 20] + " [... cut short]"


def row(request: Request) -> Json:
    asked = request.interaction
    details = {
        "display": _shortened(asked.subject or asked.reason, ROW_CHARACTERS),
        "reason": _shortened(asked.reason, ROW_CHARACTERS),
        "patch": _shortened(asked.patch, ROW_CHARACTERS),
        "outsideSandbox": asked.questions is None and asked.leaves_sandbox,
        "questions": msgspec.to_builtins(asked.questions),
    }
    return {
        "interactionId": request.id,
        "kind": asked.kind,
        "turnId": asked.turn_id,
        "createdAt": iso(request.created),
        "expiresAt": iso(request.expires),
    } | {name: value for name, value in details.items() if value}


def form(asked: Interaction, agent: str, job_id: str) -> Form:
    """Claude Code shows only four lines of the message, so the field says where the rest is."""
    if asked.questions is None:
        rest = f"If this is cut short, see all of it with: mcp-agents watch {job_id[:8]}"
        decision = {"type": "string", "enum": list(DECISIONS), "description": rest}
        fields: Json = {"decision": decision}
    else:
        fields = {question.id: _field(question) for question in asked.questions}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    shown = replace(asked, patch=_shortened(asked.patch, PATCH_CHARACTERS))
    return Form(wording(shown, agent), schema)


def wording(asked: Interaction, agent: str) -> str:
    """Our own words come first, where a long command cannot push them out of sight."""
    if asked.questions is not None:
        lines = [f"{agent} asks:", *(question.question for question in asked.questions)]
    else:
        action = "edit" if asked.kind == "file_change_approval" else "run this"
        place = " outside the sandbox" if asked.leaves_sandbox else ""
        reason = f"Its reason: {asked.reason}" if asked.reason else ""
        lines = [f"{agent} asks to {action}{place}: {asked.subject}", reason, asked.patch]
    return printable("\n".join(filter(None, lines)))


def _field(question: Question) -> Json:
    field: Json = {"type": "string", "title": question.header, "description": question.question}
    if question.options:
        field["enum"] = [option.label for option in question.options]
    return field


def reply_in(filled: Filled, asked: Interaction) -> Decision | Answers:
    given = filled.content if filled.action == "accept" else {}
    if asked.questions is not None:
        return {each.id: [str(given[each.id])] for each in asked.questions if each.id in given}
    if given.get("decision") in DECISIONS:
        decision: Decision = given["decision"]
        return decision
    return "cancel" if filled.action == "cancel" else "decline"
