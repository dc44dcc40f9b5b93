"""Each way in which Claude Code can fail, as an error that names the cause and the way out."""

from mcp_agents.agents.claude import sandbox
from mcp_agents.agents.claude.stream import Result
from mcp_agents.errors import ToolError

UNAVAILABLE = "claude_cli_unavailable"
INSTALL = "install Claude Code (npm install -g @anthropic-ai/claude-code) on the bridge's PATH"


def never_began(ending: str, stderr: str) -> ToolError:
    said = f" ({stderr})" if stderr else ""
    if "unknown option" in stderr:
        return ToolError(UNAVAILABLE, f"Claude Code is too old{said}; run claude update")
    return ToolError(UNAVAILABLE, f"Claude Code {ending} before it began{said}; run claude doctor")


def lost(ending: str, stderr: str) -> ToolError:
    said = f" ({stderr})" if stderr else ""
    return ToolError(
        "claude_outcome_unknown",
        f"Claude Code {ending} in mid-turn{said}; the turn was not repeated, so check the "
        "workspace before you go on",
    )


def sandbox_failed(problem: str) -> ToolError:
    return ToolError(
        sandbox.UNAVAILABLE,
        f"Claude's OS sandbox failed to start ({problem}), so no command could run and the turn "
        "was stopped; call again, and if that fails too, check the sandbox with /sandbox in claude",
    )


def no_answer(*, tool_ran: bool) -> ToolError:
    done = "ran tools, so it was not asked again" if tool_ran else "was asked twice"
    message = f"Claude gave no answer, and {done}; check the workspace and reword the prompt"
    return ToolError("claude_empty_answer", message)


def no_login(*, was_rejected: bool) -> ToolError:
    problem = "had its login rejected" if was_rejected else "is not signed in"
    return ToolError(
        "claude_auth_failed",
        f"Claude Code {problem}; run claude auth login, or set a valid ANTHROPIC_API_KEY. "
        'Codex forwards that only with env_vars = ["ANTHROPIC_API_KEY"] in this server\'s entry in '
        "config.toml, and likewise CLAUDE_CODE_OAUTH_TOKEN and ANTHROPIC_BASE_URL. Its daemon "
        "keeps its first environment, so after a change run codex app-server daemon restart",
    )


def model_is_ruled_out() -> ToolError:
    message = "Claude's settings rule that model out; name one of their availableModels, or none"
    return ToolError("model_not_allowed", message)


def no_transcript() -> ToolError:
    message = "Claude Code has no transcript of that thread (any more); start a new one"
    return ToolError("claude_thread_not_found", message)


def reported(result: Result, resets_at: str | None = None) -> ToolError:
    if result.api_error == "no_credential" or result.api_error_status == 401:
        return no_login(was_rejected=result.api_error_status == 401)
    if result.was_blocked:
        message = f"one of the user's hooks refused the prompt ({result.reason}); reword it"
        return ToolError("claude_turn_failed", message)
    if result.needs_credits:
        message = "the model needs usage credits; add credits, or choose another model"
        return ToolError("claude_credits_exhausted", message)
    if result.startup_failure_reason == "sandbox_required_unavailable":
        return sandbox.unavailable(result.reason)
    if result.startup_failure_reason == "resume_target_not_found":
        return no_transcript()
    if result.subtype == "error_max_structured_output_retries":
        message = "no answer matched outputSchema; a reply can ask for another"
        return ToolError("output_schema_mismatch", message)
    fields = {"resetsAt": resets_at} if resets_at else {}
    return ToolError("claude_turn_failed", f"Claude Code failed: {result.reason}", **fields)
