"""Shows jobs on a terminal. No text of a model's can address the terminal itself."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from mcp_agents.children import printable
from mcp_agents.jobs.record import Record
from mcp_agents.workspace import ChangedFile

SHORT_ID = 8
MAX_FILES = 50
STYLES = {"running": "green", "waiting": "bold yellow", "canceling": "yellow", "failed": "red"}


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def fail(message: str) -> NoReturn:
    sys.exit(f"error: {printable(message)}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def label(job: Record) -> str:
    return one_line(job.id[:SHORT_ID])


def state_of(job: Record) -> str:
    return "waiting" if job.requests else job.state


def place(folder: str | None) -> str:
    path = Path(folder or "")
    at_home = Path.home() in path.parents
    return one_line(f"~/{path.relative_to(Path.home())}" if at_home else str(path))


def remarks(text: str) -> list[str]:
    return [line for line in printable(text).splitlines() if line.strip()]


def command_line(command: str) -> str:
    with suppress(ValueError):
        match shlex.split(command):
            # Codex wraps each command in a shell.
            case [shell, "-c" | "-lc", script] if shell.endswith("sh"):
                command = script
    return f"$ {one_line(command)}"


def news(job: Record, commentary_end: int, command: str) -> Iterator[str]:
    """What the agent has said and run since those two were last seen."""
    if fresh := job.commentary_end - commentary_end:
        yield from (f"> {line}" for line in remarks(job.commentary[-fresh:]))
    if job.command and job.command != command:
        yield command_line(job.command)


def print_answer(text: str, *, exact: bool = False) -> None:
    """Into a pipe or a file it goes as it is, with a final newline unless it must be `exact`."""
    if is_terminal := sys.stdout.isatty():
        text = printable(text)
    if text and not text.endswith("\n") and (is_terminal or not exact):
        text += "\n"
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


def file_line(file: ChangedFile) -> str:
    path = f"{file.source} -> {file.path}" if file.source else file.path
    counts = f" (+{file.added or 0} -{file.removed or 0})" if file.added or file.removed else ""
    return f"{file.status:8} {one_line(path)}{counts}"


def report(job: Record) -> int:
    """Say on stderr what goes with a finished job's answer, and return the exit status."""
    outcome, lines = job.outcome, [f"job: {label(job)}"]
    if job.thread_id:
        lines.append(f"thread: {job.thread_id}")
    if outcome.worktree:
        lines.append(f"worktree: {outcome.worktree['path']}")
    files = outcome.changed_files or []
    lines += map(file_line, files[:MAX_FILES])
    if len(files) > MAX_FILES:
        lines.append(f"and {len(files) - MAX_FILES} more files")
    lines += [f"question: {each.question}" for each in outcome.questions]
    lines += [f"warning: {warning}" for warning in outcome.warnings]
    if job.error:
        if outcome.partial:
            lines.append(f"partial: {outcome.partial}")
        lines.append(
            f"error: {label(job)} {job.state} ({job.error['code']}): {job.error['message']}"
        )
    note("\n".join(lines))
    return 1 if job.error else 0
