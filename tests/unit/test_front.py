"""The front may defer any frame, but what it answers must be what the SDK would."""

import copy
import itertools
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_agents.errors import ToolError
from mcp_agents.mcp import generate, head_start, providers, server
from mcp_agents.mcp.exchange import shows_forms
from mcp_agents.mcp.front import CATALOGS, META, Front
from mcp_agents.mcp.stdio import _with_plain_id, converse
from mcp_agents.settings import Settings

CLIENT = {"name": "claude-code", "title": "Claude Code", "version": "2"}
CAPABILITIES = {
    "elicitation": {"form": {}, "url": {}},
    "roots": {"listChanged": True},
    "experimental": {"codex/auth-change": {}},
}
ENVELOPE = {
    f"{META}protocolVersion": "2026-07-28",
    f"{META}clientInfo": CLIENT,
    f"{META}clientCapabilities": CAPABILITIES,
}
HELLO = {"protocolVersion": "2025-06-18", "clientInfo": CLIENT, "capabilities": CAPABILITIES}
OPENINGS = [
    [
        {"id": "probe", "method": "server/discover", "params": {"_meta": ENVELOPE}},
        {"id": 1, "method": "tools/list", "params": {"_meta": ENVELOPE | {"progressToken": 0}}},
    ],
    [
        {"id": 0, "method": "initialize", "params": HELLO},
        {"method": "notifications/initialized"},
        {"id": 1, "method": "tools/list", "params": {"_meta": {"progressToken": 0}}},
        {"id": 2, "method": "ping"},
    ],
]
OPENINGS = [[{"jsonrpc": "2.0"} | frame for frame in opening] for opening in OPENINGS]
KEYS = ["id", "cursor", "form", "icons", "roots", "tasks", "_meta", "name", "list", "progressToken"]
VALUES = [
    None,
    True,
    1,
    1.5,
    "x",
    "2025-11-25",
    "2026-07-28",
    "ping",
    [],
    {},
    {"list": 1},
    "\ud800",
]
SERVER = server.build_server(providers.load("codex"), None)


def objects_in(value):
    yield value
    for inner in value.values():
        if isinstance(inner, dict):
            yield from objects_in(inner)


def mutated(data, openings):
    frames = json.loads(json.dumps(data.draw(st.sampled_from(openings))))
    for _ in range(data.draw(st.integers(1, 2))):
        target = data.draw(st.sampled_from([each for f in frames for each in objects_in(f)]))
        key = data.draw(st.sampled_from([*target, *KEYS]))
        target.pop(key, None)
        if data.draw(st.booleans()):
            target[key] = copy.deepcopy(data.draw(st.sampled_from(VALUES)))
    return [json.dumps(frame).encode() for frame in frames]


@given(st.data())
@settings(max_examples=400)
def test_whatever_the_front_answers_the_sdk_answers_alike(data):
    front, lines, replies = Front(Settings()), [], []
    for line in mutated(data, OPENINGS):
        if (reply := front.answer(line)) is None:
            break
        lines.append(line)
        replies += [json.loads(reply)] if reply else []
    assert replies == [json.loads(reply) for reply in trio.run(converse, SERVER, lines)]


def with_a_call(opening, meta):
    params = {"name": "codex", "arguments": {"prompt": "Hi"}, "_meta": meta | {"own/key": {}}}
    return [*opening, {"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": params}]


def early_and_late_requests(lines):
    """The call as a head start reads it and, if it does, as the SDK hands it on."""
    projects = mock.Mock(provider=providers.load("codex"))
    front = Front(Settings())
    answered = list(itertools.takewhile(lambda line: front.answer(line) is not None, lines))
    front.unread = b"".join(line + b"\n" for line in lines[len(answered) :])
    if not (early := head_start.read_request(front, projects)):
        return None, None
    with mock.patch.object(server, "Exchange", side_effect=ToolError("stop", "here")) as begin:
        served = server.build_server(projects.provider, projects)
        trio.run(converse, served, [*front.handshake, lines[-1]])
    return early, begin.call_args and begin.call_args.args[1]


CALLS = [with_a_call(OPENINGS[0], ENVELOPE), with_a_call(OPENINGS[1], {"progressToken": 9})]


@pytest.mark.parametrize("frames", CALLS)
def test_each_usual_first_call_gets_a_head_start(frames):
    early, late = early_and_late_requests([json.dumps(frame).encode() for frame in frames])
    assert early == late and early.client == "claude-code"


@given(st.data())
@settings(max_examples=300)
def test_whatever_gets_a_head_start_the_sdk_accepts(data):
    early, late = early_and_late_requests(mutated(data, CALLS))
    if early:
        assert replace(late, capabilities=early.capabilities) == early
        assert shows_forms(late.capabilities) == shows_forms(early.capabilities)


@pytest.mark.parametrize("provider", generate.CATALOGUED)
async def test_the_catalog_is_current(provider):
    recorded = Path(CATALOGS, f"{provider}.txt").read_bytes()
    assert recorded == await generate.catalog(provider), "run `make catalog`"
    assert max(map(len, recorded.splitlines())) <= 20_000


@pytest.mark.parametrize("opening", OPENINGS)
def test_the_front_itself_answers_each_usual_opening_on_this_python(opening):
    front = Front(Settings())
    assert None not in [front.answer(json.dumps(frame).encode()) for frame in opening]


@pytest.mark.parametrize("order", [sorted, reversed])
def test_a_string_id_loses_its_mark_wherever_it_stands(order):
    reply = {"jsonrpc": "2.0", "id": "text/a", "result": {"id": "text/b"}, "a": "text/c"}
    frame = json.dumps(dict(order(reply.items()))).encode()
    assert json.loads(_with_plain_id(frame)) == reply | {"id": "a"}


@pytest.mark.parametrize("opening", OPENINGS)
def test_an_opening_imports_almost_nothing(opening, tmp_path):
    program = (
        "import os, sys; before = set(sys.modules); from mcp_agents.cli import main; main();"
        "print(*set(sys.modules) - before)"
    )
    lines = "".join(json.dumps(frame) + "\n" for frame in opening)
    run = [sys.executable, "-c", program]
    output = subprocess.check_output(run, input=lines, text=True, env={"HOME": str(tmp_path)})
    *replies, modules = output.splitlines()
    assert len(replies) == sum("id" in frame for frame in opening)
    assert {name.partition(".")[0] for name in modules.split()} <= {
        "mcp_agents",
        "gc",
        "select",
        "_json",
    }


@pytest.mark.parametrize(("transport", "loaded"), [("stdio", ""), ("http", "sse_starlette")])
def test_a_server_loads_no_unused_part_of_the_sdk_until_it_is_asked_for(transport, loaded):
    program = f"""
import sys
from mcp_agents.commands import lazy_sdk
lazy_sdk.defer_unused_parts({transport!r})
import mcp_agents.mcp.{transport}
heavy = "mcp.client", "mcp.server.mcpserver", "sse_starlette", "uvicorn.main"
print(*(name for name in heavy if name in sys.modules))
from mcp import Client
print(Client.__name__)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.splitlines() == [loaded, "Client"]
