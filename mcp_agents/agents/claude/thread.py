"""One turn of Claude Code: up to three runs of the CLI, reported to the bridge."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import trio

from mcp_agents.agents import events, program
from mcp_agents.agents.api import Answer, Fork, Host, Origin, Prompt, Resume, TurnNotActive
from mcp_agents.agents.claude import effective, failures, history, stream, turn
from mcp_agents.agents.claude.confinement import NOBODY_TO_ASK
from mcp_agents.agents.claude.endpoint import follow_endpoint
from mcp_agents.agents.claude.launch import Launch
from mcp_agents.agents.claude.session import Session, open_session
from mcp_agents.agents.claude.turn import Attempt
from mcp_agents.agents.images import read_image
from mcp_agents.errors import InvalidArguments
from mcp_agents.jsonl import Json, as_json
from supervisors import open_companions

END_OF_QUOTES = "(End of the message.)"
CONTINUE = "You were interrupted. Go on with the task from where you were."


class ClaudeThread:
    """Runs one turn. With no `thread_id`, Claude Code keeps no transcript."""

    def __init__(
        self,
        launch: Launch,
        origin: Origin,
        thread_id: str | None,
        host: Host,
        nursery: trio.Nursery,
    ) -> None:
        self._launch = launch
        self._origin = origin
        self._id = thread_id
        self._host = host
        self._nursery = nursery
        self._steers: list[str] = []
        self._attempts: list[Attempt] = []
        self._session: Session | None = None
        self._is_listening = False
        self._has_ended = False
        self._release, self._released = trio.Event(), trio.Event()

    async def run(self, prompt: Prompt) -> Answer:
        try:
            return await self._run(prompt)
        finally:
            self._has_ended = True

    async def steer(self, text: str) -> None:
        if self._has_ended:
            raise TurnNotActive
        self._steers.append(text)
        if self._is_listening:
            self._send(text)

    async def _run(self, prompt: Prompt) -> Answer:
        launch = self._launch
        flags = ["--include-partial-messages"]
        if prompt.schema is not None:
            if prompt.schema.get("type") != "object":  # It becomes the input of a tool.
                raise InvalidArguments(("outputSchema", 'must have "type": "object" at its top'))
            flags.append(f"--json-schema={as_json(prompt.schema)}")
        blocks = [await trio.to_thread.run_sync(_image_block, path) for path in prompt.images]
        text = prompt.text
        if prompt.quotes_files:  # The CLI looks for mentions only in a message's last block.
            blocks, text = [*blocks, {"type": "text", "text": text}], END_OF_QUOTES
        while True:
            session = await self._start([*flags, *self._session_flags()])
            attempt = await self._attempt(session, text, blocks)
            step = turn.next_step(
                self._attempts,
                may_switch=launch.selection.may_fall_back,
                may_continue=launch.terms.sandbox == "read-only",
            )
            if step == "stop":
                self._has_ended = True
                return await self._conclude(session, attempt, prompt)
            await self.stop()
            if step != "repeat":
                self._switch_model()
            if step == "switch_and_continue":
                text, blocks = CONTINUE, []
            self._host.emit(events.Restarted())

    def _switch_model(self) -> None:
        problem = f"{self._launch.selection.model} needs usage credits"
        self._host.emit(events.Warned(f"{problem}, so the account's default model was used"))
        self._launch.selection = replace(self._launch.selection, model="default")

    def _session_flags(self) -> list[str]:
        if not self._id:
            return ["--no-session-persistence"]
        if self._attempts or isinstance(self._origin, Resume):
            return [f"--resume={self._id}"]
        if isinstance(self._origin, Fork):
            source = self._origin.thread_id.lower()
            return [f"--session-id={self._id}", f"--resume={source}", "--fork-session"]
        return [f"--session-id={self._id}"]

    async def _start(self, flags: list[str]) -> Session:
        """A task of its own holds the CLI, so that the answer need not wait for its exit."""

        async def hold(task_status: trio.TaskStatus[Session]) -> None:
            async with (
                open_session(self._launch, flags, [NOBODY_TO_ASK]) as session,
                open_companions() as companions,
            ):
                companions.start_soon(follow_endpoint, self._launch, session)
                task_status.started(session)
                await self._release.wait()
            self._released.set()

        self._release, self._released = trio.Event(), trio.Event()
        session = await self._nursery.start(hold)
        assert isinstance(session, Session)
        self._session, plan, applied = session, self._launch.plan, session.report.applied
        network = effective.network(session.report, plan)
        self._host.emit(
            events.Configured(model=applied.model, effort=applied.effort_name, network=network)
        )
        while plan.warnings:
            self._host.emit(events.Warned(plan.warnings.pop(0)))
        return session

    async def _attempt(self, session: Session, text: str, blocks: list[Json]) -> Attempt:
        self._attempts.append(attempt := Attempt())
        self._send(text, blocks)
        for steer in self._steers:
            self._send(steer)
        self._is_listening = True
        while not attempt.over and (lines := await session.receive()) is not None:
            others = [line for line in lines if not line.startswith(stream.DELTA)]
            if len(others) < len(lines):  # Nearly all lines are deltas, and all alike to us.
                attempt.hear()
                self._host.emit(events.ALIVE)
            for frame in map(stream.parse, others):
                for event in attempt.take(frame):
                    self._host.emit(event)
                if isinstance(frame, stream.Result):
                    self._host.emit(events.Spent(turn.usage(self._attempts)))
            if attempt.sandbox_failure and self._launch.plan.shell == "sandboxed":
                raise failures.sandbox_failed(attempt.sandbox_failure)
        self._is_listening = False
        return attempt

    def _send(self, text: str, blocks: list[Json] | None = None) -> None:
        assert self._session
        self._attempts[-1].unanswered.add(message_id := str(uuid.uuid4()))
        # Without the space, the CLI would take "/clear ..." for a command of its own.
        text = f" {text}" if text.startswith("/") else text
        content = [*blocks, {"type": "text", "text": text}] if blocks else text
        message = {"role": "user", "content": content}
        self._session.send({"type": "user", "uuid": message_id, "message": message})

    async def _conclude(self, session: Session, attempt: Attempt, prompt: Prompt) -> Answer:
        if not attempt.over:
            failure = failures.lost if attempt.began else failures.never_began
            raise failure(
                program.ending(await session.cli.exit_status()), session.cli.stderr.tail(500)
            )
        gave_up = attempt.results[-1].subtype == "error_max_structured_output_retries"
        if gave_up and attempt.last_output:  # The bridge says what is wrong with it, and keeps it.
            return Answer(attempt.last_output)
        if attempt.results[-1].is_error:
            raise failures.reported(attempt.results[-1], attempt.resets_at)
        if attempt.is_empty:
            raise failures.no_answer(tool_ran=any(each.tool_ran for each in self._attempts))
        if attempt.command_ran and self._launch.plan.shell is None:
            await session.cli.warn_of_strays(self._host)
        return Answer(attempt.text if prompt.schema is None else attempt.structured_text)

    async def stop(self) -> None:
        """End the CLI. If it has answered, it first gets the time to write its transcript."""
        session, self._session = self._session, None
        if not session:
            return
        if self._attempts and self._attempts[-1].over and not self._attempts[-1].unanswered:
            session.cli.input.close()
            await session.cli.exit_status()
        self._release.set()
        await self._released.wait()

    async def check_transcript(self) -> None:
        """Claude Code says nothing if it cannot write one, as when the disk is full."""
        if not (self._id and self._attempts and self._attempts[-1].answers):
            return
        last = self._attempts[-1].last_message_id
        if not await trio.to_thread.run_sync(history.has_message, self._id, last):
            problem = (
                "Claude Code did not save this answer in the thread, so a reply will not see it"
            )
            self._host.emit(events.Warned(f"{problem}; check that the disk is not full"))


@asynccontextmanager
async def open_thread(
    launch: Launch, origin: Origin, thread_id: str | None, host: Host
) -> AsyncIterator[ClaudeThread]:
    async with open_companions() as nursery:
        thread = ClaudeThread(launch, origin, thread_id, host, nursery)
        try:
            yield thread
        except Exception:
            await thread.stop()
            raise
        await thread.stop()
        await thread.check_transcript()


def _image_block(path: str) -> Json:
    media_type, data = read_image(path)
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
