"""An approval or a question that an agent is waiting on."""

import time
import uuid

import trio

from mcp_agents.agents.events import Answers, Decision, Interaction
from mcp_agents.errors import ToolError
from mcp_agents.jobs.record import Request


class Pending:
    """It is resolved at most once."""

    def __init__(self, interaction: Interaction, lifetime: float) -> None:
        now = time.time()
        self.request = Request(str(uuid.uuid4()), interaction, now, now + lifetime)
        self.resolved = trio.Event()
        self.reply: Decision | Answers = "cancel"

    def resolve(self, reply: Decision | Answers) -> None:
        questions = self.request.interaction.questions
        if self.resolved.is_set():
            raise ToolError("interaction_already_resolved", "someone else has just resolved it")
        has_answers, wants_answers = isinstance(reply, dict), questions is not None
        if has_answers != wants_answers:
            wanted = "answers" if wants_answers else "a decision"
            raise ToolError("interaction_type_mismatch", f"this interaction takes {wanted}")
        known = [question.id for question in questions or ()]
        if isinstance(reply, dict) and reply.keys() - known:
            raise ToolError("interaction_answer_unknown", f"its questions are {', '.join(known)}")
        self.reply = reply
        self.resolved.set()
