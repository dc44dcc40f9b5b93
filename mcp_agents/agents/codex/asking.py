"""Puts one turn's approvals and questions to the caller, and gives Codex the answers."""

from collections.abc import Callable
from contextlib import suppress

import trio

from mcp_agents import jsonrpc
from mcp_agents.agents.api import Host, Thread, TurnNotActive
from mcp_agents.agents.codex import requests
from mcp_agents.agents.codex.policy import Approvals
from mcp_agents.agents.codex.session import UNREADABLE, Session, unreadable
from mcp_agents.agents.events import Question
from mcp_agents.errors import ToolError


class Asking:
    def __init__(
        self,
        peer: jsonrpc.Peer,
        session: Session,
        host: Host,
        approvals: Approvals,
        on_change: Callable[[], None],
        *,
        is_confined: bool,
    ) -> None:
        self._peer, self._session, self._host = peer, session, host
        self._approvals, self._is_confined = approvals, is_confined
        self._on_change = on_change
        self._open: dict[jsonrpc.RequestId, trio.CancelScope] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._open)

    def put_new(self, nursery: trio.Nursery, thread: Thread) -> None:
        """Begin to ask what Codex has sent since the last call."""
        session = self._session
        while session.requests:
            nursery.start_soon(self._settle, session.requests.popleft())
        while session.questions and self._host.is_background:
            nursery.start_soon(self._relay, session.questions.popleft(), thread)

    def withdraw_closed(self) -> None:
        """Stop asking what Codex no longer waits for."""
        for request_id in self._open.keys() - self._session.open_requests:
            self._open[request_id].cancel()

    async def _settle(self, request: requests.Request) -> None:
        answer = requests.REFUSALS[request.method]
        try:
            with trio.CancelScope() as self._open[request.id]:
                self._on_change()
                answer = await requests.settle(
                    request, self._host, self._approvals, is_confined=self._is_confined
                )
        except ToolError as error:
            self._session.fail(error)
        except UNREADABLE:
            self._session.fail(unreadable(request.method))
        finally:
            self._peer.send(id=request.id, result=answer)
            del self._open[request.id]
            self._session.close_request(request.id)

    async def _relay(self, questions: list[Question], thread: Thread) -> None:
        """Questions answered in time steer the turn. The others go out with its result."""
        asked = requests.as_interaction(questions, self._session.turn_id, pauses_agent=False)
        with suppress(ToolError, TurnNotActive):
            answers = await self._host.ask(asked)
            if isinstance(answers, dict) and (message := requests.as_message(questions, answers)):
                await thread.steer(message)
                self._session.note_answers(answers)
