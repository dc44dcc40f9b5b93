"""A thread's goal, for as long as one job holds the thread.

An active goal starts a turn whenever its thread is loaded and idle. A prompt has to go first, so
the goal is paused until the prompt's turn has begun.
"""

from contextlib import suppress

import trio

from mcp_agents.agents.api import Prompt
from mcp_agents.agents.codex.app_server import AppServer
from mcp_agents.agents.codex.session import Session
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

SETTLING_SECONDS = 0.05  # A goal's next turn may be on its way when the goal is paused.


class Goal:
    def __init__(self, app: AppServer, session: Session) -> None:
        self._app, self._session = app, session
        self._first_status: str | None = None  # The goal had this status when the job began.
        self._takes_changes = False
        self._lock = trio.Lock()

    @property
    def was_active(self) -> bool:
        return self._first_status == "active"

    async def read(self) -> None:
        goal = (await self._app.read("thread/goal/get", threadId=self._session.thread_id))["goal"]
        self._first_status = goal and goal["status"]

    async def make_way(self) -> None:
        """Pause an active goal. Call this before the thread is loaded."""
        if self.was_active:
            await self._change("thread/goal/set", status="paused")
            self._session.had_goal = True

    async def before(self, prompt: Prompt) -> None:
        """Store the prompt's goal as a paused one, or clear the thread's if the prompt says so."""
        if prompt.goal:
            fields = {"objective": prompt.goal, "status": "paused", "origin": "user"}
            await self._change("thread/goal/set", **fields)
        elif prompt.goal == "" and self._first_status:
            await self._change("thread/goal/clear")

    async def after(self, prompt: Prompt) -> None:
        """Make the goal active. Call this once the prompt's turn has begun."""
        was_pursued = self.was_active or (prompt.resumes_goal and self._first_status == "paused")
        if prompt.goal or (was_pursued and prompt.goal is None):
            await self._change("thread/goal/set", status="active", origin="user")
        self._takes_changes = True

    async def change(self, method: str, fields: Json) -> tuple[bool, Json | None]:
        """Returns whether a turn here took the change, and the goal as it then is."""
        async with self._lock:
            if not self._takes_changes:
                return False, None
            return True, await self._change(method, **fields)

    async def close(self, *, pause: bool) -> None:
        self._takes_changes = False
        session = self._session
        async with self._lock:
            if session.goal_active and pause:
                with suppress(ToolError):  # The turn must be interrupted all the same.
                    thread_id = session.thread_id
                    await self._app.request("thread/goal/set", threadId=thread_id, status="paused")
                    session.goal_active = False
        if session.had_goal:
            await trio.sleep(SETTLING_SECONDS)

    async def _change(self, method: str, **fields: object) -> Json | None:
        reply = await self._app.change(method, threadId=self._session.thread_id, **fields)
        goal: Json | None = reply.get("goal")
        self._session.note_goal(goal)
        return goal
