"""One turn of Claude Code: up to three runs of the CLI, reported to a job."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field

from mcp_agents import children, jsonl
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jobs.job import Job
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.providers import headless
from mcp_agents.providers.claude import events
from mcp_agents.providers.claude.events import Assistant, Attempt, RateLimit, Result, System
from mcp_agents.providers.threads import validated_output
from mcp_agents.tools import Json, as_json

STREAMING = "-p --input-format stream-json --output-format stream-json --verbose"
FALLBACK_MODEL = "claude-opus-5"
PARTIAL_LIMIT = 4000
INSTALL = "install Claude Code (npm install -g @anthropic-ai/claude-code) on the bridge's PATH"
PHASES = {
    "Bash": "running a command",
    **dict.fromkeys(("Read", "Glob", "Grep"), "reading files"),
    **dict.fromkeys(("Edit", "Write"), "editing files"),
}


@dataclass(frozen=True)
class Launch:
    cwd: str
    model: str
    effort: str
    flags: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)
    session: Sequence[str] = ("--no-session-persistence",)
    schema: Json | None = None
    harmless: bool = False  # as for `next_step`


class Turn:
    def __init__(self, runtime: Runtime, job: Job, launch: Launch, prompt: str) -> None:
        self._runtime = runtime
        self._job = job
        self._launch = launch
        self._messages = [prompt]
        self._attempts: list[Attempt] = []
        self._listener: headless.Cli | None = None

    async def run(self) -> str:
        self._job.steer = self._steer
        try:
            return await self._run()
        finally:
            self._job.steer = None

    async def _run(self) -> str:
        job, launch, model = self._job, self._launch, self._launch.model
        # A task left in the background would turn the answer into a promise of one.
        env = children.environment(CLAUDE_CODE_DISABLE_BACKGROUND_TASKS="1", **launch.env)
        while True:
            argv = self._argv(model)
            async with headless.open_cli(self._runtime, argv, launch.cwd, env, INSTALL) as cli:
                attempt = await self._attempt(cli)
                step = events.next_step(self._attempts, harmless=launch.harmless)
                try:
                    if step == "stop":
                        job.steer = None  # The CLI lives a moment longer, but nobody listens.
                        job.answer = await self._conclude(attempt, cli)
                        return job.answer
                finally:
                    if attempt.over and not attempt.unanswered:
                        cli.input.close()
                        await cli.exit_status()  # It still has its transcript to write.
            if step == "switch":
                job.warn(f"{model} needs usage credits, so the account's default model was used")
                model = "default"
            job.partial = ""
            job.report("trying again")

    def _argv(self, model: str) -> list[str]:
        launch = self._launch
        argv = ["claude", *STREAMING.split(), "--include-partial-messages"]
        argv += [f"--model={model}", f"--effort={launch.effort}"]
        if launch.model == (
            self._runtime.settings.model or "claude-fable-5-1"
        ):  # not one that the caller chose
            argv.append(f"--fallback-model={FALLBACK_MODEL}")
        if launch.schema is not None:
            argv.append(f"--json-schema={as_json(launch.schema)}")
        thread_id = self._job.record.thread_id
        session = [f"--resume={thread_id}"] if thread_id and self._attempts else launch.session
        return [*argv, *session, *launch.flags]

    async def _attempt(self, cli: headless.Cli) -> Attempt:
        self._attempts.append(attempt := Attempt())
        self._job.attempts = len(self._attempts)
        self._listener = cli
        for text in self._messages:
            self._send(text)
        async for lines in jsonl.Batches(cli, jsonl.CHILD_LINE_LIMIT):
            self._job.touch()
            for line in lines:
                if isinstance(line, jsonl.Oversized):
                    message = "Claude printed over 64 MiB at once; ask for a file instead"
                    raise ToolError("result_too_large", message)
                if line.startswith(events.DELTA):  # nearly all lines, and all alike to us
                    attempt.hear()
                else:
                    attempt.take(event := events.parse(line))
                    self._show(event)
            if attempt.began and not self._job.accepted:
                await self._job.accept()
            if attempt.over:
                break
        self._listener = None
        return attempt

    def _send(self, text: str) -> None:
        if self._listener:
            self._attempts[-1].unanswered.add(message_id := str(uuid.uuid4()))
            # Without the space, the CLI would take "/clear ..." for a command of its own.
            message = {"role": "user", "content": f" {text}" if text.startswith("/") else text}
            frame = {"type": "user", "uuid": message_id, "message": message}
            self._listener.input.put(jsonl.encode(frame))

    async def _steer(self, text: str) -> Json:
        if not text.strip():
            raise InvalidArguments(("prompt", "must be non-blank text"))
        self._messages.append(text)
        self._send(text)
        return {}

    def _show(self, event: events.Event) -> None:
        job = self._job
        match event:
            case System(subtype="init"):
                for server in event.mcp_servers:
                    if server.get("status") == "failed":
                        job.warn(f"Claude's MCP server {server.get('name')} failed to start")
            case System(subtype="api_retry"):
                job.report("waiting to retry the API")
            case System(subtype="model_fallback"):
                job.warn(f"{event.original_model} was unavailable; tried {event.fallback_model}")
            case RateLimit(rate_limit_info={"status": "allowed_warning"}):
                job.warn("the Claude account is close to its usage limit")
            case Assistant(is_real=True, parent_tool_use_id=None):
                job.facts["model"] = event.message.model
                for block in event.message.content:
                    if block.type == "tool_use":
                        job.command = str(block.input.get("command", ""))
                        job.report(PHASES.get(block.name, "using a tool"))
                    elif block.text:
                        job.comment(block.text)
                        job.partial = f"{job.partial}\n\n{block.text}"[-PARTIAL_LIMIT:].lstrip()
            case events.Other(type="user"):
                job.command = ""
                job.report("working")
            case Result():
                job.facts["usage"] = events.usage(self._attempts)
                for denial in event.permission_denials:
                    given = denial.get("tool_input") or {}
                    target = given.get("command") or given.get("file_path") or ""
                    job.warn(f"denied: {denial.get('tool_name')} {target}".rstrip())

    async def _conclude(self, attempt: Attempt, cli: headless.Cli) -> str:
        if not attempt.over:
            raise _lost(attempt, headless.ending(await cli.exit_status()), cli.stderr.tail(500))
        last, schema = attempt.results[-1], self._launch.schema
        if last.is_error:
            raise _failure(last, switched=any(each.needs_credits for each in self._attempts[:-1]))
        if attempt.is_empty:
            done = "ran tools, so it was not asked again" if attempt.tool_ran else "was asked twice"
            message = (
                f"Claude gave no answer, and {done}; check the workspace and reword the prompt"
            )
            raise ToolError("claude_empty_answer", message)
        if schema is None:
            return attempt.text
        given = last.structured_output
        answer = last.result or "" if given is None else as_json(given)
        self._job.facts["output"] = validated_output(schema, answer)
        return answer


def _lost(attempt: Attempt, ending: str, stderr: str) -> ToolError:
    said = f" ({stderr})" if stderr else ""
    if not attempt.began and "unknown option" in stderr:
        return headless.unavailable("claude", f"Claude Code is too old{said}", "run claude update")
    if not attempt.began:
        problem = f"Claude Code {ending} before it began{said}"
        return headless.unavailable("claude", problem, "run claude doctor")
    return ToolError(
        "claude_outcome_unknown",
        f"Claude Code {ending} in mid-turn{said}; the turn was not repeated, so check the "
        "workspace before you go on",
    )


def _failure(result: Result, *, switched: bool) -> ToolError:
    reason = children.printable(result.result or "; ".join(result.errors) or result.subtype)[:1000]
    if result.api_error == "no_credential" or result.api_error_status == 401:
        problem = "had its login rejected" if result.api_error_status == 401 else "is not signed in"
        return ToolError(
            "claude_auth_failed",
            f"Claude Code {problem}; run claude auth login, or set a valid ANTHROPIC_API_KEY. "
            'Codex forwards that only with env_vars = ["ANTHROPIC_API_KEY"] in this server\'s '
            "entry in config.toml, and likewise CLAUDE_CODE_OAUTH_TOKEN and ANTHROPIC_BASE_URL",
        )
    if result.needs_credits:
        why = "so does the default one" if switched else "work had begun, so it was not repeated"
        message = f"the model needs usage credits, and {why}; add credits or choose another model"
        return ToolError("claude_credits_exhausted", message)
    if result.startup_failure_reason == "sandbox_required_unavailable":
        return ToolError(
            "claude_sandbox_unavailable",
            f"Claude's OS sandbox cannot start ({reason}), so nothing ran; install bubblewrap and "
            "socat (apt-get install bubblewrap socat) and allow user namespaces, or use read-only",
        )
    if result.startup_failure_reason == "resume_target_not_found":
        message = "Claude Code has no transcript of that thread (any more); start a new one"
        return ToolError("claude_thread_not_found", message)
    if result.subtype == "error_max_structured_output_retries":
        message = "no answer matched outputSchema; a reply can ask for another"
        return ToolError("output_schema_mismatch", message)
    return ToolError("claude_turn_failed", f"Claude Code failed: {reason}")
