import json
from contextlib import suppress
from functools import partial

import psutil
import pytest
import trio.testing

from mcp_agents.errors import ToolError
from mcp_agents.turns import schema
from mcp_agents.turns.schema_check import problem
from tests.support.world import until


@pytest.mark.parametrize(
    ("given", "answer", "expected"),
    [
        ({"pattern": r"^\p{L}+$"}, '"été"', ""),
        ({"multipleOf": 0.01}, "19.99", ""),
        ({"multipleOf": 0.01}, "19.995", "does not match outputSchema at $ (multipleOf)"),
        ({"pattern": r"^(\w+\s?)*$"}, json.dumps("word " * 40 + "."), "does not match"),
        ({"items": {"required": ["a"]}}, '[{"a": 1}, {}]', "at $[1] (required)"),
        ({}, "Certainly!", "is not JSON"),
        ({"type": "colour"}, None, "is not a valid JSON Schema at $.type"),
        ({"$ref": "file:///etc/hostname"}, None, "not within it"),
    ],
)
def test_what_is_wrong_is_named(given, answer, expected):
    found = problem(given, answer)
    assert expected in found and bool(found) == bool(expected)


def nested(levels):
    return {"properties": {"a": nested(levels - 1)}} if levels > 1 else {"type": "string"}


async def test_a_schema_may_be_32_levels_deep():
    await schema.check(nested(32))
    for levels in (33, 400):
        with pytest.raises(ToolError, match="at most 32 levels"):
            await schema.check(nested(levels))


@pytest.fixture
def clock():
    """It runs slowly, so that a loaded machine meets no deadline until the test says so."""
    return trio.testing.MockClock(rate=0.1)


def busy_checkers():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if str(schema.CHECKER) in process.cmdline() and process.cpu_times().user > 0.2:
                found.append(process)
    return found


async def test_an_endless_check_is_stopped_and_holds_nothing_else_up(clock, nursery):
    # Each level doubles the work, for an answer that fits none of the branches.
    levels = {f"{n}": {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    endless = {"$ref": "#/$defs/0", "$defs": levels | {"60": {"type": "string"}}}
    checkers = []

    async def pass_the_deadline():
        checkers.extend(await until(busy_checkers))
        clock.jump(5)

    nursery.start_soon(pass_the_deadline)
    with pytest.raises(ToolError, match="could not be checked within 5 s") as raised:
        await schema.validated(endless, "1")
    assert raised.value.code == "output_schema_mismatch"
    assert [checker.is_running() for checker in checkers] == [False]


KILLED_ONCE = """
import os, runpy
if not os.path.exists({mark!r}):
    os.mkdir({mark!r})
    os.kill({victim}, 9)
    os._exit(1)
runpy.run_path({checker!r}, run_name="__main__")
"""


@pytest.mark.parametrize("victim", ["os.getpid()", "os.getppid()"], ids=["checker", "keeper"])
async def test_a_check_that_is_killed_runs_again(monkeypatch, tmp_path, clock, victim):
    checker, mark = tmp_path / "checker.py", tmp_path / "killed"
    code = KILLED_ONCE.format(mark=str(mark), victim=victim, checker=str(schema.CHECKER))
    checker.write_text(code)
    monkeypatch.setattr(schema, "CHECKER", checker)
    assert await schema.validated({"type": "integer"}, "1") == 1
    assert mark.exists()


@pytest.mark.parametrize(
    ("moved", "cause"),
    [
        ("sys.executable", "cannot start (program not found)"),
        ("mcp_agents.turns.schema.CHECKER", "exited with status 2"),
    ],
)
async def test_a_broken_checker_is_blamed_on_neither_schema_nor_answer(monkeypatch, moved, cause):
    monkeypatch.setattr(moved, "/moved/away")
    for attempt in (partial(schema.check, {}), partial(schema.validated, {}, "1")):
        with pytest.raises(ToolError) as raised:
            await attempt()
        assert raised.value.code == "internal_error"
        assert cause in raised.value.message
