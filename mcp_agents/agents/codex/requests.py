"""What Codex asks of its client in mid-turn: approvals, questions, and things that we refuse."""

import msgspec

from mcp_agents.agents.api import Host
from mcp_agents.agents.codex.policy import Approvals
from mcp_agents.agents.codex.turn import Change
from mcp_agents.agents.events import Answers, Interaction, Option, Question, Warned
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json
from mcp_agents.jsonrpc import RequestId

COMMAND = "item/commandExecution/requestApproval"
FILE_CHANGE = "item/fileChange/requestApproval"
QUESTIONS = "item/tool/requestUserInput"
PERMISSIONS = "item/permissions/requestApproval"
ELICITATION = "mcpServer/elicitation/request"
# Each request gets this answer if it cannot be settled.
REFUSALS: dict[str, Json] = {
    COMMAND: {"decision": "cancel"},
    FILE_CHANGE: {"decision": "cancel"},
    QUESTIONS: {"answers": {}},
    PERMISSIONS: {"permissions": {}},
    ELICITATION: {"action": "decline"},
}


class Request(msgspec.Struct, frozen=True):
    id: RequestId
    method: str
    params: Json
    changes: list[Change] = []  # Codex names an edit's files only in an earlier event.


def _headline(change: Change) -> str:
    if target := change.kind.get("move_path"):
        return f"move {change.path} to {target}"
    return f"delete {change.path}" if change.kind.get("type") == "delete" else change.path


def _patch(changes: list[Change]) -> str:
    lines = []
    for change in changes:
        sign = {"add": "+", "delete": "-"}.get(change.kind.get("type", ""), "")
        if len(changes) > 1:
            lines.append(f"*** {_headline(change)}")
        lines += [sign + line for line in change.diff.splitlines()]
    return "\n".join(lines)


async def settle(request: Request, host: Host, approvals: Approvals, *, is_confined: bool) -> Json:
    """The answer for Codex. A `ToolError` ends the turn."""
    method, params = request.method, request.params
    if method == PERMISSIONS:
        message = "Codex asked for more permissions; start a thread with a wider sandbox if it may"
        raise ToolError("codex_permissions_unsupported", message)
    if method == QUESTIONS:
        return await _answer_questions(params, host)
    # An elicitation that wants no input is how Codex asks for the approval of an MCP tool.
    wants_input = params.get("url") or (params.get("requestedSchema") or {}).get("properties")
    if method == ELICITATION and (wants_input or not approvals.are_relayed):
        host.emit(Warned(f"a request from the MCP server {params.get('serverName')} was declined"))
        return REFUSALS[method]
    if approvals.is_imposed and not approvals.are_relayed:
        return {"decision": "decline"}
    if not approvals.are_relayed:
        message = "Codex asked for approval under --approval_policy never"
        raise ToolError("codex_unexpected_approval", f"{message}; use on-request to allow it")
    decision = await host.ask(_as_approval(request, is_confined=is_confined))
    if method != ELICITATION:
        return {"decision": decision}
    is_accepted = decision in ("accept", "acceptForSession")
    return {"action": "accept", "content": {}} if is_accepted else {"action": decision}


def _as_approval(request: Request, *, is_confined: bool) -> Interaction:
    params = request.params
    paths = ", ".join(map(_headline, request.changes))
    reason = params.get("reason") or ""
    return Interaction(
        kind="file_change_approval" if request.method == FILE_CHANGE else "command_approval",
        turn_id=params.get("turnId"),
        subject=params.get("command") or params.get("message") or paths or reason,
        reason=reason,
        patch=_patch(request.changes),
        # Codex tries an approved action again outside the sandbox, without asking a second time.
        leaves_sandbox=is_confined,
    )


async def _answer_questions(params: Json, host: Host) -> Json:
    if any(question.get("isSecret") for question in params["questions"]):
        message = "Codex asked for a secret, which the bridge never relays; provide it yourself"
        raise ToolError("codex_secret_input_unsupported", message)
    questions = msgspec.convert(params["questions"], list[Question])
    answers = await host.ask(as_interaction(questions, params.get("turnId"), pauses_agent=True))
    assert isinstance(answers, dict)
    return {"answers": {key: {"answers": given} for key, given in answers.items()}}


def as_interaction(
    questions: list[Question], turn_id: str | None, *, pauses_agent: bool
) -> Interaction:
    return Interaction(
        kind="user_input",
        turn_id=turn_id,
        questions=questions,
        leaves_sandbox=False,
        pauses_agent=pauses_agent,
    )


def questions_in(text: str, asked: list[Json] | None, first: int) -> list[Question]:
    """The questions that a message asks in passing. Their ids are numbered from `first`."""
    return [
        Question(
            f"q{number}",
            "Question",
            each["title"],
            [Option(label) for label in each.get("options") or ()] or None,
        )
        for number, each in enumerate(asked or [{"title": text}], first)
    ]


def as_message(questions: list[Question], answers: Answers) -> str:
    answered = [each for each in questions if answers.get(each.id)]
    return "\n\n".join(f"{each.question}\n{', '.join(answers[each.id])}" for each in answered)
