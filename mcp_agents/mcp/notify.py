"""`notify: true`: the owner of a job wakes the Codex that started it, through `codex queue`.

Codex takes a queued message for its user's own, so ours is a fixed line. It cannot be taken back,
so it waits until the caller's turn has ended: in that turn the caller may yet read the result.
Until then a marker stands for it. Whoever removes that first, the owner or a bridge that hands the
result out, settles whether the caller is woken.
"""

import os
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import trio

from mcp_agents import children, log, presence, state
from mcp_agents.agents.codex import user
from mcp_agents.jobs.record import Record
from mcp_agents.jobs.runtime import Runtime
from mcp_agents.jsonl import Json
from supervisors import OutputTooLarge, run_process_tree

THREAD_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
TURN_EDGE = re.compile(rb'"payload":\{"type":"(task_started|task_complete|turn_aborted)"')
TAIL_BYTES = 1 << 20
POLL_SECONDS = 1
LONGEST_HOLD_SECONDS = 3 * 3600  # A Codex that was killed never records the end of its turn.
QUEUE_SECONDS = 60


class CannotWake(Exception):
    """Its text says why."""


class Caller(msgspec.Struct, frozen=True):
    """A Codex thread that can be woken."""

    thread_id: str
    transcript: str
    program: str
    path: str


def find_caller(meta: Json, *workspaces: Path) -> Caller:
    """`meta` is the call's `_meta`. This reads many folders, and raises `CannotWake`."""
    thread_id, turn = meta.get("threadId"), meta.get("x-codex-turn-metadata")
    if not (isinstance(thread_id, str) and THREAD_ID.fullmatch(thread_id)):
        raise CannotWake("only Codex can be")
    turn = turn if isinstance(turn, dict) else {}
    if turn.get("turn_trigger") == "exec" or turn.get("thread_source", "user") != "user":
        raise CannotWake("codex exec and subagents end with their turn")
    path = os.pathsep.join(children.trusted_path(*workspaces))
    if not (program := shutil.which("codex", path=path)):
        raise CannotWake("codex is not on the bridge's PATH, outside the project")
    home = user.locate()
    if not (transcript := next(home.glob(f"sessions/*/*/*/*{thread_id}.jsonl"), None)):
        raise CannotWake(
            f"your thread is not stored in {home} (if Codex has a CODEX_HOME, "
            "`mcp-agents setup codex` passes it on)"
        )
    return Caller(thread_id, str(transcript), program, path)


def _marker(record: Record) -> Path:
    """It is a folder named for its owner, which `presence.sweep` removes if that is killed."""
    return state.state_root() / "notices" / f"{record.owner}.{record.id}"


def _remove_marker(record: Record) -> bool:
    try:
        _marker(record).rmdir()
    except OSError:
        return False
    return True


def withdraw(record: Record) -> None:
    """A caller knows how this job has ended, and need not be woken for it."""
    _remove_marker(record)


def arrange(runtime: Runtime, record: Record, caller: Caller) -> None:
    """Call it in the runtime that owns the job, before anybody has been told the job's id."""
    presence.sweep(_marker(record).parent)
    with suppress(OSError):  # With no room for its state, the job itself fails.
        state.private_dir(_marker(record))
    runtime.engine.follow_up(f"notice {record.id[:8]}", partial(_wake, runtime, record, caller))


def is_in_turn(transcript: str) -> bool:
    """If the transcript cannot be read, a needless message is better than none."""
    try:
        with open(transcript, "rb") as file:
            start = max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0)
            file.seek(start)
            edges: list[bytes] = TURN_EDGE.findall(file.read())
    except OSError:
        return False
    if not edges:
        return start > 0  # A long turn has pushed its own start out of the tail.
    return edges[-1] == b"task_started"


async def _wake(runtime: Runtime, record: Record, caller: Caller) -> None:
    if job := runtime.engine.get(record.id):
        await job.wait_ended()
    marker = _marker(record)
    with trio.move_on_after(LONGEST_HOLD_SECONDS):
        while marker.exists() and await trio.to_thread.run_sync(is_in_turn, caller.transcript):
            await trio.sleep(POLL_SECONDS)
    if _remove_marker(record):
        line = f"mcp-agents: job {record.id} has ended. Read its result with {runtime.name}-wait."
        await _queue(caller, line)


async def _queue(caller: Caller, line: str) -> None:
    """It is tried only once, since a try that seems to fail may have queued the message."""
    argv = [caller.program, "queue", "--thread", caller.thread_id, "--message", line]
    env = children.environment(PATH=caller.path)
    try:
        with trio.fail_after(QUEUE_SECONDS):
            done = await run_process_tree(argv, env=env, cwd="/")
    except (OSError, OutputTooLarge, trio.TooSlowError) as error:
        log(f"WARNING: codex queue could not wake the caller ({error!r})")
    else:
        if done.returncode:
            log(f"WARNING: codex queue could not wake the caller (exit status {done.returncode})")
