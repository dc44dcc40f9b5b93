"""Antigravity's `agy`, one prompt at a time."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import msgspec
import trio

from mcp_agents import children, jsonl
from mcp_agents.agents import events, program
from mcp_agents.agents.api import (
    Agent,
    Answer,
    Capabilities,
    Choice,
    Context,
    Driver,
    Host,
    Origin,
    Prompt,
    Thread,
    TurnNotActive,
)
from mcp_agents.agents.terms import AS_CONFIGURED, Terms
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jsonl import as_json

PROMPT_LIMIT = (128 << 10) - 2  # One argument has 128 KiB on Linux, with its NUL and our space.
UNAVAILABLE = "gemini_cli_unavailable"
INSTALL = "install or update the Antigravity CLI on the bridge's PATH, and sign in to it once"


class Output(msgspec.Struct):
    response: str | None = None
    status: str = "SUCCESS"
    finished_reason: str | None = None
    denied_actions: list[object] | None = None
    error: object = None


_OUTPUT = msgspec.json.Decoder(Output)
_REPORTS = re.compile(rb'"(status|response)"\s*:|^\s*\{\s*"error"\s*:', re.MULTILINE)


@dataclass(frozen=True)
class Question:
    """A thread of one turn, which agy does not remember."""

    context: Context
    choice: Choice
    host: Host

    async def run(self, prompt: Prompt) -> Answer:
        host, argv = self.host, self._argv(prompt.text)
        # agy writes project files where it runs.
        with TemporaryDirectory(prefix="mcp-agents-gemini-", ignore_cleanup_errors=True) as cwd:
            async with program.open_cli(
                self.context,
                argv,
                cwd=cwd,
                env=children.environment(PWD=cwd),
                unavailable=UNAVAILABLE,
                install=INSTALL,
                farewell=(["/bin/rm", "-rf", cwd], 5),  # It runs even if the bridge is killed.
            ) as cli:
                cli.input.close()
                host.emit(events.Configured(model=self.choice.model, effort=self.choice.effort))
                host.emit(events.Accepted())
                # It prints nothing until it has finished, so its silence is not idleness.
                host.emit(events.StepStarted("agy", "working"))
                output = await _read(cli, host)
                status = await cli.exit_status()
                host.emit(events.StepEnded("agy"))
        for action in output.denied_actions or ():
            named = action if isinstance(action, str) else as_json(action)
            host.emit(events.Warned(f"denied: {named}"))
        text = (output.response or "").rstrip()
        if error := failure(output, status, cli.stderr.tail(1000)):
            host.emit(events.Partial(text))
            raise error
        return Answer(text)

    async def steer(self, text: str) -> None:
        raise TurnNotActive

    def _argv(self, text: str) -> list[str]:
        if len(text.encode()) > PROMPT_LIMIT or "\0" in text:
            raise InvalidArguments(("prompt", f"must be at most {PROMPT_LIMIT} bytes, with no NUL"))
        # agy must give up before we do, or what it has written so far is lost.
        left = self.host.seconds_left
        milliseconds = max(1, round(1000 * (left - min(5, left / 4))))
        argv = ["agy", "--sandbox", "--disable-slash-commands", "--output-format", "json"]
        argv += ["--print-timeout", f"{milliseconds}ms"]
        if self.choice.model:
            argv.append(f"--model={self.choice.model}")
        if self.choice.effort:
            argv.append(f"--effort={self.choice.effort}")
        return [*argv, "-p", f" {text}" if text.startswith("-") else text]


async def _read(cli: program.Cli, host: Host) -> Output:
    """Stops at the end of its JSON, in case it never exits. Output with none is taken as text."""
    printed = bytearray()
    try:
        async for chunk in cli:
            printed += chunk
            if len(printed) > jsonl.FRAME_LIMIT:
                raise ToolError("result_too_large", "agy printed over 10 MiB; ask for less")
            if chunk.rstrip().endswith(b"}") and (output := _report(printed)):
                return output
    except trio.Cancelled:
        host.emit(events.Partial(printed.decode(errors="replace")))
        raise
    status = "UNREADABLE" if _REPORTS.search(printed) else "SUCCESS"
    return _report(printed) or Output(printed.decode(errors="replace"), status)


def _report(printed: bytearray) -> Output | None:
    """agy's closing JSON object, if it is whole. Notices may stand on the lines around it."""
    last = bytes(printed[printed.rfind(b"\n{") + 1 : printed.rfind(b"}") + 1])
    with suppress(ValueError):
        return jsonl.decode(_OUTPUT, last) if _REPORTS.search(last) else None
    return None


def failure(output: Output, status: int | None, stderr: str) -> ToolError | None:
    """Some releases exit with 0 after a timeout, a denial or a failure."""
    said = f" ({stderr})" if stderr else ""
    if output.finished_reason == "print_timeout" or "[agy] print timeout after" in stderr:
        return ToolError("gemini_hard_timeout", "agy ran out of time; raise timeout_ms")
    if status and ("flag provided but not defined" in stderr or "unknown flag" in stderr):
        return ToolError(UNAVAILABLE, f"agy 1.1.9 or newer is needed{said}; {INSTALL}")
    if output.error:
        reason = output.error if isinstance(output.error, str) else as_json(output.error)
        return ToolError("gemini_turn_failed", f"agy failed: {children.printable(reason)[:1000]}")
    unfinished = output.finished_reason in ("interrupted", "error") or output.status != "SUCCESS"
    if status or unfinished or "AGY_ERROR" in stderr:
        what = program.ending(status) if status else "did not finish"
        return ToolError("gemini_turn_failed", f"agy {what}{said}; check that `agy` works alone")
    if not (output.response or "").strip():
        message = f"agy gave no answer{said}; check that it is signed in and needs no permission"
        return ToolError("gemini_empty_answer", message)
    return None


@dataclass(frozen=True)
class Agy(Agent):
    context: Context

    @asynccontextmanager
    async def open_thread(
        self, terms: Terms, choice: Choice, origin: Origin, host: Host
    ) -> AsyncIterator[Thread]:
        yield Question(self.context, choice, host)


@asynccontextmanager
async def open_agy(context: Context) -> AsyncIterator[Agy]:
    yield Agy(context)


DRIVER = Driver(
    name="gemini",
    label="Gemini",
    program="agy",
    capabilities=Capabilities(
        sandboxes=(AS_CONFIGURED,),
        why_no_more="its file tools have no sandbox",
        works_in_cwd=False,
    ),
    open=open_agy,
    timeout=300,
)
