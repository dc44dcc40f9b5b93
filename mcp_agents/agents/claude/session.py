"""A running Claude Code, from its start up to the first prompt."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from mcp_agents import jsonl
from mcp_agents.agents import program
from mcp_agents.agents.claude import effective, failures, models, stream
from mcp_agents.agents.claude.effective import Fault, Report
from mcp_agents.agents.claude.launch import Launch
from mcp_agents.agents.terms import AS_CONFIGURED
from mcp_agents.errors import ToolError
from mcp_agents.jsonl import Json

STREAMING = "-p --input-format stream-json --output-format stream-json --verbose"
MAX_INVALID_SETTINGS = 10


class Session:
    """A running Claude Code."""

    report: Report

    def __init__(self, cli: program.Cli) -> None:
        self.cli = cli
        self._batches = jsonl.Batches(cli, jsonl.CHILD_LINE_LIMIT)
        self._unread: deque[bytes] = deque()

    def send(self, frame: Json) -> None:
        self.cli.input.put(jsonl.encode(frame))

    async def receive(self) -> list[bytes] | None:
        """The next lines, or None after the last."""
        if self._unread:
            return [self._unread.popleft() for _ in range(len(self._unread))]
        if (batch := await anext(self._batches, None)) is None:
            return None
        lines = [line for line in batch if isinstance(line, bytes)]
        if len(lines) < len(batch):
            message = "Claude printed over 64 MiB at once; ask for a file instead"
            raise ToolError("result_too_large", message)
        return lines

    def send_request(self, subtype: str, **fields: object) -> None:
        request = {"subtype": subtype, **fields}
        self.send({"type": "control_request", "request_id": subtype, "request": request})

    async def request(self, subtype: str, **fields: object) -> bytes:
        """Ask Claude Code itself. Only for before the first prompt."""
        self.send_request(subtype, **fields)
        skipped: list[bytes] = []
        while (lines := await self.receive()) is not None:
            for position, line in enumerate(lines):
                match stream.parse(line):
                    case stream.Control(reply) if reply.request_id == subtype:
                        self._unread += [*skipped, *lines[position + 1 :]]
                        if reply.error_code == "restricted_by_org":
                            raise failures.model_is_ruled_out()
                        if reply.error is not None:
                            raise failures.never_began(f"refused {subtype}", reply.error[:500])
                        return bytes(reply.response)
                    case stream.Result(is_error=True) as result:
                        if fault := effective.fault_at_start(result.reason):
                            raise _InvalidSetting(fault)
                        raise failures.reported(result)
                    case stream.System():
                        skipped.append(line)
        ending = program.ending(await self.cli.exit_status())
        raise failures.never_began(ending, self.cli.stderr.tail(500))

    async def read_settings(self) -> None:
        answer = await self.request("get_settings")
        try:
            self.report = jsonl.decode(msgspec.json.Decoder(Report), answer)
        except ValueError as error:
            raise failures.never_began("described its settings unreadably", str(error)) from None


class _InvalidSetting(Exception):
    """One value has voided our file of settings. Claude Code may start without it."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@asynccontextmanager
async def open_session(
    launch: Launch, flags: Sequence[str], briefing: Sequence[str] = ()
) -> AsyncIterator[Session]:
    """Claude Code, ready for a prompt, with settings that have been seen to hold."""
    for _ in range(MAX_INVALID_SETTINGS):
        command = launch.command([*STREAMING.split(), *flags], briefing)
        # A task left in the background would turn the answer into a promise of one.
        env = command.env | {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
        async with program.open_cli(
            launch.context,
            command.argv,
            cwd=launch.terms.cwd,
            env=env,
            unavailable=failures.UNAVAILABLE,
            install=failures.INSTALL,
        ) as cli:
            session = Session(cli)
            try:
                await _check(session, launch)
            except _InvalidSetting as invalid:
                effective.leave_out(invalid.fault, launch.plan, launch.setup)
                continue
            yield session
            return
    raise ToolError(
        "claude_config_invalid", "Claude's settings have many faults; run claude doctor"
    )


async def _check(session: Session, launch: Launch) -> None:
    """Raises unless Claude Code runs with the settings and the model of the plan."""
    await session.read_settings()
    for fault in session.report.errors:
        is_ours = Path(fault.file).parent.name == launch.draft.name
        if is_ours and not session.report.has_our_file:
            raise _InvalidSetting(fault)
        place = "Claude's settings" if is_ours else fault.file
        launch.plan.warnings.append(f"{place}: {fault.path} is invalid ({fault.message})")
    model, effective_model = launch.selection.model, session.report.applied.model or ""
    is_limited = session.report.effective.keys() & models.LIMITING_SETTINGS
    spellings = (effective_model, *effective_model.split("-"))  # An alias is one part of the name.
    if model and is_limited and model not in spellings:
        # Claude Code silently replaces a forbidden model at its start, but refuses this request.
        await session.request("set_model", model=model)
    if launch.terms.sandbox == AS_CONFIGURED:
        return
    effective.check(session.report, launch.plan, launch.terms)
    if not launch.selection.effort and effective.has_outdated_effort(session.report, launch.setup):
        launch.plan.take("effortLevel")
        await session.request("apply_flag_settings", settings={"effortLevel": None})
        await session.read_settings()
