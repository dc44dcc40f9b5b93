"""`outputSchema`: whether it is a schema, and whether an answer fits it.

A pattern or `uniqueItems` can take hours, and no thread can be stopped. So the check runs in a
process of its own, which is `schema_check`.
"""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from mcp_agents import jsonl, log, logfile
from mcp_agents.agents.program import ending
from mcp_agents.errors import InvalidArguments, ToolError
from mcp_agents.jsonl import Json
from supervisors import run_process_tree

MAX_DEPTH = 32
TIME_LIMIT = 5
SCHEMA_TABLES = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
CHECKER = Path(__file__).with_name("schema_check.py")


def _is_too_deep(node: object, levels: int = MAX_DEPTH) -> bool:
    """Levels count schemas, so a keyword's list or table of them adds none."""
    if not isinstance(node, dict | list):
        return False
    if levels < 1:
        return True
    if isinstance(node, list):
        return any(_is_too_deep(inner, levels - 1) for inner in node)
    members: list[object] = []
    for keyword, value in node.items():
        if isinstance(value, dict) and keyword in SCHEMA_TABLES:
            members += value.values()
        else:
            members += value if isinstance(value, list) else [value]
    return any(_is_too_deep(member, levels - 1) for member in members)


def _checker_failed(how: str) -> ToolError:
    message = f"the bridge's checker of outputSchema {how}; {logfile.advice()}"
    return ToolError("internal_error", message)


async def _run_checker(given: bytes) -> str:
    argv = [sys.executable, "-P", str(CHECKER)]
    try:
        done = await run_process_tree(argv, stdin=given, grace=0)
    except OSError as error:
        log(f"the schema checker cannot start: {error}")
        raise _checker_failed(f"cannot start ({error.strerror})") from None
    if done.returncode:
        log(f"the schema checker {ending(done.returncode)}")
        raise _checker_failed(ending(done.returncode))
    return done.stdout.decode()


async def _problem(schema: Json, answer: str | None) -> str:
    """What is wrong with the answer or, given None, with the schema. "" means nothing.

    Raises `ToolError` if the fault is in neither of them.
    """
    with trio.move_on_after(TIME_LIMIT):
        given = jsonl.encode([schema, answer])
        # A check changes nothing, so one that was killed can run again and save a finished turn.
        with suppress(ToolError):
            return await _run_checker(given)
        return await _run_checker(given)
    return f"could not be checked within {TIME_LIMIT} s (simplify the schema, or just try again)"


async def check(schema: Json) -> None:
    if await trio.to_thread.run_sync(_is_too_deep, schema):
        raise InvalidArguments(("outputSchema", f"must be at most {MAX_DEPTH} levels deep"))
    if problem := await _problem(schema, None):
        raise InvalidArguments(("outputSchema", problem))


async def validated(schema: Json, answer: str) -> Any:
    """The answer as a value. Raises `ToolError` if it does not fit."""
    if problem := await _problem(schema, answer):
        message = f"the answer {problem}; it is in partial, and a reply can ask for another"
        raise ToolError("output_schema_mismatch", message)
    return msgspec.json.decode(answer)
