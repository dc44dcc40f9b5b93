"""The log of one bridge or detached job, which errors and `doctor` point to.

It holds no prompts and no output. An exception's text may quote either, and so may a library's
message, so only their types and places are kept.
"""

import logging
import os
import time
import traceback
from contextlib import suppress
from pathlib import Path

import mcp_agents
from mcp_agents import state
from mcp_agents.errors import ToolError

MAX_BYTES = 512 << 10  # A full file becomes NAME.old, in place of the one before.
MAX_ENTRY_CHARACTERS = 16_000
MAX_FILES = 100
MAX_AGE_SECONDS = 30 * 24 * 3600
OUR_LOGGERS = ("supervisors", "mcp_agents")

_written: Path | None = None


def directory() -> Path:
    return state.state_root() / "logs"


def advice() -> str:
    """What to do about a fault of ours, for the end of an error's message."""
    if mcp_agents.is_outdated():
        return mcp_agents.OUTDATED
    return f"see the log in {_written}" if _written else "see the bridge's stderr"


def start(provider: str) -> None:
    """From now on `log`, and the warnings of `logging`, also go to a file of this process's own."""
    path = directory() / f"{time.strftime('%Y%m%d-%H%M%S')}-{provider}-{os.getpid()}.log"
    _prune()
    mcp_agents.keep = lambda line: _append(path, line)
    for line in mcp_agents.backlog:
        _append(path, line)
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[_Handler()])


def _append(path: Path, entry: str) -> None:
    """The file is opened each time, so that it comes back if the state directory was deleted."""
    global _written
    text = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {entry[:MAX_ENTRY_CHARACTERS]}\n"
    try:
        state.private_dir(path.parent)
        with suppress(FileNotFoundError):
            if path.stat().st_size > MAX_BYTES:
                path.replace(path.with_suffix(".old"))
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            file.write(text.encode(errors="replace"))
        _written = path
    except OSError:
        _written = None


def _prune() -> None:
    ages = []
    with suppress(OSError):
        for path in directory().iterdir():
            with suppress(FileNotFoundError):  # Another bridge is pruning too.
                ages.append((time.time() - path.stat().st_mtime, path))
        for rank, (age, path) in enumerate(sorted(ages), 1):
            if rank >= MAX_FILES or age > MAX_AGE_SECONDS:
                path.unlink(missing_ok=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        entry = f"{record.levelname} from {record.name} ({record.filename}:{record.lineno})"
        if record.name.startswith(OUR_LOGGERS) and isinstance(record.args, tuple):
            values = tuple(_kind(v) if isinstance(v, BaseException) else v for v in record.args)
            entry = record.msg % values if values else record.msg
        if record.exc_info and (error := record.exc_info[1]):
            entry += "\n" + _trace(error, set()).rstrip()
        mcp_agents.keep(entry)
        try:
            shown = self.format(record) if record.levelno >= logging.ERROR else record.getMessage()
        except Exception:  # Python cannot describe a failed import from a package that has gone.
            shown = entry
        mcp_agents.relay(shown)


def _kind(error: BaseException) -> str:
    name = type(error).__name__
    if isinstance(error, ToolError):
        return f"{name} ({error.code})"
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return f"{name} ({os.strerror(error.errno)})"
    return name


def _trace(error: BaseException, seen: set[int]) -> str:
    """Its type and its places in the source, then those of its members and its cause."""
    seen.add(id(error))
    text = _kind(error) + "\n" + "".join(traceback.format_tb(error.__traceback__, limit=-30))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    related: list[tuple[str, BaseException | None]] = [("holding", each) for each in members]
    for relation, other in [*related, ("after", error.__cause__ or error.__context__)]:
        if other is not None and id(other) not in seen:
            text += f"{relation} {_trace(other, seen)}"
    return text
