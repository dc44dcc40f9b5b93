"""Failures that a caller is meant to see. Each message names the cause and the way out."""

from mcp_agents.jsonl import scrub


class ToolError(Exception):
    """Becomes an `isError` result with `code`, `message` and the extra fields."""

    def __init__(self, code: str, message: str, **fields: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = scrub(message)  # It may quote a path that is not UTF-8.
        self.fields = fields

    def payload(self) -> dict[str, object]:
        return {**self.fields, "code": self.code, "message": self.message}


class InvalidArguments(ToolError):
    """Holds every fault as (argument, problem), and never a submitted value."""

    def __init__(self, *faults: tuple[str, str]) -> None:
        super().__init__(
            "invalid_arguments",
            "; ".join(f"{argument} {problem}" for argument, problem in faults),
            issues=[{"argument": argument, "problem": problem} for argument, problem in faults],
        )


class ProtocolError(ToolError):
    """Becomes a JSON-RPC error with `number` as its code, and the payload as its data."""

    def __init__(self, number: int, code: str, message: str, **fields: object) -> None:
        super().__init__(code, message, **fields)
        self.number = number


def state_unavailable(prefix: str, error: OSError) -> ToolError:
    """`prefix` is the agent's name in error codes."""
    return ToolError(
        f"{prefix}_state_unavailable",
        f"the bridge cannot write its state ({error}); free some disk space, make the directory "
        "writable, or set XDG_STATE_HOME",
    )


def shutting_down() -> ToolError:
    message = "the bridge is shutting down; reconnect and call again"
    return ToolError("server_shutting_down", message)
