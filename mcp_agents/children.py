"""What every delegated CLI has in common: its environment, its depth, its version, its stderr."""

import functools
import os
import re
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

import trio

from mcp_agents import jsonl, layout, relay, state
from supervisors import OutputTooLarge, run_process_tree
lazy from mcp_agents import ancestry

DEPTH_VARIABLE = "MCP_AGENTS_DEPTH"
VERSION_TIMEOUT = 3

# These tie a process to the session of the agent that called us.
_SESSION_VARIABLES = re.compile(
    r"CLAUDECODE|CLAUDE_(PROJECT_DIR|PID|EFFORT)"
    r"|CLAUDE_CODE_(SESSION_\w+|CHILD_SESSION|ENTRYPOINT|EXECPATH|SSE_PORT|MESSAGING_\w+)"
    r"|CODEX_(THREAD_ID|SESSION_ID|CI|SANDBOX\w*|INTERNAL_ORIGINATOR_OVERRIDE)"
)
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


# A daemon's caller runs under this many delegated agents. The tasks of its call inherit it.
callers_depth = ContextVar("callers_depth", default=0)


@functools.cache
def _own_depth() -> int:
    return ancestry.depth_of(os.getpid())


def keepers_above() -> int:
    """How many delegated agents we, or our caller, run under. No environment filter hides those."""
    return max(_own_depth(), callers_depth.get())


def depth() -> int:
    """How many delegated agents are above us. The variable crosses a sandbox's PID namespace."""
    stated = os.environ.get(DEPTH_VARIABLE, "")
    return max(int(stated) if stated.isdecimal() else 0, keepers_above())


def environment(**extra: str) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not _SESSION_VARIABLES.fullmatch(k)}
    ours = {"NO_COLOR": "1", DEPTH_VARIABLE: str(depth() + 1)}
    return inherited | ours | {"PATH": os.pathsep.join(absolute_path())} | extra


def absolute_path() -> list[str]:
    """PATH without its relative entries, which would find programs in the workspace."""
    return list(filter(os.path.isabs, os.get_exec_path()))


def trusted_path(*workspaces: Path) -> list[str]:
    """Where to look for the bridge's own tools: PATH, less each folder that a turn may write in."""
    writable = {Path("/tmp"), Path(tempfile.gettempdir()), state.data_root(), *workspaces}
    with suppress(FileNotFoundError):
        writable.add(layout.checkout_of(Path.cwd()))
    # No turn may write in a folder that holds HOME, so such a folder rules nothing out.
    home = Path.home().resolve()
    roots = [root for root in map(Path.resolve, writable) if not home.is_relative_to(root)]

    def is_trusted(entry: str) -> bool:
        spellings = Path(entry), Path(entry).resolve()
        return not any(path.is_relative_to(root) for path in spellings for root in roots)

    return list(filter(is_trusted, absolute_path()))


def printable(text: str) -> str:
    """`text` without anything that a terminal would obey. Newlines and tabs stay."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def parse_version(text: str) -> tuple[int, ...] | None:
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else None


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


async def probe_version(program: str) -> tuple[int, ...]:
    """Raises `LookupError` with a one-word reason."""
    try:
        with trio.fail_after(VERSION_TIMEOUT):
            finished = await run_process_tree([program, "--version"], env=environment(), grace=1)
    except FileNotFoundError:
        raise LookupError("missing") from None
    except trio.TooSlowError:
        raise LookupError("timeout") from None
    except OSError, OutputTooLarge:
        raise LookupError("failed") from None
    if not (version := parse_version(finished.stdout.decode(errors="replace"))):
        raise LookupError("unreadable")
    return version


class Stderr:
    """Drains a child's stderr, so that it never blocks, and keeps the last lines."""

    def __init__(self, redact: Callable[[str], str] = str) -> None:
        self.ended = trio.Event()
        self._redact = redact
        self._lines: deque[str] = deque(maxlen=20)

    async def drain(self, stream: trio.abc.ReceiveStream, relay_as: str | None = None) -> None:
        async for lines in jsonl.Batches(stream, jsonl.EDGE):
            for line in lines:
                raw = line.head if isinstance(line, jsonl.Oversized) else line
                if text := printable(raw.decode(errors="replace")).strip():
                    self._lines.append(text)
                    if relay_as and (shown := self._redact(text)):
                        relay(f"[{relay_as}] {shown}")
        self.ended.set()

    def tail(self, size: int = 2000) -> str:
        return "\n".join(self._lines)[-size:]
