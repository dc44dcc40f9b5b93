"""Antigravity's `agy`, one prompt at a time."""

import re
from contextlib import suppress
from tempfile import TemporaryDirectory

import msgspec

from mcp_agents import children, jsonl
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jobs.calls import blocking, plain_answer
from mcp_agents.jobs.job import Dialect, Job, Plan
from mcp_agents.jobs.runtime import Provider, Runtime
from mcp_agents.providers import PING, headless
from mcp_agents.providers.headless import Question, QuestionTool
from mcp_agents.tools import as_json

TIMEOUT = 300
PROMPT_LIMIT = (128 << 10) - 2  # bytes in one argument on Linux, less its NUL and our space
INSTALL = "install or update the Antigravity CLI on the bridge's PATH, and sign in to it once"


class Output(msgspec.Struct):
    response: str | None = None
    status: str = "SUCCESS"
    finished_reason: str | None = None
    denied_actions: list[object] | None = None


_OUTPUT = msgspec.json.Decoder(Output)
_REPORTS = re.compile(rb'"(status|response)"\s*:')


class Gemini(Runtime):
    def dialect(self) -> Dialect:
        return Dialect("gemini", "Gemini", self.settings.timeout or TIMEOUT)


def question(runtime: Gemini, arguments: Question) -> Plan:
    runtime.check_sandbox("danger-full-access", "gemini, whose file tools have no sandbox,")
    prompt, timeout = arguments.prompt, arguments.timeout or runtime.jobs.dialect.timeout
    if len(prompt.encode()) > PROMPT_LIMIT or "\0" in prompt:
        raise InvalidArguments(("prompt", f"must be at most {PROMPT_LIMIT} bytes, with no NUL"))
    # It must give up before we do, or what it has written so far is lost.
    patience = max(1, round(1000 * (timeout - min(5, timeout / 4))))
    argv = ["agy", "--sandbox", "--disable-slash-commands", "--output-format", "json"]
    argv += ["--print-timeout", f"{patience}ms", "-p", f" {prompt}" if prompt[0] == "-" else prompt]

    async def work(job: Job) -> str:
        # agy writes project files where it runs.
        with TemporaryDirectory(prefix="mcp-agents-gemini-", ignore_cleanup_errors=True) as cwd:
            env = children.environment(PWD=cwd)
            farewell = ["/bin/rm", "-rf", cwd], 5  # even if the bridge is killed
            async with headless.open_cli(runtime, argv, cwd, env, INSTALL, farewell) as cli:
                cli.input.close()
                await job.accept()
                output = await _read(cli, job)
                status = await cli.exit_status()
        for action in output.denied_actions or ():
            job.warn(f"denied: {action if isinstance(action, str) else as_json(action)}")
        job.partial = (output.response or "").rstrip()
        if error := failure(output, status, cli.stderr.tail(1000)):
            raise error
        return job.partial

    return Plan(work, timeout=timeout)


async def _read(cli: headless.Cli, job: Job) -> Output:
    """Stops at the end of its JSON, in case it never exits. Output with none is taken as text."""
    printed = bytearray()
    try:
        async for chunk in cli:
            job.touch()
            printed += chunk
            if len(printed) > jsonl.FRAME_LIMIT:
                raise ToolError("result_too_large", "agy printed over 10 MiB; ask for less")
            if chunk.rstrip().endswith(b"}") and (output := _report(printed)):
                return output
    finally:
        job.partial = printed.decode(errors="replace")
    status = "UNREADABLE" if _REPORTS.search(printed) else "SUCCESS"
    return _report(printed) or Output(job.partial, status)


def _report(printed: bytearray) -> Output | None:
    """Notices may stand on the lines around it."""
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
        return headless.unavailable("gemini", f"agy 1.1.9 or newer is needed{said}", INSTALL)
    unfinished = output.finished_reason in ("interrupted", "error") or output.status != "SUCCESS"
    if status or unfinished or "AGY_ERROR" in stderr:
        what = headless.ending(status) if status else "did not finish"
        return ToolError("gemini_turn_failed", f"agy {what}{said}; check that `agy` works alone")
    if not (output.response or "").strip():
        message = f"agy gave no answer{said}; check that it is signed in and needs no permission"
        return ToolError("gemini_empty_answer", message)
    return None


GEMINI = QuestionTool(
    "gemini",
    "Ask Gemini one question and wait for the answer. It runs as the user has configured agy, in "
    "an empty directory, so put all that it needs in the prompt. Only its commands are sandboxed.",
    "writes",
    Question,
    blocking(question, plain_answer),
)
INSTRUCTIONS = "Get a second opinion from Google's Gemini, through the Antigravity CLI."
PROVIDER = Provider(Gemini, INSTRUCTIONS, [PING, GEMINI], "agy")
