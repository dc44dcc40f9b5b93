import json

import pytest
import trio

from mcp_agents.errors import ToolError
from mcp_agents.turns import schema
from mcp_agents.turns.schema_check import problem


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


async def test_an_endless_check_is_stopped_and_holds_nothing_else_up(monkeypatch):
    # Each level doubles the work, for an answer that fits none of the branches.
    levels = {f"{n}": {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
    endless = {"$ref": "#/$defs/0", "$defs": levels | {"60": {"type": "string"}}}
    monkeypatch.setattr(schema, "TIME_LIMIT", 1)
    ticks = 0

    async def tick():
        nonlocal ticks
        while True:
            await trio.sleep(0.01)
            ticks += 1

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        with pytest.raises(ToolError, match="could not be checked within 1 s") as raised:
            await schema.validated(endless, "1")
        nursery.cancel_scope.cancel()
    assert raised.value.code == "output_schema_mismatch" and ticks > 10


async def test_a_checker_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setattr("sys.executable", "/moved/python")
    with pytest.raises(ToolError, match=r"cannot start \(program not found\); it is in partial"):
        await schema.validated({}, "1")
