"""What Codex asks of its client in mid-turn: approvals, questions, and things that we refuse."""

from typing import Any

import msgspec

from mcp_agents.errors import ToolError
from mcp_agents.jobs.interactions import Answers, Interaction, Option, Question
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.tools import Json

COMMAND = "item/commandExecution/requestApproval"
FILE_CHANGE = "item/fileChange/requestApproval"
QUESTIONS = "item/tool/requestUserInput"
PERMISSIONS = "item/permissions/requestApproval"
ELICITATION = "mcpServer/elicitation/request"
# What each request gets if it cannot be settled.
REFUSALS: dict[str, Json] = {
    COMMAND: {"decision": "cancel"},
    FILE_CHANGE: {"decision": "cancel"},
    QUESTIONS: {"answers": {}},
    PERMISSIONS: {"permissions": {}},
    ELICITATION: {"action": "decline"},
}


async def settle(runtime: Runtime, job: Job, method: str, params: Json, paths: str) -> Json:
    """The answer for Codex. A `ToolError` ends the turn. `paths` are those of a pending edit."""
    settings = runtime.settings
    options: dict[str, Any] = {
        "turn_id": params.get("turnId"),
        "lifetime": settings.interaction_timeout,
    }
    if method == PERMISSIONS:
        message = "Codex asked for more permissions; start a thread with a wider sandbox if it may"
        raise ToolError("codex_permissions_unsupported", message)
    if method == QUESTIONS:
        if any(question.get("isSecret") for question in params["questions"]):
            message = "Codex asked for a secret, which the bridge never relays; provide it yourself"
            raise ToolError("codex_secret_input_unsupported", message)
        questions = msgspec.convert(params["questions"], list[Question])
        answers = await job.ask(Interaction("user_input", questions=questions, **options))
        assert isinstance(answers, dict)
        return {"answers": {key: {"answers": given} for key, given in answers.items()}}
    wants_input = params.get("url") or (params.get("requestedSchema") or {}).get("properties")
    if method == ELICITATION and (wants_input or settings.approval_policy == "never"):
        job.warn(f"a request from the MCP server {params.get('serverName')} was declined")
        return REFUSALS[method]
    if settings.approval_policy == "never":
        message = (
            "Codex asked for approval under --approval_policy never; use on-request to allow it"
        )
        raise ToolError("codex_unexpected_approval", message)
    subject = params.get("command") or params.get("message") or paths
    approval = Interaction(
        "file_change_approval" if method == FILE_CHANGE else "command_approval",
        display=subject or params.get("reason") or "",
        **options,
    )
    decision = await job.ask(approval)
    if accepted := decision in ("accept", "acceptForSession"):
        runtime.check_sandbox("danger-full-access", "an accepted escalation")
    if method == ELICITATION:
        return {"action": "accept", "content": {}} if accepted else {"action": decision}
    return {"decision": decision}


def questions_in(text: str, asked: list[Json] | None, first: int) -> list[Question]:
    """The questions of a message, which Codex asks without waiting for the answer."""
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
